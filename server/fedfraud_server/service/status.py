"""What `server status`, `jobs` and `health` show."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedfraud_common.secagg import identity
from fedfraud_common.serialization import Record
from fedfraud_server.runtime.outcome import METRICS_FILE, Summary
from fedfraud_server.service.folder import CoordinatorFolder
from fedfraud_server.service.job_queue import JobQueue, JobState, QueuedJob

_RECENT_JOBS = 10


class SiteStatus(Record):
    name: str
    key: str
    connected: bool
    last_seen: str | None
    certificate_expires: str
    trusts_roster: bool | None
    """None until the site has been shown the current roster."""


class JobStatus(Record):
    id: str
    label: str
    model: str
    state: str
    submitted: str
    sites: int | None
    average_precision: float | None
    """On validation rows. None, as `sites` is, until the job is done."""
    problem: str

    @classmethod
    def of(cls, queued: QueuedJob, results: Path) -> "JobStatus":
        settings, summary = json.loads(queued.settings), None
        with suppress(OSError, ValueError):  # Results may have been tidied away.
            summary = Summary.model_validate_json((results / METRICS_FILE).read_bytes())
        model = summary.model if summary else settings["model"]
        if settings.get("signals_only"):
            model = "(signals)"
        return cls(
            id=queued.id,
            label=settings["label"],
            model=f"{model} (dry run)" if queued.dry_run else model,
            state=queued.state,
            submitted=queued.submitted,
            sites=summary.sites if summary else None,
            average_precision=summary.validation.average_precision
            if summary and summary.validation
            else None,
            problem=queued.problem,
        )


class Status(Record):
    running: bool
    stalled: str | None
    """Why the federation's work stands still, if it does."""
    address: str
    authority: str
    roster: str | None
    """Fingerprints, for `client join` and `client trust`."""
    certificate_expires: str
    sites: tuple[SiteStatus, ...]
    jobs: tuple[JobStatus, ...]

    @property
    def away(self) -> list[str]:
        return [site.name for site in self.sites if not site.connected]


def _stall(history: Sequence[QueuedJob]) -> str | None:
    """A job is waiting for someone, or the last one to be tried has paused."""
    running = [queued for queued in history if queued.state is JobState.RUNNING]
    ended = [
        queued
        for queued in history
        if queued.state in (JobState.DONE, JobState.PAUSED, JobState.FAILED) and not queued.dry_run
    ]
    for queued in running or ended[-1:]:
        if queued.state is JobState.PAUSED:
            return f"job {queued.id} is paused: {queued.problem.splitlines()[0]}"
        if queued.state is JobState.RUNNING and queued.problem:
            return f"job {queued.id} is {queued.problem}"
    return None


def status_of(folder: CoordinatorFolder) -> Status:
    roster = folder.current_roster()
    with JobQueue(folder.path) as queue:
        running, history, sites = queue.is_served(), queue.history(), []
        for name, certificate in folder.members().items():
            connected, last_seen = queue.presence(name)
            sites.append(
                SiteStatus(
                    name=name,
                    key=identity.fingerprint_of(certificate),
                    connected=running and connected,
                    last_seen=last_seen,
                    certificate_expires=str(certificate.not_valid_after_utc.date()),
                    trusts_roster=roster and queue.trust(name, roster),
                )
            )
        return Status(
            running=running,
            stalled=_stall(history),
            address=folder.settings.address,
            authority=folder.fingerprint(),
            roster=roster.fingerprint if roster else None,
            certificate_expires=str(folder.certificate().not_valid_after_utc.date()),
            sites=tuple(sites),
            jobs=tuple(JobStatus.of(queued, queue.results(queued.id)) for queued in history[-_RECENT_JOBS:]),
        )
