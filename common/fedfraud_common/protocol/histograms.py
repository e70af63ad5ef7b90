"""How a gradient histogram is laid out in a masked sum.

Each bin takes two words: the sum of gradients, and the sum of Hessians above the count of real rows.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedfraud_common.arrays import Ints
from fedfraud_common.job import BoostJob, GrownJob

WORDS = 2
GRADIENT_BITS = 24
MOST_COPIES = 7
"""A bootstrap draws a row at most this often."""


@dataclass(frozen=True)
class Packing:
    count_bits: int
    hessian_bits: int

    @classmethod
    def of(cls, job: GrownJob, rows: int) -> Self:
        """As fine as is sure to fit: a row's weighted Hessian is at most 1/4 in boosting and 1 otherwise."""
        largest = 1 / 4 if isinstance(job, BoostJob) else MOST_COPIES
        total = int(2 * rows * largest) + 1  # SMOTE at most doubles the rows.
        return cls(rows.bit_length(), min(GRADIENT_BITS, 63 - rows.bit_length() - total.bit_length()))


def offsets(widths: Ints, columns: Ints) -> Ints:
    """The first word of each node's histogram of each of its `columns`, and lastly the length of all."""
    starts = np.zeros(columns.size + 1, np.int64)
    np.cumsum(widths[columns.ravel()] * WORDS, out=starts[1:])
    return starts


def base_margin(frauds: int, rows: int) -> float:
    """Where boosting starts. It is rounded, or a model file would give the two counts away."""
    return round(math.log(frauds / (rows - frauds)), 1)
