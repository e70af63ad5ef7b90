"""Commands that run the scoring service, and steer it."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fedfraud.cli import options
from fedfraud.cli.options import LogFormat, ModelArgument
from fedfraud_common.errors import FedfraudError

app = options.new_group()


def _secret(file: Path | None, variable: str) -> str | None:
    return file.read_text(errors="replace").strip() if file else os.environ.get(variable) or None


@app.command()
@options.grouped
def serve(
    model: ModelArgument,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8080,
    host: Annotated[str, typer.Option(help="Anything but loopback needs a token and TLS.")] = "127.0.0.1",
    past: Annotated[
        str | None, typer.Option(envvar="FEDFRAUD_PAST", help="Earlier payments, to fill the cards' history.")
    ] = None,
    no_past: Annotated[bool, typer.Option("--no-past", help="Start even if no history is stored.")] = False,
    signals: Annotated[
        Path | None, typer.Option(envvar="FEDFRAUD_SIGNALS", help="The signal table. A new one is picked up.")
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(
            envvar="FEDFRAUD_STATE",
            help="A folder or redis://HOST:PORT for the history.  [default: MODEL.state]",
        ),
    ] = None,
    state_key_file: Annotated[
        Path | None, typer.Option(help="Holds the key that cards are hashed with; or set FEDFRAUD_STATE_KEY.")
    ] = None,
    decision_log: Annotated[
        Path | None, typer.Option(help="Append each decision's id, time, score, alert and model.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(help="Holds the bearer token; or set FEDFRAUD_TOKEN.")
    ] = None,
    tls_certificate: Annotated[
        Path | None, typer.Option(envvar="FEDFRAUD_TLS_CERTIFICATE", help="Serve HTTPS with this PEM file.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(envvar="FEDFRAUD_TLS_KEY", help="The certificate's key.")
    ] = None,
    behind_tls_proxy: Annotated[
        bool, typer.Option("--behind-tls-proxy", help="Other machines reach it only through a TLS proxy.")
    ] = False,
    *,
    how: options.HowToRead,
    log_format: LogFormat = options.LogStyle.TEXT,
) -> None:
    """Score records over HTTP: POST /score. --query and --encoding are for --past."""
    from fedfraud.cli import service
    from fedfraud.scoring.serving import server
    from fedfraud.scoring.serving.enrichment import Sources

    service.start_log(log_format)
    service.exit_on_stop_signal()
    where = server.Listening(host, port, tls_certificate, tls_key, behind_tls_proxy)
    state_key = _secret(state_key_file, "FEDFRAUD_STATE_KEY")
    sources = Sources(past, no_past, how.reading(), signals, state, state_key)
    server.serve(model, where, _secret(token_file, "FEDFRAUD_TOKEN"), sources, decision_log)


@app.command()
def switch(
    model: Annotated[Path, typer.Argument(help="The model file that `serve` was started with.")],
    new: Annotated[Path | None, typer.Argument(help="The model to serve from now on.")] = None,
    back: Annotated[bool, typer.Option("--back", help="Serve the previous model again.")] = False,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Only compare it on live traffic. With --back, stop that.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Even if it needs other fields.")] = False,
) -> None:
    """Switch a running service to another model, or back, without dropping a request."""
    from fedfraud.scoring.serving import switching

    if back == (new is not None):
        raise FedfraudError("give a new model or --back")
    if new is None:
        version = switching.switch_back(model, shadow=shadow)
    else:
        version = switching.switch(model, new, force=force, shadow=shadow)
    if not shadow:
        print(f"Ordered model {version}; GET /health shows when it is being served.")
    elif new:
        print(f"Ordered model {version} into the shadow; GET /metrics compares it with the served one.")
    else:
        print(f"Ordered model {version} out of the shadow.")
