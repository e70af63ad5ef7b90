"""The coordinator's half of each model."""

from collections.abc import Callable
from typing import Any

from fedfraud_server.runtime.run import Run, Trained
from fedfraud_server.strategies import agnn, boost, cnn, forest, forest_merge, logistic, tree_merge

ALGORITHMS: dict[str, Callable[[Any, Run], Trained]] = {
    "boost": boost.train,
    "graph-boost": boost.train,
    "agnn": agnn.train,
    "forest": forest.train,
    "tree": forest.train,
    "forest-merge": forest_merge.train,
    "tree-merge": tree_merge.train,
    "cnn": cnn.train,
    "logistic": logistic.train,
}
"""Each takes its own model's subclass of `Job`."""
