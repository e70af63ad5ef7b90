"""Merging local decision trees into one, by grafting.

From "Exploring the Impact of Data Heterogeneity in Federated Learning for Fraud Detection", section
2.2.3, which says only that subtrees of the deeper trees are combined. The rule here:

The trunk is the deepest local tree, and in later rounds the merged tree. A graft replaces one of its
nodes by another site's tree, less the branches that no row at that node can reach. By default a graft
is kept only where it lowers the federation's squared error on validation rows. The paper's preset asks
no one, and grafts the next deepest tree onto every leaf that is not pure.
"""

from collections.abc import Sequence

import numpy as np

from fedfraud_common.arrays import Doubles
from fedfraud_common.job import TreeMergeJob
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.predictors.tree_nodes import (
    Leaf,
    Node,
    Split,
    flattened,
    linked,
    right_bins_of,
    split_or_leaf,
)
from fedfraud_common.predictors.trees import LEAF, Trees
from fedfraud_common.protocol.questions import LeafErrors
from fedfraud_server.runtime.run import Run, Trained
from fedfraud_server.strategies.merging import MergeStrategy, train_by_merging

Region = tuple[int, ...]
"""For each feature, the set of bins that can reach a node."""

_LEAST_GAIN = 0.5
"""In squared error: half of one row that was wholly wrong."""


def halves(region: Region, feature: int, right_bins: int) -> tuple[Region, Region]:
    before, bins, after = region[:feature], region[feature], region[feature + 1 :]
    return (*before, bins & ~right_bins, *after), (*before, bins & right_bins, *after)


def restricted(node: Node, region: Region) -> Node:
    """The part of a tree that rows in `region` can reach."""
    if isinstance(node, Leaf):
        return node
    left, right = halves(region, node.feature, node.right_bins)
    if not (left[node.feature] and right[node.feature]):
        return restricted(node.left if left[node.feature] else node.right, region)
    return split_or_leaf(
        node.feature, node.right_bins, restricted(node.left, left), restricted(node.right, right)
    )


def depth_of(node: Node) -> int:
    return 1 + max(depth_of(node.left), depth_of(node.right)) if isinstance(node, Split) else 0


class TreeMerge(MergeStrategy):
    """Grafts each site's one tree onto the global tree."""

    @property
    def _everywhere(self) -> Region:
        return tuple((1 << int(width)) - 1 for width in self.grid.training.schema.widths)

    def merge(self, server_round: int, current: Trees | None, local: Trees) -> Trees:
        deepest_first = local.take(np.argsort(-local.depths, kind="stable"))
        blind = self.grid.job.selection == "blind"
        trees = Trees.join([current, deepest_first]) if current and not blind else deepest_first
        trunk, *donors = (linked(trees, int(root)) for root in trees.bounds[:-1])
        if not donors:
            return trees
        if blind:
            return flattened([self._graft_blindly(trunk, donors[0], self._everywhere)])
        return flattened([self._graft_by_error(trees, donors)])

    def _graft_blindly(self, node: Node, donor: Node, region: Region) -> Node:
        if isinstance(node, Leaf):
            graft = restricted(donor, region)
            return graft if 0 < round(node.value, 6) < 1 and isinstance(graft, Split) else node
        left, right = halves(region, node.feature, node.right_bins)
        grafted = self._graft_blindly(node.left, donor, left), self._graft_blindly(node.right, donor, right)
        return split_or_leaf(node.feature, node.right_bins, *grafted)

    def _graft_by_error(self, trees: Trees, donors: Sequence[Node]) -> Node:
        leaves = np.flatnonzero(trees.feature[: trees.bounds[1]] == LEAF).tolist()
        totals = self.grid.errors(LeafErrors, trees)
        by_leaf = dict(zip(leaves, np.column_stack([totals["rows"], totals["errors"]]), strict=True))

        def best(node: int, region: Region, depth: int) -> tuple[Node, Doubles]:
            """The best subtree here, with this node's rows, that subtree's error and each donor's."""
            subtree: Node
            if node in by_leaf:
                subtree, figures = Leaf(float(trees.value[node])), by_leaf[node]
            else:
                feature, right_bins = int(trees.feature[node]), right_bins_of(trees, node)
                (left, left_figures), (right, right_figures) = (
                    best(int(trees.left[node]) + side, half, depth + 1)
                    for side, half in enumerate(halves(region, feature, right_bins))
                )
                subtree = split_or_leaf(feature, right_bins, left, right)
                figures = left_figures + right_figures
            rows, error, donor = figures[0], figures[1], int(figures[2:].argmin())
            if rows >= MIN_ROWS and figures[2 + donor] < error - _LEAST_GAIN:
                graft = restricted(donors[donor], region)
                if depth + depth_of(graft) <= 2 * self.grid.job.depth:
                    return graft, np.r_[rows, figures[2 + donor], figures[2:]]
            return subtree, figures

        return best(0, self._everywhere, 0)[0]


def train(job: TreeMergeJob, run: Run) -> Trained:
    return train_by_merging(job, run, TreeMerge())
