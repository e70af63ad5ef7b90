"""The fixed public grid on which sites count their values.

Every value has a 32-bit key. A cell is a run of keys that share their leading bits. The coordinator
starts with wide cells and asks again only inside those that hold many rows, so a lone value is never
located more finely than its crowded neighbourhood.
"""

import numpy as np

from fedfraud_common.arrays import Array, Floats, Ints, Keys
from fedfraud_common.features.columns import CATEGORY_BITS

KEY_BITS = 32
_SIGN = np.uint32(1 << 31)


def number_keys(values: Array) -> Keys:
    """Keys in the order of the numbers: a cell is an interval, narrower near zero. Gaps have no key."""
    present = values[~np.isnan(values)].astype(np.float32, copy=False)
    bits: Keys = (present + np.float32(0)).view(np.uint32)  # Adding zero turns -0.0 into 0.0.
    return bits ^ ((bits.view(np.int32) >> 31).view(np.uint32) | _SIGN)


def key_numbers(keys: Ints) -> Floats:
    bits = keys.astype(np.uint32)
    return np.where(bits >= _SIGN, bits ^ _SIGN, ~bits).view(np.float32)


def category_keys(buckets: Keys) -> Keys:
    return buckets << np.uint32(KEY_BITS - CATEGORY_BITS)


def key_buckets(keys: Ints) -> Ints:
    return keys >> (KEY_BITS - CATEGORY_BITS)


def subcells(starts: Ints, bits: int, finer: int) -> Ints:
    """The first keys of the `finer`-bit cells inside each `bits`-bit cell, a row for each."""
    return starts[:, None] + (np.arange(1 << (finer - bits)) << (KEY_BITS - finer))


def count_subcells(sorted_keys: Keys, starts: Ints, bits: int, finer: int) -> Ints:
    first = subcells(starts, bits, finer).ravel().astype(np.uint32)
    last = first + np.uint32((1 << (KEY_BITS - finer)) - 1)
    return np.searchsorted(sorted_keys, last, side="right") - np.searchsorted(sorted_keys, first)
