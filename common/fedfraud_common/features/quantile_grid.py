"""The fixed public grid on which sites count their numbers.

Every number has a 32-bit key. A cell is a run of keys that share their leading bits. The coordinator
starts with wide cells and asks again only inside those that hold many cards. The finest cell is still
a range, about five decimal digits wide.
"""

import numpy as np

from fedfraud_common.arrays import Array, Floats, Ints, Keys
from fedfraud_common.features.columns import CATEGORY_BITS
from fedfraud_common.serialization import require

KEY_BITS = 32
LEVELS = (0, 6, 11, 16, 21, 26)
"""How many leading bits the cells of each level share."""
GAPS = 0
"""The key of a missing value. No number shares a cell with it."""
_SIGN = np.uint32(1 << 31)
_LARGEST = 2.0**120


def number_keys(values: Array) -> Keys:
    """Keys in the order of the numbers: a cell is an interval, narrower near zero."""
    numbers = values.clip(-_LARGEST, _LARGEST).astype(np.float32, copy=False)
    numbers += np.float32(0)  # This turns -0.0 into 0.0.
    bits: Keys = numbers.view(np.uint32)
    gaps, flips = np.isnan(numbers), (bits.view(np.int32) >> 31).view(np.uint32)
    flips |= _SIGN
    bits ^= flips
    bits[gaps] = GAPS
    return bits


def key_numbers(keys: Ints) -> Floats:
    bits = keys.astype(np.uint32)
    return np.where(bits >= _SIGN, bits ^ _SIGN, ~bits).view(np.float32)


def cell_width(level: int) -> int:
    return 1 << (KEY_BITS - LEVELS[level])


def category_keys(buckets: Keys) -> Keys:
    """A job with `epsilon` counts the hashes of categories on the same grid."""
    return buckets << np.uint32(KEY_BITS - CATEGORY_BITS)


def key_buckets(keys: Ints) -> Ints:
    return keys >> (KEY_BITS - CATEGORY_BITS)


def parts(level: int) -> int:
    """How many cells of `level` make one of the level before."""
    return cell_width(level - 1) // cell_width(level)


def require_cells(starts: Ints, level: int) -> None:
    require(
        starts.ndim == 1 and starts.size and not (starts % cell_width(level)).any(), "not cells of the grid"
    )
    require(starts[0] >= 0 and starts[-1] < 2**KEY_BITS and (starts[1:] > starts[:-1]).all(), "cells overlap")


def find_subcells(keys: Keys, starts: Ints, level: int, first: int) -> Array:
    """Each key's place among the `subcells`, counted from `first`; negative if it lies in none."""
    places = np.full(1 << LEVELS[level - 1], -parts(level), np.int32)
    places[starts // cell_width(level - 1)] = first + parts(level) * np.arange(len(starts))
    cells = (keys >> np.uint32(KEY_BITS - LEVELS[level])).view(np.int32)
    return places.take(cells >> (LEVELS[level] - LEVELS[level - 1])) + (cells & (parts(level) - 1))


def subcells(starts: Ints, level: int) -> Ints:
    """The first keys of the cells of `level` inside each cell of the level before, a row for each."""
    return starts[:, None] + np.arange(0, cell_width(level - 1), cell_width(level))


def count_subcells(sorted_keys: Keys, starts: Ints, level: int) -> Ints:
    first = subcells(starts, level).astype(np.uint32)
    last = first + np.uint32(cell_width(level) - 1)
    return np.searchsorted(sorted_keys, last, side="right") - np.searchsorted(sorted_keys, first)
