"""How far a model's figures might move on other rows of the same kind: 95% intervals."""

from typing import Self

import numpy as np

from fedfraud_common.arrays import Array, Doubles, Ints
from fedfraud_common.metrics.curves import Curve, Metrics
from fedfraud_common.serialization import Record

Interval = tuple[float, float]

LEAST_OF_A_CLASS = 5
"""Resampling fewer rows says nothing."""
_RESAMPLES = 400
_MOST_LEVELS = 250
_NORMAL_95 = 1.96


class Intervals(Record):
    """None where the rows are too few, or the figure is undefined."""

    average_precision: Interval | None = None
    roc_auc: Interval | None = None
    precision: Interval | None = None
    recall: Interval | None = None

    @classmethod
    def of(cls, curve: Curve, metrics: Metrics, clustering: float = 1) -> Self:
        """The intervals of `curve`'s `metrics`, where each `clustering` frauds count as one."""
        precision, area = _bootstrap(curve, clustering)
        alerts = (metrics.alert_rate or 0) * metrics.rows
        return cls(
            average_precision=precision,
            roc_auc=area,
            precision=wilson(metrics.precision, alerts / clustering),
            recall=wilson(metrics.recall, curve.frauds / clustering),
        )


def clustering(cards: Array | None) -> float:
    """Kish's design effect of rows with these cards, if rows of one card are as good as one. 0 is no card."""
    if cards is None or not cards.any():
        return 1
    rows = np.unique(cards[cards != 0], return_counts=True)[1]
    return float((rows @ rows + (cards == 0).sum()) / len(cards))


def wilson(share: float | None, trials: float) -> Interval | None:
    """Wilson's score interval of a proportion."""
    if share is None or trials <= 0:
        return None
    extra = _NORMAL_95**2 / trials
    middle, reach = share + extra / 2, (extra * (share * (1 - share) + extra / 4)) ** 0.5
    return max(0, (middle - reach) / (1 + extra)), min(1, (middle + reach) / (1 + extra))


def ranking_figures(legitimate: Array, frauds: Array) -> Doubles:
    """Average precision and ROC-AUC of counts by level of score, lowest first, along the last axis."""
    caught, false_alerts = (
        np.cumsum(rows[..., ::-1], -1, np.float64)[..., ::-1] for rows in (frauds, legitimate)
    )
    shares = frauds / caught[..., :1]
    precisions = caught / np.maximum(caught + false_alerts, np.finfo(float).tiny)
    outranked = 1 - (false_alerts - legitimate / 2) / false_alerts[..., :1]
    return np.array([(shares * precisions).sum(axis=-1), (shares * outranked).sum(axis=-1)])


def _bootstrap(curve: Curve, clustering: float) -> tuple[Interval | None, Interval | None]:
    """The Bayesian bootstrap of each class, about the exact figures.

    The low ends allow for one more fraud that looks like any legitimate row, as Clopper and Pearson's do.
    Without it, twenty frauds that were all found would promise a perfect model.
    """
    if min(curve.frauds, curve.legitimate) < LEAST_OF_A_CLASS:
        return None, None
    legitimate, frauds = _few_levels(curve)
    random = np.random.default_rng(0)

    def redrawn(worth: Array, rows: int) -> Doubles:
        weights = random.standard_gamma(worth, (_RESAMPLES, len(worth)))
        drawn: Doubles = weights * rows / weights.sum(axis=1, keepdims=True)
        return drawn

    others, cases = redrawn(legitimate, curve.legitimate), frauds / clustering
    bias = np.array([curve.average_precision, curve.roc_auc]) - ranking_figures(legitimate, frauds)
    lows, highs = (
        (np.quantile(ranking_figures(others, redrawn(worth, curve.frauds)), end, axis=1) + bias)
        .clip(0, 1)
        .tolist()
        for worth, end in ((cases + legitimate / curve.legitimate, 0.025), (cases, 0.975))
    )
    return (lows[0], highs[0]), (lows[1], highs[1])


def _few_levels(curve: Curve) -> tuple[Ints, Ints]:
    """Each class's counts, lowest scores first. A legitimate row matters only by the frauds it outranks."""
    steps = np.flatnonzero(np.diff(curve.caught))
    steps = steps[:: len(steps) // _MOST_LEVELS + 1]
    points = np.unique(np.r_[0, steps, steps + 1, len(curve.caught) - 1])
    return np.diff(curve.false_alerts[points])[::-1], np.diff(curve.caught[points])[::-1]
