"""A job's checkpoint: its algorithm's state between two rounds. It holds no keys and no histograms."""

import time
from pathlib import Path
from typing import TypeVar

import numpy as np

from fedfraud_common import storage
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.schema import Schema
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.serialization import BytesField, Record
from fedfraud_server.runtime.progress import Progress

Saved = TypeVar("Saved", bound=Record)

FORMAT_VERSION = 2
ALGORITHMS_VERSION = 3
"""Raised whenever a state that was saved earlier would no longer lead to the model of a fresh job."""
_LEAST_SECONDS_APART = 0.5
_WORK_PER_SAVE = 20
"""Saving takes at most one part in this many of a job's time."""


class Checkpoint(Record, tag="checkpoint"):
    algorithms: int
    roster: Roster
    schema_digest: str
    state: BytesField


class CheckpointFile:
    def __init__(self, path: Path, roster: Roster, schema: Schema | None, progress: Progress) -> None:
        """`schema` is None for a state that holds the answers from which the schema comes."""
        self._progress = progress
        self._path = path
        self._roster = roster
        self._schema_digest = digest(schema.pack()).hex() if schema else ""
        self._due = 0.0

    def load(self, kind: type[Saved]) -> Saved | None:
        """The saved state, or None if the job must start afresh."""
        if not self._path.exists():
            return None
        try:
            checkpoint = storage.load(Checkpoint, self._path, FORMAT_VERSION)
        except storage.DamagedError:
            self._start_afresh("is damaged")
            return None
        if checkpoint.algorithms != ALGORITHMS_VERSION:
            self._start_afresh("is of a release that trained in another way")
            return None
        if checkpoint.roster != self._roster:
            self._start_afresh("is of other members")
            return None
        if checkpoint.schema_digest != self._schema_digest:
            raise FedfraudError("the sites' data has changed since this job began; submit it again")
        return kind.unpack(checkpoint.state.tobytes())

    def _start_afresh(self, reason: str) -> None:
        self._progress.note(f"The checkpoint {reason}, so the job starts afresh")

    def save_if_due(self, state: Record) -> None:
        if time.monotonic() >= self._due:
            self.save(state)

    def save(self, state: Record) -> None:
        started = time.monotonic()
        packed = np.frombuffer(state.pack(), np.uint8)
        checkpoint = Checkpoint(
            algorithms=ALGORITHMS_VERSION,
            roster=self._roster,
            schema_digest=self._schema_digest,
            state=packed,
        )
        storage.save(checkpoint, self._path, FORMAT_VERSION)
        self._due = time.monotonic() + max(
            _LEAST_SECONDS_APART, _WORK_PER_SAVE * (time.monotonic() - started)
        )
