"""The compiled lookup in a signal table."""

import numpy as np

from fedfraud_common.arrays import Doubles, Floats, Ints
from fedfraud_common.features.signals import MEMORY_DAYS
from fedfraud_common.kernels import kernel


@kernel
def look_up(
    keys: Ints, days: Ints, frauds: Ints, wanted: Ints, known: Doubles, today: Doubles, out: Floats
) -> None:
    """Fill a row of `out` with `signals.FEATURES` for each wanted key, from its days up to `known`."""
    for row in range(len(wanted)):
        out[row] = np.nan
        if not np.isfinite(known[row]):
            continue
        low, high, first_day = 0, len(keys), known[row] - MEMORY_DAYS + 1
        while low < high:
            middle = (low + high) // 2
            if keys[middle] < wanted[row] or (keys[middle] == wanted[row] and days[middle] < first_day):
                low = middle + 1
            else:
                high = middle
        day = week = month = 0
        while high < len(keys) and keys[high] == wanted[row] and days[high] <= known[row]:
            day += frauds[high] if days[high] == known[row] else 0
            week += frauds[high] if days[high] > known[row] - 7 else 0
            month += frauds[high]
            high += 1
        out[row, 0], out[row, 1], out[row, 2] = day, week, month
        if low < high:
            out[row, 3], out[row, 4] = today[row] - days[low], today[row] - days[high - 1]
