"""Merging local forests: pool their trees with the global forest's, and keep `trees` of them.

From "Exploring the Impact of Data Heterogeneity in Federated Learning for Fraud Detection", section 2.2.2.
The paper keeps a random sample, which fails when most sites hold one class: their trees always say
that class. By default the trees are chosen for the squared error of their mean instead.
"""

import numpy as np

from fedfraud_common.arrays import Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import ForestMergeJob
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol.questions import ErrorProducts
from fedfraud_server.runtime.run import Run, Trained
from fedfraud_server.strategies.merging import MergeStrategy, train_by_merging

_MOST_CANDIDATES = 1000


class ForestMerge(MergeStrategy):
    """Keeps the job's number of `trees`, of the global forest's and the sites' new ones."""

    @property
    def _job(self) -> ForestMergeJob:
        if not isinstance(self.grid.job, ForestMergeJob):
            raise FedfraudError(f"ForestMerge runs a forest-merge job, not {self.grid.job.model}")
        return self.grid.job

    def trees_a_site(self) -> int:
        return min(self._job.trees, _MOST_CANDIDATES // len(self.grid.training.federation.nodes))

    def merge(self, server_round: int, current: Trees | None, local: Trees) -> Trees:
        if self._job.vote:
            local = Trees(**{**dict(local), "value": (local.value > 0.5).astype(np.float32)})
        if self._job.selection == "blind":  # As in the paper, each round's sample replaces the last.
            random = np.random.default_rng([self._job.seed, server_round])
            return local.take(random.permutation(len(local))[: self._job.trees])
        pool = Trees.join([current, local]) if current else local
        upper = np.triu_indices(len(pool))
        products = np.zeros((len(pool), len(pool)))
        products[upper] = products[upper[::-1]] = self.grid.errors(ErrorProducts, pool)["products"]
        return pool.take(choose_trees(products, self._job.trees))


def choose_trees(products: Doubles, count: int) -> list[int]:
    """Add, one at a time, the tree that leaves the least squared error.

    The error of a mean of trees is the mean of their errors, so `products` gives it for every subset.
    """
    chosen: list[int] = []
    added_error = products.diagonal().copy()
    for _ in range(min(count, len(products))):
        best = int(added_error.argmin())
        chosen.append(best)
        added_error += 2 * products[best]
        added_error[best] = np.inf
    return chosen


def train(job: ForestMergeJob, run: Run) -> Trained:
    return train_by_merging(job, run, ForestMerge())
