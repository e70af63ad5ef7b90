"""Train one fraud detector across sites that may not pool their records.

result = fedfraud.simulate("payments.csv", label="is_fraud", sites=5, out="run")
scores = fedfraud.load("run/model.fedfraud").score(frame)
"""

import importlib
from typing import TYPE_CHECKING

import fedfraud_common  # noqa: F401 - it turns Flower's telemetry off

if TYPE_CHECKING:
    from fedfraud.api import calibrate, calls, evaluate, export, features
    from fedfraud.estimator import FederatedClassifier
    from fedfraud.scoring.detector import Detector, load
    from fedfraud.simulation.simulate import Simulation, simulate
    from fedfraud_common.errors import FedfraudError

__all__ = [
    "Detector",
    "FederatedClassifier",
    "FedfraudError",
    "Simulation",
    "calibrate",
    "calls",
    "evaluate",
    "export",
    "features",
    "load",
    "simulate",
]

_MODULES = {
    "Detector": "fedfraud.scoring.detector",
    "load": "fedfraud.scoring.detector",
    "Simulation": "fedfraud.simulation.simulate",
    "simulate": "fedfraud.simulation.simulate",
    "FederatedClassifier": "fedfraud.estimator",
    "FedfraudError": "fedfraud_common.errors",
} | dict.fromkeys(("calibrate", "calls", "evaluate", "export", "features"), "fedfraud.api")

# A subpackage takes its name here when it is first imported. That one is empty, so import it now, and
# free the name for the function.
importlib.import_module("fedfraud.features")
del globals()["features"]


def __getattr__(name: str) -> object:
    """Import on first use, so that scoring does not pay for training's libraries."""
    if name not in _MODULES:
        raise AttributeError(f"module 'fedfraud' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
