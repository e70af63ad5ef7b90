"""The coordinator's commands."""

from pathlib import Path
from typing import Annotated

import typer

from fedfraud.cli import options
from fedfraud.cli.options import Assignments, OutFolder

app = options.new_group("Coordinate a federation.")

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The coordinator's folder.")]


@app.command()
def init(
    folder: Folder,
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where sites will dial.")],
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where to bind, if elsewhere.")
    ] = None,
) -> None:
    """Make a coordinator's folder and the federation's certificate authority."""
    from fedfraud_server.folder import CoordinatorFolder

    CoordinatorFolder.create(folder, address, listen)
    print(f"Sites will dial {address}. Next: fedfraud server approve {folder} REQUEST --out KIT")


@app.command()
def approve(
    folder: Folder,
    request: Annotated[Path, typer.Argument(help="A site's request.pem.")],
    out: Annotated[Path, typer.Option(help="The kit file to send back.")],
) -> None:
    """Make a site a member, or renew its certificate."""
    from fedfraud_common import identity
    from fedfraud_server.folder import CoordinatorFolder

    certificate = CoordinatorFolder(folder).approve(request, out)
    key = identity.fingerprint(identity.public_text(certificate))
    print(f"Approved {identity.common_name(certificate)}, with key {key}. Send it {out}.")


@app.command()
def run(folder: Folder) -> None:
    """Listen for sites and run submitted jobs until stopped."""
    import threading

    from fedfraud.cli import service
    from fedfraud_server.coordinator import serve
    from fedfraud_server.folder import CoordinatorFolder

    stopping = threading.Event()
    service.start_log()
    service.on_stop_signal(stopping.set)
    serve(CoordinatorFolder(folder), stopping)


@app.command()
def train(
    folder: Folder,
    job: Annotated[Path, typer.Argument(help="A job file.")],
    out: OutFolder,
    assignments: Assignments = None,
) -> None:
    """Submit a job to the running coordinator, show its progress and wait for the model."""
    from fedfraud import submission
    from fedfraud.cli import display
    from fedfraud_common import files
    from fedfraud_common.job import make_job, parse_assignments

    the_job = make_job(files.read_toml(job) | parse_assignments(assignments or ()))
    with display.live_progress() as show:
        outcome = submission.train(folder, the_job, out, show)
    display.show_summary(outcome.summary, out)
