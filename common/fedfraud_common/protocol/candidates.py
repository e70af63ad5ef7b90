"""What is said while trees grow: noisy sums for splits that the coordinator cannot name, and its verdicts.

The sites hold the trees. For each open node they draw candidate splits from their secret, shuffle them,
and swap their sides at random. The coordinator picks among places in that list.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedfraud_common.arrays import Ints
from fedfraud_common.features.schema import Schema
from fedfraud_common.job import GrownJob
from fedfraud_common.limits import MAX_NODES, MAX_TREES, MIN_ROWS
from fedfraud_common.protocol.layout import Layout, Scope, Segment
from fedfraud_common.protocol.questions import COUNT_NOISE, LOSSES, Fact, Question
from fedfraud_common.secagg.masking import digest
from fedfraud_common.serialization import BytesField, DoublesField, IntsField, require

SUM_BITS = 20
SUM_NOISE = 1.0
"""As much as one row can add to a gradient. No job can lower it."""
NO_SPLIT = -1
HASH_CELLS = 1024
WORDS_A_QUESTION = 2**20


@dataclass(frozen=True)
class Plan:
    """What both sides work out from the job and the features. Cut c sends the first c bins to one side."""

    columns: int
    """How many features each node considers."""
    first_cuts: Ints
    spans: Ints
    """How many cuts each feature has, from its first on."""
    cuts: Ints
    """How many of those a node tries."""
    slots: int
    """Candidates a node. Empty ones fill the list up, or its length would show the node's features."""
    count_bits: int
    """The width of each of the two row counts in a candidate's third word."""

    @classmethod
    def of(cls, job: GrownJob, schema: Schema, sites: int) -> Self:
        first = np.array([1 if each.view == "category" or each.has_gaps else 2 for each in schema.features])
        spans, columns = np.maximum(schema.widths - first, 0), job.columns_considered(len(first))
        cuts = np.minimum(spans, job.cuts)
        slots = max(1, int(np.sort(cuts)[-columns:].sum()))
        return cls(columns, first, spans, cuts, slots, (MIN_ROWS * sites).bit_length())

    @property
    def nodes_a_question(self) -> int:
        return max(1, WORDS_A_QUESTION // (3 * self.slots))

    def smaller_side(self, words: Ints) -> Ints:
        """The lesser of the two capped row counts in each summed word."""
        mask = (1 << self.count_bits) - 1
        smaller: Ints = np.minimum(words & mask, (words >> self.count_bits) & mask)
        return smaller


class CountHashes(Question, tag="count-hashes"):
    """Training rows in each cell of a secret hash of their content, which shows whether rows repeat."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("rows", (HASH_CELLS,), noise=COUNT_NOISE))


class StartGrowing(Fact, tag="start-growing"):
    sampled: bool
    """Whether each tree takes a sample of the rows."""


class SumCandidates(Question, tag="sum-candidates"):
    """For each of the next open nodes and each of its candidates, three words.

    They are one side's gradient, its Hessian, and both sides' real rows, each capped at `MIN_ROWS` so that
    the total reaches that exactly when the true count does. The rest of the third word is a code, made
    with the sites' secret, by which they can later check the counts. The node's own gradient and Hessian
    follow its candidates'.

    For a larger `min_leaf` only a sample of the rows is counted. A higher cap would show a small site's
    exact count, once the large ones had reached it.
    """

    nodes: int = Field(ge=1)
    slots: int = Field(ge=1)

    def layout(self, scope: Scope) -> Layout:
        return Layout(
            Segment("gradients", (self.nodes, self.slots + 1), SUM_BITS, SUM_NOISE),
            Segment("hessians", (self.nodes, self.slots + 1), SUM_BITS, SUM_NOISE),
            Segment("rows", (self.nodes, self.slots)),
        )

    def most_asked(self, scope: Scope) -> int:
        """It changes only with a verdict, and the trees' number and depth bound those."""
        return MAX_NODES

    def meaning(self) -> bytes:
        return digest(f"{self.tag} {self.nodes} {self.slots}".encode())


class Verdicts(Fact, tag="verdicts"):
    """What becomes of each of those nodes."""

    places: IntsField
    """The chosen candidate, or `NO_SPLIT`."""
    values: DoublesField
    """The leaf values of its two sides; without a split, the node's own and 0. Sites bound them."""
    grows: BytesField
    """Whether each side is an open node in its turn."""
    proofs: IntsField
    """The chosen candidate's third word, as summed. It shows that both sides hold enough rows."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        nodes = self.places.size
        shapes = self.places.shape, self.proofs.shape, self.values.shape, self.grows.shape
        require(shapes == ((nodes,), (nodes,), (nodes, 2), (nodes, 2)), "the verdicts' arrays do not match")
        return self

    def meaning(self) -> bytes:
        """Without the proofs, which depend on how the rows are spread over the sites."""
        return digest(self.places.tobytes(), self.values.tobytes(), self.grows.tobytes())


class SumBoostedLosses(Question, tag="sum-boosted-losses"):
    """As `SumLosses`, for the trees that the sites have grown so far."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(LOSSES)

    def most_asked(self, scope: Scope) -> int:
        """A site answers it only between two groups of trees."""
        return MAX_TREES


class KeepTrees(Fact, tag="keep-trees"):
    """The model is the first `count` of the sites' trees. No more grow."""

    count: int = Field(ge=1)
