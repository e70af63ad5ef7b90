"""What `evaluate` finds, as evaluation.json holds it and in words."""

from typing import Literal

from pydantic import Field

from fedfraud.evaluation.bootstrap import Contrast
from fedfraud.evaluation.drift import Change
from fedfraud.evaluation.segments import Segment
from fedfraud.scoring.model_name import ModelName
from fedfraud_common.metrics.curves import Budget, Metrics, shown
from fedfraud_common.metrics.intervals import Intervals
from fedfraud_common.serialization import Record

_CHANGES_TOLD = 10
_VERDICTS = {"better": "better than", "worse": "worse than", "within noise": "within noise of"}


class Band(Record):
    """Rows with similar scores: what the model expects of them, and what they were."""

    low: float
    high: float
    rows: int
    expected: float
    observed: float


class Detection(Record):
    """The figures that need labels. Without any, each is None or empty."""

    metrics: Metrics | None = None
    intervals: Intervals = Intervals()
    no_skill: bool = False
    value_caught: float | None = None
    """The share of the frauds' `amount` that alerts."""
    budgets: tuple[Budget, ...] = ()
    card_precision: float | None = None
    calibration: tuple[Band, ...] = ()
    brier_score: float | None = None
    precision_by_recall: tuple[float, ...] = ()
    against: Contrast | None = None


class Evaluation(Detection):
    """evaluation.json."""

    format: Literal[1] = 1
    data: str
    model: ModelName
    other_model: ModelName | None = None
    rows: int
    """With a label or without."""
    alert_rate: float
    top_cards: int
    score_drift: float | None = None
    """None for a decision log, which holds no record."""
    column_drift: dict[str, float] = Field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    useful_columns: dict[str, float] = Field(default_factory=dict)
    segments: dict[str, tuple[Segment, ...]] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    """Reasons not to trust the model, or these figures."""

    def __repr__(self) -> str:
        measured = f", average precision {shown(self.metrics.average_precision)}" if self.metrics else ""
        return f"<Evaluation of {self.model.method} on {self.rows:,} rows{measured}>"

    @property
    def findings(self) -> list[str]:
        found = list(self.notes)
        if self.value_caught is not None:
            found.append(f"Its alerts cover {self.value_caught:.0%} of the money lost to fraud.")
        if self.card_precision is not None:
            found.append(
                f"Of {self.top_cards} cards checked a day, {self.card_precision:.1%} had a fraud and had not "
                "been caught before."
            )
        if self.against and (difference := self.against.average_precision):
            found.append(
                f"It is {_VERDICTS[self.against.verdict]} the other model: average precision "
                f"{difference.first:.3f} against {difference.second:.3f} ({difference.interval})."
            )
        elif self.other_model:
            found.append("There are too few frauds here to compare the two models.")
        return found

    @property
    def warnings(self) -> list[str]:
        told = [
            f"{text}." for text in (*self.cautions, *(each.text for each in self.changes[:_CHANGES_TOLD]))
        ]
        if (more := len(self.changes) - _CHANGES_TOLD) > 0:
            told.append(f"{more} more columns have changed; evaluation.json lists them.")
        return told

    @property
    def drift_table(self) -> list[tuple[str, str, float | None]]:
        """The score, the columns that changed, and those nearest to it: each one's change and index."""
        kinds = {change.column: change.kind for change in self.changes}
        columns = sorted(self.column_drift, key=lambda name: name not in kinds)[:_CHANGES_TOLD]
        of_score = ", ".join(change.kind for change in self.changes if change.column is None)
        return [
            ("(the score)", of_score, self.score_drift),
            *((name, kinds.get(name, ""), self.column_drift[name]) for name in columns),
        ]

    def objection(self, tolerance: float = 0) -> str | None:
        """Why the model should not replace the other one. None if it is shown to be no worse.

        `tolerance` is how much average precision it may lose at the low end of the interval.
        """
        if self.against is None or (difference := self.against.average_precision) is None:
            return "there are too few labelled frauds to compare them"
        if difference.low < -tolerance:
            verb = "is" if difference.high < 0 else "may be"
            return f"it {verb} worse in average precision ({difference.interval})"
        if self.no_skill:
            return "it shows no skill"
        return None if self.alert_rate else "it raises no alert"
