"""Compiling the tree kernels, or loading them from numba's cache, before the first job needs them."""

import numpy as np

from fedfraud.simulated_sites import Share, train_in_process
from fedfraud_common.columns import Kind
from fedfraud_common.job import BoostJob
from fedfraud_server.progress import Progress


def warm_up() -> None:
    """A job of made-up rows calls every kernel with exactly the types that a real one will."""
    rows = np.arange(400)
    columns = {"x": rows.astype(np.float32), "y": (rows % 3 == 0).astype(np.int8)}
    share = Share(columns, {"x": Kind.NUMBER, "y": Kind.LABEL}, rows)
    train_in_process(BoostJob(label="y", trees=9, depth=2), {"warm-up": share}, Progress())
