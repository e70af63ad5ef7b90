"""Detection metrics from counts of legitimate and fraudulent rows on a fixed grid of scores.

Such counts add up across sites, so the federation's metrics need no row's score.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedfraud_common.arrays import Array, Doubles, Ints
from fedfraud_common.serialization import Record

FINE_CELLS = 8192
COARSE_CELLS = 512
ALERT_RATES = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1)
_RECALLS = 50

# Cells are even in asinh(4 × log-odds), out to log-odds of ±64: fine where weak models crowd.
_STRETCH = 4.0
_REACH = float(np.arcsinh(64 * _STRETCH))


def sigmoid(margins: Array) -> Doubles:
    probabilities: Doubles = 1 / (1 + np.exp(-np.maximum(margins, -700, dtype=np.float64)))
    return probabilities


def score_cells(margins: Array, cells: int) -> Ints:
    place = (np.arcsinh(margins.astype(np.float64) * _STRETCH) / _REACH + 1) * cells / 2
    found: Ints = np.clip(place, 0, cells - 1).astype(np.int64)
    return found


def count_scores(margins: Array, labels: Array, cells: int) -> Ints:
    """A row for each class and a column for each cell, lowest scores first."""
    cell = score_cells(margins, cells)
    return np.bincount(labels.astype(np.int64) * cells + cell, minlength=2 * cells).reshape(2, cells)


def cell_margins(cells: int, offset: float) -> Doubles:
    """The log-odds at each cell's lower edge (`offset` 0) or middle (0.5)."""
    margins: Doubles = np.sinh(((np.arange(cells) + offset) * 2 / cells - 1) * _REACH) / _STRETCH
    return margins


class Metrics(Record):
    """A metric is None where it is undefined, as ROC-AUC is on rows of one class."""

    average_precision: float | None
    roc_auc: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    recall_at_1pct_fpr: float | None
    accuracy: float | None
    macro_recall: float | None
    macro_f1: float | None
    alert_rate: float | None
    rows: int
    frauds: int


class Budget(Record):
    """What a team catches if it can look at `alert_rate` of all rows."""

    alert_rate: float
    alerts: int
    precision: float | None
    recall: float | None
    value_caught: float | None = None


@dataclass(frozen=True)
class Curve:
    """How many legitimate rows and frauds alert at each threshold, from none to all of them."""

    false_alerts: Ints
    caught: Ints

    @classmethod
    def of_counts(cls, counts: Ints) -> Self:
        return cls(*np.pad(counts[:, ::-1], ((0, 0), (1, 0))).cumsum(axis=1))

    @classmethod
    def of_scores(cls, scores: Array, labels: Array) -> Self:
        distinct, rank = np.unique(scores, return_inverse=True)
        return cls.of_counts(
            np.stack([np.bincount(rank[labels == c], minlength=len(distinct)) for c in (0, 1)])
        )

    @property
    def frauds(self) -> int:
        return int(self.caught[-1])

    @property
    def legitimate(self) -> int:
        return int(self.false_alerts[-1])

    @property
    def alerts(self) -> Ints:
        return self.caught + self.false_alerts

    @property
    def precisions(self) -> Doubles:
        return self.caught / np.maximum(self.alerts, 1)

    @property
    def average_precision(self) -> float | None:
        return _ratio(float(np.diff(self.caught) @ self.precisions[1:]), self.frauds)

    @property
    def roc_auc(self) -> float | None:
        area = np.trapezoid(self.caught.astype(np.float64), self.false_alerts)
        return _ratio(float(area), self.frauds * self.legitimate)

    def best_f1(self) -> int:
        """The point with the best F1; of several with the same alerts, the middle one."""
        best = self.alerts[np.argmax(self.caught / np.maximum(self.alerts + self.frauds, 1))]
        return self._middle(best)

    def within(self, alert_rate: float) -> int:
        """The point with the most alerts that stays within `alert_rate` of all rows."""
        return self._middle(self.alerts[self.alerts <= alert_rate * self.alerts[-1]][-1])

    def _middle(self, alerts: int) -> int:
        same = np.flatnonzero(self.alerts == alerts)
        return int(same[len(same) // 2])

    def metrics(self, alerts: int) -> Metrics:
        """The metrics when the `alerts` highest scores alert."""
        caught = int(self.caught[np.searchsorted(self.alerts, alerts)])
        rows = self.frauds + self.legitimate
        passed = self.legitimate - alerts + caught
        both_classes = self.frauds and self.legitimate
        return Metrics(
            average_precision=self.average_precision,
            roc_auc=self.roc_auc,
            precision=_ratio(caught, alerts),
            recall=_ratio(caught, self.frauds),
            f1=_ratio(2 * caught, alerts + self.frauds),
            recall_at_1pct_fpr=_ratio(
                self.caught[self.false_alerts <= self.legitimate / 100][-1], self.frauds
            ),
            accuracy=_ratio(passed + caught, rows),
            macro_recall=(caught / self.frauds + passed / self.legitimate) / 2 if both_classes else None,
            macro_f1=caught / (alerts + self.frauds) + passed / (rows - alerts + self.legitimate)
            if both_classes
            else None,
            alert_rate=_ratio(alerts, rows),
            rows=rows,
            frauds=self.frauds,
        )

    def budgets(self) -> tuple[Budget, ...]:
        points = {rate: self.within(rate) for rate in ALERT_RATES}
        return tuple(
            Budget(
                alert_rate=rate,
                alerts=int(self.alerts[point]),
                precision=_ratio(self.caught[point], self.alerts[point]),
                recall=_ratio(self.caught[point], self.frauds),
            )
            for rate, point in points.items()
            if self.alerts[point]
        )

    def precision_by_recall(self) -> tuple[float, ...]:
        """Precision at evenly spaced recalls, rounded: enough to draw, and no histogram."""
        wanted = np.arange(1, _RECALLS + 1) * self.frauds / _RECALLS
        return tuple(self.precisions[np.searchsorted(self.caught, wanted)].round(3).tolist())


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def skill(roc_auc: float) -> float:
    """0 for a model that is no better than chance, and 1 for a perfect ranking."""
    return max(0.0, 2 * roc_auc - 1)


def shown(metric: float | None) -> str:
    return "undefined" if metric is None else f"{metric:.3f}"
