"""Each row's gradient of the logistic loss, for a linear model, a network's output layer or trees' leaves."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fedfraud_client.training.private.contributions import Contributions, contributions
from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Bytes, Doubles, Floats, Ints
from fedfraud_common.features.schema import Schema
from fedfraud_common.predictors.cnn import Cnn
from fedfraud_common.predictors.trees import LEAF, Trees
from fedfraud_common.protocol.private_questions import (
    HESSIAN_SCALE,
    INTERCEPT_INPUT,
    GradientQuestion,
    SumGradients,
    SumLeaves,
)

_SMALL_GRADIENT = np.float32(0.02)
_CELLS_AT_ONCE = 2**20


class Gradients:
    def __init__(
        self, schema: Schema, rows: Ints, values: list[Floats], labels: Array, draws: Floats
    ) -> None:
        """`draws` has two rows of numbers below 1, drawn for each row apart from all others."""
        self._schema = schema
        self._rows = rows
        self._values = values
        self._labels = labels
        self._draws = draws
        self.margins: Doubles = np.zeros(len(rows))
        """Under the ensemble so far."""
        self._hidden: tuple[tuple[bytes, float], Ints, Floats] | None = None

    @cached_property
    def _bins(self) -> Bytes:
        return self._schema.bins(self._values)

    @cached_property
    def _dense(self) -> Floats:
        """A column for each row."""
        return np.ascontiguousarray(self._schema.dense(self._values).T)

    def add(self, trees: Trees) -> None:
        trees.add_to(self.margins, self._bins)
        self.margins += trees.base

    def _sampled(
        self, question: GradientQuestion, margins: Array, among: Ints | slice, share: float = 1
    ) -> tuple[Ints, Floats, Floats]:
        """The rows that take part, their gradients and their Hessians.

        Most legitimate rows have tiny gradients. Those are sampled in proportion, and weighted up.
        """
        labels = self._labels[among]
        fitted = 1 / (1 + np.exp(-margins.astype(np.float32)))
        weights = np.where(labels, np.float32(1), np.float32(question.legitimate_weight / share))
        chances = np.abs(fitted - labels) * weights / _SMALL_GRADIENT
        draws = self._draws[0, among] + np.float32(question.turn)
        chosen = np.flatnonzero(draws - (draws >= 1) < chances)
        fitted, weights = fitted[chosen], weights[chosen] / np.minimum(chances[chosen], 1)
        return chosen, weights * (fitted - labels[chosen]), weights * fitted * (1 - fitted)

    def of_parameters(self, question: SumGradients) -> Iterator[Contributions]:
        among: Ints | slice
        coefficients: Array
        if isinstance(question.predictor, Cnn):
            among, inputs = self._hidden_units(question.predictor, question.legitimate_share)
            coefficients, share = question.predictor.output_layer, question.legitimate_share
        else:
            among, inputs, coefficients, share = slice(None), self._dense, question.predictor.parameters, 1
        # A matrix product would round a row differently according to how many rows come before it.
        margins = np.full(inputs.shape[1], coefficients[-1], np.float32)
        for column, coefficient in zip(inputs, coefficients.astype(np.float32), strict=False):
            margins += column * coefficient
        chosen, gradients, _ = self._sampled(question, margins, among, share)
        rows = self._rows[among][chosen]
        for piece in parallel.chunks(len(chosen), max(1, _CELLS_AT_ONCE // len(inputs))):
            values = np.empty((len(rows[piece]), len(inputs) + 1), np.float32)
            values[:, :-1], values[:, -1] = inputs[:, chosen[piece]].T, INTERCEPT_INPUT
            values *= gradients[piece, None]
            yield contributions(rows[piece], np.zeros((1, len(values))), values)

    def _hidden_units(self, cnn: Cnn, legitimate_share: float) -> tuple[Ints, Floats]:
        """The rows that take part, and a column of the output layer's inputs for each."""
        from fedfraud_common.predictors import cnn_torch

        key = (cnn.hidden_parameters.tobytes(), legitimate_share)
        if self._hidden is None or self._hidden[0] != key:
            among = np.flatnonzero((self._labels == 1) | (self._draws[1] < legitimate_share))
            dense = self._schema.dense([feature[among] for feature in self._values])
            self._hidden = key, among, np.ascontiguousarray(cnn_torch.dense_units(cnn, dense).T)
        return self._hidden[1:]

    def of_leaves(self, question: SumLeaves) -> Iterator[Contributions]:
        trees = question.trees
        chosen, gradients, hessians = self._sampled(question, self.margins, slice(None))
        values = np.column_stack([gradients, HESSIAN_SCALE * hessians])
        before = np.cumulative_sum(trees.feature == LEAF, include_initial=True)
        firsts = np.arange(len(trees)) * question.leaves - before[trees.bounds[:-1]]
        cell_of_node = (before[:-1] + np.repeat(firsts, np.diff(trees.bounds))).astype(np.int32)
        for piece in parallel.chunks(len(chosen), max(1, _CELLS_AT_ONCE // len(trees))):
            bins = self._bins.take(chosen[piece], axis=1)
            cells = np.array([cell_of_node[trees.find_leaves(tree, bins)] for tree in range(len(trees))])
            yield contributions(self._rows[chosen[piece]], cells, values[piece])
