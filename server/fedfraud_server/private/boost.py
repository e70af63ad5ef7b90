"""Private boosting: trees with random splits and noisy Newton leaves, from a linear start.

A random split costs no budget, and many trees share a round trip. See "Federated Boosted Decision Trees with
Differential Privacy".
"""

import itertools
from collections.abc import Iterator

import numpy as np

from fedfraud_common.arrays import Doubles, Floats
from fedfraud_common.features.schema import Feature, Schema
from fedfraud_common.job import BoostJob
from fedfraud_common.predictors.logistic import Logistic
from fedfraud_common.predictors.tree_nodes import Leaf, Node, Split, bit_set, flattened, split_or_leaf
from fedfraud_common.predictors.trees import LEAF, Trees
from fedfraud_common.protocol.private_questions import HESSIAN_SCALE, AddTrees, SumLeaves
from fedfraud_server.private.descent import fit_linear
from fedfraud_server.private.lesson import Lesson, turn

_LINEAR_STEPS, _LINEAR_RATE = 40, 2.0
_EVEN_SIGNAL = 150
"""With a `signal` of this, the linear start and the trees get half of the budget each."""
_LINEAR_SHARES = (0.25, 0.95)
_STEADY_SIGNAL = 60
"""If the trees' own `signal` is this, their steps are half their full length."""
_JOINT_STEP = 1.5
"""The learning rates of the trees that share a round trip add up to at most this."""
_MOST_SIDE_BY_SIDE = 16
_BOUND = 0.4
_PENALTY = 3
"""On a leaf's value, in deviations of the noise."""
_LONGEST_STEP = 2.0
_EVENNESS = 0.3
"""A cut's chance is this power of the share of rows on its lighter side."""
_CHANCE_AMONG_EMPTY_BINS = 0.2


def train(job: BoostJob, lesson: Lesson, share: float) -> Trees:
    linear_share = share * float(np.clip(1 - lesson.trust(share, _EVEN_SIGNAL, 4), *_LINEAR_SHARES))
    rate = job.learning_rate * lesson.trust(share - linear_share, _STEADY_SIGNAL, 2)
    start = as_trees(lesson.schema, fit_linear(lesson, _LINEAR_STEPS, _LINEAR_RATE, linear_share))
    lesson.releases.federation.tell(AddTrees(trees=start))
    grown, splits = [start], _random_splits(lesson, np.random.default_rng(job.seed))
    side_by_side = int(np.clip(_JOINT_STEP / job.learning_rate, 1, _MOST_SIDE_BY_SIDE))
    for first in range(0, job.trees, side_by_side):
        count = min(side_by_side, job.trees - first)
        trees = flattened([_oblivious(splits, job.depth) for _ in range(count)], "log-odds")
        question = SumLeaves(
            share=(share - linear_share) * count / job.trees,
            trees=trees,
            legitimate_weight=lesson.legitimate_weight,
            bound=_BOUND,
            turn=turn(len(grown)),
        )
        release = lesson.releases.ask(question)
        gradients, hessians = release.total.reshape(-1, 2).T
        steps = -gradients / (hessians.clip(0) / HESSIAN_SCALE + _PENALTY * release.deviation)
        values = np.zeros_like(trees.value)
        values[trees.feature == LEAF] = rate * steps.clip(-_LONGEST_STEP, _LONGEST_STEP)
        grown.append(trees.model_copy(update={"value": values}))
        lesson.releases.federation.tell(AddTrees(trees=grown[-1]))
        lesson.progress.round(first + count, job.trees, "")
    return Trees.join(grown, base=start.base)


def _random_splits(lesson: Lesson, random: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Features in shuffled turns, each with a random set of its bins to send right."""
    features = lesson.features
    least = lesson.rarer / lesson.counts.rows / 10
    while True:
        for place in random.permutation(len(features.bin_counts)).tolist():
            feature, counts = features.schema.features[place], features.bin_counts[place]
            right = np.zeros(256, bool)
            if feature.view == "category":
                right[random.permutation(feature.width)[: max(1, feature.width // 2)]] = True
            else:
                below = counts.cumsum()[:-1] / counts.sum()
                chances = np.minimum(below, 1 - below).clip(least) ** _EVENNESS
                chances[counts[1:] + counts[:-1] == 0] *= _CHANCE_AMONG_EMPTY_BINS
                cut = 1 + random.choice(len(chances), p=chances / chances.sum())
                right[cut:], right[0] = True, cut > 1 and random.random() < 0.5
            yield place, bit_set(right)


def _oblivious(splits: Iterator[tuple[int, int]], depth: int) -> Node:
    """All nodes of a level split alike."""
    node: Node = Leaf(0)
    for place, right_bins in itertools.islice(splits, depth):
        node = Split(place, right_bins, node, node)
    return node


def as_trees(schema: Schema, linear: Logistic) -> Trees:
    """A linear model as one tree for each feature, with the model's value at the middle of each bin."""
    roots, ends = [], np.cumsum(schema.dense_widths)
    for place, (feature, end) in enumerate(zip(schema.features, ends, strict=True)):
        values = [np.zeros(feature.width, np.float32)] * len(schema.features)
        values[place] = _middles(feature)
        own = slice(end - schema.dense_widths[place], end)
        roots.append(_lookup(place, schema.dense(values)[:, own] @ linear.parameters[own]))
    return Trees.join([flattened(roots, "log-odds")], base=float(linear.parameters[-1]))


def _middles(feature: Feature) -> Floats:
    """A value in each bin."""
    if feature.view == "category":
        return np.arange(feature.width, dtype=np.float32)
    if feature.view != "number":  # Its inputs are flags, so any value in a bin will do.
        return np.array([np.nan, -1, *feature.edges], np.float32)
    scaled = feature.scaled(np.array(feature.edges, np.float32))
    middles = np.r_[scaled[0], (scaled[1:] + scaled[:-1]) / 2, scaled[-1]]
    return np.array([np.nan, *feature.unscaled(middles)], np.float32)


def _lookup(place: int, values: Doubles) -> Node:
    """A balanced tree on one feature, whose leaves are the bins' values."""

    def between(low: int, high: int) -> Node:
        if high - low == 1:
            return Leaf(float(values[low]))
        middle = (low + high) // 2
        return split_or_leaf(
            place, bit_set(np.arange(256) >= middle), between(low, middle), between(middle, high)
        )

    return between(0, len(values))
