"""The CNN's shape and parameters. Its arithmetic is in `cnn_torch`, so that only users of it load torch."""

import math
from typing import Literal, Self

import numpy as np

from fedfraud_common.arrays import Array, Floats, Values
from fedfraud_common.features.schema import Schema
from fedfraud_common.predictors.base import RowPredictor
from fedfraud_common.predictors.layers import Shapes, parameter_count
from fedfraud_common.serialization import FloatsField, require

KERNEL, POOL, DENSE_UNITS = 3, 2, 512
MAX_LENGTH = 64
"""A wider table first passes a linear layer of this width, which bounds the dense layer."""


def layer_shapes(inputs: int) -> Shapes:
    """Outputs and inputs of each layer: two convolutions, 512 dense units and the two classes."""
    length = math.ceil(min(inputs, MAX_LENGTH) / POOL**2)
    narrowing = [(MAX_LENGTH, inputs)] if inputs > MAX_LENGTH else []
    return [*narrowing, (32, KERNEL), (64, KERNEL * 32), (DENSE_UNITS, length * 64), (2, DENSE_UNITS)]


class Cnn(RowPredictor, tag="cnn"):
    kind: Literal["cnn"] = "cnn"
    parameters: FloatsField
    module: str | None = None
    """The name of a researcher's own layers, which `custom_modules` checks when they are used."""

    @property
    def hidden_parameters(self) -> Floats:
        """All but the output layer's."""
        return self.parameters[: -2 * (DENSE_UNITS + 1)]

    @property
    def output_layer(self) -> Floats:
        """Each dense unit's weight in the log-odds of fraud, and lastly their bias."""
        weights, biases = np.split(self.parameters[len(self.hidden_parameters) :], [2 * DENSE_UNITS])
        return np.append(weights[DENSE_UNITS:] - weights[:DENSE_UNITS], biases[1] - biases[0])

    def with_output_layer(self, layer: Array) -> Self:
        fixed, zeros = self.hidden_parameters, np.zeros(DENSE_UNITS)
        pieces: list[Array] = [fixed, zeros, layer[:-1], zeros[:1], layer[-1:]]
        return self.model_copy(update={"parameters": np.concatenate(pieces, dtype=np.float32)})

    def check(self, schema: Schema) -> None:
        count = (
            self.parameters.size if self.module else parameter_count(layer_shapes(sum(schema.dense_widths)))
        )
        require(self.parameters.shape == (count,), "wrong number of parameters")

    def chunk_margins(self, schema: Schema, values: Values) -> Floats:
        from fedfraud_common.predictors import cnn_torch

        return cnn_torch.margins(self, schema.dense(values))
