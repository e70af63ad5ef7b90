"""A time as an instant, for order and windows, and on the local clock, for hour and weekday.

The host's own zone plays no part.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data.batches import as_text, is_text, refuse, share_matching, trimmed
from fedfraud_client.data.dates import Dates, on_calendar
from fedfraud_common.arrays import Bools, Doubles
from fedfraud_common.errors import Code
from fedfraud_common.features.contract import DateOrder, TimeUnit
from fedfraud_common.features.schema import DAY, HOUR

FIRST_EVIDENT, LAST_EVIDENT = 631_152_000, 4_102_444_800
"""From 1990 to 2100, the size of a count since 1970 shows its unit."""

PER_SECOND: dict[TimeUnit, float] = {
    "unix seconds": 1,
    "unix milliseconds": 1e3,
    "unix microseconds": 1e6,
    "unix nanoseconds": 1e9,
}
_SECONDS_EACH: dict[TimeUnit | None, float] = {
    "milliseconds": 1e-3,
    "seconds": 1,
    "minutes": 60,
    "hours": HOUR,
    "days": DAY,
    "excel days": DAY,
}
_EXCEL_DAYS_TO_1970 = 25569
_YEAR_10000 = 253_402_300_800
COUNT = r"^-?\d+(?:[.,]\d+)?(?:e\+?\d+)?$"


class Written(NamedTuple):
    """Times as their cells give them."""

    clock: Doubles
    """Seconds since 1970; NaN is a gap."""
    offset: Doubles | None = None
    """How far that clock is ahead of UTC; NaN, or None for all, where a cell does not say."""

    def instants(self, zone: str | None) -> Doubles:
        if zone in (None, "UTC"):
            return self.clock if self.offset is None else self.clock - np.nan_to_num(self.offset)
        # A clock time that comes twice, or never, takes the offset from before the change.
        near = pc.assume_timezone(_stamps(self.clock), zone, ambiguous="earliest", nonexistent="earliest")
        assumed = _offsets(near)
        offset = assumed if self.offset is None else np.where(np.isnan(self.offset), assumed, self.offset)
        return self.clock - offset

    def local(self, zone: str | None) -> Doubles:
        if zone is None or self.offset is None:
            return self.clock
        instants = self.clock - self.offset
        offsets = _offsets(_stamps(instants).cast(pa.timestamp("s", zone)))
        return np.where(np.isnan(self.offset), self.clock, instants + offsets)


def _stamps(seconds: Doubles) -> pa.Array:
    return pa.array(np.floor(np.nan_to_num(seconds)).astype(np.int64), pa.timestamp("s"))


def _seconds(stamps: pa.Array) -> Doubles:
    micros = stamps.cast(pa.timestamp("us", getattr(stamps.type, "tz", None)), safe=False).cast(pa.int64())
    seconds: Doubles = micros.to_numpy(zero_copy_only=False) / 1e6
    return seconds


def _offsets(zoned: pa.Array) -> Doubles:
    return np.round(_seconds(pc.local_timestamp(zoned)) - _seconds(zoned))


def as_counts(cells: pa.Array) -> Doubles | None:
    """The cells as numbers, if that is what they are."""
    if pa.types.is_temporal(cells.type) or pa.types.is_boolean(cells.type):
        return None
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        cells = pc.replace_substring(trimmed(cells), ",", ".")
        if share_matching(cells, COUNT) <= 0.5:
            return None
        refuse(pc.invert(pc.match_substring_regex(cells, COUNT)), Code.NOT_A_TIME, "is not a date or time")
    counts: Doubles = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return counts


def _from_digits(counts: Doubles) -> Doubles:
    """From yyyymmdd, yyyymmddhhmm or yyyymmddhhmmss; NaN for any other number."""
    full = counts * np.select([counts < 1e8, counts < 1e12], [1e6, 1e2], 1)
    digits = np.where((full > 1900e10) & (full < 2101e10) & (counts % 1 == 0), full, 0).astype(np.int64)
    month, day, hour, minute, second = (digits // 10**place % 100 for place in (8, 6, 4, 2, 0))
    return on_calendar(digits // 10**10, month, day, hour, minute, second)


def _is_evident(counts: Doubles, per_second: float = 1) -> Bools:
    return (counts >= FIRST_EVIDENT * per_second) & (counts < LAST_EVIDENT * per_second)


def evident_unit(counts: Doubles) -> TimeUnit | None:
    """The unit in which most of these numbers are dates of our time."""
    counts = counts[np.isfinite(counts)]
    for unit, scale in PER_SECOND.items():
        if 2 * _is_evident(counts, scale).sum() > len(counts):
            return unit
    return "yyyymmdd" if np.isfinite(_from_digits(counts)).sum() > 0.9 * len(counts) else None


def may_be_excel_days(counts: Doubles) -> bool:
    """From 1990 to 2050."""
    return bool(((counts > 32_874) & (counts < 55_000)).all())


def _from_counts(counts: Doubles, unit: TimeUnit | None) -> Written:
    gap = np.isnan(counts)
    counts, offset = counts.clip(-1e30, 1e30), np.zeros(len(counts))
    if unit == "excel days":
        clock, offset = np.round((counts - _EXCEL_DAYS_TO_1970) * DAY, 3), offset + np.nan
    elif unit in _SECONDS_EACH:
        clock, offset = counts * _SECONDS_EACH[unit], offset + np.nan
    else:
        clock = counts / PER_SECOND.get(unit, np.nan) if unit else offset + np.nan
        for scale in PER_SECOND.values():
            evident = _is_evident(counts, scale)
            clock[evident] = counts[evident] / scale
        rest = np.flatnonzero(~gap & ~_is_evident(clock))
        if len(rest):
            dated = rest[np.isfinite(_from_digits(counts[rest]))]
            clock[dated], offset[dated] = _from_digits(counts[dated]), np.nan
    problem = f"is no time in {unit}" if unit else "is a time in no evident unit"
    refuse(~gap & ~(np.abs(clock) < _YEAR_10000), Code.NOT_A_TIME, f"{problem}; declare `time_unit`")
    return Written(clock, offset)


def _from_iso(cells: pa.Array) -> Written | None:
    """Arrow's own parser is many times quicker than a pattern. It gives only the instant, not the offset."""
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:10].cast(pa.timestamp("us", zone))  # A cast is slow to fail on a whole batch.
            instants = _seconds(cells.cast(pa.timestamp("us", zone)))
            if zone is None:
                return Written(instants)
            minutes = _seconds(pc.utf8_slice_codeunits(cells, 0, 16).cast(pa.timestamp("us")))
            return Written(minutes + instants % 60, minutes - instants // 60 * 60)
    return None


def parse_times(
    cells: pa.Array, find_order: Callable[[], DateOrder | None], find_unit: Callable[[], TimeUnit | None]
) -> Written:
    """`find_order` and `find_unit` are called only if a cell needs them."""
    if is_text(cells) and (written := _from_iso(cells)):
        return written
    if getattr(cells.type, "tz", None):
        return Written(_seconds(pc.local_timestamp(cells)), _offsets(cells))
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return Written(_seconds(cells))
    if (counts := as_counts(cells)) is not None:
        return _from_counts(counts, find_unit())
    dates = Dates(as_text(cells))
    refuse(dates.stray, Code.NOT_A_TIME, "is not a date or time in a spelling that fedfraud reads")
    order = find_order() if dates.unordered.any() else "dmy"
    orders = [order] if order else dates.fitting_orders() or ["dmy"]
    clock, *others = map(dates.clock, orders)
    for other in others:
        problem = "may be day-first or month-first, or year-first; give `date_order` or --date-order"
        refuse(np.abs(other - clock) > 0, Code.AMBIGUOUS, f"{problem} as dmy, mdy or ymd")
    refuse(np.isnan(clock) & ~dates.gap, Code.NOT_A_TIME, "is no day or time of the calendar")
    return Written(clock, dates.offsets())
