"""Simulated sites that each bring a table of their own."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from fedfraud.frames import is_index
from fedfraud.simulation.sites import Share
from fedfraud_client.data.files import Data, MemoryTable
from fedfraud_client.data.source import Reading, SiteData, open_edges, open_table
from fedfraud_client.data.table import Table
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import column_key
from fedfraud_common.limits import MAX_SITES
from fedfraud_common.secagg.roster import SITE_NAME

BySite = Mapping[str, Data]


def is_by_site(data: object) -> TypeGuard[BySite]:
    """A mapping of columns to their cells is one table."""
    return isinstance(data, Mapping) and all(
        isinstance(each, str | os.PathLike) or hasattr(each, "columns") for each in data.values()
    )


class OwnTables(SiteData):
    """All the sites' rows, one table after the other."""

    def __init__(
        self, data: BySite, edges: Data | BySite | None, reading: Reading, ignore: Iterable[str]
    ) -> None:
        if not 1 <= len(data) <= MAX_SITES:
            raise FedfraudError(f"a federation has 1 to {MAX_SITES} sites, not {len(data)}")
        tables = {_checked(name): open_table(each, reading) for name, each in data.items()}
        # The job's columns are looked for in the first table, those that it ignores too.
        self._tables = dict(sorted(tables.items(), key=lambda item: -len(item[1].names)))
        _require_same_columns(self._tables, set(map(column_key, ignore)))
        super().__init__(next(iter(data.values())), None, reading.model_copy(update={"query": None}))
        self._use(_joined(self._tables))
        if edges is not None:
            if not isinstance(edges, Mapping) or edges.keys() != data.keys():
                raise FedfraudError("with a table for each site, `edges` must map the same sites to theirs")
            self.has_edges = True
            self._edges = _joined({str(name): open_edges(each, reading) for name, each in edges.items()})

    def shares(self, everything: Share) -> dict[str, Share]:
        """Each site's own among the rows of `everything`."""
        sizes = list(map(_row_count, self._tables.values()))
        owners = np.repeat(np.arange(len(sizes)), sizes)[everything.rows]
        shares = {name: everything.rows[owners == number] for number, name in enumerate(self._tables)}
        if empty := [name for name, rows in shares.items() if not len(rows)]:
            raise FedfraudError(f"{', '.join(empty)}: has no labelled rows to train on")
        return {name: replace(everything, rows=rows) for name, rows in shares.items()}


def _row_count(table: Table) -> int:
    return sum(len(batch.cells(table.names[0])) for batch in table.batches(table.names[:1]))


def _checked(name: object) -> str:
    if not re.fullmatch(SITE_NAME, str(name)):
        raise FedfraudError(f"{name!r} cannot name a site: use up to 63 letters, digits, '.', '_' or '-'")
    return str(name)


def _require_same_columns(tables: Mapping[str, Table], ignored: set[str]) -> None:
    names = {column_key(name): name for table in tables.values() for name in table.names}
    ignored |= {key for key, name in names.items() if is_index(name)}
    for site, table in tables.items():
        if lacking := [name for key, name in names.items() if key not in ignored and not table.find(name)]:
            raise FedfraudError(
                f"{site}: lacks column {lacking[0]!r}; add it there, or to the job's `ignore`"
            )


def _joined(tables: Mapping[str, Table]) -> Table:
    for site, table in tables.items():
        for part in table.parts:
            if isinstance(part, MemoryTable):
                part.origin = f"the table of {site}"
    parts = [part for table in tables.values() for part in table.parts]
    warnings = [warning for table in tables.values() for warning in table.warnings]
    return Table(parts, next(iter(tables.values())).contract, warnings)
