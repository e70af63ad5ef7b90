"""A private estimate of the counts of scores, for the calibration, the threshold and the metrics."""

import numpy as np
from scipy.optimize import isotonic_regression

from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.metrics.curves import FINE_CELLS, cell_margins, score_cells, sigmoid
from fedfraud_common.protocol.private_questions import CountScoreBands
from fedfraud_common.protocol.questions import RowSet
from fedfraud_server.private.lesson import Lesson
from fedfraud_server.private.preparation import FRAUDS_A_CARD
from fedfraud_server.private.releases import RESERVE

_SHAPE_SHARE, _CLASSES_SHARE = 0.01, RESERVE
SHARE = _SHAPE_SHARE + _CLASSES_SHARE

_NARROW_MARGINS = np.sinh(np.linspace(-2.2, 2.2, 41)) * 4
_DEVIATIONS_TO_BELIEVE = 2
_DEVIATIONS_A_BAND = 5
_BAND_GROWTH = 1.6


def count_scores(lesson: Lesson, rows: RowSet) -> tuple[Ints, Ints]:
    """As `curves.count_scores`; and the cells at which the bands begin, inside which it is only a guess.

    Narrow bands show where the scores lie. Then the classes are counted in a few wide ones, since each
    band's count has noise of its own.
    """

    def ask(starts: Ints, share: float) -> tuple[Doubles, Doubles]:
        weights = _weights(lesson, starts)
        question = CountScoreBands(share=share, rows=rows, starts=starts, weights=weights)
        release = lesson.releases.ask(question)
        return release.total.reshape(weights.shape) / weights, release.deviation / weights

    narrow = np.unique(score_cells(lesson.base_margin / 2 + _NARROW_MARGINS, FINE_CELLS))
    found, deviations = ask(narrow, _SHAPE_SHARE)
    shape = np.where(found > _DEVIATIONS_TO_BELIEVE * deviations, found, 0).sum(axis=0)
    wide = _wide_bands(narrow, shape, _DEVIATIONS_A_BAND * deviations[1, -1] / 2)
    found, deviations = ask(wide, _CLASSES_SHARE)
    totals = found.sum(axis=0).clip(1)
    rates = isotonic_regression(found[1] / totals, weights=(totals / deviations[1]) ** 2).x.clip(0, 1)

    widths = np.diff(narrow, prepend=0, append=FINE_CELLS)
    density = np.repeat(np.r_[0, shape[1:-1], 0] / widths, widths)
    density[[narrow[0] - 1, narrow[-1]]] = shape[[0, -1]]  # The outer bands are open: put them at their edge.
    density[narrow[0] - 1 : narrow[-1] + 1] += 1e-9
    band = np.searchsorted(wide, np.arange(FINE_CELLS), side="right")
    counts = density * (totals / np.bincount(band, density))[band] * [1 - rates[band], rates[band]]
    return np.diff(counts.cumsum(axis=1).round(), prepend=0).astype(np.int64), narrow


def _wide_bands(narrow: Ints, shape: Doubles, least: float) -> Ints:
    """From the top, bands that each hold more rows than the noise, and than a share of all those above."""
    starts: list[int] = []
    above = held = 0.0
    for start, rows in zip(narrow[::-1].tolist(), shape[:0:-1].tolist(), strict=True):
        held += rows
        if held >= max(least, above * (_BAND_GROWTH - 1)) and shape.sum() - above - held >= least:
            starts, above, held = [start, *starts], above + held, 0
    return np.array(starts, np.int64)


def _weights(lesson: Lesson, starts: Ints) -> Doubles:
    """Such that a usual card is not clipped. At most rate / p of all rows can have a probability of p."""
    weights, counts = np.ones((2, len(starts) + 1)), lesson.counts
    if counts.by_card:
        least = sigmoid(cell_margins(FINE_CELLS, 0)[np.r_[0, starts]] + np.log(lesson.legitimate_weight))
        weights[0] /= np.maximum(
            1, counts.frauds / counts.units / np.maximum(least, counts.frauds / counts.rows)
        )
        weights /= FRAUDS_A_CARD
    return weights
