"""The coordinator's half of each model."""

from collections.abc import Callable
from typing import Any

from fedfraud_server.run import Run, Trained
from fedfraud_server.strategies import cnn, logistic

ALGORITHMS: dict[str, Callable[[Any, Run], Trained]] = {
    "cnn": cnn.train,
    "logistic": logistic.train,
}
"""Each takes its own model's subclass of `Job`."""
