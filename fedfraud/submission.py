"""Handing a job to a running coordinator through its folder, and following it to the end."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedfraud import overwriting
from fedfraud.reports import publish
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob
from fedfraud_server.runtime.outcome import Outcome
from fedfraud_server.runtime.progress import Event
from fedfraud_server.service.folder import CoordinatorFolder
from fedfraud_server.service.job_queue import UNDER_WAY, JobQueue, JobState

_POLL_SECONDS = 0.03
_STARTUP_SECONDS = 20


Listener = Callable[[Event], None]


def train(folder: Path, job: AnyJob, out: Path, show: Listener) -> Outcome:
    overwriting.check_folder(out, overwriting.JOB_RESULTS)
    with _served_queue(folder) as queue:
        job_id = queue.submit(job)
        show(Event(kind="note", text=f"Submitted job {job_id}"))
        _follow(queue, job_id, show)
        return _collect(queue, job_id, out)


def dry_run(folder: Path, job: AnyJob, show: Listener = lambda event: None) -> None:
    with _served_queue(folder) as queue:
        _follow(queue, queue.submit(job, dry_run=True), show)


def refresh_signals(folder: Path, job: AnyJob, show: Listener) -> None:
    refresh = job.refresh()
    with _served_queue(folder) as queue:
        _follow(queue, queue.submit(refresh), show)


def resume(folder: Path, job_id: str, out: Path | None, show: Listener) -> tuple[Outcome, Path]:
    """Also follows a job that is under way, and fetches one that is done."""
    with _served_queue(folder) as queue:
        if queue.get(job_id).dry_run:
            raise FedfraudError(f"job {job_id} was a dry run")
        if queue.get(job_id).job.signals_only:
            raise FedfraudError(f"job {job_id} only shared signals; run `fedfraud server signals` again")
        out = out or queue.results(job_id)
        overwriting.check_folder(out, overwriting.JOB_RESULTS)
        queue.resume(job_id)
        _follow(queue, job_id, show)
        return _collect(queue, job_id, out), out


@contextmanager
def _served_queue(folder: Path) -> Iterator[JobQueue]:
    CoordinatorFolder(folder).roster()
    with JobQueue(folder) as queue:
        _await_coordinator(queue, f"no coordinator is running; start `fedfraud server run {folder}`")
        yield queue


def _follow(queue: JobQueue, job_id: str, show: Listener) -> None:
    seen = 0
    while True:
        queued = queue.get(job_id)
        for number, event in queue.events(job_id, seen):
            seen = number
            show(event)
        if queued.state is JobState.DONE:
            return
        if queued.state not in UNDER_WAY:
            heading = "the job would not run" if queued.dry_run else f"job {job_id} {queued.state}"
            resumable = queued.state is JobState.PAUSED and not queued.job.signals_only
            advice = "`fedfraud server resume` goes on with it." if resumable else ""
            raise FedfraudError("\n".join(filter(None, (heading, queued.problem, advice))))
        _await_coordinator(queue, f"the coordinator stopped; job {job_id} goes on when it is back")
        time.sleep(_POLL_SECONDS)


def _collect(queue: JobQueue, job_id: str, out: Path) -> Outcome:
    outcome = Outcome.load(queue.results(job_id))
    publish(outcome, out)
    return outcome


def _await_coordinator(queue: JobQueue, problem: str) -> None:
    give_up = time.monotonic() + _STARTUP_SECONDS
    while not queue.is_served():
        if time.monotonic() > give_up:
            raise FedfraudError(problem)
        time.sleep(_POLL_SECONDS)
