"""What long-running commands share: their log, and stopping cleanly."""

import logging
import signal
from collections.abc import Callable
from pathlib import Path


def start_log(path: Path | None = None) -> None:
    """Log to standard error, and to `path` as well if it is given."""
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if path:
        path.touch(0o600)
        handlers.append(logging.FileHandler(path, encoding="utf-8"))
    log = logging.getLogger("fedfraud")
    log.setLevel(logging.INFO)
    for handler in handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)


def on_stop_signal(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop())
