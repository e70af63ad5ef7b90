"""Everything that a coordinator can tell or ask a site.

A fact changes what the site knows and has no reply. A question has a reply and changes nothing, so a
site that was restarted needs only to hear the facts again. Each question's docstring says what the
site puts into the masked sum.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedfraud_common.features.columns import Kind
from fedfraud_common.features.quantile_grid import KEY_BITS
from fedfraud_common.features.schema import Input, Schema
from fedfraud_common.job import ValidationShare
from fedfraud_common.limits import MAX_COLUMNS, MAX_FEATURES, MAX_ROWS, MAX_SUM_LENGTH
from fedfraud_common.metrics.curves import FINE_CELLS
from fedfraud_common.predictors import AnyPredictor, Averaged
from fedfraud_common.predictors.trees import LEAF, Trees
from fedfraud_common.serialization import DoublesField, FloatsField, IntsField, Record, require

RowSet = Literal["training", "validation"]
RowCount = Annotated[int, Field(ge=1, le=MAX_ROWS)]

UPDATE_BITS = 40
TALLY_BITS = 24
GRADIENT_BITS = 30
HESSIAN_ROOT_BITS = 14
LOSS_BITS = 24
ERROR_BITS = 12
KEY_CELLS = 1024


class Fact(Record):
    pass


class Question(Record):
    pass


class UseColumns(Fact, tag="use-columns"):
    """The columns to read, and as what."""

    kinds: dict[str, Kind] = Field(min_length=1, max_length=MAX_COLUMNS)


class SplitRows(Fact, tag="split-rows"):
    """Which rows validate: a random share of them, or those of a period."""

    share: ValidationShare = 0
    train_before: float | None = None
    validate_during: tuple[float, float] | None = None


class UseSchema(Fact, tag="use-schema"):
    """The agreed features, and the federation's training totals."""

    agreed: Schema
    rows: RowCount
    frauds: RowCount


class CountRows(Question, tag="count-rows"):
    """Legitimate rows and frauds, in training and then in validation."""


class CountHolders(Question, tag="count-holders"):
    """1 if the site has any training rows, and 1 if it has any validation rows."""


class CountCells(Question, tag="count-cells"):
    """Training rows in each `finer`-bit cell inside the given `bits`-bit cells of the public grid."""

    inputs: tuple[Input, ...] = Field(min_length=1, max_length=MAX_FEATURES)
    starts: tuple[IntsField, ...]
    bits: int = Field(ge=0, lt=KEY_BITS)
    finer: int = Field(ge=1, le=KEY_BITS)

    @property
    def length(self) -> int:
        return sum(map(len, self.starts)) << (self.finer - self.bits)

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(len(self.inputs) == len(self.starts) and self.bits < self.finer, "cells do not match")
        require(all(starts.ndim == 1 and starts.size for starts in self.starts), "no list of cells")
        require(self.length <= MAX_SUM_LENGTH, "too many cells")
        return self


class CountBins(Question, tag="count-bins"):
    """Legitimate and fraudulent training rows in each bin of each feature."""


class CountScores(Question, tag="count-scores"):
    """Legitimate and fraudulent rows in each cell of the score grid."""

    predictor: AnyPredictor
    rows: RowSet
    cells: int = Field(ge=2, le=FINE_CELLS)
    one_in: tuple[RowCount, RowCount] = (1, 1)
    """Only a sample of each class is counted: one row in this many."""


class SumEffects(Question, tag="sum-effects"):
    """For each column, how much it raises the log-odds, summed over a sample of the frauds."""

    predictor: AnyPredictor
    rows: RowSet
    share: float = Field(gt=0, le=1)


class TrainLocally(Question, tag="train-locally"):
    """The site's share n·α / N of the weight, that share times its change to each parameter, and for
    `agnn` each layer's summed similarity and count of sampled edges."""

    round: int = Field(ge=1)
    predictor: Averaged
    neutral_skill: float | None = Field(ge=0, le=1)
    """The α of a site that cannot measure its own. None weights by rows alone."""
    proximal: float = Field(0, ge=0)
    masked: bool = True
    """If not, the reply is a `LocalUpdate`, if the site allows it."""


class LocalUpdate(Record, tag="local-update"):
    change: FloatsField


class CountClasses(Question, tag="count-classes"):
    """Training nodes of each class."""


class UseClassWeights(Fact, tag="use-class-weights"):
    weights: DoublesField


class CountEdges(Question, tag="count-edges"):
    """Nodes, the edges among them, and edges that were dropped because an end is not one of them."""


class NewtonTerms(Question, tag="newton-terms"):
    """The logistic loss, its gradient, and the upper triangle of its Hessian."""

    coefficients: DoublesField


class CountKeys(Question, tag="count-keys"):
    """Training rows in each of `KEY_CELLS` cells of their content's hash, which shows if rows repeat."""


class AddTrees(Fact, tag="add-trees"):
    """Boosted trees that join the ensemble."""

    trees: Trees


class CountBoostedScores(Question, tag="count-boosted-scores"):
    """As `CountScores`, on validation rows, for the ensemble so far."""


class Histograms(Question, tag="histograms"):
    """For some leaves of growing trees: gradients, Hessians and real rows in each bin of some features."""

    trees: Trees
    numbers: IntsField
    """Each tree's place in the model, which seeds its sample of rows."""
    sampled: bool
    nodes: IntsField
    columns: IntsField
    """A row of features for each of the `nodes`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        nodes, features = self.nodes, self.trees.feature
        require(self.numbers.shape == (len(self.trees),), "a number is needed for each tree")
        require(
            self.columns.ndim == 2 and self.columns.shape[:1] == nodes.shape, "a row is needed for each node"
        )
        require(self.columns.size and self.columns.min() >= 0, "no such feature")
        require(
            nodes.min() >= 0 and nodes.max() < len(features) and (features[nodes] == LEAF).all(),
            "no such leaf",
        )
        return self


class GrowLocalTrees(Question, tag="grow-local-trees"):
    """Not answered by a sum. The reply is `LocalTrees`, if the site allows it."""

    round: int = Field(ge=1)
    count: int = Field(ge=1, le=1000)


class LocalTrees(Record, tag="local-trees"):
    trees: Trees | None
    """None from a site with too few rows for one leaf."""


class ErrorProducts(Question, tag="error-products"):
    """For each pair of trees, the product of their errors: the upper triangle of that matrix."""

    trees: Trees
    rows: RowSet


class LeafErrors(Question, tag="leaf-errors"):
    """For each leaf of the first tree: its rows, then each tree's squared error on those rows."""

    trees: Trees
    rows: RowSet
