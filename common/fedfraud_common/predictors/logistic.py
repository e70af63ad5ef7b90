"""Logistic regression on the dense inputs."""

from typing import Literal

from fedfraud_common.arrays import Doubles, Floats, Values
from fedfraud_common.features.schema import Schema
from fedfraud_common.predictors.base import RowPredictor
from fedfraud_common.serialization import DoublesField, require


def coefficient_count(schema: Schema) -> int:
    return sum(schema.dense_widths) + 1


class Logistic(RowPredictor, tag="logistic"):
    kind: Literal["logistic"] = "logistic"
    parameters: DoublesField
    """The coefficients, and lastly the intercept."""

    def check(self, schema: Schema) -> None:
        require(self.parameters.shape == (coefficient_count(schema),), "wrong number of coefficients")

    def chunk_margins(self, schema: Schema, values: Values) -> Doubles:
        return self.dense_margins(schema.dense(values))

    def dense_margins(self, dense: Floats) -> Doubles:
        # A matrix product would round a row differently according to its place in the batch.
        margins: Doubles = (dense * self.parameters[:-1]).sum(axis=1) + self.parameters[-1]
        return margins
