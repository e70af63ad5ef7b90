"""The compiled part of card history. It takes payments grouped by card, each card's in order of time.

Sums are kept in integers, so a window's sum is exact and cannot depend on the rows outside it. That is
what gives one payment against a card's stored month the very features that it has in a table of years.
"""

import numpy as np

from fedfraud_common.arrays import Doubles, Hashes, Ints
from fedfraud_common.kernels import kernel

_HOUR, _DAY, _WEEK, _MONTH, _EVER = 3600, 86400, 7 * 86400, 30 * 86400, 2**61
_UNITS = 10_000.0
"""Amounts count to four decimal places."""
_MOST_UNITS = 2.0**53
_LIMB = 2.0**36
"""A square needs more than one integer, so it is summed in two parts."""
_COUNT, _TOTAL, _SQUARES_HIGH, _SQUARES_LOW = range(4)


@kernel
def _window_starts(cards: Hashes, seconds: Ints, span: int) -> Ints:
    """For each row, its card's first row that is at most `span` seconds before it."""
    starts, start = np.empty(len(cards), np.int64), 0
    for row in range(len(cards)):
        if row and cards[row] != cards[row - 1]:
            start = row
        while seconds[start] < seconds[row] - span:
            start += 1
        starts[row] = start
    return starts


@kernel
def _in_units(amount: float) -> float:
    return float(np.rint(min(max(amount * _UNITS, -_MOST_UNITS), _MOST_UNITS)))


@kernel
def _running_sums(amounts: Doubles) -> Ints:
    """Of the amounts before each row. They may wrap round: the difference of two is right all the same."""
    sums = np.zeros((len(amounts) + 1, 4), np.int64)
    count = total = highs = lows = 0
    for row in range(len(amounts)):
        if not np.isnan(amounts[row]):
            units = _in_units(amounts[row])
            square = min(units * units, _LIMB * 2.0**58)
            high = np.floor(square / _LIMB)
            count, total = count + 1, total + int(units)
            highs, lows = highs + int(high), lows + int(square - high * _LIMB)
        sums[row + 1, _COUNT], sums[row + 1, _TOTAL] = count, total
        sums[row + 1, _SQUARES_HIGH], sums[row + 1, _SQUARES_LOW] = highs, lows
    return sums


@kernel
def _spent(sums: Ints, start: int, end: int) -> float:
    return float((sums[end, _TOTAL] - sums[start, _TOTAL]) / _UNITS)


@kernel
def _mean(sums: Ints, start: int, end: int) -> float:
    return float(_spent(sums, start, end) / (sums[end, _COUNT] - sums[start, _COUNT]))


@kernel
def _deviation(sums: Ints, start: int, end: int) -> float:
    """The sample's standard deviation. Equal amounts have none, though rounding would leave a trace."""
    count = sums[end, _COUNT] - sums[start, _COUNT]
    squares = (sums[end, _SQUARES_HIGH] - sums[start, _SQUARES_HIGH]) * _LIMB
    squares = (squares + (sums[end, _SQUARES_LOW] - sums[start, _SQUARES_LOW])) / _UNITS**2
    scatter = squares - count * _mean(sums, start, end) ** 2
    return float(np.sqrt(scatter / (count - 1))) if scatter > squares * 1e-14 else 0.0


@kernel
def _ratio(value: float, base: float) -> float:
    return value / base if base else np.nan


@kernel
def _largest(amounts: Doubles, starts: Ints, ends: Ints) -> Doubles:
    """Each window's largest amount. The queue holds the rows that no later one has yet exceeded."""
    largest, queue = np.full(len(amounts), np.nan), np.empty(len(amounts), np.int64)
    head = tail = added = 0
    for row in range(len(amounts)):
        for earlier in range(added, ends[row]):
            if not np.isnan(amounts[earlier]):
                while tail > head and amounts[queue[tail - 1]] <= amounts[earlier]:
                    tail -= 1
                queue[tail], tail = earlier, tail + 1
        added = ends[row]
        while head < tail and queue[head] < starts[row]:
            head += 1
        if head < tail:
            largest[row] = amounts[queue[head]]
    return largest


@kernel
def _slot(latest: Ints, keys: Hashes, key: int) -> int:
    """Where a hash table of rows holds the key's latest one, or the free place for it."""
    slot = int(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)) & (len(latest) - 1)
    while latest[slot] >= 0 and keys[latest[slot]] != key:
        slot = (slot + 1) & (len(latest) - 1)
    return slot


@kernel
def _is_first_use(keys: Hashes, starts: Ints, ends: Ints) -> Doubles:
    first, size, added = np.full(len(keys), np.nan), 2, 0
    while size < 2 * len(keys):
        size *= 2
    latest = np.full(size, -1, np.int64)
    for row in range(len(keys)):
        for earlier in range(added, ends[row]):
            latest[_slot(latest, keys, keys[earlier])] = earlier
        added = ends[row]
        if keys[row]:
            first[row] = latest[_slot(latest, keys, keys[row])] < starts[row]
    return first


@kernel
def describe(cards: Hashes, seconds: Ints, amounts: Doubles, keys: Hashes, rows: Ints, out: Doubles) -> None:
    """Fill a row of `out` for each of `rows`: `history.FEATURES`, and then a first use for each key."""
    sums, ends = _running_sums(amounts), _window_starts(cards, seconds, 0)
    hours, days = _window_starts(cards, seconds, _HOUR), _window_starts(cards, seconds, _DAY)
    weeks, months = _window_starts(cards, seconds, _WEEK), _window_starts(cards, seconds, _MONTH)
    firsts, largest = _window_starts(cards, seconds, _EVER), _largest(amounts, weeks, ends)
    for place, row in enumerate(rows):
        end, amount = ends[row], np.nan if np.isnan(amounts[row]) else _in_units(amounts[row]) / _UNITS
        idle = float(seconds[row] - seconds[end - 1]) if firsts[row] < end else np.nan
        day, week = _mean(sums, days[row], end), _mean(sums, weeks[row], end)
        month = _mean(sums, months[row], end)
        features = (
            float(end - hours[row]),
            _spent(sums, hours[row], end),
            float(end - days[row]),
            _spent(sums, days[row], end),
            float(end - weeks[row]),
            _spent(sums, weeks[row], end),
            idle,
            _ratio(amount, _mean(sums, firsts[row], end)),
            float(end - months[row]),
            idle if months[row] < end else float(_MONTH),
            day,
            week,
            month,
            _ratio(amount, day),
            _ratio(amount, week),
            _ratio(amount, month),
            _ratio(largest[row], month),
            _ratio(amount - month, _deviation(sums, months[row], end)),
        )
        for column, value in enumerate(features):
            out[place, column] = value
    for number in range(len(keys)):
        first_uses = _is_first_use(keys[number], months, ends)
        for place, row in enumerate(rows):
            out[place, out.shape[1] - len(keys) + number] = first_uses[row]
