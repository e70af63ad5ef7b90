"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from fedfraud.cli import client, evaluating, preparing, researcher, scoring, server, serving
from fedfraud.cli.options import new_group
from fedfraud_common.errors import FedfraudError

app = new_group("Train one fraud detector across sites that may not pool their records.")
app.add_typer(researcher.app)
app.add_typer(scoring.app)
app.add_typer(evaluating.app)
app.add_typer(serving.app)
app.add_typer(preparing.app)
app.add_typer(server.app, name="server")
app.add_typer(client.app, name="client")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fedfraud {version('fedfraud')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="fedfraud")
    except FedfraudError as error:
        from fedfraud.cli.display import printable

        sys.exit(printable(f"error: {error}"))
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
