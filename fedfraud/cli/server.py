"""The coordinator's commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedfraud import overwriting
from fedfraud.cli import options
from fedfraud.cli.options import AsJson, Assignments, LogFormat
from fedfraud_common.errors import FedfraudError

app = options.new_group("Coordinate a federation.")

_STALLED = 3

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The coordinator's folder.")]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
OtherNames = Annotated[
    list[str] | None, typer.Option("--name", help="Another host name that sites may dial.")
]


@app.command()
def init(
    folder: Folder,
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where sites will dial.")],
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where to bind, if elsewhere.")
    ] = None,
    name: OtherNames = None,
) -> None:
    """Make a coordinator's folder and the federation's certificate authority."""
    from fedfraud_server.service.folder import CoordinatorFolder

    made = CoordinatorFolder.create(folder, address, listen, name or ())
    print(f"The authority's fingerprint is {made.fingerprint()}.")
    print(f"Sites will dial {address}. Next: fedfraud server approve {folder} REQUEST --out KIT")


@app.command()
def approve(
    folder: Folder,
    request: Annotated[Path, typer.Argument(help="A site's request.pem.")],
    out: Annotated[Path, typer.Option(help="The kit file to send back.")],
) -> None:
    """Make a site a member."""
    from fedfraud_common.secagg import identity
    from fedfraud_server.service.folder import CoordinatorFolder

    overwriting.check(out, overwriting.KIT, request)
    hub = CoordinatorFolder(folder)
    certificate = hub.approve(request, out)
    key = identity.fingerprint_of(certificate)
    print(f"Approved {identity.common_name(certificate)}, with key {key}. Send it {out}.")
    print(f"Tell it the authority's fingerprint over another channel: {hub.fingerprint()}")
    print(f"The roster's fingerprint is now {hub.roster().fingerprint}.")


@app.command()
def renew(
    folder: Folder,
    site: Annotated[str | None, typer.Argument(help="A member; without one, the coordinator itself.")] = None,
    out: Annotated[Path | None, typer.Option(help="The member's new kit.")] = None,
    name: OtherNames = None,
) -> None:
    """Issue a new certificate for the same key."""
    from fedfraud_server.service.folder import CoordinatorFolder

    if (site is None) != (out is None) or (site and name):
        raise FedfraudError(
            "give a member and --out, or neither; --name is for the coordinator's own certificate"
        )
    if site and out:
        overwriting.check(out, overwriting.KIT)
        certificate = CoordinatorFolder(folder).renew(site, out)
        print(f"Valid until {certificate.not_valid_after_utc:%F}. Send {out} to {site}, to join with.")
    else:
        CoordinatorFolder(folder).renew_own(name or ())
        print("Renewed the coordinator's certificate. Restart `fedfraud server run` to use it.")


@app.command()
def revoke(folder: Folder, site: Annotated[str, typer.Argument(help="A member's name.")]) -> None:
    """End a site's membership, and its connection."""
    from fedfraud_server.service.folder import CoordinatorFolder

    hub = CoordinatorFolder(folder)
    hub.revoke(site)
    print(f"Revoked {site}. The other sites must run `fedfraud client trust` before the next job.")
    if roster := hub.current_roster():
        print(f"The roster's fingerprint is now {roster.fingerprint}.")


@app.command()
def run(folder: Folder, log_format: LogFormat = options.LogStyle.TEXT) -> None:
    """Listen for sites and run submitted jobs until stopped."""
    from fedfraud.cli import service

    service.exit_on_stop_signal()
    from fedfraud_server.service.coordinator import Coordinator, log
    from fedfraud_server.service.folder import CoordinatorFolder

    coordinator = Coordinator(CoordinatorFolder(folder))
    service.warm_up_in_background(service.start_log(log_format, log.name))
    service.on_stop_signal(coordinator.stop)
    coordinator.serve()


@app.command()
def train(
    folder: Folder,
    job: Annotated[Path, typer.Argument(help="A job file.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the model, its metrics and its report.")
    ] = None,
    assignments: Assignments = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the problems and warnings.")] = False,
) -> None:
    """Submit a job to the running coordinator, show its progress and wait for the model."""
    from fedfraud import submission
    from fedfraud.cli import display

    the_job = options.read_job(job, assignments)
    if dry_run:
        with display.live_progress() as show:
            submission.dry_run(folder, the_job, show)
        print("Every site is connected and can take part.")
    elif out is None:
        raise FedfraudError("give --out, or --dry-run")
    else:
        with display.live_progress() as show:
            outcome = submission.train(folder, the_job, out, show)
        display.show_summary(outcome.summary, out)


@app.command()
def signals(
    folder: Folder,
    job: Annotated[Path, typer.Argument(help="A job file that names `signals`.")],
    assignments: Assignments = None,
) -> None:
    """Have the sites share their confirmed frauds anew, without training."""
    from fedfraud import submission
    from fedfraud.cli import display
    from fedfraud_common.features.signals import SIGNALS_FILE

    the_job = options.read_job(job, assignments)
    with display.live_progress() as show:
        submission.refresh_signals(folder, the_job, show)
    print(f"The sites have written their {SIGNALS_FILE}.")


@app.command()
def resume(
    folder: Folder,
    job: JobId,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the results.  [default: DIR/jobs/JOB]")
    ] = None,
) -> None:
    """Go on with a job from its checkpoint, and wait for the model."""
    from fedfraud import submission
    from fedfraud.cli import display

    with display.live_progress() as show:
        outcome, out = submission.resume(folder, job, out, show)
    display.show_summary(outcome.summary, out)


@app.command()
def cancel(folder: Folder, job: JobId) -> None:
    """Stop a job, or take it off the queue. Its checkpoint is kept."""
    from fedfraud_server.service.folder import CoordinatorFolder
    from fedfraud_server.service.job_queue import JobQueue

    with JobQueue(CoordinatorFolder(folder).path) as queue:
        queue.cancel(job)
    print(f"Cancelled job {job}.")


@app.command()
def jobs(folder: Folder, as_json: AsJson = False) -> None:
    """List all jobs, oldest first, with their label, model and average precision."""
    from fedfraud.cli.tables import show_jobs
    from fedfraud_server.service.folder import CoordinatorFolder
    from fedfraud_server.service.job_queue import JobQueue
    from fedfraud_server.service.status import JobStatus

    with JobQueue(CoordinatorFolder(folder).path) as queue:
        found = [JobStatus.of(queued, queue.results(queued.id)) for queued in queue.history()]
    if as_json:
        print(json.dumps([job.model_dump() for job in found], indent=2))
    else:
        show_jobs(found)


@app.command()
def status(folder: Folder, as_json: AsJson = False) -> None:
    """Show the sites, their certificates, who has yet to trust the roster, and recent jobs."""
    from fedfraud.cli.tables import show_status
    from fedfraud_server.service.folder import CoordinatorFolder
    from fedfraud_server.service.status import status_of

    found = status_of(CoordinatorFolder(folder))
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        show_status(found)


@app.command()
def health(
    folder: Folder,
    process: Annotated[
        bool, typer.Option("--process", help="Ask only whether it runs, as a supervisor should.")
    ] = False,
) -> None:
    """Exit with 0 if all is well, 1 if the coordinator is not running, and 3 if the federation is stalled."""
    from fedfraud_common.heartbeat import Heartbeat

    if not Heartbeat(folder).is_fresh():
        raise FedfraudError("the coordinator is not running")
    if process:
        print("healthy")
        return
    from fedfraud.cli.display import printable
    from fedfraud_server.service.folder import CoordinatorFolder
    from fedfraud_server.service.status import status_of

    found = status_of(CoordinatorFolder(folder))
    if found.stalled:
        print(printable(f"stalled: the coordinator is running, but {found.stalled}"))
        raise typer.Exit(_STALLED)
    print(f"healthy, but not connected: {', '.join(found.away)}" if found.away else "healthy")
