"""The one format of all tree models: flat arrays of nodes that split on sets of bins."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import model_validator

from fedfraud_common.arrays import Array, Bytes, Doubles, Floats, Ints, Values
from fedfraud_common.features.schema import Schema
from fedfraud_common.limits import MAX_DEPTH, MAX_NODES, MAX_TREES
from fedfraud_common.metrics.curves import sigmoid
from fedfraud_common.predictors.base import RowPredictor
from fedfraud_common.serialization import BytesField, FloatsField, IntsField, require

if TYPE_CHECKING:
    from fedfraud_common.predictors.tree_kernels import Routes

LEAF = -1
MASK_BYTES = 32
LEAST_PROBABILITY = 1e-6
_LOG_ODDS_STEP = 0.25


def rounded_probability(probability: Array) -> Floats:
    """Rounded in log-odds, so that a leaf does not give away the fraction of rows that it came from."""
    with np.errstate(divide="ignore"):
        log_odds = np.log(probability) - np.log1p(-probability)
    return sigmoid(np.round(log_odds / _LOG_ODDS_STEP) * _LOG_ODDS_STEP).astype(np.float32)


class Trees(RowPredictor, tag="trees"):
    kind: Literal["trees"] = "trees"
    leaves: Literal["log-odds", "probabilities"]
    """Log-odds are added to `base`; probabilities are averaged."""
    base: float = 0
    bounds: IntsField
    """Tree t has the nodes from bounds[t], its root, up to bounds[t + 1]."""
    feature: IntsField
    """LEAF for a leaf."""
    left: IntsField
    """A later node of the same tree. The right child follows it."""
    right_bins: BytesField
    """256 bits a node, lowest first: the bins that go right."""
    value: FloatsField

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        bounds, nodes = self.bounds, self.feature.size
        require(nodes <= MAX_NODES and bounds.size <= MAX_TREES + 1, "more nodes or trees than the limit")
        shapes = (self.feature.shape, self.left.shape, self.value.shape, self.right_bins.shape, bounds.ndim)
        require(shapes == ((nodes,), (nodes,), (nodes,), (nodes, MASK_BYTES), 1), "the arrays do not match")
        in_order = (
            bounds.size > 1 and bounds[0] == 0 and bounds[-1] == nodes and (bounds[1:] > bounds[:-1]).all()
        )
        require(in_order and self.feature.min() >= LEAF, "an index is out of range")
        splits = np.flatnonzero(self.feature != LEAF)
        left, ends = self.left[splits], bounds[np.searchsorted(bounds, splits, side="right")]
        require(((left > splits) & (left < ends - 1)).all(), "a child is out of range or makes a cycle")
        parents = np.bincount(np.concatenate([bounds[:-1], left, left + 1]), minlength=nodes)
        require((parents == 1).all(), "a node has no parent, or two")
        require(
            self.leaves == "log-odds" or 0 <= self.value.min() <= self.value.max() <= 1, "not a probability"
        )
        return self

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def routes(self) -> "Routes":
        from fedfraud_common.predictors.tree_kernels import plan_routes

        return plan_routes(self.bounds, self.feature, self.left, self.right_bins.view("<u8"))

    @cached_property
    def depths(self) -> Ints:
        """Without the kernels, so that whoever only checks or passes on a model need not load them."""
        depths, level = np.zeros(len(self), np.int64), self.bounds[:-1]
        for depth in range(1, MAX_DEPTH + 2):
            lefts = self.left[level[self.feature[level] != LEAF]]
            if not len(lefts):
                break
            depths[np.searchsorted(self.bounds, lefts, side="right") - 1] = depth
            level = np.concatenate([lefts, lefts + 1])
        return depths

    def check(self, schema: Schema) -> None:
        require(self.feature.max() < len(schema.features), "a split's feature is out of range")
        require(self.depths.max() <= MAX_DEPTH, "a tree is deeper than the limit")

    def chunk_margins(self, schema: Schema, values: Values) -> Doubles:
        totals = np.zeros(len(values[0]))
        self.add_to(totals, schema.bins(values))
        return self.log_odds(totals)

    def log_odds(self, totals: Doubles) -> Doubles:
        """From the sum of the leaves that each row reached."""
        if self.leaves == "log-odds":
            return totals + self.base
        mean = (totals / len(self)).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        margins: Doubles = np.log(mean / (1 - mean))
        return margins

    def add_to(self, totals: Doubles, bins: Bytes, first: int = 0) -> None:
        """Add the leaves that the rows of `bins` reach, from row `first` on."""
        from fedfraud_common.predictors.tree_kernels import add_leaf_values

        add_leaf_values(self.routes, self.value, bins, first, totals)

    def find_leaves(self, tree: int, bins: Bytes) -> Array:
        from fedfraud_common.predictors.tree_kernels import find_leaves

        return find_leaves(self.routes, tree, bins)

    def take(self, chosen: Sequence[int] | Ints) -> "Trees":
        """Some of the trees, in the order given."""
        starts, sizes = self.bounds[chosen], np.diff(self.bounds)[chosen]
        bounds = np.r_[0, sizes.cumsum()]
        shift = np.repeat(starts - bounds[:-1], sizes)
        nodes = np.arange(bounds[-1]) + shift
        return Trees(
            leaves=self.leaves,
            base=self.base,
            bounds=bounds,
            feature=self.feature[nodes],
            left=np.where(self.feature[nodes] == LEAF, LEAF, self.left[nodes] - shift),
            right_bins=self.right_bins[nodes],
            value=self.value[nodes],
        )

    @staticmethod
    def join(parts: Sequence["Trees"], base: float = 0) -> "Trees":
        starts = np.cumsum([0, *(len(part.feature) for part in parts)])
        placed = list(zip(parts, starts, strict=False))
        return Trees(
            leaves=parts[0].leaves,
            base=base,
            bounds=np.concatenate([*(part.bounds[:-1] + start for part, start in placed), starts[-1:]]),
            feature=np.concatenate([part.feature for part in parts]),
            left=np.concatenate(
                [np.where(part.feature == LEAF, LEAF, part.left + start) for part, start in placed]
            ),
            right_bins=np.concatenate([part.right_bins for part in parts]),
            value=np.concatenate([part.value for part in parts]),
        )
