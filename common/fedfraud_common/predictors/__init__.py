"""Trained parameters, and the arithmetic that turns encoded rows into log-odds of fraud."""

from typing import Annotated

from pydantic import Field

from fedfraud_common.predictors.cnn import Cnn
from fedfraud_common.predictors.logistic import Logistic

AnyPredictor = Annotated[Cnn | Logistic, Field(discriminator="kind")]
