"""Train one fraud detector across sites that may not pool their records.

result = fedfraud.simulate("payments.csv", label="is_fraud", sites=5, out="run")
scores = fedfraud.load("run/model.fedfraud").score(frame)
"""

import importlib
from typing import TYPE_CHECKING

import fedfraud_common  # noqa: F401 - it turns Flower's telemetry off

if TYPE_CHECKING:
    from fedfraud.scoring.detector import Detector, load
    from fedfraud.simulation.simulate import Simulation, simulate
    from fedfraud_common.errors import FedfraudError

__all__ = ["Detector", "FedfraudError", "Simulation", "load", "simulate"]

_MODULES = {
    "Detector": "fedfraud.scoring.detector",
    "load": "fedfraud.scoring.detector",
    "Simulation": "fedfraud.simulation.simulate",
    "simulate": "fedfraud.simulation.simulate",
    "FedfraudError": "fedfraud_common.errors",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that scoring does not pay for training's libraries."""
    if name not in _MODULES:
        raise AttributeError(f"module 'fedfraud' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
