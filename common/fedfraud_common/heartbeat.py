"""A file that a healthy process keeps fresh, so that a health check needs no port."""

import time
from pathlib import Path
from typing import Self

_FILE = "heartbeat"
_STALE_SECONDS = 15


class Heartbeat:
    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def beat(self) -> None:
        self._path.touch()

    def stop(self) -> None:
        self._path.unlink(missing_ok=True)

    def is_fresh(self) -> bool:
        try:
            return time.time() - self._path.stat().st_mtime < _STALE_SECONDS
        except FileNotFoundError:
            return False
