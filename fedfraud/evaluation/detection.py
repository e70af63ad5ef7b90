"""How well scores and alerts find the frauds among labelled rows."""

import numpy as np

from fedfraud.evaluation.bootstrap import contrast
from fedfraud.evaluation.card_precision import card_precision
from fedfraud.evaluation.evaluation import Band, Detection
from fedfraud.evaluation.scored import Truth
from fedfraud_common.arrays import Bools, Doubles, Ints
from fedfraud_common.metrics.curves import Curve
from fedfraud_common.metrics.intervals import Intervals, clustering
from fedfraud_common.metrics.skill import lacks_skill

_CALIBRATION_EDGES = (0.001, 0.01, 0.05, 0.2, 0.5, 0.8)


def measure_detection(
    scores: Doubles, alerts: Bools, truth: Truth, rivals: Doubles | None, top_cards: int
) -> Detection:
    """The figures of the rows that have a label. `rivals` are another model's scores."""
    known = truth.labels >= 0
    if not known.any():
        return Detection()
    scores, alerts, truth = scores[known], alerts[known], truth.take(known)
    frauds, cards = truth.frauds, truth.cards
    curve, ranking = Curve.of_scores(scores, frauds), np.argsort(-scores, kind="stable")
    metrics, as_one = curve.metrics(int(alerts.sum())), clustering(None if cards is None else cards[frauds])
    return Detection(
        metrics=metrics,
        intervals=Intervals.of(curve, metrics, as_one),
        no_skill=lacks_skill(curve, as_one),
        value_caught=_value_caught(truth, alerts),
        budgets=tuple(
            budget.model_copy(update={"value_caught": _value_caught(truth, ranking[: budget.alerts])})
            for budget in curve.budgets()
        ),
        card_precision=None
        if cards is None or truth.times is None
        else card_precision(scores, frauds, cards, truth.times, top_cards),
        calibration=_bands(scores, frauds),
        brier_score=float(np.mean((scores - frauds) ** 2)),
        precision_by_recall=curve.precision_by_recall(),
        against=None if rivals is None else contrast(scores, rivals[known], frauds, cards),
    )


def _value_caught(truth: Truth, alerted: Bools | Ints) -> float | None:
    if truth.amounts is None:
        return None
    losses = np.abs(np.nan_to_num(truth.amounts, posinf=0, neginf=0), dtype=np.float64) * truth.frauds
    return float(losses[alerted].sum() / losses.sum()) if losses.any() else None


def _bands(scores: Doubles, frauds: Bools) -> tuple[Band, ...]:
    band, edges = np.searchsorted(_CALIBRATION_EDGES, scores, side="right"), (0, *_CALIBRATION_EDGES, 1)
    rows, expected, observed = (np.bincount(band, weights) for weights in (None, scores, frauds))
    return tuple(
        Band(
            low=edges[b],
            high=edges[b + 1],
            rows=rows[b],
            expected=expected[b] / rows[b],
            observed=observed[b] / rows[b],
        )
        for b in np.flatnonzero(rows)
    )
