"""Growing trees level by level from masked histogram sums, many trees side by side.

A level of all the trees costs one round trip, or more only if it would not fit one question.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedfraud_common.arrays import Bools, Doubles, Floats, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import BoostJob, GrownJob
from fedfraud_common.limits import MAX_NODES
from fedfraud_common.predictors.trees import LEAF, MASK_BYTES, Trees, rounded_probability
from fedfraud_common.protocol import histograms
from fedfraud_common.protocol.questions import CountKeys, Histograms
from fedfraud_server.runtime.run import Run
from fedfraud_server.strategies.split_kernel import Rules, Splits, best_splits

WORDS_A_QUESTION = 2**20
_MOST_REPEATS = 5
_LEAF_DECIMALS = 4


@dataclass(frozen=True)
class _Level:
    """The nodes whose histograms are asked for. Subtraction gives their siblings' for nothing."""

    nodes: Ints
    siblings: Ints
    """Empty without subtraction."""
    parents: list[Ints]
    """The histograms to subtract from."""


class _Grove:
    """Trees under construction. Nodes are numbered as they are made, across all the trees."""

    def __init__(self, trees: int) -> None:
        self.tree = np.arange(trees)
        self.feature = np.full(trees, LEAF)
        self.left = np.full(trees, LEAF)
        self.right_bins = np.zeros((trees, MASK_BYTES), np.uint8)
        self.step = np.zeros(trees)

    def split(self, nodes: Ints, splits: Splits, chosen: Bools) -> Ints:
        """Apply the chosen splits, and return their left children."""
        parents, made = nodes[chosen], 2 * int(chosen.sum())
        lefts = len(self.tree) + np.arange(0, made, 2)
        self.step[nodes] = splits.steps[:, 0]
        self.feature[parents], self.left[parents] = splits.feature[chosen], lefts
        self.right_bins[parents] = splits.right_bins[chosen]
        self.tree = np.concatenate([self.tree, self.tree[parents].repeat(2)])
        self.feature = np.concatenate([self.feature, np.full(made, LEAF)])
        self.left = np.concatenate([self.left, np.full(made, LEAF)])
        self.right_bins = np.concatenate([self.right_bins, np.zeros((made, MASK_BYTES), np.uint8)])
        self.step = np.concatenate([self.step, splits.steps[chosen, 1:].ravel()])
        if len(self.tree) > MAX_NODES:
            raise FedfraudError(
                f"the trees have passed {MAX_NODES:,} nodes; lower `depth` or raise `min_leaf`"
            )
        return lefts

    def arranged(self, first: int, last: int, values: Floats | None, log_odds: bool) -> tuple[Trees, Ints]:
        """Some of the trees in the shared format, and where each node went."""
        nodes = np.flatnonzero((self.tree >= first) & (self.tree <= last))
        nodes = nodes[np.argsort(self.tree[nodes], kind="stable")]
        places = np.full(len(self.tree) + 1, LEAF)  # The last entry maps LEAF to itself.
        places[nodes] = np.arange(len(nodes))
        trees = Trees(
            leaves="log-odds" if log_odds else "probabilities",
            bounds=np.append(places[first : last + 1], len(nodes)),
            feature=self.feature[nodes],
            left=places[self.left[nodes]],
            right_bins=self.right_bins[nodes],
            value=np.zeros(len(nodes), np.float32) if values is None else values[nodes],
        )
        return trees, places


def _columns_considered(job: GrownJob, features: int) -> int:
    """By each boosted tree, or by each node of a forest. A wide table needs a smaller share."""
    if job.column_share:
        return math.ceil(features * job.column_share)
    root = math.sqrt(features)
    return math.ceil(min(0.7 * features, 4 * root) if isinstance(job, BoostJob) else root)


class Grower:
    def __init__(self, job: GrownJob, run: Run) -> None:
        self._job = job
        self._federation = run.federation
        self._widths = run.schema.widths
        self._is_category = np.array([feature.view == "category" for feature in run.schema.features])
        packing, features = histograms.Packing.of(job, run.totals.rows), len(self._widths)
        shape = (job.l2, job.max_step, job.min_weight) if isinstance(job, BoostJob) else (0, 1, 0)
        l2, max_step, min_weight = map(float, shape)
        self._rules = Rules(l2, max_step, min_weight, job.min_leaf, packing.count_bits, packing.hessian_bits)
        self._width = _columns_considered(job, features)
        self._boosts = isinstance(job, BoostJob)
        # Subtraction needs a parent and its children to share their columns. A forest's nodes do not.
        self._subtracts = self._boosts or self._width == features
        self._sampled = self._rows_are_distinct()

    def _rows_are_distinct(self) -> bool:
        """Copies of a row are sampled together, so a table of few distinct rows must not be sampled.

        The variance of the counts over their mean is about how many copies a typical row has.
        """
        counts = self._federation.sum(CountKeys())["rows"]
        return bool(counts.var() <= _MOST_REPEATS * counts.mean())

    def grow(self, first_number: int, count: int) -> Trees:
        grove, numbers = _Grove(count), first_number + np.arange(count)
        random = np.random.default_rng([self._job.seed, first_number])
        tree_columns = self._draw_columns(count, random)
        level = _Level(np.arange(count), np.arange(0), [])
        for _ in range(self._job.depth):
            columns = tree_columns[grove.tree[level.nodes]]
            if not self._subtracts:
                columns = self._draw_columns(len(level.nodes), random)
            found = [self._examine(grove, numbers, level, columns, batch) for batch in self._batches(columns)]
            nodes = np.concatenate([nodes for nodes, _, _ in found])
            splits = Splits(*map(np.concatenate, zip(*(splits for _, splits, _ in found), strict=True)))
            level = self._next_level(grove, nodes, splits, [words for _, _, kept in found for words in kept])
            if not len(level.nodes):
                break
        values = np.where(grove.feature == LEAF, self._leaf_values(grove.step), np.float32(0))
        return grove.arranged(0, count - 1, values, self._boosts)[0]

    def _draw_columns(self, rows: int, random: np.random.Generator) -> Ints:
        """Dealt from shuffled decks, so that trees side by side share out the features between them."""
        features = len(self._widths)
        hands = -(-features // self._width)
        decks = random.permuted(np.tile(np.arange(features), (-(-rows // hands), 1)), axis=1)
        dealt = decks.take(np.arange(hands * self._width), axis=1, mode="wrap")
        return np.sort(dealt.reshape(-1, self._width)[:rows], axis=1)

    def _batches(self, columns: Ints) -> Iterator[slice]:
        ends = histograms.offsets(self._widths, columns)[:: self._width]
        start = 0
        while start < len(columns):
            stop = max(
                start + 1, int(np.searchsorted(ends, ends[start] + WORDS_A_QUESTION, side="right")) - 1
            )
            yield slice(start, stop)
            start = stop

    def _examine(
        self, grove: _Grove, numbers: Ints, level: _Level, all_columns: Ints, batch: slice
    ) -> tuple[Ints, Splits, list[Ints]]:
        """Ask for a batch of histograms, and return the nodes, their best splits and their histograms."""
        nodes, columns = level.nodes[batch], all_columns[batch]
        first, last = int(grove.tree[nodes].min()), int(grove.tree[nodes].max())
        trees, places = grove.arranged(first, last, None, self._boosts)
        question = Histograms(
            trees=trees,
            numbers=numbers[first : last + 1],
            sampled=self._sampled,
            nodes=places[nodes],
            columns=columns,
        )
        starts = histograms.offsets(self._widths, columns)
        words = self._federation.sum(question)["words"]
        if level.parents:
            words = np.concatenate([words, np.concatenate(level.parents[batch]) - words])
            nodes = np.concatenate([nodes, level.siblings[batch]])
            columns = np.concatenate([columns, columns])
            starts = histograms.offsets(self._widths, columns)
        ends = starts[:: self._width].tolist()
        kept = [words[start:stop] for start, stop in pairwise(ends)] if self._subtracts else []
        return nodes, best_splits(words, starts, columns, self._is_category, self._rules), kept

    def _next_level(self, grove: _Grove, nodes: Ints, splits: Splits, kept: list[Ints]) -> _Level:
        chosen = splits.feature != LEAF
        children = grove.split(nodes, splits, chosen)[:, None] + np.arange(2)
        rows, steps = splits.rows[chosen, 1:], splits.steps[chosen, 1:]
        is_open = rows >= 2 * self._job.min_leaf
        if not self._boosts:
            is_open &= (steps > 0) & (steps < 1)
        if not self._subtracts:
            asked = children[is_open]
            return _Level(asked[np.argsort(grove.tree[asked], kind="stable")], np.arange(0), [])
        pairs = np.flatnonzero(is_open.any(axis=1))
        smaller = rows[pairs].argmin(axis=1)
        parents = [kept[parent] for parent in np.flatnonzero(chosen)[pairs]]
        return _Level(children[pairs, smaller], children[pairs, 1 - smaller], parents)

    def _leaf_values(self, steps: Doubles) -> Floats:
        if isinstance(self._job, BoostJob):
            return (steps * self._job.learning_rate).round(_LEAF_DECIMALS).astype(np.float32)
        return rounded_probability(steps.clip(0, 1))
