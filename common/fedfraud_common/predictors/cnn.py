"""The CNN's shape and parameters. Its arithmetic is in `network`, so that only users of it load torch."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedfraud_common.arrays import Floats
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.records import FloatsField, require
from fedfraud_common.schema import Schema

KERNEL, POOL = 3, 2
MAX_LENGTH = 64
"""A wider table first passes a linear layer of this width, which bounds the dense layer."""


def layer_shapes(inputs: int) -> list[tuple[int, int]]:
    """Outputs and inputs of each layer: two convolutions, 512 dense units and the two classes."""
    length = math.ceil(min(inputs, MAX_LENGTH) / POOL**2)
    narrowing = [(MAX_LENGTH, inputs)] if inputs > MAX_LENGTH else []
    return [*narrowing, (32, KERNEL), (64, KERNEL * 32), (512, length * 64), (2, 512)]


def initial_parameters(schema: Schema, seed: int) -> Floats:
    """All weights and biases as one vector, drawn as torch draws a linear layer's."""
    random = np.random.default_rng(seed)
    layers = [
        random.uniform(-1, 1, outputs * (inputs + 1)) / math.sqrt(inputs)
        for outputs, inputs in layer_shapes(sum(schema.dense_widths))
    ]
    return np.concatenate(layers, dtype=np.float32)


class Cnn(Predictor):
    kind: Literal["cnn"] = "cnn"
    parameters: FloatsField

    def check(self, schema: Schema) -> None:
        count = sum(outputs * (inputs + 1) for outputs, inputs in layer_shapes(sum(schema.dense_widths)))
        require(self.parameters.shape == (count,), "wrong number of parameters")

    def chunk_margins(self, schema: Schema, values: Sequence[Floats]) -> Floats:
        from fedfraud_common.predictors import network

        return network.margins(self.parameters, schema.dense(values))
