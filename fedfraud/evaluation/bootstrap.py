"""Two models on the same rows: how far apart they are, and whether that is more than noise."""

from typing import Literal

import numpy as np

from fedfraud_common.arrays import Bools, Doubles, Hashes, Ints
from fedfraud_common.metrics.curves import Curve
from fedfraud_common.metrics.intervals import LEAST_OF_A_CLASS, ranking_figures
from fedfraud_common.serialization import Record

_RESAMPLES = 1000
_MOST_LEVELS = 500


class Difference(Record):
    first: float
    second: float
    low: float
    high: float
    """With `low`, the 95% bootstrap interval of `first` minus `second`."""

    @property
    def interval(self) -> str:
        return f"95% interval of the difference: {self.low:+.3f} to {self.high:+.3f}"


class Contrast(Record):
    average_precision: Difference | None
    roc_auc: Difference | None
    """None if the rows hold too few of one class to tell."""
    rows: int
    frauds: int

    @property
    def verdict(self) -> Literal["better", "worse", "within noise", "too few frauds"]:
        """Of the first model, by average precision."""
        if (difference := self.average_precision) is None:
            return "too few frauds"
        return "better" if difference.low > 0 else "worse" if difference.high < 0 else "within noise"


def _levels(scores: Doubles, frauds: Bools) -> Ints:
    """A legitimate row matters only by which frauds it outranks, so millions of rows make few levels."""
    cuts = np.unique(scores[frauds])
    cuts = cuts[:: len(cuts) // _MOST_LEVELS + 1]
    return np.searchsorted(cuts, scores) + np.searchsorted(cuts, scores, side="right")


def contrast(first: Doubles, second: Doubles, frauds: Bools, cards: Hashes | None = None) -> Contrast:
    """A paired bootstrap, which draws frauds and legitimate rows apart, each as many as there are.

    The frauds of one of the `cards` are caught or missed together, so they are drawn together.
    """
    sizes = {"rows": len(frauds), "frauds": int(frauds.sum())}
    owners = np.arange(frauds.sum(), dtype=np.uint64)
    if cards is not None:
        owners = np.where(cards[frauds], cards[frauds], owners)
    cases, case = np.unique(owners, return_inverse=True)
    if min(len(cases), (~frauds).sum()) < LEAST_OF_A_CLASS:
        return Contrast(average_precision=None, roc_auc=None, **sizes)
    width, levels = 2 * _MOST_LEVELS + 1, [_levels(scores, frauds) for scores in (first, second)]
    pairs, counts = np.unique((levels[0] * width + levels[1])[~frauds], return_counts=True)
    models = list(zip(np.divmod(pairs, width), (each[frauds] for each in levels), strict=True))
    random, differences = np.random.default_rng(0), []
    for _ in range(_RESAMPLES):
        legitimate = random.multinomial(counts.sum(), counts / counts.sum())
        drawn = np.bincount(random.integers(len(cases), size=len(cases)), minlength=len(cases))[case]
        one, other = (
            ranking_figures(np.bincount(of_pairs, legitimate, width), np.bincount(of_frauds, drawn, width))
            for of_pairs, of_frauds in models
        )
        differences.append(one - other)
    lows, highs = np.quantile(differences, [0.025, 0.975], axis=0).round(9) + 0  # A tie is exactly 0.
    firsts, seconds = (_measure(Curve.of_scores(scores, frauds)) for scores in (first, second))
    precision, area = (
        Difference(first=firsts[m], second=seconds[m], low=lows[m], high=highs[m]) for m in (0, 1)
    )
    return Contrast(average_precision=precision, roc_auc=area, **sizes)


def _measure(curve: Curve) -> Doubles:
    return np.array([curve.average_precision, curve.roc_auc], np.float64)
