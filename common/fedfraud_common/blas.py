"""Keeping NumPy's matrix products to the calling thread.

`parallel.each` already fills the cores. BLAS's own threads spin while they wait for each other, which
makes a busy machine several times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy  # noqa: F401 - the controller finds only libraries that are loaded
from threadpoolctl import ThreadpoolController

_libraries = ThreadpoolController()
_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first to come sets it and the last to leave lifts it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries.limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
