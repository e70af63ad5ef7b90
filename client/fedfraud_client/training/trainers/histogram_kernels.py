"""The kernels that sample rows and add them to histograms. All sums are of integers, and so exact."""

import math
from typing import NamedTuple

import numpy as np

from fedfraud_common.arrays import Array, Bytes, Doubles, Hashes, Ints
from fedfraud_common.kernels import kernel
from fedfraud_common.predictors.tree_kernels import BLOCK, Routes, find_leaves
from fedfraud_common.protocol.histograms import GRADIENT_BITS, WORDS

_LEAST_CHANCE = 0.01


class Sample(NamedTuple):
    """The rows that the next trees grow on, with the two words that each adds to its bins."""

    bins: Bytes
    keys: Hashes
    gradients: Ints
    hessians: Ints
    """Shifted above the count."""
    real: Bytes
    """1, or 0 for a synthetic row."""


@kernel
def chance(key: np.uint64, salt: int) -> float:
    """Uniform in [0, 1), from a row's content and nothing of where it is kept."""
    mixed = (key ^ (np.uint64(salt + 1) * np.uint64(0x9E3779B97F4A7C15))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(mixed >> np.uint64(11))) / 2.0**53


@kernel
def sample_gradients(
    margins: Doubles, labels: Array, keys: Hashes, salt: int, small: float, hessian_bits: int
) -> tuple[Ints, Ints, Ints]:
    """The rows kept, and their gradients and Hessians of the logistic loss.

    A row whose gradient is below `small` is kept with a chance in proportion, and weighted to make up.
    """
    rows, gradients, hessians = np.empty((3, len(margins)), np.int64)
    kept = 0
    for row in range(len(margins)):
        luck = chance(keys[row], salt)
        wrongness = -margins[row] if labels[row] else margins[row]
        # The gradient is below exp(wrongness), and that is below this bound, which costs less.
        if wrongness < 0 and luck >= _LEAST_CHANCE and luck * small * (1 - wrongness / 8) ** 8 >= 1:
            continue
        miss = 1 / (1 + math.exp(-wrongness))
        keep = max(_LEAST_CHANCE, miss / small) if miss < small else 1.0
        if luck < keep:
            rows[kept] = row
            gradients[kept] = round((-miss if labels[row] else miss) / keep * 2.0**GRADIENT_BITS)
            hessians[kept] = round(miss * (1 - miss) / keep * 2.0**hessian_bits)
            kept += 1
    return rows[:kept], gradients[:kept], hessians[:kept]


@kernel
def add_histograms(
    sample: Sample,
    first: int,
    last: int,
    routes: Routes,
    numbers: Ints,
    copy_odds: Doubles,
    slots: Ints,
    columns: Ints,
    starts: Ints,
    words: Ints,
) -> None:
    """Add the sample's rows from `first` to `last` to the histograms of the leaves that have a slot.

    A tree takes as many copies of a row as there are `copy_odds` above the row's luck for that tree.
    """
    leaves, near = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.uint8)
    width = columns.shape[1]
    for tree in range(len(numbers)):
        for start in range(first, last, BLOCK):
            count = min(BLOCK, last - start)
            find_leaves(routes, tree, sample.bins, start, leaves[:count], near[:count])
            for place in range(count):
                slot, row = slots[leaves[place]], np.uint64(start + place)
                if slot < 0:
                    continue
                luck, copies = chance(sample.keys[row], numbers[tree]), 0
                for odds in copy_odds:
                    copies += luck < odds
                if copies:
                    gradient = copies * sample.gradients[row]
                    packed = copies * sample.hessians[row] + sample.real[row]
                    for cell in range(np.uint64(slot * width), np.uint64((slot + 1) * width)):
                        word = np.uint64(
                            starts[cell] + WORDS * sample.bins[np.uint64(columns.flat[cell]), row]
                        )
                        words[word] += gradient
                        words[word + np.uint64(1)] += packed
