"""The kernel that finds how a row's leaves change when each column in turn is made typical."""

import numpy as np

from fedfraud_common.arrays import Bytes, Doubles, Floats, Ints
from fedfraud_common.kernels import kernel
from fedfraud_common.predictors.tree_kernels import Routes, next_node


@kernel
def leaf_changes(routes: Routes, values: Floats, bins: Bytes, typical: Bytes, sources: Ints) -> Doubles:
    """A row for each record, and a column for each source: the change in the sum of its leaves.

    Only a column on the record's own path can change a tree's leaf, and only from the first node where
    its typical value goes the other way. So the work follows the trees' depth, and not the table's width.
    """
    changes = np.zeros((bins.shape[1], sources.max() + 1))
    last_turned = np.full(changes.shape[1], -1)
    trees, path = len(routes.depths), np.empty(routes.depths.max() + 1, np.uint32)
    for row in range(len(changes)):
        own = bins[:, row].copy()
        for tree in range(trees):
            path[0], depth = routes.bounds[tree], routes.depths[tree]
            for level in range(depth):
                path[level + 1] = next_node(routes, path[level], own[routes.feature[path[level]]])
            for level in range(depth):
                feature = routes.feature[path[level]]
                source, at = sources[feature], next_node(routes, path[level], typical[feature])
                if at == path[level + 1] or last_turned[source] == row * trees + tree:
                    continue
                last_turned[source] = row * trees + tree
                for _ in range(level + 1, depth):
                    feature = routes.feature[at]
                    at = next_node(
                        routes, at, typical[feature] if sources[feature] == source else own[feature]
                    )
                changes[row, source] += np.float64(values[at]) - values[path[depth]]
    return changes
