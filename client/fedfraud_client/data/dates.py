"""Dates and times that are written out, in the spellings that we read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data.batches import is_text, trimmed
from fedfraud_common.arrays import Array, Bools, Doubles, Ints
from fedfraud_common.features.contract import DateOrder
from fedfraud_common.features.schema import DAY, HOUR

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PIECE = rf"\d{{1,4}}|(?:{'|'.join(_MONTHS)})[a-z]*"
PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>{_PIECE})(?:st|nd|rd|th)?(?:[-/. ]|\. )(?P<second>{_PIECE})(?:st|nd|rd|th)?(?:[-/. ]|[.,] )"
    r"(?P<third>\d{4}|\d{1,2})"
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r" ?(?P<half>am|pm)? ?(?P<offset>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
)
_LAST_YEAR_OF_THIS_CENTURY = 68  # As POSIX reads two-digit years.
_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")


def on_calendar(year: Ints, month: Ints, day: Ints, hour: Array, minute: Array, second: Array) -> Doubles:
    """Seconds since 1970, or NaN where there is no such day or time."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    exists = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    exists &= (hour <= 24) & (minute < 60) & (second < 61)
    return np.where(exists, days.astype(np.int64) * DAY + hour * HOUR + minute * 60 + second, np.nan)


class Dates:
    """The parts of each cell, before day, month and year are told apart."""

    def __init__(self, cells: pa.Array) -> None:
        text = trimmed(cells)
        self._found = pc.extract_regex(text, PATTERN)
        self.gap = _bools(text.is_null())
        self.stray = _bools(self._found.is_null()) & ~self.gap
        self._first, self._month_first = self._number_or_month("first")
        self._second, month_second = self._number_or_month("second")
        self._third = self._number("third")
        self._year_first = (self._length("first") > 2) & ~self._month_first
        self.unordered = ~(self.gap | self.stray | self._year_first | self._month_first | month_second)

    def _text(self, name: str) -> pa.Array:
        return pc.struct_field(self._found, name).fill_null("")

    def _length(self, name: str) -> Ints:
        lengths: Ints = pc.binary_length(self._text(name)).to_numpy()
        return lengths

    def _number(self, name: str) -> Ints:
        text = self._text(name)
        numbers: Ints = pc.if_else(pc.ascii_is_decimal(text), text, "0").cast(pa.int64()).to_numpy()
        return numbers

    def _number_or_month(self, name: str) -> tuple[Ints, Bools]:
        coded = self._text(name).dictionary_encode()
        pieces, places = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        months = np.array(
            [_MONTHS.index(piece[:3]) + 1 if piece.isalpha() else 0 for piece in pieces], np.int64
        )
        return self._number(name) + months[places], months[places] > 0

    def clock(self, order: DateOrder) -> Doubles:
        """The clock as written, or NaN for a cell that is no date in this order."""
        year_first = self._year_first | (self.unordered & (order == "ymd") & (self._length("third") <= 2))
        month_first = self._month_first | (self.unordered & (order == "mdy"))
        year = np.where(year_first, self._first, self._third)
        digits = np.where(year_first, self._length("first"), self._length("third"))
        year += np.where(digits > 2, 0, np.where(year > _LAST_YEAR_OF_THIS_CENTURY, 1900, 2000))
        month = np.where(month_first, self._first, self._second)
        day = np.where(year_first, self._third, np.where(month_first, self._second, self._first))
        hour, minute, second = map(self._number, ("hour", "minute", "seconds"))
        morning, afternoon = (_bools(pc.equal(self._text("half"), half)) for half in ("am", "pm"))
        hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)
        fraction = self._number("fraction") / 10 ** self._length("fraction")
        return on_calendar(year, np.where(digits == 3, 0, month), day, hour, minute, second + fraction)

    def offsets(self) -> Doubles:
        """Seconds ahead of UTC, or NaN for a cell that does not say."""
        coded = self._text("offset").dictionary_encode()
        distinct = np.array(list(map(_offset, coded.dictionary.to_pylist())))
        offsets: Doubles = distinct[coded.indices.to_numpy()]
        return offsets

    def fitting_orders(self) -> list[DateOrder]:
        """The orders in which most cells are dates, unless no cell needs one."""
        if not self.unordered.any():
            return []
        orders = _ORDERS if (self._length("third")[self.unordered] <= 2).all() else _ORDERS[:2]
        clocks = {order: self.clock(order)[self.unordered] for order in orders}
        valid = {order: clock[~np.isnan(clock)] for order, clock in clocks.items()}
        return [order for order in orders if len(valid[order]) == max(map(len, valid.values())) > 0]

    def evident_order(self) -> DateOrder | None:
        """25/03/2024 proves one, and 01/03/2024 does not.

        26/03/14 and 26/03/15 are either a day or a year apart, and a table is taken to have the nearer.
        """
        orders = self.fitting_orders()
        if len(orders) > 1 and "ymd" in orders:
            spans = {order: _span(self.clock(order)[self.unordered] // DAY) for order in orders}
            year_first, year_last = spans.pop("ymd"), min(spans.values())
            orders = (
                ["ymd"] if 10 * year_first < year_last else list(spans) if 10 * year_last < year_first else []
            )
        return orders[0] if len(orders) == 1 else None


def evident_order(cells: pa.Array) -> DateOrder | None:
    return Dates(cells).evident_order() if is_text(cells) else None


def settled_order(cells: pa.Array, declared: DateOrder | None) -> DateOrder | None:
    """The declared order, unless the cells are no dates in it and prove another."""
    found = Dates(cells)
    return declared if declared in found.fitting_orders() else found.evident_order() or declared


def _span(days: Doubles) -> float:
    return float(np.nanmax(days) - np.nanmin(days))


def _offset(text: str) -> float:
    if not text[1:2].isdecimal():
        return 0.0 if text else np.nan
    digits = text[1:].replace(":", "")
    return (-1.0 if text[0] == "-" else 1.0) * (int(digits[:2]) * HOUR + int(digits[2:] or 0) * 60)


def _bools(cells: pa.Array) -> Bools:
    bools: Bools = cells.to_numpy(zero_copy_only=False)
    return bools
