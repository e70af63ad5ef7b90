"""Handing live traffic to a challenger, which scores it in a process of its own.

However slow or large the challenger is, a request pays only for adding a line to a queue.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic_core import PydanticSerializationError, to_json

from fedfraud.scoring.serving import shadow_worker
from fedfraud.scoring.serving.fields import JsonRecord
from fedfraud.scoring.serving.shadow_worker import Comparison
from fedfraud_common.arrays import Columns
from fedfraud_common.features.contract import Contract

_MOST_BYTES_WAITING = 2**25
_SEND_SECONDS = 0.25


class Shadow:
    def __init__(
        self, model: Path, version: str, against: str, declared: Contract, signals: Path | None
    ) -> None:
        self.version = version
        self.against = against
        """The served version that it is compared with."""
        self.comparison = Comparison()
        self.dropped = 0
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._lock, self._stop = threading.Lock(), threading.Event()
        arguments = [str(model), declared.model_dump_json(), *([str(signals)] if signals else [])]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", shadow_worker.__name__, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"FEDFRAUD_THREADS": "1", "OMP_NUM_THREADS": "1"},
            process_group=0,  # So that Ctrl-C reaches only the service, which then ends it.
        )
        self._sender = threading.Thread(target=self._send, name="fedfraud-shadow", daemon=True)
        self._sender.start()

    def offer(self, records: Sequence[JsonRecord], history: Columns, results: Sequence[JsonRecord]) -> None:
        columns = {name: column.tolist() for name, column in history.items()}
        batch = b""
        with suppress(PydanticSerializationError):  # A field that no model reads may hold anything.
            batch = to_json([records, columns, results])
        with self._lock:
            if not batch or self._waiting_bytes > _MOST_BYTES_WAITING:
                self.dropped += len(records)
            else:
                self._waiting.append(batch)
                self._waiting_bytes += len(batch)

    def _send(self) -> None:
        """A line of batches goes out, and the comparison so far comes back."""
        with suppress(BrokenPipeError), self._process as process:
            assert process.stdin and process.stdout
            while not self._stop.wait(_SEND_SECONDS) and process.poll() is None:
                with self._lock:
                    batches, self._waiting, self._waiting_bytes = self._waiting, [], 0
                if batches:
                    process.stdin.write(b"[%b]\n" % b",".join(batches))
                    process.stdin.flush()
                    if answer := process.stdout.readline():
                        self.comparison = Comparison.model_validate_json(answer)

    @property
    def has_stopped(self) -> bool:
        return not self._sender.is_alive()

    def stop(self) -> None:
        self._stop.set()
        self._process.kill()
        self._sender.join()
