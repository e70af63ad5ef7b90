"""How a model does on a bank's own rows. Nothing here leaves the machine."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from fedfraud.evaluation.detection import measure_detection
from fedfraud.evaluation.drift import measure_drift
from fedfraud.evaluation.evaluation import Detection, Evaluation
from fedfraud.evaluation.scored import Scored, Truth
from fedfraud.evaluation.segments import Segmenting
from fedfraud.evaluation.wording import percent
from fedfraud.scoring.model_name import NamedModel
from fedfraud_client.data.source import SiteData
from fedfraud_common import attribution
from fedfraud_common.arrays import Bools
from fedfraud_common.metrics.skill import no_skill_warning
from fedfraud_common.model import Model
from fedfraud_common.predictors.base import RowPredictor

_FRAUDS_EXPLAINED = 500


def evaluate(
    judged: NamedModel,
    source: SiteData,
    against: NamedModel | None = None,
    top_cards: int = 100,
    by: Sequence[str] = (),
    since: date | None = None,
    until: date | None = None,
) -> Evaluation:
    """Drift on all rows, and detection on those with a label.

    `by` are columns to break the results down by. Only rows from the day `since` to the day `until` are
    measured, though earlier ones still count as their cards' past.
    """
    model, name = judged
    rival, rival_name = against or (None, None)
    segmentings = {column: Segmenting.by(source.table.under(model.contract), column) for column in by}
    scored = Scored.of(model, source)
    truth = Truth.of(model, source, len(scored.margins))
    rows = truth.between(since, until, source.table.origin)
    scored, truth = scored.take(rows), truth.take(rows)
    scores = model.probabilities(scored.margins)
    alerts = scores >= model.threshold
    rivals = rival.probabilities(Scored.of(rival, source).margins[rows]) if rival else None
    detection = measure_detection(scores, alerts, truth, rivals, top_cards)
    drift = measure_drift(model, scored)
    overlaps = (_overlap(model, "the model", truth), rival and _overlap(rival, "the other model", truth))
    return Evaluation(
        **dict(detection),
        data=source.table.origin,
        model=name,
        other_model=rival_name,
        rows=len(scores),
        alert_rate=float(alerts.mean()),
        top_cards=top_cards,
        score_drift=drift.score,
        column_drift=drift.columns,
        changes=drift.changes,
        useful_columns=_useful_columns(model, scored, truth.frauds),
        segments={
            column: each.measure(rows, scores, alerts, truth.labels) for column, each in segmentings.items()
        },
        notes=() if detection.metrics else (f"No row has a label in a column {model.job.label!r}.",),
        cautions=(*cautions(model, detection), *filter(None, overlaps)),
    )


def cautions(model: Model, detection: Detection) -> list[str]:
    """What to tell of a model that is of no use."""
    found = []
    if detection.metrics and detection.no_skill:
        found.append(no_skill_warning(detection.metrics, "labelled rows"))
    if model.profile.alert_rate == 0 or model.threshold == 1:
        found.append("The model never alerts, or nearly: no row reached its threshold when that was set")
    return found


def _overlap(model: Model, which: str, truth: Truth) -> str | None:
    known = truth.labels >= 0
    if model.period is None or truth.times is None or not known.any():
        return None
    if not all(day[4:5] == "-" for day in model.period):  # Its time is no date.
        return None
    first, last = (np.datetime64(day, "D") for day in model.period)
    start, end = (day.astype("datetime64[s]").astype(float) for day in (first, last + 1))
    if not (share := float(np.mean((truth.times[known] >= start) & (truth.times[known] < end)))):
        return None
    return (
        f"{percent(share)} of the labelled rows date from the training period of {which}. If it learnt from "
        f"them, these figures flatter it; --since {last + 1} leaves them out"
    )


def _useful_columns(model: Model, scored: Scored, frauds: Bools) -> dict[str, float]:
    if not isinstance(model.predictor, RowPredictor) or not frauds.any():
        return {}
    rows = np.flatnonzero(frauds)
    sample = [feature[rows[:: len(rows) // _FRAUDS_EXPLAINED + 1]] for feature in scored.values]
    return attribution.usefulness(
        model.encoder, attribution.column_effects(model.encoder, model.predictor, sample).sum(axis=1)
    )
