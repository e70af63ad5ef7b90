"""Commands that run a whole federation on this machine."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fedfraud.cli import options
from fedfraud.cli.options import Assignments, DataArgument, Edges, OutFolder
from fedfraud_common.errors import FedfraudError

app = options.new_group()


@app.command()
def demo(
    model: Annotated[str | None, typer.Option(help="The model to train.")] = None,
    out: OutFolder = Path("fedfraud-demo"),
    telecom: Annotated[
        bool, typer.Option("--telecom", help="Operators and calls, not banks and cards.")
    ] = False,
) -> None:
    """Run a coordinator and three sites over mutual TLS, on generated data."""
    from fedfraud.cli import service
    from fedfraud.demo import show

    service.exit_on_stop_signal()  # So that its four processes end with it.
    show.run(model, out, telecom=telecom)


@app.command()
@options.grouped
def simulate(
    data: DataArgument,
    out: OutFolder,
    label: Annotated[str | None, typer.Option(help="The column that marks fraud.")] = None,
    model: Annotated[str | None, typer.Option(help="The model to train.")] = None,
    sites: Annotated[int | None, typer.Option(help="How many sites.  [default: 5]")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the partition and the training.")] = None,
    partition: Annotated[
        str, typer.Option(help="iid, unequal, dirichlet, kmeans, community or by:COLUMN.")
    ] = "iid",
    edges: Edges = None,
    test: Annotated[str | None, typer.Option(help="Labelled rows to measure the model on.")] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also train each site alone, and all pooled.")
    ] = False,
    job: Annotated[Path | None, typer.Option(help="A job file; options override it.")] = None,
    assignments: Assignments = None,
    *,
    how: options.HowToRead,
) -> None:
    """Deal one table out to simulated sites and train them together."""
    from fedfraud.cli import display
    from fedfraud.simulation import simulate as simulation

    arguments: dict[str, Any] = options.parse_assignments(assignments) | options.given(
        label=label,
        model=model,
        sites=sites,
        seed=seed,
        partition=partition,
        test=test,
        edges=edges,
        compare=compare,
        job=job,
    )
    arguments |= how.reading().model_dump(exclude_unset=True)
    with display.live_progress() as show:
        arguments.update(data=data, out=out, on_progress=show)
        result = simulation.simulate(**arguments)
    display.show_summary(result.metrics, out)


@app.command()
def generate(
    kind: Annotated[str, typer.Argument(help="cards, with their history; payments, raw; or calls.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    member: Annotated[int | None, typer.Option(min=0, help="Mostly this member's kinds of fraud.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other rows.")] = 0,
) -> None:
    """Write the demo's made-up data, to try things out with."""
    from fedfraud.demo import scenarios

    writers = {
        "cards": scenarios.write_payments,
        "payments": scenarios.write_raw_payments,
        "calls": scenarios.write_calls,
    }
    if kind not in writers:
        raise FedfraudError(f"unknown kind {kind!r}; choose cards, payments or calls")
    print(f"Wrote {writers[kind](out, seed, member)[0].data}")


@app.command()
def sweep(
    experiment: Annotated[Path, typer.Argument(help="An experiment file.")],
    out: Annotated[Path | None, typer.Option(help="The folder for results.  [default: sweeps/NAME]")] = None,
    data: Annotated[
        Path | None, typer.Option(envvar="FEDFRAUD_DATA", help="Where its data paths start.")
    ] = None,
    study: Annotated[list[str] | None, typer.Option(help="Run only this study.")] = None,
) -> None:
    """Run a grid of simulations over seeds on all cores. Run it again to resume."""
    from fedfraud.cli import display
    from fedfraud.research import sweep as sweeping

    out = out or Path("sweeps", experiment.stem)
    with display.live_progress() as show:
        tables = sweeping.sweep(experiment, data, out, study or (), show)
    for table in tables:
        print(f"\n{table.study.name}")
        display.show_table(table.header, table.rows)
    print(f"\nTables and plots: {out}")


@app.command()
def data(
    name: Annotated[str, typer.Argument(help="ulb, ulb2023, sichuan or tolokers.")] = "ulb",
    published: Annotated[
        Path | None, typer.Option("--from", help="The folder of its published files. ULB is else fetched.")
    ] = None,
    out: Annotated[Path, typer.Option(envvar="FEDFRAUD_DATA", help="The folder of all data sets.")] = Path(
        "data"
    ),
) -> None:
    """Fetch ULB from OpenML, or convert a paper's published files, for the experiments."""
    from fedfraud.research import public_data

    for path in public_data.prepare(name, published, out):
        print(f"Wrote {path}")
