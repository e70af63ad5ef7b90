"""Fitting a model's probabilities and threshold to a bank's own rows."""

from dataclasses import dataclass

import numpy as np

from fedfraud.evaluation.scored import Scored, Truth
from fedfraud_client.data.source import SiteData
from fedfraud_common.errors import FedfraudError
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.metrics.curves import FINE_CELLS, Curve, count_scores
from fedfraud_common.metrics.drift import rounded_share
from fedfraud_common.metrics.skill import lacks_skill, no_alerts_warning, no_skill_warning
from fedfraud_common.model import Model


@dataclass(frozen=True)
class Recalibrated:
    model: Model
    calibrated: bool
    alert_rate: float
    warnings: tuple[str, ...]


def calibrate(model: Model, source: SiteData, alert_rate: float | None = None) -> Recalibrated:
    """A copy whose probabilities and threshold fit these rows. A budget alone needs no labels."""
    if alert_rate is not None and not 0 < alert_rate <= 1:
        raise FedfraudError("the alert rate is a share of all rows, above 0 and at most 1, such as 0.005")
    margins, alert_rate = Scored.of(model, source).margins, alert_rate or model.job.alert_rate
    labels = Truth.of(model, source, len(margins)).labels
    labelled = count_scores(margins[labels >= 0], labels[labels >= 0], FINE_CELLS)
    everything = count_scores(margins, np.zeros(len(margins)), FINE_CELLS)
    if calibrated := bool(labelled.sum(axis=1).min() >= MIN_ROWS):
        model, _ = model.refitted(labelled, calibrate=True, alert_rate=None)
    elif not alert_rate:
        raise FedfraudError(
            f"calibrating needs {MIN_ROWS} rows of each class; --alert-rate alone sets a threshold without"
        )
    if alert_rate:
        model, _ = model.refitted(everything, calibrate=False, alert_rate=alert_rate)
    alerts, curve = int((model.probabilities(margins) >= model.threshold).sum()), Curve.of_counts(everything)
    local = {
        "job": model.job.model_copy(update={"alert_rate": alert_rate}),
        "profile": model.profile.model_copy(update={"alert_rate": rounded_share(alerts / len(margins))}),
        "refitted_locally": True,
    }
    judged = Curve.of_counts(labelled)
    warnings = (
        no_skill_warning(judged.metrics(0), "labelled rows") if lacks_skill(judged) else None,
        no_alerts_warning(curve, curve.metrics(alerts), "rows", alert_rate),
    )
    return Recalibrated(
        model.model_copy(update=local), calibrated, alerts / len(margins), tuple(filter(None, warnings))
    )
