"""The fixed public grid on which sites count their numbers.

Every number has a 32-bit key. A cell is a run of keys that share their leading bits. The coordinator
starts with wide cells and asks again only inside those that hold many cards. The finest cell is still
a range, about five decimal digits wide.
"""

import numpy as np

from fedfraud_common.arrays import Floats, Ints, Keys
from fedfraud_common.features.columns import CATEGORY_BITS
from fedfraud_common.serialization import require

KEY_BITS = 32
LEVELS = (0, 6, 11, 16, 21, 26)
"""How many leading bits the cells of each level share."""
GAPS = 0
"""The key of a missing value. No number shares a cell with it."""
SIGN = np.uint32(1 << 31)


def key_numbers(keys: Ints) -> Floats:
    """The inverse of `grid_kernels.number_keys`."""
    bits = keys.astype(np.uint32)
    return np.where(bits >= SIGN, bits ^ SIGN, ~bits).view(np.float32)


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


def subcells(starts: Ints, level: int) -> Ints:
    """The first keys of the cells of `level` inside each cell of the level before, a row for each."""
    return starts[:, None] + np.arange(0, cell_width(level - 1), cell_width(level))
