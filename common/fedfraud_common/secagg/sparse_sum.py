"""Counts of a few items out of a vast range, as a short vector that sites can add up.

It is the table of "Invertible Bloom Lookup Tables" (Goodrich and Mitzenmacher). An item adds its count,
and that count times itself and times its checksum, to a few cells. A cell that holds one item alone
shows it, and taking that item out of its other cells frees more. The length follows the number of
items, whatever their range.
"""

import math
from typing import NamedTuple

import numpy as np

from fedfraud_common.arrays import Ints

HALF_BITS = 36
"""An item is two halves of this size. Times a count of up to `MAX_ROWS`, each still fits a word."""
WORDS_A_CELL = 4
CELLS_AN_ITEM = 5

_ROOM = 1.6
"""Large tables need 1.425 cells for each item."""
_SPARE_CELLS = 640
"""With these, two items of a small table share all their cells less than once in a million tables."""


class Counts(NamedTuple):
    high: Ints
    low: Ints
    counts: Ints

    def merged(self) -> "Counts":
        """In order, with each item once."""
        order = np.lexsort((self.low, self.high))
        high, low = self.high[order], self.low[order]
        starts = np.flatnonzero(np.diff(high, prepend=-1) | np.diff(low, prepend=-1))
        return Counts(high[starts], low[starts], np.add.reduceat(self.counts[order], starts))


def words_for(items: int) -> int:
    """The length of a table for this many different items."""
    return math.ceil((items * _ROOM + _SPARE_CELLS) / CELLS_AN_ITEM) * CELLS_AN_ITEM * WORDS_A_CELL


def encode(items: Counts, words: int, salt: int) -> Ints:
    """The table. Those of the same length and salt add up, modulo 2^64, to the table of all their items."""
    from fedfraud_common.secagg.sparse_kernels import add_all

    table = np.zeros(words, np.int64)
    add_all(_cells(table), items.high, items.low, items.counts, np.uint64(salt))
    return table


def decode(table: Ints, salt: int) -> Counts | None:
    """The items in no order, each once; or None if the table is too full, or is no sum of tables."""
    from fedfraud_common.secagg.sparse_kernels import peel

    cells = _cells(table.copy())
    found = peel(cells, np.uint64(salt))
    return None if cells.any() else Counts(*found.T)


def _cells(table: Ints) -> Ints:
    if not table.size or table.size % (CELLS_AN_ITEM * WORDS_A_CELL):
        raise ValueError(f"no table has {table.size} words")
    return table.reshape(-1, WORDS_A_CELL)
