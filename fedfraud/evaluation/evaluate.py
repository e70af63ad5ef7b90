"""How a model does on a bank's own labelled rows. Nothing here leaves the machine."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from fedfraud.evaluation.bootstrap import Contrast, contrast
from fedfraud.scoring.detector import Detector
from fedfraud_client.data.source import SiteData
from fedfraud_common import attribution, parallel
from fedfraud_common.arrays import Array, Bools, Doubles, Floats
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.metrics.curves import FINE_CELLS, Budget, Curve, Metrics, count_scores, score_cells
from fedfraud_common.model import Model
from fedfraud_common.predictors.base import RowPredictor
from fedfraud_common.serialization import Record

_CALIBRATION_EDGES = (0.001, 0.01, 0.05, 0.2, 0.5, 0.8)
_FRAUDS_EXPLAINED = 500
_DAY = 86400


class Band(Record):
    """Rows with similar scores: what the model expects of them, and what they were."""

    low: float
    high: float
    rows: int
    expected: float
    observed: float


class Evaluation(Record):
    """evaluation.json."""

    MOVED: ClassVar[float] = 0.25
    """The stability index beyond which a distribution has moved."""

    format: Literal[1] = 1
    data: str
    metrics: Metrics
    value_caught: float | None
    """The share of the frauds' `amount` that alerts."""
    budgets: tuple[Budget, ...]
    top_cards: int
    card_precision: float | None
    calibration: tuple[Band, ...]
    brier_score: float
    score_drift: float
    column_drift: dict[str, float]
    useful_columns: dict[str, float]
    precision_by_recall: tuple[float, ...]
    against: Contrast | None = None

    @property
    def findings(self) -> list[str]:
        found = []
        if self.value_caught is not None:
            found.append(f"Its alerts cover {self.value_caught:.0%} of the money lost to fraud.")
        if self.card_precision is not None:
            found.append(f"Of each day's top {self.top_cards} cards, {self.card_precision:.1%} had a fraud.")
        if self.against and (difference := self.against.average_precision):
            verdict = f"{self.against.verdict} {'of' if self.against.verdict == 'within noise' else 'than'}"
            found.append(
                f"It is {verdict} the other model: average precision {difference.first:.3f} against "
                f"{difference.second:.3f} ({difference.interval})."
            )
        elif self.against:
            found.append("There are too few frauds here to compare the two models.")
        return found

    @property
    def warnings(self) -> list[str]:
        moved = ["the score"] * (self.score_drift > self.MOVED)
        moved += [name for name, index in self.column_drift.items() if index > self.MOVED]
        return [f"These differ much from the training data: {', '.join(moved[:10])}."] if moved else []


@dataclass(frozen=True)
class Scored:
    """A table's rows under one model."""

    values: list[Floats]
    margins: Doubles
    labels: Array
    extras: dict[str, Array]

    @classmethod
    def of(cls, model: Model, source: SiteData, extras: dict[str, Kind] | None = None) -> "Scored":
        """`extras` are further columns to read, where the table has them."""
        job, graph = model.job, Detector(model).graph_of(source)
        present = {name: kind for name, kind in (extras or {}).items() if source.find(name)}
        has_labels = source.find(job.label) is not None
        columns = source.read(
            present | model.encoder.kinds | ({job.label: Kind.LABEL} if has_labels else {}), job.labelling
        )
        values = model.encoder.values(columns, graph)
        classes = columns[job.label] if has_labels else np.full(len(values[0]), -1)
        margins = model.predictor.margins(model.encoder, values, graph)
        return cls(
            values, margins, np.where(classes > 1, 0, classes), {name: columns[name] for name in present}
        )


def evaluate(
    model: Model, source: SiteData, against: Model | None = None, top_cards: int = 100
) -> Evaluation:
    job = model.job
    roles = {job.amount: Kind.NUMBER, job.entity: Kind.IDENTITY}
    if job.time and source.find(job.time):  # A time that is a plain number is taken as seconds.
        roles[job.time] = Kind.NUMBER if source.kind(job.time) is Kind.NUMBER else Kind.TIME
    scored = Scored.of(model, source, {name: kind for name, kind in roles.items() if name})
    known = scored.labels >= 0
    if not known.any():
        raise FedfraudError(f"{source.table.origin} has no labels in a column {job.label!r}")
    frauds, scores = scored.labels[known] == 1, model.probabilities(scored.margins[known])
    amounts, cards, times = (
        scored.extras[name][known] if name in scored.extras else None
        for name in (job.amount, job.entity, job.time)
    )
    curve, alerts = Curve.of_scores(scores, frauds), int((scores >= model.threshold).sum())
    ranking = np.argsort(-scores, kind="stable")
    others = against.probabilities(Scored.of(against, source).margins[known]) if against else None
    return Evaluation(
        data=source.table.origin,
        metrics=curve.metrics(alerts),
        value_caught=_value_caught(amounts, frauds, ranking[:alerts]),
        budgets=tuple(
            budget.model_copy(
                update={"value_caught": _value_caught(amounts, frauds, ranking[: budget.alerts])}
            )
            for budget in curve.budgets()
        ),
        top_cards=top_cards,
        card_precision=None
        if cards is None or times is None
        else card_precision(scores, frauds, cards, times // _DAY, top_cards),
        calibration=_bands(scores, frauds),
        brier_score=float(np.mean((scores - frauds) ** 2)),
        score_drift=model.profile.scores.stability_index(score_cells(scored.margins, FINE_CELLS)),
        column_drift=_column_drift(model, scored.values),
        useful_columns=_useful_columns(model, scored),
        precision_by_recall=curve.precision_by_recall(),
        against=None if others is None else contrast(scores, others, frauds),
    )


def _value_caught(amounts: Array | None, frauds: Bools, alerted: Array) -> float | None:
    if amounts is None or not (losses := np.abs(np.nan_to_num(amounts), dtype=np.float64) * frauds).any():
        return None
    return float(losses[alerted].sum() / losses.sum())


def card_precision(scores: Doubles, frauds: Bools, cards: Array, days: Array, top: int) -> float | None:
    """Each day, the share with a fraud among the `top` cards by highest score; the mean over the days."""
    usable = np.flatnonzero(~np.isnan(days) & (cards != 0))
    if not len(usable):
        return None
    order = usable[np.lexsort((cards[usable], days[usable]))]
    starts = np.flatnonzero(np.r_[True, (np.diff(days[order]) != 0) | (np.diff(cards[order]) != 0)])
    day = np.unique(days[order][starts], return_inverse=True)[1]
    ranked = np.lexsort((-np.maximum.reduceat(scores[order], starts), day))
    chosen = ranked[np.arange(len(day)) - np.searchsorted(day, day) < top]
    hit = np.logical_or.reduceat(frauds[order], starts)
    return float(np.mean(np.bincount(day[chosen], hit[chosen]) / np.bincount(day[chosen])))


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


def _column_drift(model: Model, values: list[Floats]) -> dict[str, float]:
    """Largest first."""
    rows = zip(model.profile.features, model.encoder.bins(values), strict=True)
    indexes = parallel.each(lambda pair: pair[0].stability_index(pair[1]), rows)
    return {
        model.encoder.features[place].name: round(indexes[place], 4) for place in np.argsort(indexes)[::-1]
    }


def _useful_columns(model: Model, scored: Scored) -> dict[str, float]:
    if not isinstance(model.predictor, RowPredictor):
        return {}
    frauds = np.flatnonzero(scored.labels == 1)
    sample = [feature[frauds[:: len(frauds) // _FRAUDS_EXPLAINED + 1]] for feature in scored.values]
    return attribution.usefulness(
        model.encoder, attribution.column_effects(model.encoder, model.predictor, sample).sum(axis=1)
    )


@dataclass(frozen=True)
class Recalibrated:
    model: Model
    calibrated: bool
    alert_rate: float


def calibrate(model: Model, source: SiteData, alert_rate: float | None = None) -> Recalibrated:
    """A copy whose probabilities and threshold fit these rows. A budget alone needs no labels."""
    if alert_rate is not None and not 0 < alert_rate <= 1:
        raise FedfraudError("the alert rate is a share of all rows, above 0 and at most 1, such as 0.005")
    scored, alert_rate = Scored.of(model, source), alert_rate or model.job.alert_rate
    known = scored.labels >= 0
    counts = count_scores(scored.margins[known], scored.labels[known], FINE_CELLS)
    if calibrated := bool(counts.sum(axis=1).min() >= MIN_ROWS):
        model, _ = model.refitted(counts, calibrate=True, alert_rate=None)
    elif not alert_rate:
        raise FedfraudError(
            f"calibrating needs {MIN_ROWS} rows of each class; --alert-rate alone sets a threshold without"
        )
    if alert_rate:
        everything = count_scores(scored.margins, np.zeros(len(known)), FINE_CELLS)
        model, _ = model.refitted(everything, calibrate=False, alert_rate=alert_rate)
    model = model.model_copy(
        update={"job": model.job.model_copy(update={"alert_rate": alert_rate}), "refitted_locally": True}
    )
    return Recalibrated(
        model, calibrated, float(np.mean(model.probabilities(scored.margins) >= model.threshold))
    )
