"""The model file: the agreed schema, a predictor, its calibration and its alert threshold.

The file is a line that gives the format version, then one packed record. It holds no counts.
"""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from fedfraud_common import files
from fedfraud_common.arrays import Array, Columns, Doubles
from fedfraud_common.calibration import Calibration
from fedfraud_common.errors import FedfraudError
from fedfraud_common.graph import Graph
from fedfraud_common.job import AnyJob
from fedfraud_common.limits import MAX_MESSAGE_BYTES
from fedfraud_common.metrics import sigmoid
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.records import MalformedError, Record
from fedfraud_common.roster import SiteName
from fedfraud_common.schema import Schema

FORMAT_VERSION = 1
MODEL_FILE = "model.fedfraud"


class Model(Record):
    job: AnyJob
    members: tuple[SiteName, ...]
    encoder: Schema
    predictor: AnyPredictor
    calibration: Calibration | None
    """None if there were no validation rows to fit one on."""
    threshold: float = Field(ge=0, le=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.predictor.check(self.encoder)
        return self

    def scores(self, columns: Columns, graph: Graph | None = None) -> Doubles:
        """Each row's probability of fraud."""
        return self.probabilities(
            self.predictor.margins(self.encoder, self.encoder.values(columns, graph), graph)
        )

    def probabilities(self, margins: Array) -> Doubles:
        return self.calibration.probabilities(margins) if self.calibration else sigmoid(margins)

    def save(self, path: Path) -> None:
        files.write(path, b"fedfraud model %d\n" % FORMAT_VERSION + self.pack())

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file:
            heading = re.fullmatch(rb"fedfraud model (\d+)\n", file.readline(32))
            if not heading:
                raise FedfraudError(f"{path} is not a fedfraud model")
            if int(heading[1]) != FORMAT_VERSION:
                raise FedfraudError(
                    f"{path} has model format {int(heading[1])}, and this fedfraud reads format "
                    f"{FORMAT_VERSION}; upgrade fedfraud"
                )
            try:
                return cls.unpack(file.read(MAX_MESSAGE_BYTES))
            except MalformedError as error:
                raise FedfraudError(f"{path} is damaged: {error}") from error
