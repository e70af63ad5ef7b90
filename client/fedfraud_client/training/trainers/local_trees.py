"""A site's part in the merges: its own scikit-learn trees, and its errors under everyone's."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from fedfraud_client.training.rows import Material, Rows
from fedfraud_client.training.smote import synthetic_frauds
from fedfraud_client.training.trainers.base import Answer, Trainer
from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Bytes, Doubles, Floats, Ints
from fedfraud_common.job import MergeJob
from fedfraud_common.predictors.tree_nodes import Leaf, Node, bit_set, flattened, split_or_leaf
from fedfraud_common.predictors.trees import LEAF, Trees, rounded_probability
from fedfraud_common.protocol.questions import (
    ERROR_BITS,
    ErrorProducts,
    GrowLocalTrees,
    LeafErrors,
    LocalTrees,
    Question,
)

_LEGITIMATE_ROWS = 10_000
_LEGITIMATE_PER_FRAUD = 10
_CHUNK_ROWS = 4096


class LocalTreeTrainer(Trainer):
    def __init__(self, job: MergeJob, material: Material) -> None:
        super().__init__(material)
        self._job = job
        rows = material.training + synthetic_frauds(material, job.smote_ratio)
        order = np.argsort(rows.keys)  # The order of the file must not matter.
        self._real = order < len(material.training)
        self._bins, self._labels = material.schema.bins(rows.values)[:, order], rows.labels[order]
        features = material.schema.features
        self._categories = {
            place: each.width for place, each in enumerate(features) if each.view == "category"
        }

    def answer(self, question: Question) -> Answer:
        if isinstance(question, GrowLocalTrees):
            return self._grow(question)
        if not isinstance(question, ErrorProducts | LeafErrors):
            return super().answer(question)
        question.trees.require_fit(self.material.schema)
        rows = self.material.rows(question.rows)
        pieces = (rows.take(piece) for piece in parallel.chunks(len(rows), _CHUNK_ROWS) or [slice(0)])
        terms = self._error_products if isinstance(question, ErrorProducts) else self._leaf_errors
        total = terms(question.trees, next(pieces))
        for piece in pieces:
            total += terms(question.trees, piece)
        if isinstance(question, ErrorProducts):
            return {"products": total}
        return {"rows": total[:, 0], "errors": total[:, 1:]}

    def _grow(self, question: GrowLocalTrees) -> LocalTrees:
        job, random = self._job, self.material.random(question.round)
        if len(self.material.training) < job.min_leaf:
            return LocalTrees(trees=None)
        rows, kept = self._sample(random)
        bins, labels, is_real = self._bins[:, rows], self._labels[rows], self._real[rows]

        def grow(seed: int) -> Node:
            own = np.random.default_rng(seed)
            ranks = self._rank_bins(own)
            inputs = np.take_along_axis(ranks, bins, axis=1).T
            tree = DecisionTreeClassifier(
                max_depth=job.depth,
                min_samples_leaf=job.min_leaf,
                max_features="sqrt" if job.bagged else None,
                random_state=seed,
            )
            bootstrap = job.bagged or question.round > 1  # Or each round would bring the same single tree.
            draws = np.bincount(own.integers(len(rows), size=len(rows)), minlength=len(rows))
            tree.fit(inputs, labels, draws if bootstrap else None)
            return self._convert(tree, ranks, np.ascontiguousarray(inputs[is_real]), kept)

        seeds = random.integers(2**32, size=question.count).tolist()
        return LocalTrees(trees=flattened(parallel.each(grow, seeds)))

    def _rank_bins(self, random: np.random.Generator) -> Floats:
        """scikit-learn splits on thresholds, so categories need an order, which is random for each tree.

        Lined up by fraud rate, a column of many meaningless values would seem to find the frauds.
        """
        ranks = np.tile(np.arange(256, dtype=np.float32), (len(self._bins), 1))
        for feature, width in self._categories.items():
            ranks[feature, :width] = random.permutation(width)
        return ranks

    def _sample(self, random: np.random.Generator) -> tuple[Ints, float]:
        """Every fraud and enough legitimate rows, and the share of the legitimate rows that those are."""
        legitimate, frauds = (np.flatnonzero(self._labels == label) for label in (0, 1))
        wanted = max(_LEGITIMATE_ROWS, _LEGITIMATE_PER_FRAUD * len(frauds))
        if len(legitimate) <= wanted:
            return np.arange(len(self._labels)), 1
        return np.r_[frauds, random.choice(legitimate, wanted, replace=False)], wanted / len(legitimate)

    def _convert(self, fitted: DecisionTreeClassifier, ranks: Floats, real: Floats, kept: float) -> Node:
        """Keep only splits on shared bins and rounded probabilities: no counts, and no impurities."""
        tree = fitted.tree_
        real_rows = np.asarray(fitted.decision_path(real).sum(axis=0)).ravel()
        # A site may have seen one class only, and scikit-learn then keeps a column for that one alone.
        shares = tree.value[:, 0, :] @ fitted.classes_
        probabilities = rounded_probability((shares / (shares + (1 - shares) / kept)).clip(0, 1))
        lefts, rights = tree.children_left, tree.children_right

        def convert(node: int) -> Node:
            left, right = lefts[node], rights[node]
            if left < 0 or min(real_rows[left], real_rows[right]) < self._job.min_leaf:
                return Leaf(float(probabilities[node]))
            feature = int(tree.feature[node])
            right_bins = bit_set(ranks[feature] > tree.threshold[node])
            return split_or_leaf(feature, right_bins, convert(left), convert(right))

        return convert(0)

    def _errors(self, trees: Trees, bins: Bytes, labels: Array) -> Doubles:
        """Each tree's error on each row as a whole number, so that products and sums of them are exact."""
        values = np.rint(trees.value.astype(np.float64) * 2**ERROR_BITS)
        errors = np.array([values[trees.find_leaves(tree, bins)] for tree in range(len(trees))])
        errors -= labels * 2.0**ERROR_BITS
        return errors

    def _error_products(self, trees: Trees, rows: Rows) -> Ints:
        errors = self._errors(trees, self.material.schema.bins(rows.values), rows.labels)
        products: Ints = (errors @ errors.T)[np.triu_indices(len(trees))].astype(np.int64)
        return products

    def _leaf_errors(self, trees: Trees, rows: Rows) -> Ints:
        leaves = np.flatnonzero(trees.feature[: trees.bounds[1]] == LEAF)
        bins = self.material.schema.bins(rows.values)
        places = np.searchsorted(leaves, trees.find_leaves(0, bins))
        squares = self._errors(trees, bins, rows.labels) ** 2
        return np.array([np.bincount(places, terms, len(leaves)) for terms in (None, *squares)], np.int64).T
