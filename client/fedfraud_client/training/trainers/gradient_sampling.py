"""The kernels that sample rows for trees. A row's luck follows its content, and not where it is kept."""

import math
from typing import NamedTuple

import numpy as np

from fedfraud_common.arrays import Array, Bytes, Doubles, Hashes, Ints, Keys
from fedfraud_common.kernels import kernel
from fedfraud_common.protocol.candidates import SUM_BITS

COPY_BITS = 3
"""A bootstrap draws a row at most seven times."""
_LEAST_CHANCE = 0.01


class Sample(NamedTuple):
    """The rows that the next trees grow on."""

    bins: Bytes
    """A row for each record."""
    keys: Hashes
    terms: Ints
    """Each record's gradient and Hessian, in whole numbers; then 1, or 0 if it is synthetic."""


@kernel
def chance(key: np.uint64, salt: int) -> float:
    """Uniform in [0, 1), from a row's content and nothing of where it is kept."""
    mixed = (key ^ (np.uint64(salt + 1) * np.uint64(0x9E3779B97F4A7C15))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(mixed >> np.uint64(11))) / 2.0**53


@kernel
def sample_gradients(
    margins: Doubles, labels: Array, keys: Hashes, salt: int, small: float
) -> tuple[Ints, Ints]:
    """The rows kept, and their gradients and Hessians of the logistic loss, with room for a third term.

    A row whose gradient is below `small` is kept with a chance in proportion, and weighted to make up.
    """
    rows, terms = np.empty(len(margins), np.int64), np.empty((len(margins), 3), np.int64)
    kept = 0
    for row in range(len(margins)):
        luck = chance(keys[row], salt)
        wrongness = -margins[row] if labels[row] else margins[row]
        # The gradient is below exp(wrongness), and that is below this bound, which costs less.
        if wrongness < 0 and luck >= _LEAST_CHANCE and luck * small * (1 - wrongness / 64) ** 64 >= 1:
            continue
        miss = 1 / (1 + math.exp(-wrongness))
        keep = max(_LEAST_CHANCE, miss / small) if miss < small else 1.0
        if luck < keep:
            rows[kept] = row
            terms[kept, 0] = round((-miss if labels[row] else miss) / keep * 2.0**SUM_BITS)
            terms[kept, 1] = round(miss * (1 - miss) / keep * 2.0**SUM_BITS)
            kept += 1
    return rows[:kept], terms[:kept]


@kernel
def enlist(keys: Hashes, first_tree: int, trees: int, odds: Doubles) -> tuple[Keys, Ints]:
    """Each tree's rows, shifted above their number of copies, and where each tree's list starts.

    A tree takes as many copies of a row as there are `odds` above the row's luck for that tree.
    """
    members, starts = np.empty(trees * len(keys) + 1, np.uint32), np.zeros(trees + 1, np.int64)
    filled = 0
    for tree in range(trees):
        for row in range(len(keys)):
            luck, copies = chance(keys[row], first_tree + tree), 0
            for step in odds:
                copies += luck < step
            members[filled] = row << COPY_BITS | copies
            filled += copies > 0
        starts[tree + 1] = filled
    return members, starts
