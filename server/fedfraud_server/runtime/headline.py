"""What a job's summary says of the model, from the most independent rows that were measured."""

from dataclasses import dataclass
from typing import Literal

from fedfraud_common.metrics.curves import Curve, Metrics
from fedfraud_common.metrics.intervals import Intervals
from fedfraud_common.metrics.skill import lacks_skill, no_skill_warning
from fedfraud_server.runtime.outcome import Summary
from fedfraud_server.runtime.progress import Progress


@dataclass(frozen=True)
class Measured:
    curve: Curve
    metrics: Metrics
    clustering: float = 1
    """How many of the frauds count as one, because they share a card."""


def headed_by(
    summary: Summary, rows: Literal["validation", "test"], measured: Measured, progress: Progress
) -> Summary:
    """The summary with these held-out rows as its headline, and with all of the warnings so far."""
    curve, metrics = measured.curve, measured.metrics
    if no_skill := lacks_skill(curve, measured.clustering):
        progress.warn(no_skill_warning(metrics, f"{rows} rows"))
    return summary.model_copy(
        update={
            rows: metrics,
            "intervals": Intervals.of(curve, metrics, measured.clustering),
            "no_skill": no_skill,
            "budgets": curve.budgets(),
            "precision_by_recall": curve.precision_by_recall(),
            "warnings": tuple(progress.warnings),
        }
    )
