"""The model file: the agreed schema, a predictor, its calibration and its alert threshold.

It holds no counts and no gradient sums.
"""

from datetime import date
from pathlib import Path
from typing import Self

from pydantic import Field, JsonValue, model_validator

from fedfraud_common import storage
from fedfraud_common.arrays import Array, Columns, Doubles, Ints
from fedfraud_common.features.columns import Kind, Labelling
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.recipe import Recipe
from fedfraud_common.features.roles import Roles
from fedfraud_common.features.schema import Schema
from fedfraud_common.job import AnyJob, Job, make_job
from fedfraud_common.metrics.calibration import Calibration
from fedfraud_common.metrics.curves import Curve, cell_margins, sigmoid
from fedfraud_common.metrics.drift import Profile, rounded_share
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.secagg.roster import SiteName
from fedfraud_common.serialization import Record, require

FORMAT_VERSION = 2
MODEL_FILE = "model.fedfraud"


class TrainedJob(Roles):
    """What scoring needs of the job. Its other settings are plain data, which any later job key fits."""

    model: str
    labelling: Labelling
    needs_graph: bool
    permissions: tuple[str, ...]
    alert_rate: float | None
    alert_rule: str
    settings: dict[str, JsonValue]

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(
            **{role: getattr(job, role) for role in Roles.model_fields},
            model=job.model,
            labelling=job.labelling,
            needs_graph=job.needs_graph,
            permissions=job.permissions,
            alert_rate=job.alert_rate,
            alert_rule=job.alert_rule,
            settings=job.model_dump(mode="json", exclude={"model", *Roles.model_fields}, exclude_none=True),
        )

    def to_job(self) -> AnyJob:
        """The job that would train this model again."""
        return make_job(self.settings | self.model_dump(include={"model", *Roles.model_fields}))


class Model(Record, tag="model"):
    job: TrainedJob
    job_id: str | None = Field(None, max_length=63)
    trained: date | None = None
    """None, as `job_id` is, for a model that fedfraud 0.1.0 trained."""
    period: tuple[str, str] | None = None
    """About the first and the last day of the training rows, if the job names `time`."""
    members: tuple[SiteName, ...]
    recipe: Recipe | None = None
    """How card history and signals are derived, if the encoder reads any."""
    contract: Contract = Contract()
    """How the training data was read, and so how data to score is."""
    encoder: Schema
    predictor: AnyPredictor
    profile: Profile
    version: str = Field(max_length=50)
    """Of the fedfraud that trained it."""
    calibration: Calibration | None = None
    """None if there were no validation rows to fit one on."""
    refitted_locally: bool = False
    threshold: float = Field(1, ge=0, le=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.predictor.check(self.encoder)
        require(len(self.profile.features) == len(self.encoder.features), "the profile is of other features")
        return self

    def __str__(self) -> str:
        columns, sites = len(self.encoder.kinds), len(self.members)
        return f"{self.job.model} on {columns} columns, from {sites} sites, alerting at {self.threshold:.3g}"

    def __repr__(self) -> str:
        return f"<Model {self}>"

    @property
    def given_kinds(self) -> dict[str, Kind]:
        """The encoder's columns that come from the data as they are, and not from the recipe."""
        derived = self.recipe.columns if self.recipe else {}
        return {name: kind for name, kind in self.encoder.kinds.items() if name not in derived}

    def scores(self, columns: Columns, graph: Graph | None = None) -> Doubles:
        """Each row's probability of fraud."""
        return self.probabilities(
            self.predictor.margins(self.encoder, self.encoder.values(columns, graph), graph)
        )

    def probabilities(self, margins: Array) -> Doubles:
        return self.calibration.probabilities(margins) if self.calibration else sigmoid(margins)

    def refitted(self, counts: Ints, *, calibrate: bool, alert_rate: float | None) -> tuple["Model", int]:
        """With a threshold, and if asked a calibration, from `count_scores`; and how many rows alert."""
        calibration = Calibration.fit(counts) if calibrate else self.calibration
        curve, cells = Curve.of_counts(counts), counts.shape[1]
        if alert_rate:
            alerting = curve.within(alert_rate)
        else:
            alerting = cells // 2 - 1 if self.job.alert_rule == "majority" else curve.best_f1()
        starts = (calibration or Calibration()).probabilities(cell_margins(cells, 0))
        threshold = float(starts[-alerting]) if alerting else 1
        alerts = int(curve.alerts[alerting])
        profile = self.profile.model_copy(update={"alert_rate": rounded_share(alerts / curve.alerts[-1])})
        update = {"calibration": calibration, "threshold": threshold, "profile": profile}
        return self.model_copy(update=update), alerts

    def save(self, path: Path, *, private: bool = False) -> None:
        storage.save(self, path, FORMAT_VERSION, private=private)

    @classmethod
    def load(cls, path: Path) -> Self:
        return storage.load(cls, path, FORMAT_VERSION)
