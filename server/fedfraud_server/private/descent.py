"""Private gradient descent: full-batch steps with momentum, on sums of clipped gradients."""

from collections.abc import Callable

import numpy as np

from fedfraud_common.arrays import Doubles
from fedfraud_common.features.schema import Schema
from fedfraud_common.job import CnnJob, LogisticJob
from fedfraud_common.predictors.cnn import DENSE_UNITS, Cnn, layer_shapes
from fedfraud_common.predictors.layers import initial_parameters, split_layers
from fedfraud_common.predictors.logistic import Logistic, coefficient_count
from fedfraud_common.protocol.private_questions import INTERCEPT_INPUT, SumGradients
from fedfraud_server.private.lesson import Lesson, turn

_BOUND = 3.0
_MOMENTUM = 0.8
_STEADY_SIGNAL = 800
"""With a `signal` of this, steps are half their full length."""
_STEADY_INTERCEPT_RATE = 1.0
"""The loss curves in the intercept by up to the rarer class's rows, so longer steps would swing."""
_MOST_ROWS_OF_A_NETWORK = 30_000
"""Legitimate ones."""
_UNIT_SPREAD = 0.18
_LIFT = 16


def _descend(
    lesson: Lesson,
    predictor_of: Callable[[Doubles], Logistic | Cnn],
    size: int,
    steps: int,
    rate: float,
    share: float,
    legitimate_share: float = 1,
) -> Doubles:
    """The mean of the later half of the steps' coefficients, which has less noise than the last."""
    coefficients, velocity, path = np.r_[np.zeros(size - 1), lesson.base_margin], np.zeros(size), []
    rate *= lesson.trust(share, _STEADY_SIGNAL, 1.2)
    intercept_rate = min(rate * INTERCEPT_INPUT, _STEADY_INTERCEPT_RATE / INTERCEPT_INPUT)
    rates = np.r_[np.full(size - 1, rate), intercept_rate] / lesson.rarer
    for step in range(steps):
        question = SumGradients(
            share=share / steps,
            predictor=predictor_of(coefficients + _MOMENTUM * velocity),
            legitimate_weight=lesson.legitimate_weight,
            legitimate_share=legitimate_share,
            bound=_BOUND,
            turn=turn(step),
        )
        velocity = _MOMENTUM * velocity - rates * lesson.releases.ask(question).total.ravel()
        coefficients = coefficients + velocity
        path.append(coefficients)
        lesson.progress.round(step + 1, steps, "")
    mean: Doubles = np.mean(path[steps // 2 :], axis=0)
    return mean


def fit_linear(lesson: Lesson, steps: int, rate: float, share: float) -> Logistic:
    size = coefficient_count(lesson.schema)
    return Logistic(
        parameters=_descend(lesson, lambda found: Logistic(parameters=found), size, steps, rate, share)
    )


def train_logistic(job: LogisticJob, lesson: Lesson, share: float) -> Logistic:
    return fit_linear(lesson, job.rounds, job.learning_rate, share)


def train_cnn(job: CnnJob, lesson: Lesson, share: float) -> Cnn:
    """Only the output layer learns. Noise on all the other parameters would drown their gradients."""
    cnn = _random_features(lesson.schema, job.seed)
    kept = min(1, _MOST_ROWS_OF_A_NETWORK / lesson.counts.legitimate)
    found = _descend(
        lesson, cnn.with_output_layer, DENSE_UNITS + 1, job.rounds, job.learning_rate, share, kept
    )
    return cnn.with_output_layer(found)


def _random_features(schema: Schema, seed: int) -> Cnn:
    """Random layers, scaled on made-up rows so that the dense units vary alike and are mostly at rest."""
    from fedfraud_common.predictors import cnn_torch

    shapes = layer_shapes(sum(schema.dense_widths))
    cnn, random = Cnn(parameters=initial_parameters(shapes, seed)), np.random.default_rng(seed)
    values = [
        random.integers(feature.width, size=1024).astype(np.float32)
        if feature.view == "category"
        else feature.unscaled(np.arcsinh(random.standard_normal(1024, np.float32)))
        for feature in schema.features
    ]
    weights, biases = split_layers(cnn.parameters, shapes)[-4:-2]
    biases[:] = _LIFT  # So that no unit is cut off at zero while it is measured.
    levels = cnn_torch.dense_units(cnn, schema.dense(values)) - _LIFT
    scales = _UNIT_SPREAD / levels.std(axis=0).clip(1e-6)
    weights *= scales[:, None]
    biases[:] = -levels.mean(axis=0) * scales - _UNIT_SPREAD / 3
    return cnn
