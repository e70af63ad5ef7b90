import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = (
    "1"  # Idle threads of BLAS and torch spin, and many processes share the cores.
)
pytest.register_assert_rewrite("support")

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on every test's name, and bytes such as gzip's hold the time."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(items):
    """Tests with real processes take longest and wait most, so they start first."""
    items.sort(key=lambda item: item.path.parent.name != "live")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports torch and the rest, whose objects the garbage collector need never walk through."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FEDFRAUD_DATA"):
        pytest.skip("FEDFRAUD_DATA does not name a folder of the public data sets")
    return Path(os.environ["FEDFRAUD_DATA"])
