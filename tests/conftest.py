import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import forked

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # Idle threads of BLAS and torch spin, and processes share the cores.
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


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """One fork server for all workers."""
    forked.server_address()


def pytest_collection_finish():
    """Workers wait for the fork server, so that it alone compiles the kernels of a default job."""
    if forked.ADDRESS in os.environ:
        with Path(os.devnull).open("w") as nowhere:
            forked.Forked(forked.server_address(), ["--version"], nowhere, nowhere).wait()


def pytest_collection_modifyitems(items):
    """Long files go first, so that the workers end together. The one that waits most has busy neighbours."""
    first = ("live/test_faults", "server/strategies/", "live/", "fedfraud/", "server/", "client/", "")
    items.sort(key=lambda item: [start in item.nodeid for start in first].index(True))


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
