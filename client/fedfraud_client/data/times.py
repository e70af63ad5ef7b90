"""Dates and times, on the clock as written: an offset is dropped and the host's zone plays no part."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data.batches import CellError, is_text
from fedfraud_client.data.numbers import trimmed
from fedfraud_common.arrays import Bools, Doubles, Ints
from fedfraud_common.errors import Code

DateOrder = Literal["dmy", "mdy"]

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = pa.array([name[:3] for name in _MONTH_NAMES.split()])
_PIECE = rf"\d{{1,4}}|(?:{'|'.join(_MONTHS.to_pylist())})[a-z]*"
_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>{_PIECE})(?:st|nd|rd|th)?(?:[-/. ]|\. )(?P<second>{_PIECE})(?:st|nd|rd|th)?(?:[-/. ]|[.,] )"
    r"(?P<third>\d{4}|\d{1,2})"
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>am|pm)? ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
)
_DAY = 86400
_LAST_YEAR_OF_THIS_CENTURY = 68  # As POSIX reads two-digit years.


def share_of_times(cells: pa.Array) -> float:
    """Among the cells that are not gaps."""
    return float(pc.mean(pc.match_substring_regex(trimmed(cells), _PATTERN)).as_py() or 0)


class _Pieces:
    """The parts of each cell, before day and month are told apart."""

    def __init__(self, cells: pa.Array) -> None:
        text = trimmed(cells)
        self._found = pc.extract_regex(text, _PATTERN)
        self.gap = _bools(text.is_null())
        self.stray = _bools(self._found.is_null()) & ~self.gap
        self.first, self.month_first = self._number_or_month("first")
        self.second, self.month_second = self._number_or_month("second")
        self.year_first = _bools(pc.equal(pc.utf8_length(self.text("first")), 4)) & ~self.month_first
        self.unordered = ~(self.gap | self.stray | self.year_first | self.month_first | self.month_second)

    def text(self, name: str) -> pa.Array:
        return pc.struct_field(self._found, name).fill_null("")

    def number(self, name: str) -> Ints:
        text = self.text(name)
        numbers: Ints = pc.if_else(pc.utf8_is_digit(text), text, "0").cast(pa.int64()).to_numpy()
        return numbers

    def _number_or_month(self, name: str) -> tuple[Ints, Bools]:
        month = (
            pc.index_in(pc.utf8_slice_codeunits(self.text(name), 0, 3), _MONTHS).fill_null(-1).to_numpy() + 1
        )
        return self.number(name) + month, month > 0


def _bools(cells: pa.Array) -> Bools:
    bools: Bools = cells.to_numpy(zero_copy_only=False)
    return bools


def evident_order(cells: pa.Array) -> DateOrder | None:
    """The order that some cell proves, as 25/03/2024 does and 01/03/2024 does not."""
    if not is_text(cells):
        return None
    pieces = _Pieces(cells)
    day_first, month_first = ((piece[pieces.unordered] > 12).sum() for piece in (pieces.first, pieces.second))
    return None if day_first == month_first else "dmy" if day_first > month_first else "mdy"


def parse_times(cells: pa.Array, find_order: Callable[[], DateOrder | None]) -> Doubles:
    """Whole seconds since 1970. `find_order` is called only if a cell needs it."""
    if is_text(cells):
        try:
            cells = cells.cast(pa.timestamp("s"))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return _from_text(cells, find_order)
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        cells = pc.local_timestamp(cells)
    if not (pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)):
        return _from_text(cells, find_order)
    seconds = cells.cast(pa.timestamp("s"), safe=False).cast(pa.int64()).cast(pa.float64())
    values: Doubles = seconds.to_numpy(zero_copy_only=False)
    return values


def _from_text(cells: pa.Array, find_order: Callable[[], DateOrder | None]) -> Doubles:
    pieces = _Pieces(cells)
    _refuse(pieces.stray, Code.NOT_A_TIME, "is not a date or time. Mend the cell, or `ignore` the column")
    order = find_order() if pieces.unordered.any() else "dmy"
    if order is None:
        _refuse(
            pieces.unordered & (pieces.first != pieces.second),
            Code.AMBIGUOUS,
            "may be day-first or month-first; give `date_order` or --date-order as dmy or mdy",
        )
    month_first = pieces.month_first | (pieces.unordered & (order == "mdy"))
    third = pieces.number("third")
    year = np.where(pieces.year_first, pieces.first, third)
    year += np.where(year > 99, 0, np.where(year > _LAST_YEAR_OF_THIS_CENTURY, 1900, 2000))
    month = np.where(month_first, pieces.first, pieces.second)
    day = np.where(pieces.year_first, third, np.where(month_first, pieces.second, pieces.first))
    hour, minute, second = map(pieces.number, ("hour", "minute", "seconds"))
    morning, afternoon = (_bools(pc.equal(pieces.text("half"), half)) for half in ("am", "pm"))
    hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)

    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    exists = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    exists &= (hour <= 24) & (minute < 60) & (second <= 60)
    _refuse(~exists & ~pieces.gap, Code.NOT_A_TIME, "is no day or time of the calendar")
    return np.where(pieces.gap, np.nan, dates.astype(np.int64) * _DAY + hour * 3600 + minute * 60 + second)


def _refuse(bad: Bools, code: Code, problem: str) -> None:
    if bad.any():
        raise CellError(code, int(bad.argmax()), problem)
