"""The logistic loss of scores under a few fixed straight lines, and from those its least under any.

A model will be calibrated, so mere overconfidence is no reason to stop training it. These sums tell rounds
apart as counts by score would, and hold no cell in which to look a payment up.
"""

import math
from functools import lru_cache

import numpy as np

from fedfraud_common.arrays import Array, Doubles, Ints
from fedfraud_common.metrics.curves import FINE_CELLS, cell_margins, score_cells

LOSS_BITS = 20
GRID = (5, 7)
"""Slopes and offsets."""
_WIDEST_SLOPE, _WIDEST_OFFSET = 2.25, 4.5
_LARGEST_LOSS = 16.0
_STEPS = 41


def base_margin(frauds: int, rows: int) -> float:
    """The log-odds of the base rate, rounded, or a model file would give the two counts away."""
    return round(math.log(frauds / max(rows - frauds, 1)), 1)


@lru_cache(1)
def _loss_table(base: float) -> Doubles:
    """For each class and cell of the score, whole-number losses. The lines turn about half the base rate."""
    slopes = _WIDEST_SLOPE ** np.linspace(-1, 1, GRID[0])
    offsets = _WIDEST_OFFSET * np.linspace(-1, 1, GRID[1])
    margins = (cell_margins(FINE_CELLS, 0.5)[:, None, None] - base / 2) * slopes[:, None] + base / 2 + offsets
    shared = np.log1p(np.exp(-np.abs(margins)))
    losses = np.maximum([margins, -margins], 0) + shared
    table: Doubles = np.rint(np.minimum(losses, _LARGEST_LOSS) * 2**LOSS_BITS).reshape(2 * FINE_CELLS, -1)
    return table


def sum_losses(margins: Array, labels: Array, base: float, weights: tuple[int, int] = (1, 1)) -> Ints:
    """Each row's clipped loss under each line, weighted by its class and summed exactly."""
    counts = np.bincount(labels.astype(np.int64) * FINE_CELLS + score_cells(margins, FINE_CELLS))
    used = np.flatnonzero(counts)
    total = np.einsum("i,ij->j", counts[used] * np.take(weights, used // FINE_CELLS), _loss_table(base)[used])
    return np.asarray(total, np.int64).reshape(GRID)


def _interpolation(points: int) -> Doubles:
    known, wanted = (np.vander(np.linspace(-1, 1, count), points) for count in (points, _STEPS))
    return wanted @ np.linalg.inv(known)


_BY_SLOPE, _BY_OFFSET = map(_interpolation, GRID)


def least_loss(losses: Doubles) -> float:
    """The loss under the best line, by polynomial interpolation of the summed losses' logarithms."""
    return float(np.exp((_BY_SLOPE @ np.log(np.maximum(losses, 0) + 1) @ _BY_OFFSET.T).min())) - 1
