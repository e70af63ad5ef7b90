"""Handing a job to a running coordinator through its folder, and following it to the end."""

import time
from collections.abc import Callable
from pathlib import Path

from fedfraud.report import publish
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob
from fedfraud_server.folder import CoordinatorFolder
from fedfraud_server.jobs import JobQueue, JobState
from fedfraud_server.outcome import Outcome
from fedfraud_server.progress import Event

_POLL_SECONDS = 0.03
_STARTUP_SECONDS = 20


def train(folder: Path, job: AnyJob, out: Path, show: Callable[[Event], None]) -> Outcome:
    files.require_folder(out)
    CoordinatorFolder(folder).roster()
    with JobQueue(folder) as queue:
        _await_coordinator(
            queue, _STARTUP_SECONDS, f"no coordinator is running; start `fedfraud server run {folder}`"
        )
        job_id = queue.submit(job)
        show(Event(kind="note", text=f"Submitted job {job_id}"))
        return follow(queue, job_id, out, show)


def follow(queue: JobQueue, job_id: str, out: Path, show: Callable[[Event], None]) -> Outcome:
    seen = 0
    while True:
        queued = queue.get(job_id)
        for number, event in queue.events(job_id, seen):
            seen = number
            show(event)
        if queued.state is JobState.DONE:
            outcome = Outcome.load(queue.results(job_id))
            publish(outcome, out)
            return outcome
        if queued.state not in (JobState.QUEUED, JobState.RUNNING):
            raise FedfraudError(f"job {job_id} {queued.state}:\n{queued.problem}")
        _await_coordinator(
            queue, _STARTUP_SECONDS, f"the coordinator stopped; job {job_id} goes on when it is back"
        )
        time.sleep(_POLL_SECONDS)


def _await_coordinator(queue: JobQueue, seconds: float, problem: str) -> None:
    give_up = time.monotonic() + seconds
    while not queue.is_served():
        if time.monotonic() > give_up:
            raise FedfraudError(problem)
        time.sleep(_POLL_SECONDS)
