"""Loading a model's libraries and compiling its kernels before the first job needs them."""

from functools import cache

import numpy as np

from fedfraud.simulation.sites import Share, train_in_process
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.graph import Graph
from fedfraud_common.job import JOBS, make_job
from fedfraud_server.runtime.progress import Progress

_SMALL = {"trees": 9, "depth": 2, "rounds": 1}


@cache
def warm_up(model: str = "boost") -> None:
    """A job of made-up rows calls every kernel with exactly the types that a real one will."""
    rows = np.arange(400)
    columns = {"x": rows.astype(np.float32), "y": (rows % 3 == 0).astype(np.int8)}
    share = Share(
        columns, {"x": Kind.NUMBER, "y": Kind.LABEL}, rows, Graph.of_edges(len(rows), rows, rows[::-1])
    )
    small = {
        key: value for key, value in _SMALL.items() if key in JOBS[model].model_fields and model != "tree"
    }
    train_in_process(make_job({"label": "y", "model": model, **small}), {"warm-up": share}, Progress())
