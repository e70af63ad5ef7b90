"""What long-running commands share: their log, their health check, and stopping cleanly."""

import json
import logging
import logging.handlers
import signal
import sys
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from fedfraud.cli.options import LogStyle
from fedfraud_common.errors import FedfraudError

_LOG_BYTES, _OLD_LOGS = 20 << 20, 5


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": when,
            "level": record.levelname,
            "source": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(
            line | ({"trace": self.formatException(record.exc_info)} if record.exc_info else {})
        )


def start_log(style: LogStyle, name: str = "fedfraud.service", path: Path | None = None) -> logging.Logger:
    """Log to standard error, and to `path` as well if it is given."""
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if path:
        handlers.append(logging.handlers.RotatingFileHandler(path, "a", _LOG_BYTES, _OLD_LOGS, "utf-8"))
    log = logging.getLogger(name)
    log.setLevel(logging.INFO)
    for handler in handlers:
        handler.setFormatter(
            _JsonLines()
            if style is LogStyle.JSON
            else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
        )
        log.addHandler(handler)
    return log


def on_stop_signal(stop: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop())


def exit_on_stop_signal() -> None:
    """Every file is written whole or not at all, so it is safe to unwind from anywhere."""
    on_stop_signal(sys.exit)


def warm_up_in_background(log: logging.Logger) -> None:
    def work() -> None:
        from fedfraud.rehearsal import rehearse

        try:
            rehearse()
            log.info("Warmed up")
        except (
            FedfraudError,
            OSError,
            RuntimeError,
        ) as error:  # It may be stopping, or have no scratch folder.
            log.info("Not warmed up: %s", error)

    threading.Thread(target=work, name="fedfraud-warm-up", daemon=True).start()
