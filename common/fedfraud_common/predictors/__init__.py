"""Trained parameters, and the arithmetic that turns encoded rows into log-odds of fraud."""

from typing import Annotated

from pydantic import Field

from fedfraud_common.predictors.cnn import Cnn
from fedfraud_common.predictors.logistic import Logistic
from fedfraud_common.predictors.trees import Trees

AnyPredictor = Annotated[Cnn | Logistic | Trees, Field(discriminator="kind")]
