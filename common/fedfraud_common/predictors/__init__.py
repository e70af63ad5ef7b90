"""Trained parameters, and the arithmetic that turns encoded rows into log-odds of fraud."""

from typing import Annotated

from pydantic import Field

from fedfraud_common.predictors.agnn import Agnn
from fedfraud_common.predictors.cnn import Cnn
from fedfraud_common.predictors.logistic import Logistic
from fedfraud_common.predictors.trees import Trees

AnyPredictor = Annotated[Agnn | Cnn | Logistic | Trees, Field(discriminator="kind")]
Averaged = Annotated[Agnn | Cnn | Logistic, Field(discriminator="kind")]
"""Those with a flat vector of `parameters`."""
