"""The lock by which a coordinator shows that it runs, and keeps a second one out of its folder."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedfraud_common.errors import FedfraudError

_FILE = "running.lock"


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """It ends with this process, however that ends."""
    with (folder / _FILE).open("a") as file:
        for _ in range(20):  # `is_held` holds it for an instant.
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.05)
        else:
            raise FedfraudError(f"a coordinator is already running in {folder}")
        yield


def is_held(folder: Path) -> bool:
    with (folder / _FILE).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False
