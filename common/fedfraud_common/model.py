"""The model file: the agreed schema, a predictor, its calibration and its alert threshold.

It holds no counts and no gradient sums.
"""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from fedfraud_common.arrays import Array, Columns, Doubles, Ints
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.schema import Schema
from fedfraud_common.job import AnyJob
from fedfraud_common.metrics.calibration import Calibration
from fedfraud_common.metrics.curves import Curve, cell_margins, sigmoid
from fedfraud_common.metrics.drift import Profile
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.secagg.roster import SiteName
from fedfraud_common.serialization import Record, require

FORMAT_VERSION = 1
MODEL_FILE = "model.fedfraud"


class Model(Record):
    job: AnyJob
    members: tuple[SiteName, ...]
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
        return self.model_copy(update={"calibration": calibration, "threshold": threshold}), int(
            curve.alerts[alerting]
        )

    def save(self, path: Path) -> None:
        self.save_file(path, "model", FORMAT_VERSION)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.load_file(path, "model", FORMAT_VERSION)
