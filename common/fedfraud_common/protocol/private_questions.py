"""All that a job with `epsilon` can ask. Each docstring says what one row contributes.

An answer is a list of cells, to some of which a row adds a vector. The gate adds up the contributions of
each unit, a row or a card, and clips them to the declared sensitivity. So these bounds hold whatever a
question or a row holds.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from fedfraud_common.features import quantile_grid
from fedfraud_common.features.schema import Input
from fedfraud_common.limits import MAX_FEATURES
from fedfraud_common.metrics.curves import FINE_CELLS
from fedfraud_common.predictors.cnn import DENSE_UNITS, Cnn
from fedfraud_common.predictors.logistic import Logistic
from fedfraud_common.predictors.trees import LEAF, Trees
from fedfraud_common.protocol.layout import Layout, Scope, Segment
from fedfraud_common.protocol.questions import Fact, Question, RowSet
from fedfraud_common.serialization import DoublesField, IntsField, require

BITS = 20
"""Binary places. They make each site's noise hundreds of steps wide, so its shares add up as Gaussians do."""
LOG_ROWS_SCALE = 1 / 8
INTERCEPT_INPUT = 3
"""The constant input of the intercept, which must keep pace with all the other coefficients together."""
HESSIAN_SCALE = 3
"""A row's gradient and three times its Hessian are together no longer than the gradient alone can be."""

Bound = Annotated[float, Field(ge=0.1, le=100)]
Weight = Annotated[float, Field(gt=0, le=1)]


def _layout(name: str, shape: tuple[int, int], sensitivity: float) -> Layout:
    return Layout(Segment(name, shape, BITS, sensitivity=sensitivity))


class PrivateQuestion(Question):
    share: float = Field(ge=1e-6, le=1)
    """Of the job's privacy budget. The less a question spends, the more noise its answer gets."""


class CountCards(PrivateQuestion, tag="private-count-cards"):
    """So that a card adds 1, and `LOG_ROWS_SCALE` times the logarithm of its number of rows."""

    def layout(self, scope: Scope) -> Layout:
        return _layout("cards", (1, 2), math.sqrt(2))


class CountLabels(PrivateQuestion, tag="private-count-labels"):
    """Its class's weight, to its class."""

    weights: tuple[Weight, Weight]

    def layout(self, scope: Scope) -> Layout:
        return _layout("rows", (2, 1), 1)


class CountValues(PrivateQuestion, tag="private-count-values"):
    """Its share of its unit, to its cell of the public grid, inside given cells of the level before."""

    level: int = Field(ge=1, lt=len(quantile_grid.LEVELS))
    inputs: tuple[Input, ...] = Field(min_length=1, max_length=MAX_FEATURES)
    starts: tuple[IntsField, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(len(self.starts) == len(self.inputs), "each input needs its cells")
        for starts in self.starts:
            quantile_grid.require_cells(starts, self.level - 1)
        return self

    def layout(self, scope: Scope) -> Layout:
        cells = sum(map(len, self.starts))
        return _layout("units", (cells * quantile_grid.parts(self.level), 1), math.sqrt(len(self.inputs)))


class GradientQuestion(PrivateQuestion):
    legitimate_weight: Weight
    """A fraud's is 1."""
    bound: Bound
    turn: float = Field(ge=0, lt=1)
    """Rows with small gradients are sampled, and weighted up. This shifts the sample."""


class SumGradients(GradientQuestion, tag="private-sum-gradients"):
    """The weighted gradient of its loss: for each coefficient, or for the network's output layer."""

    predictor: Logistic | Cnn = Field(discriminator="kind")
    legitimate_share: Weight = 1
    """Only this share of the legitimate rows takes part, the same each time."""

    def layout(self, scope: Scope) -> Layout:
        size = DENSE_UNITS + 1 if isinstance(self.predictor, Cnn) else self.predictor.parameters.size
        return _layout("gradient", (1, size), self.bound)


class AddTrees(Fact, tag="private-add-trees"):
    """Trees, and a base, that join the ensemble."""

    trees: Trees


class SumLeaves(GradientQuestion, tag="private-sum-leaves"):
    """Its weighted gradient and scaled Hessian under the ensemble so far, to its leaf of each tree."""

    trees: Trees

    @property
    def leaves(self) -> int:
        """Of the tree with the most."""
        return int(np.add.reduceat(self.trees.feature == LEAF, self.trees.bounds[:-1]).max())

    def layout(self, scope: Scope) -> Layout:
        return _layout("leaves", (len(self.trees) * self.leaves, 2), self.bound * math.sqrt(len(self.trees)))


class CountScoreBands(PrivateQuestion, tag="private-count-score-bands"):
    """The weight of its class and band of the finished model's scores, to that class and band."""

    rows: RowSet
    starts: IntsField
    """The cell of the score grid at which each band but the first begins."""
    weights: DoublesField

    @model_validator(mode="after")
    def _check(self) -> Self:
        starts = self.starts
        require(starts.ndim == 1 and (np.diff(starts, prepend=0, append=FINE_CELLS) > 0).all(), "not bands")
        require(self.weights.shape == (2, len(starts) + 1), "a weight is needed for each class and band")
        return self

    def layout(self, scope: Scope) -> Layout:
        return _layout("rows", (self.weights.size, 1), 1)
