"""The compiled parts of `sparse_sum`. A cell's words are its count, its two halves and its checksum."""

import numpy as np

from fedfraud_common.arrays import Ints
from fedfraud_common.kernels import kernel
from fedfraud_common.secagg.sparse_sum import CELLS_AN_ITEM, HALF_BITS


@kernel
def _mix(word: np.uint64, more: int | np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    word = word + np.uint64(more) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@kernel
def _place(cells: int, checksum: np.uint64, part: int) -> int:
    """An item has one cell in each part of the table."""
    size = cells // CELLS_AN_ITEM
    return part * size + int(np.int64(_mix(checksum, part) % np.uint64(size)))


@kernel
def _add(cells: Ints, high: int, low: int, count: int, checksum: np.uint64) -> None:
    for part in range(CELLS_AN_ITEM):
        place = _place(len(cells), checksum, part)
        cells[place, 0] += count
        cells[place, 1] += count * high
        cells[place, 2] += count * low
        cells[place, 3] += count * np.int64(checksum)


@kernel
def add_all(cells: Ints, high: Ints, low: Ints, counts: Ints, salt: np.uint64) -> None:
    for item in range(len(counts)):
        _add(cells, high[item], low[item], counts[item], _mix(_mix(salt, high[item]), low[item]))


@kernel
def peel(cells: Ints, salt: np.uint64) -> Ints:
    """Take out every item that can be reached, and give a row for each: its halves and its count."""
    found, size = np.empty((len(cells), 3), np.int64), 0
    waiting = []
    for start in range(len(cells)):
        waiting.append(start)
        while waiting and size < len(found):  # A forged table could go round for ever.
            place = waiting.pop()
            count = cells[place, 0]
            if count <= 0:
                continue
            high, low = cells[place, 1] // count, cells[place, 2] // count
            checksum = _mix(_mix(salt, high), low)
            if (high | low) >> HALF_BITS or count * np.int64(checksum) != cells[place, 3]:
                continue
            found[size, 0], found[size, 1], found[size, 2] = high, low, count
            size += 1
            _add(cells, high, low, -count, checksum)
            for part in range(CELLS_AN_ITEM):
                freed = _place(len(cells), checksum, part)
                if freed < start:
                    waiting.append(freed)
    return found[:size]
