"""A network's parameters are one flat vector: each layer's weights and then its biases."""

import math

import numpy as np

from fedfraud_common.arrays import Floats

Shapes = list[tuple[int, int]]
"""Outputs and inputs of each layer."""


def parameter_count(shapes: Shapes) -> int:
    return sum(outputs * (inputs + 1) for outputs, inputs in shapes)


def initial_parameters(shapes: Shapes, seed: int) -> Floats:
    """Drawn as torch draws a linear layer's."""
    random = np.random.default_rng(seed)
    layers = [random.uniform(-1, 1, outputs * (inputs + 1)) / math.sqrt(inputs) for outputs, inputs in shapes]
    return np.concatenate(layers, dtype=np.float32)


def split_layers(parameters: Floats, shapes: Shapes) -> list[Floats]:
    """Views of the flat vector: the first layer's weights, its biases, the second's weights, ..."""
    layers, start = [], 0
    for outputs, inputs in shapes:
        biases = start + outputs * inputs
        layers += [parameters[start:biases].reshape(outputs, inputs), parameters[biases : biases + outputs]]
        start = biases + outputs
    return layers
