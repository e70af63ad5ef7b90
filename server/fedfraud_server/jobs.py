"""The queue and history of jobs: an SQLite file in the coordinator's folder.

It is also the only way to reach a running coordinator, so whoever submits a job must be able to write
to that folder. The sites' port takes no orders.
"""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob
from fedfraud_server.progress import Event

_DATABASE, _LOCK, _RESULTS = "jobs.sqlite", "running.lock", "jobs"
_FORMAT_VERSION = 1
_TABLES = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY, settings TEXT NOT NULL, state TEXT NOT NULL, submitted TEXT NOT NULL, problem TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, event TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS events_by_job ON events (job, number);
PRAGMA user_version = {_FORMAT_VERSION};
"""


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class QueuedJob:
    id: str
    settings: str
    state: JobState
    submitted: str
    problem: str

    @property
    def job(self) -> AnyJob:
        return TypeAdapter(AnyJob).validate_json(self.settings)


class JobQueue:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = sqlite3.connect(folder / _DATABASE, timeout=30, isolation_level=None)
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > _FORMAT_VERSION:
            raise FedfraudError(f"{folder / _DATABASE} was written by a newer fedfraud; upgrade this one")
        if not version:
            self._database.executescript(_TABLES)
        self._database.execute("PRAGMA synchronous = NORMAL")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def results(self, job_id: str) -> Path:
        return self._folder / _RESULTS / job_id

    def submit(self, job: AnyJob) -> str:
        now = datetime.now(UTC)
        job_id = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        row = (job_id, job.model_dump_json(), JobState.QUEUED, now.isoformat(timespec="seconds"), "")
        self._database.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?)", row)
        return job_id

    def _select(self, condition: str, *values: str) -> list[QueuedJob]:
        rows = self._database.execute(f"SELECT * FROM jobs WHERE {condition} ORDER BY rowid", values)
        return [QueuedJob(id, settings, JobState(state), *rest) for id, settings, state, *rest in rows]

    def get(self, job_id: str) -> QueuedJob:
        for found in self._select("id = ?", job_id):
            return found
        raise FedfraudError(f"there is no job {job_id!r}; see `fedfraud server jobs`")

    def next(self) -> QueuedJob | None:
        """The oldest job that is not over. One found running was cut off, and goes on."""
        return next(iter(self._select("state IN (?, ?)", JobState.QUEUED, JobState.RUNNING)), None)

    def mark(self, job_id: str, state: JobState, problem: str = "") -> None:
        self._database.execute(
            "UPDATE jobs SET state = ?, problem = ? WHERE id = ?", (state, problem, job_id)
        )

    def report(self, job_id: str, event: Event) -> None:
        self._database.execute(
            "INSERT INTO events (job, event) VALUES (?, ?)", (job_id, event.model_dump_json())
        )

    def events(self, job_id: str, after: int) -> list[tuple[int, Event]]:
        rows = self._database.execute(
            "SELECT number, event FROM events WHERE job = ? AND number > ? ORDER BY number", (job_id, after)
        )
        return [(number, Event.model_validate_json(event)) for number, event in rows]

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Be the one coordinator of this folder."""
        with files.locked(self._folder / _LOCK, f"a coordinator is already running in {self._folder}"):
            yield

    def is_served(self) -> bool:
        return files.is_locked(self._folder / _LOCK)
