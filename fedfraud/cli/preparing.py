"""Commands that turn raw records into the features that a model reads."""

from pathlib import Path
from typing import Annotated

import typer

from fedfraud.cli import options
from fedfraud.cli.options import DataArgument, OutFile
from fedfraud_common.errors import FedfraudError

app = options.new_group()

Memory = Annotated[str, typer.Option(help="Work spills to a temporary folder beyond this.")]


@app.command()
@options.grouped
def features(
    data: DataArgument,
    out: OutFile,
    entity: Annotated[str | None, typer.Option(help="The column of the card or account.")] = None,
    time: Annotated[str | None, typer.Option(help="The column of the payment's time.")] = None,
    amount: Annotated[str | None, typer.Option(help="The column of its amount.")] = None,
    model: Annotated[Path | None, typer.Option(help="Add the columns that this model derives.")] = None,
    *,
    earlier: options.Earlier,
    memory: Memory = "4GB",
    how: options.HowToRead,
) -> None:
    """Add each payment's card history, from earlier rows only."""
    from fedfraud import output
    from fedfraud.features import history
    from fedfraud_common.model import Model

    output.check_destination(out, data, earlier.past)
    source = options.source(data, None, how, earlier)
    if model and not (entity or time or amount):
        rows = history.write_derived(Model.load(model), source, out)
    elif entity and time and amount and not (model or earlier.past or earlier.signals):
        rows = history.write_history(source.table, entity, time, amount, out, memory)
    else:
        raise FedfraudError("give --entity, --time and --amount; or --model, with its --past and --signals")
    print(f"Wrote {rows:,} rows: {out}")
    options.show_warnings(source.table)


@app.command()
@options.grouped
def calls(
    records: DataArgument,
    out: Annotated[Path, typer.Option(help="The folder for nodes.parquet and edges.parquet.")],
    subscribers: Annotated[
        str | None, typer.Option(help="Labels and other columns for each subscriber.")
    ] = None,
    subscriber: Annotated[str | None, typer.Option(help="The column of your subscriber's number.")] = None,
    other: Annotated[str | None, typer.Option(help="The column of the other party's number.")] = None,
    start: Annotated[str | None, typer.Option(help="The column of the call's start.")] = None,
    duration: Annotated[str | None, typer.Option(help="The column of its length in seconds.")] = None,
    direction: Annotated[str | None, typer.Option(help="Without this column, the subscriber called.")] = None,
    outgoing: Annotated[str, typer.Option(help="The direction of a call made.")] = "1",
    incoming: Annotated[str, typer.Option(help="The direction of a call received.")] = "2",
    device: Annotated[str | None, typer.Option(help="The column of the handset.")] = None,
    place: Annotated[str | None, typer.Option(help="The column of the city or cell.")] = None,
    district: Annotated[str | None, typer.Option(help="The column of a finer place.")] = None,
    also: Annotated[
        list[str] | None, typer.Option(metavar="PREFIX=FILE", help="More records, such as sms=sms.csv.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="PREFIX.ROLE=NAME", help="A column of those, such as sms.start=sent_at."),
    ] = None,
    memory: Memory = "4GB",
    *,
    spelling: options.Spelling,
) -> None:
    """Turn call detail records into the node and edge files that training reads."""
    from fedfraud import output
    from fedfraud.features.calls import EDGES_FILE, NODES_FILE, Layout, convert_calls
    from fedfraud_client.data.source import open_table

    further = _pairs(also, "--also PREFIX=FILE")
    for name in (NODES_FILE, EDGES_FILE):
        output.check_destination(out / name, records, subscribers, *further.values())
    reading = spelling.reading()
    roles = options.given(
        subscriber=subscriber,
        other=other,
        start=start,
        duration=duration,
        direction=direction,
        device=device,
        place=place,
        district=district,
    )
    layout = Layout(
        {role: str(name) for role, name in roles.items()},
        outgoing,
        incoming,
        _pairs(column, "--column PREFIX.ROLE=NAME"),
    )
    table = open_table(records, reading)
    done = convert_calls(
        table,
        open_table(subscribers, reading) if subscribers else None,
        layout,
        out,
        memory,
        {prefix: open_table(path, reading) for prefix, path in further.items()},
    )
    print(f"{done.records:,} records give {done.nodes:,} subscribers: {out / NODES_FILE}")
    print(f"{done.edges:,} edges, {done.outside_edges:,} of them to outside numbers: {out / EDGES_FILE}")
    options.show_warnings(table)
    if done.unowned_records:
        print(f"Left out {done.unowned_records:,} records without a subscriber's number.")


def _pairs(texts: list[str] | None, form: str) -> dict[str, str]:
    pairs = {key: value for key, _, value in (text.partition("=") for text in texts or ())}
    if len(pairs) < len(texts or ()) or not all(pairs.values()):
        raise FedfraudError(f"write {form}, each at most once")
    return pairs
