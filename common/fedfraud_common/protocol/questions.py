"""Everything that a coordinator can tell or ask a site.

A fact changes what the site knows and has no reply. A question has a reply and changes nothing, so a
site that was restarted needs only to hear the facts again. Each question's docstring says what the
site puts into the masked sum, and its layout the noise. Each further topic, such as `bins` or the trees'
`candidates`, has a module beside this one.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedfraud_common.features import quantile_grid
from fedfraud_common.features.columns import column_key
from fedfraud_common.features.schema import Input, Schema
from fedfraud_common.job import MAX_ROUNDS, ValidationShare
from fedfraud_common.limits import MAX_CLASSES, MAX_FEATURES, MAX_ROWS, MIN_ROWS
from fedfraud_common.metrics import losses
from fedfraud_common.metrics.curves import COARSE_CELLS
from fedfraud_common.predictors import AnyPredictor, Averaged
from fedfraud_common.predictors.trees import LEAF, Trees
from fedfraud_common.protocol.layout import Layout, Scope, Segment, Sums
from fedfraud_common.secagg.masking import digest
from fedfraud_common.serialization import BytesField, DoublesField, FloatsField, IntsField, Record, require

RowSet = Literal["training", "validation"]
RowCount = Annotated[int, Field(ge=1, le=MAX_ROWS)]

UPDATE_BITS = 40
TALLY_BITS = 24
GRADIENT_BITS = 30
HESSIAN_ROOT_BITS = 14
LOSS_BITS = 24
ERROR_BITS = 12
EARLY_END_DAYS = 7
LARGEST_EFFECT = 8.0

# The deviations of the noise in a total. No job can lower them.
COUNT_NOISE = 4.0
TOTAL_NOISE = 2.0
MEASURE_NOISE = 0.5
LOSSES = Segment("losses", losses.GRID, losses.LOSS_BITS, MEASURE_NOISE)


def _key(source: Input) -> str:
    return f"{source.view} {source.around} {column_key(source.column)}"


def require_distinct(inputs: Sequence[Input]) -> None:
    """An input that stood twice, however it is spelt, would be measured twice with fresh noise."""
    require(len(set(map(_key, inputs))) == len(inputs), "an input stands twice")


def meaning_of(schema: Schema) -> bytes:
    """However its columns are spelt."""
    return digest(
        *(f"{_key(each)} {each.model_dump_json(exclude={'column'})}".encode() for each in schema.features)
    )


class Statement(Record):
    def meaning(self) -> bytes:
        """A digest of what it says, and not of bytes that could be padded. Masks and noise depend on it."""
        return digest(self.pack())


class Fact(Statement):
    pass


class Question(Statement):
    @abstractmethod
    def layout(self, scope: Scope) -> Layout:
        """What each site adds to the sum."""

    def most_asked(self, scope: Scope) -> int:
        """How many different questions of this kind a job can need on one topic. A site answers no more,
        since each has noise of its own, and noise can be averaged away."""
        return 1

    def topics(self) -> Iterable[str]:
        return ("",)


class RoundQuestion(Question):
    """One that a job asks in each of its rounds."""

    def most_asked(self, scope: Scope) -> int:
        return MAX_ROUNDS


class SplitRows(Fact, tag="split-rows"):
    """Which rows validate: a random share of them, or those of a period.

    A site rounds each cutoff down to a whole day, or to a whole unit of a time that is no date.
    """

    share: ValidationShare = 0
    train_from: float | None = None
    """Earlier rows neither train nor validate."""
    train_before: float | None = None
    validate_during: tuple[float, float] | None = None

    @property
    def validates(self) -> bool:
        return bool(self.share or self.validate_during)


class UseSchema(Fact, tag="use-schema"):
    """The agreed features, and the federation's training totals."""

    agreed: Schema
    rows: RowCount
    frauds: RowCount

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct(self.agreed.features)
        return self

    def meaning(self) -> bytes:
        return digest(f"{self.rows} {self.frauds}".encode(), meaning_of(self.agreed))


class Vouch(Fact, tag="vouch"):
    """The total of the question just answered, if its layout is `vouched`. The site checks its code."""

    question: BytesField
    total: IntsField

    def meaning(self) -> bytes:
        """Only one total passes, so it adds nothing to what the site was told."""
        return b""


@dataclass(frozen=True)
class Totals:
    """What `CountRows` gives. Each count is noisy, and may be off by a few rows."""

    legitimate: int
    frauds: int
    validation_legitimate: int
    validation_frauds: int

    @classmethod
    def of(cls, total: Sums, split: SplitRows) -> Self:
        rows = total["rows"].clip(0).round().astype(int)
        return cls(*rows[0].tolist(), *(rows[1] * split.validates).tolist())

    @property
    def rows(self) -> int:
        """Training rows."""
        return self.legitimate + self.frauds

    @property
    def trains(self) -> bool:
        return min(self.frauds, self.legitimate) >= MIN_ROWS

    @property
    def validates(self) -> bool:
        return min(self.validation_frauds, self.validation_legitimate) >= MIN_ROWS


class CountRows(Question, tag="count-rows"):
    """Legitimate rows and frauds, in training and then in validation."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (2, 2), noise=TOTAL_NOISE), vouched=True)

    def most_asked(self, scope: Scope) -> int:
        """Once more without validation, if that would have too few frauds."""
        return 2


class CountHolders(Question, tag="count-holders"):
    """1 if the site has any training rows, and 1 if it has any validation rows."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("sites", (2,)), vouched=True)


class CountEarlyEnds(Question, tag="count-early-ends"):
    """1 if the site's export ends long before this day, which is the last that the job needs."""

    day: int

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("sites"))


class CountCells(Question, tag="count-cells"):
    """Training cards in each cell of one level of the public grid, inside given cells of the level before."""

    inputs: tuple[Input, ...] = Field(min_length=1, max_length=MAX_FEATURES)
    starts: tuple[IntsField, ...]
    level: int = Field(ge=1, lt=len(quantile_grid.LEVELS))

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct(self.inputs)
        require(len(self.inputs) == len(self.starts), "each input needs its cells")
        require(all(source.view != "category" for source in self.inputs), "a category has no cells")
        for starts in self.starts:
            quantile_grid.require_cells(starts, self.level - 1)
        return self

    def layout(self, scope: Scope) -> Layout:
        parts = quantile_grid.parts(self.level)
        return Layout(Segment("cards", (sum(map(len, self.starts)), parts), noise=COUNT_NOISE))

    def topics(self) -> Iterable[str]:
        return (f"{self.level} {_key(source)}" for source in self.inputs)

    def meaning(self) -> bytes:
        return digest(*map(str.encode, self.topics()), *(starts.tobytes() for starts in self.starts))


class SumLosses(RoundQuestion, tag="sum-losses"):
    """The validation rows' clipped loss at a few fixed slopes and offsets. Then, from a site with both
    classes, its frauds and that number times its own 1 − ROC-AUC."""

    predictor: AnyPredictor
    one_in: tuple[RowCount, RowCount] = (1, 1)
    """Only a sample of each class is measured: one row in this many."""

    def layout(self, scope: Scope) -> Layout:
        misranked = Segment("misranked", (), losses.LOSS_BITS, MEASURE_NOISE / 5)
        return Layout(LOSSES, Segment("frauds", noise=MEASURE_NOISE), misranked)


class KeepPredictor(Fact, tag="keep-predictor"):
    """The job's predictor, where the coordinator makes it. Training has ended."""

    predictor: AnyPredictor


class CountScores(Question, tag="count-scores"):
    """Legitimate and fraudulent rows in each cell of the finished model's score."""

    rows: RowSet

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (2, COARSE_CELLS)))


class SumEffects(Question, tag="sum-effects"):
    """For each column, how much it raises the finished model's log-odds, up to `LARGEST_EFFECT` a row,
    summed over a sample of the frauds."""

    rows: RowSet

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("effects", (len(scope.agreed.sources),), TALLY_BITS, MEASURE_NOISE))


class TrainLocally(RoundQuestion, tag="train-locally"):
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
        return Layout(Segment("nodes", (MAX_CLASSES,), noise=TOTAL_NOISE))


class UseClassWeights(Fact, tag="use-class-weights"):
    weights: DoublesField


class CountEdges(Question, tag="count-edges"):
    """Nodes, the edges among them, and edges that were dropped because an end is not one of them."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("graph", (3,), noise=TOTAL_NOISE))


class NewtonTerms(RoundQuestion, tag="newton-terms"):
    """The logistic loss, its gradient, and the upper triangle of its Hessian."""

    coefficients: DoublesField

    def layout(self, scope: Scope) -> Layout:
        size = len(self.coefficients)
        return Layout(
            Segment("loss", (), LOSS_BITS),
            Segment("gradient", (size,), GRADIENT_BITS),
            Segment("hessian", (size * (size + 1) // 2,), 2 * HESSIAN_ROOT_BITS),
        )


class GrowLocalTrees(RoundQuestion, tag="grow-local-trees"):
    """Not answered by a sum. The reply is `LocalTrees`, if the site allows it."""

    round: int = Field(ge=1)
    count: int = Field(ge=1, le=1000)

    def layout(self, scope: Scope) -> Layout:
        return Layout()


class LocalTrees(Record, tag="local-trees"):
    trees: Trees | None
    """None from a site with too few rows for one leaf."""


class ErrorProducts(RoundQuestion, tag="error-products"):
    """For each pair of trees, the product of their errors: the upper triangle of that matrix."""

    trees: Trees
    rows: RowSet

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("products", (len(self.trees) * (len(self.trees) + 1) // 2,), 2 * ERROR_BITS))


class LeafErrors(RoundQuestion, tag="leaf-errors"):
    """For each leaf of the first tree: its rows, then each tree's squared error on those rows."""

    trees: Trees
    rows: RowSet

    def layout(self, scope: Scope) -> Layout:
        leaves = int((self.trees.feature[: self.trees.bounds[1]] == LEAF).sum())
        return Layout(
            Segment("rows", (leaves,)), Segment("errors", (leaves, len(self.trees)), 2 * ERROR_BITS)
        )
