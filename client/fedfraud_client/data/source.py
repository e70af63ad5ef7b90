"""Opening a table, through the user's DuckDB query if there is one."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from fedfraud_client.data.edges import read_graph
from fedfraud_client.data.files import Data, find_parts
from fedfraud_client.data.table import LiteralTable, Table
from fedfraud_common.arrays import Array
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import BINARY, Kind, Labelling
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.signals import SignalTable

Past = Data | Literal[False] | None
"""Earlier payments. False says that there are none, and None that nobody has said."""
Signals = SignalTable | str | os.PathLike[str] | None


class Reading(Contract):
    """How to get at a table's cells, and whatever the user declares of them."""

    encoding: str = "utf-8"
    query: str | None = None
    """A DuckDB SELECT in which the table is called `data`. `kinds` are those of its result."""


def open_table(data: Data, reading: Reading | None = None, folder: Path | None = None) -> Table:
    """Relative paths in the query start at `folder`."""
    reading = reading or Reading()
    parts = find_parts(data, reading.encoding)
    if reading.query is None:
        return Table(parts, reading)
    from fedfraud_client.data.query import select

    stored = Table(parts, reading.about(()))
    return Table([select(stored, reading.query, folder)], reading, stored.warnings)


def open_edges(edges: Data, reading: Reading | None = None) -> Table:
    """The table's query does not apply to its edges."""
    reading = reading or Reading()
    return open_table(edges, Reading(encoding=reading.encoding, gaps=reading.gaps))


class SiteData:
    """A table, and perhaps the edges among its rows, or a past and signals to score them with."""

    def __init__(self, data: Data, edges: Data | None, reading: Reading, folder: Path | None = None) -> None:
        self._use(open_table(data, reading, folder))
        self.has_edges = edges is not None
        self._edges = None if edges is None else open_edges(edges, reading)
        self._reading = reading
        self.past: Table | Literal[False] | None = None
        self.signals: SignalTable | None = None
        self.own_labels = BINARY
        """A site's own words for legitimate and for unlabelled, which a job need not repeat."""

    def _use(self, table: Table) -> None:
        self.table, self.contract = table, table.contract
        self.find, self.kind = table.find, table.kind

    def read(self, kinds: Mapping[str, Kind], labelling: Labelling = BINARY) -> dict[str, Array]:
        return self.table.read(kinds, labelling.over(self.own_labels))

    def under(self, contract: Contract) -> "SiteData":
        """The same data, read by `contract` wherever the user has declared nothing else."""
        other = copy.copy(self)
        other._use(self.table.under(contract))
        other.past = self.past and self.past.under(contract)
        return other

    def literally(self) -> "SiteData":
        """The same data, read by its contract alone."""
        other = copy.copy(self)
        other._use(LiteralTable(self.table.parts, self.contract, self.table.warnings))
        return other

    def after(self, past: Past, signals: Signals) -> "SiteData":
        """The same data, with earlier payments, which are read in the same way, and a signal table."""
        other = copy.copy(self)
        other.past = past if past is None or past is False else open_table(past, self._reading)
        other.signals = SignalTable.load(Path(signals)) if isinstance(signals, str | os.PathLike) else signals
        return other

    def graph(self, id_column: str) -> Graph:
        if self._edges is None:
            raise SiteError(Code.NO_EDGES, "this model needs an edge file: `edges` or --edges")
        graph = read_graph(self.table, id_column, self._edges)
        if graph.outside_edges:
            self.table.warn(f"Left out {graph.outside_edges:,} edges with an end outside the node table")
        return graph
