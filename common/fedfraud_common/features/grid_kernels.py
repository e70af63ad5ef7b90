"""The kernels that place values on the public grid of `quantile_grid`, and count cards in cells.

Results as long as a column are allocated outside the kernels: numpy asks for huge pages, and numba does not.
"""

import numpy as np
from numpy.typing import NDArray

from fedfraud_common.arrays import Array, Ints, Keys
from fedfraud_common.features.quantile_grid import GAPS, KEY_BITS, LEVELS, SIGN
from fedfraud_common.kernels import kernel

_LARGEST = np.float32(2.0**120)


def number_keys(values: Array) -> Keys:
    """Keys in the order of the numbers: a cell is an interval, narrower near zero."""
    return _number_keys(values, np.empty(len(values), np.uint32))


def find_subcells(keys: Keys, starts: Ints, level: int) -> NDArray[np.int32]:
    """Each key's place among `quantile_grid.subcells`, or -1 if it lies in none of them."""
    return _find_subcells(keys, starts, level, np.empty(len(keys), np.int32))


@kernel
def _number_keys(values: Array, keys: Keys) -> Keys:
    for row in range(len(values)):
        bounded = np.float32(min(max(values[row], -_LARGEST), _LARGEST))
        bits = np.float32(bounded + np.float32(0)).view(np.int32)  # The sum turns -0.0 into 0.0.
        keys[row] = GAPS if np.isnan(values[row]) else np.uint32(bits ^ (bits >> 31 | SIGN))
    return keys


@kernel
def _find_subcells(keys: Keys, starts: Ints, level: int, places: NDArray[np.int32]) -> NDArray[np.int32]:
    shift, new_bits = KEY_BITS - LEVELS[level], LEVELS[level] - LEVELS[level - 1]
    lowest, beyond = starts[0] >> shift, ((starts[-1] - starts[0]) >> shift) + (1 << new_bits)
    first_places = np.full((beyond >> new_bits) + 1, -1, np.int32)
    for index, start in enumerate(starts):
        first_places[((start >> shift) - lowest) >> new_bits] = index << new_bits
    for row in range(len(keys)):  # A key below the lowest cell wraps round, and so lies beyond too.
        places[row] = min(np.uint32((keys[row] >> shift) - lowest), np.uint32(beyond))
    for row, cell in enumerate(places):
        places[row] = first_places[np.uint32(cell >> new_bits)] | cell & (1 << new_bits) - 1
    return places


@kernel
def count_cards(cells: Array, size: int, rows: Keys, cards: Keys) -> Ints:
    """How many cards have one of the `rows` in each cell. A card's rows must follow each other.

    `cards` has an entry for each of `rows`. `cells` has one for every row: below `size`, and -1 for none.
    """
    counts, last_cards = np.zeros(size + 1, np.int64), np.full(size + 1, -1)
    for index in range(len(rows)):
        cell, card = np.uint64(cells[rows[index]] + 1), cards[index]
        counts[cell] += last_cards[cell] != card
        last_cards[cell] = card
    return counts[1:]
