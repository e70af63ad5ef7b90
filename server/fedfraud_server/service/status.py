"""What `server status` shows."""

from fedfraud_common.secagg import identity
from fedfraud_common.serialization import Record
from fedfraud_server.service.folder import CoordinatorFolder
from fedfraud_server.service.job_queue import JobQueue, QueuedJob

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
    model: str
    state: str
    submitted: str
    problem: str

    @classmethod
    def of(cls, queued: QueuedJob) -> "JobStatus":
        model = queued.job.model + " (dry run)" * queued.dry_run
        return cls(
            id=queued.id, model=model, state=queued.state, submitted=queued.submitted, problem=queued.problem
        )


class Status(Record):
    running: bool
    address: str
    certificate_expires: str
    sites: tuple[SiteStatus, ...]
    jobs: tuple[JobStatus, ...]


def status_of(folder: CoordinatorFolder) -> Status:
    roster = folder.current_roster()
    with JobQueue(folder.path) as queue:
        running, sites = queue.is_served(), []
        for name, certificate in folder.members().items():
            connected, last_seen = queue.presence(name)
            sites.append(
                SiteStatus(
                    name=name,
                    key=identity.fingerprint(identity.public_text(certificate)),
                    connected=running and connected,
                    last_seen=last_seen,
                    certificate_expires=str(certificate.not_valid_after_utc.date()),
                    trusts_roster=roster and queue.trust(name, roster),
                )
            )
        return Status(
            running=running,
            address=folder.settings.address,
            certificate_expires=str(folder.certificate().not_valid_after_utc.date()),
            sites=tuple(sites),
            jobs=tuple(map(JobStatus.of, queue.history()[-_RECENT_JOBS:])),
        )
