"""What a finished job leaves behind."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from fedfraud_common import files
from fedfraud_common.metrics.curves import Budget, Metrics, shown
from fedfraud_common.metrics.intervals import Intervals
from fedfraud_common.model import MODEL_FILE, Model
from fedfraud_common.serialization import Record

METRICS_FILE = "metrics.json"


class Round(Record):
    """One point of the training curve, on validation rows. What was not measured is None."""

    number: int
    average_precision: float | None = None
    """Only in the metrics of fedfraud 0.1.0, which counted scores in every round."""
    roc_auc: float | None = None
    loss: float | None = None

    @property
    def merit(self) -> float:
        return -math.inf if self.loss is None else -self.loss

    def __str__(self) -> str:
        loss = [] if self.loss is None else [f"loss {self.loss:.5f}"]
        return ", ".join(loss if self.roc_auc is None else [*loss, f"ROC-AUC {shown(self.roc_auc)}"])


class Traffic(Record):
    round_trips: int = 0
    bytes_to_sites: int = 0
    bytes_from_sites: int = 0


class Comparison(Record):
    """The same job and the same test rows, with other training rows. None could not train a model."""

    pooled: Metrics
    alone: dict[str, Metrics | None]
    without_signals: Metrics | None = None
    """All sites together, if the job names `signals`."""


class Summary(Record):
    """metrics.json. Every figure is a federation-wide one."""

    format: Literal[1] = 1
    job: str
    model: str
    validation: Metrics | None
    training: Metrics | None
    """Measured only when there is no validation."""
    test: Metrics | None = None
    comparison: Comparison | None = None
    calibrated: bool
    threshold: float
    sites: int
    training_rows: int
    training_frauds: int
    seconds: float
    traffic: Traffic
    warnings: tuple[str, ...]
    kept_round: int
    useful_columns: dict[str, float]
    budgets: tuple[Budget, ...]
    history: tuple[Round, ...]
    precision_by_recall: tuple[float, ...]
    intervals: Intervals = Intervals()
    no_skill: bool = False
    """With `intervals`, of the `headline`'s rows."""

    def __repr__(self) -> str:
        return f"<Summary of {self.in_brief}>"

    @property
    def in_brief(self) -> str:
        measured = ""
        if headline := self.headline:
            measured = f", {headline[0]} average precision {shown(headline[1].average_precision)}"
        return f"{self.model} at {self.sites} sites{measured}"

    @property
    def headline(self) -> tuple[str, Metrics] | None:
        """The most independent held-out rows, and their metrics. Training rows would flatter the model."""
        held_out = (("test", self.test), ("validation", self.validation))
        return next(((rows, metrics) for rows, metrics in held_out if metrics), None)


@dataclass(frozen=True)
class Outcome:
    model: Model
    summary: Summary

    def save(self, folder: Path) -> None:
        self.model.save(folder / MODEL_FILE)
        files.write(folder / METRICS_FILE, self.summary.model_dump_json(indent=2) + "\n")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(
            Model.load(folder / MODEL_FILE), Summary.model_validate_json((folder / METRICS_FILE).read_bytes())
        )
