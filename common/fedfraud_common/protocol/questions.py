"""Everything that a coordinator can tell or ask a site.

A fact changes what the site knows and has no reply. A question has a reply and changes nothing, so a
site that was restarted needs only to hear the facts again. Each question's docstring says what the
site puts into the masked sum.
"""

from abc import abstractmethod
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedfraud_common.features.quantile_grid import KEY_BITS
from fedfraud_common.features.schema import Input, Schema
from fedfraud_common.job import MAX_ROUNDS, ValidationShare
from fedfraud_common.limits import MAX_CLASSES, MAX_FEATURES, MAX_ROWS, MAX_SUM_LENGTH
from fedfraud_common.metrics.curves import COARSE_CELLS, FINE_CELLS
from fedfraud_common.predictors import AnyPredictor, Averaged
from fedfraud_common.predictors.trees import LEAF, Trees
from fedfraud_common.protocol.layout import Layout, Scope, Segment
from fedfraud_common.secagg.masking import digest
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
    def meaning(self, packed: bytes) -> bytes:
        """A digest of what the fact changes. Later masks and noise depend on it."""
        return digest(packed)


class Question(Record):
    @abstractmethod
    def layout(self, scope: Scope) -> Layout:
        """What each site adds to the sum."""

    def most_asked(self, scope: Scope) -> int:
        """How many different questions of this kind a job can need. A site answers no more."""
        return MAX_ROUNDS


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

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (2, 2)))


class CountHolders(Question, tag="count-holders"):
    """1 if the site has any training rows, and 1 if it has any validation rows."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("sites", (2,)))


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

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (self.length,)))


class CountBins(Question, tag="count-bins"):
    """Legitimate and fraudulent training rows in each bin of each feature."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (int(scope.agreed.widths.sum()), 2)))


class CountScores(Question, tag="count-scores"):
    """Legitimate and fraudulent rows in each cell of the score grid."""

    predictor: AnyPredictor
    rows: RowSet
    cells: int = Field(ge=2, le=FINE_CELLS)
    one_in: tuple[RowCount, RowCount] = (1, 1)
    """Only a sample of each class is counted: one row in this many."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (2, self.cells)))


class SumEffects(Question, tag="sum-effects"):
    """For each column, how much it raises the log-odds, summed over a sample of the frauds."""

    predictor: AnyPredictor
    rows: RowSet
    share: float = Field(gt=0, le=1)

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("effects", (len(scope.agreed.sources),), TALLY_BITS))


class TrainLocally(Question, tag="train-locally"):
    """The site's share n·α / N of the weight, that share times its change to each parameter, and for
    `agnn` each layer's summed similarity and count of sampled edges. If its training diverged: 1, and
    zeros for the rest."""

    round: int = Field(ge=1)
    predictor: Averaged
    neutral_skill: float | None = Field(ge=0, le=1)
    """The α of a site that cannot measure its own. None weights by rows alone."""
    proximal: float = Field(0, ge=0)
    masked: bool = True
    """If not, the reply is a `LocalUpdate`, if the site allows it."""

    def layout(self, scope: Scope) -> Layout:
        if not self.masked:
            return Layout()
        tallies = 2 * len(self.predictor.kept_shares) if self.predictor.kind == "agnn" else 0
        return Layout(
            Segment("weight", (), UPDATE_BITS),
            Segment("change", self.predictor.parameters.shape, UPDATE_BITS),
            Segment("tallies", (tallies,), TALLY_BITS),
            Segment("diverged"),
        )


class LocalUpdate(Record, tag="local-update"):
    change: FloatsField
    weight: float = Field(ge=0)
    """The site's share n·α / N."""
    diverged: bool


class CountClasses(Question, tag="count-classes"):
    """Training nodes of each class."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("nodes", (MAX_CLASSES,)))


class UseClassWeights(Fact, tag="use-class-weights"):
    weights: DoublesField


class CountEdges(Question, tag="count-edges"):
    """Nodes, the edges among them, and edges that were dropped because an end is not one of them."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("graph", (3,)))


class NewtonTerms(Question, tag="newton-terms"):
    """The logistic loss, its gradient, and the upper triangle of its Hessian."""

    coefficients: DoublesField

    def layout(self, scope: Scope) -> Layout:
        size = len(self.coefficients)
        return Layout(
            Segment("loss", (), LOSS_BITS),
            Segment("gradient", (size,), GRADIENT_BITS),
            Segment("hessian", (size * (size + 1) // 2,), 2 * HESSIAN_ROOT_BITS),
        )


class CountKeys(Question, tag="count-keys"):
    """Training rows in each of `KEY_CELLS` cells of their content's hash, which shows if rows repeat."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (KEY_CELLS,)))


class AddTrees(Fact, tag="add-trees"):
    """Boosted trees that join the ensemble."""

    trees: Trees


class CountBoostedScores(Question, tag="count-boosted-scores"):
    """As `CountScores`, on validation rows, for the ensemble so far."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (2, COARSE_CELLS)))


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

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("words", (2 * int(scope.agreed.widths[self.columns].sum()),)))


class GrowLocalTrees(Question, tag="grow-local-trees"):
    """Not answered by a sum. The reply is `LocalTrees`, if the site allows it."""

    round: int = Field(ge=1)
    count: int = Field(ge=1, le=1000)

    def layout(self, scope: Scope) -> Layout:
        return Layout()


class LocalTrees(Record, tag="local-trees"):
    trees: Trees | None
    """None from a site with too few rows for one leaf."""


class ErrorProducts(Question, tag="error-products"):
    """For each pair of trees, the product of their errors: the upper triangle of that matrix."""

    trees: Trees
    rows: RowSet

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("products", (len(self.trees) * (len(self.trees) + 1) // 2,), 2 * ERROR_BITS))


class LeafErrors(Question, tag="leaf-errors"):
    """For each leaf of the first tree: its rows, then each tree's squared error on those rows."""

    trees: Trees
    rows: RowSet

    def layout(self, scope: Scope) -> Layout:
        leaves = int((self.trees.feature[: self.trees.bounds[1]] == LEAF).sum())
        return Layout(
            Segment("rows", (leaves,)), Segment("errors", (leaves, len(self.trees)), 2 * ERROR_BITS)
        )
