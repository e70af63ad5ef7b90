"""A table arrives in batches of raw cells that remember where they came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_common.arrays import Bools, Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import GAPS, column_key
from fedfraud_common.limits import MAX_COLUMNS

BATCH_ROWS = 65536
UNNAMED = "unnamed column"

_GAPS = pa.array(sorted(GAPS))


@dataclass(frozen=True)
class Batch:
    cells: pa.RecordBatch
    row_numbers: Ints
    """As a spreadsheet would number the rows."""
    origin: str
    note: str = ""
    """What the user should know of rows that were left out."""


class Part(Protocol):
    """One file or in-memory table."""

    origin: str
    names: list[str]
    separator: str
    """Empty unless it is a CSV file."""

    def batches(self, names: list[str]) -> Iterator[Batch]: ...


class CellError(Exception):
    """A cell that its column's kind cannot take. `Table` adds the file, the row and the column."""

    def __init__(self, code: Code, place: int, problem: str) -> None:
        super().__init__(problem)
        self.code = code
        self.place = place


def refuse(bad: Bools | pa.Array, code: Code, problem: str) -> None:
    """Raise for the first bad cell."""
    if (place := pc.index(pa.array(bad), True).as_py()) >= 0:
        raise CellError(code, place, problem)


def numbered(batches: Iterable[pa.RecordBatch], names: list[str], origin: str) -> Iterator[Batch]:
    first = 1
    for cells in batches:
        plain = pa.record_batch([_plain(column) for column in cells.columns], names=names)
        yield Batch(plain, np.arange(first, first + cells.num_rows), origin)
        first += cells.num_rows


def _plain(cells: pa.Array) -> pa.Array:
    """Arrow has several types for most things. The parsers see one of each."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _plain(cells.dictionary).take(cells.indices)
    if pa.types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(cells))
    if isinstance(kind, pa.UuidType):
        return pa.array([uuid and str(uuid) for uuid in cells.to_pylist()], pa.string())
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(cells.storage)
    if kind in (pa.large_string(), pa.string_view(), pa.null()):
        return cells.cast(pa.string())
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return pa.array([_spelt(cell) for cell in cells.to_pylist()], pa.string())
    return cells.cast(pa.float32()) if kind == pa.float16() else cells


def _spelt(cell: bytes | None) -> str | None:
    """Bytes as text, one for one: older Parquet writers store both words and hashes so."""
    return None if cell is None else cell.decode(errors="backslashreplace")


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
    return bool(pa.types.is_string(cells.type))


def as_text(cells: pa.Array) -> pa.Array:
    """Typed cells as a CSV file would hold them. A whole number has no exponent and no decimals."""
    try:
        text = cells.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise CellError(Code.UNREADABLE_DATA, 0, f"is of a type that cannot be used, {cells.type}") from error
    if pa.types.is_decimal(cells.type):
        return pc.replace_substring_regex(text, r"^(0)E-\d+$|\.0+$|(\.\d*[1-9])0+$", r"\1\2")
    if not pa.types.is_floating(cells.type):
        return text
    whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
    digits = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(pc.is_nan(cells), None, pc.coalesce(digits, text))


def lowered(cells: pa.Array) -> pa.Array:
    """Lower-case text without padding."""
    return pc.utf8_lower(pc.utf8_trim_whitespace(as_text(cells)))


def trimmed(cells: pa.Array) -> pa.Array:
    """As `lowered`, and null for a gap."""
    text = lowered(cells)
    return pc.if_else(pc.is_in(text, _GAPS), None, text)


def share_matching(text: pa.Array, pattern: str) -> float:
    """Among the cells that are not null."""
    return float(pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0)
