"""A job's checkpoint: its algorithm's state between two rounds. It holds no keys and no histograms."""

import time
from pathlib import Path
from typing import TypeVar

import numpy as np

from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.schema import Schema
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.serialization import BytesField, Record

Saved = TypeVar("Saved", bound=Record)

FORMAT_VERSION = 1
_KIND = "checkpoint"
_LEAST_SECONDS_APART = 0.5
_WORK_PER_SAVE = 20
"""Saving takes at most one part in this many of a job's time."""


class Checkpoint(Record):
    roster: Roster
    schema_digest: str
    state: BytesField


class CheckpointFile:
    def __init__(self, path: Path, roster: Roster, schema: Schema) -> None:
        self._path = path
        self._roster = roster
        self._schema_digest = digest(schema.pack()).hex()
        self._due = 0.0

    def load(self, kind: type[Saved]) -> Saved | None:
        """None if there is none, or if it is of other members, whose job must start afresh."""
        if not self._path.exists():
            return None
        checkpoint = Checkpoint.load_file(self._path, _KIND, FORMAT_VERSION)
        if checkpoint.roster != self._roster:
            return None
        if checkpoint.schema_digest != self._schema_digest:
            raise FedfraudError("the sites' data has changed since this job began; submit it again")
        return kind.unpack(checkpoint.state.tobytes())

    def save_if_due(self, state: Record) -> None:
        if time.monotonic() >= self._due:
            self.save(state)

    def save(self, state: Record) -> None:
        started = time.monotonic()
        packed = np.frombuffer(state.pack(), np.uint8)
        Checkpoint(roster=self._roster, schema_digest=self._schema_digest, state=packed).save_file(
            self._path, _KIND, FORMAT_VERSION
        )
        self._due = time.monotonic() + max(
            _LEAST_SECONDS_APART, _WORK_PER_SAVE * (time.monotonic() - started)
        )
