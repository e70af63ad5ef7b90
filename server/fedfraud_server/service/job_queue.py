"""The queue and history of jobs: an SQLite file in the coordinator's folder.

It is also the only way to reach a running coordinator, so whoever submits a job must be able to write
to that folder. The sites' port takes no orders.
"""

import json
import secrets
import sqlite3
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Self

from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob, make_job
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.runtime.progress import Event
from fedfraud_server.service import running_lock

_DATABASE, _RESULTS = "jobs.sqlite", "jobs"
_OPENING_LOCK = "opening.lock"
_FORMAT_VERSION = 1
_PRESENCE_SECONDS = 5
_TABLES = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY, settings TEXT, state TEXT, submitted TEXT, problem TEXT, dry_run INTEGER
);
CREATE INDEX IF NOT EXISTS jobs_by_state ON jobs (state);
CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT, event TEXT);
CREATE TABLE IF NOT EXISTS presence (site TEXT PRIMARY KEY, connected INTEGER, last_seen TEXT);
CREATE TABLE IF NOT EXISTS trust (site TEXT PRIMARY KEY, roster TEXT, trusts INTEGER);
CREATE INDEX IF NOT EXISTS events_by_job ON events (job, number);
PRAGMA user_version = {_FORMAT_VERSION};
"""


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    PAUSED = "paused"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNDER_WAY = (JobState.QUEUED, JobState.RUNNING)


@dataclass(frozen=True)
class QueuedJob:
    id: str
    settings: str
    state: JobState
    submitted: str
    problem: str
    dry_run: bool

    @property
    def job(self) -> AnyJob:
        return make_job(json.loads(self.settings))


def new_job_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def _open(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=30, isolation_level=None)
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > _FORMAT_VERSION:
        raise FedfraudError(f"{path} was written by a newer fedfraud; upgrade this one")
    if not version:
        database.executescript(_TABLES)
    database.execute("PRAGMA synchronous = NORMAL")
    return database


class JobQueue:
    """As a context manager, it turns SQLite's errors into messages."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._present: tuple[Sequence[str], float] | None = None
        try:
            # SQLite refuses at once, whatever the timeout, one of two connections that both turn WAL on.
            with files.in_turn(folder / _OPENING_LOCK):
                self._database = _open(folder / _DATABASE)
        except sqlite3.Error as error:
            raise self._unusable(error) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.close()
        if isinstance(error, sqlite3.Error):
            raise self._unusable(error) from error

    def close(self) -> None:
        self._database.close()

    def _unusable(self, error: sqlite3.Error) -> FedfraudError:
        return FedfraudError(f"cannot keep the job queue in {self._folder / _DATABASE}: {error}")

    def results(self, job_id: str) -> Path:
        return self._folder / _RESULTS / job_id

    def submit(self, job: AnyJob, *, dry_run: bool = False) -> str:
        job_id, now = new_job_id(), datetime.now(UTC)
        row = (job_id, job.model_dump_json(), JobState.QUEUED, now.isoformat(timespec="seconds"), "", dry_run)
        self._database.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)", row)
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

    def history(self) -> list[QueuedJob]:
        return self._select("true")

    def _move(self, job_id: str, origins: Sequence[JobState], state: JobState, problem: str = "") -> bool:
        marks = ", ".join("?" * len(origins))
        update = f"UPDATE jobs SET state = ?, problem = ? WHERE id = ? AND state IN ({marks})"
        return self._database.execute(update, (state, problem, job_id, *origins)).rowcount > 0

    def mark(self, job_id: str, state: JobState, problem: str = "") -> None:
        """For the coordinator. A job that was cancelled meanwhile stays so."""
        self._move(job_id, UNDER_WAY, state, problem)

    def note_hindrance(self, job_id: str, hindrance: str) -> None:
        """What a running job is waiting for. Written only when it changes."""
        if self.get(job_id).problem != hindrance:
            self._move(job_id, [JobState.RUNNING], JobState.RUNNING, hindrance)

    def is_done(self, job_id: str) -> bool:
        return any(queued.state is JobState.DONE for queued in self._select("id = ?", job_id))

    def cancel(self, job_id: str) -> None:
        if not self._move(job_id, (*UNDER_WAY, JobState.PAUSED), JobState.CANCELLED):
            raise FedfraudError(f"job {job_id} is {self.get(job_id).state} already")

    def resume(self, job_id: str) -> None:
        """Queue a job again, unless it is done or under way. Its earlier progress is not shown again."""
        if self._move(job_id, (JobState.PAUSED, JobState.FAILED, JobState.CANCELLED), JobState.QUEUED):
            self._database.execute("DELETE FROM events WHERE job = ?", (job_id,))

    def note_presence(self, connected: Sequence[str]) -> None:
        """Written when it changes, and else every few seconds."""
        if self._present == (present := (connected, time.monotonic() // _PRESENCE_SECONDS)):
            return
        self._present, now = present, datetime.now(UTC).isoformat(timespec="seconds")
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._database.execute("UPDATE presence SET connected = false")
            self._database.executemany(
                "REPLACE INTO presence VALUES (?, true, ?)", [(site, now) for site in connected]
            )

    def presence(self, site: str) -> tuple[bool, str | None]:
        """Whether the site is connected, and when it last was."""
        row = self._database.execute(
            "SELECT connected, last_seen FROM presence WHERE site = ?", (site,)
        ).fetchone()
        return (bool(row[0]), row[1]) if row else (False, None)

    def note_trust(self, site: str, roster: Roster, trusts: bool) -> None:
        self._database.execute(
            "REPLACE INTO trust VALUES (?, ?, ?)", (site, digest(roster.pack()).hex(), trusts)
        )

    def trust(self, site: str, roster: Roster) -> bool | None:
        query = "SELECT trusts FROM trust WHERE site = ? AND roster = ?"
        row = self._database.execute(query, (site, digest(roster.pack()).hex())).fetchone()
        return bool(row[0]) if row else None

    def report(self, job_id: str, event: Event) -> None:
        self._database.execute(
            "INSERT INTO events (job, event) VALUES (?, ?)", (job_id, event.model_dump_json())
        )

    def events(self, job_id: str, after: int) -> list[tuple[int, Event]]:
        rows = self._database.execute(
            "SELECT number, event FROM events WHERE job = ? AND number > ? ORDER BY number", (job_id, after)
        )
        return [(number, Event.model_validate_json(event)) for number, event in rows]

    def serving(self) -> AbstractContextManager[None]:
        """Be the one coordinator of this folder."""
        return running_lock.held(self._folder)

    def is_served(self) -> bool:
        return running_lock.is_held(self._folder)
