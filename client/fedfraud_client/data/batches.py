"""A table arrives in batches of raw cells that remember where they came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from fedfraud_common.arrays import Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import column_key
from fedfraud_common.limits import MAX_COLUMNS

BATCH_ROWS = 65536
UNNAMED = "unnamed column"


@dataclass(frozen=True)
class Batch:
    cells: pa.RecordBatch
    row_numbers: Ints
    """As a spreadsheet would number the rows."""
    origin: str


class Part(Protocol):
    """One file or in-memory table."""

    origin: str
    names: list[str]

    def batches(self, names: list[str]) -> Iterator[Batch]: ...


class CellError(Exception):
    """A cell that its column's kind cannot take. `Table` adds the file, the row and the column."""

    def __init__(self, code: Code, place: int, problem: str) -> None:
        super().__init__(problem)
        self.code = code
        self.place = place


def numbered(batches: Iterable[pa.RecordBatch], names: list[str], origin: str) -> Iterator[Batch]:
    first = 1
    for cells in batches:
        yield Batch(cells.rename_columns(names), np.arange(first, first + cells.num_rows), origin)
        first += cells.num_rows


def distinct_names(header: list[str], origin: str) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise SiteError(
            Code.UNREADABLE_DATA, f"{origin} has {len(header)} columns; the limit is {MAX_COLUMNS}"
        )
    names = [" ".join(name.split()) or f"{UNNAMED} {place}" for place, name in enumerate(header, 1)]
    seen: dict[str, str] = {}
    for name in names:
        if column_key(name) in seen:
            raise SiteError(
                Code.UNREADABLE_DATA,
                f"{origin} has two columns of one name, {seen[column_key(name)]!r} and {name!r}; rename one",
            )
        seen[column_key(name)] = name
    return names


def is_text(cells: pa.Array) -> bool:
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def as_text(cells: pa.Array) -> pa.Array:
    """Typed cells as a CSV file would hold them."""
    if pa.types.is_floating(cells.type):
        # Arrow would write a long whole number, such as an id in a column with gaps, as 4.1e+15.
        values = cells.to_numpy(zero_copy_only=False)
        gaps = np.isnan(values)
        if (np.abs(values[~gaps]) < 2.0**63).all() and not (values[~gaps] % 1).any():
            cells = pa.array(np.where(gaps, 0, values).astype(np.int64), mask=gaps)
    try:
        return cells.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise CellError(Code.UNREADABLE_DATA, 0, f"is of a type that cannot be used, {cells.type}") from error
