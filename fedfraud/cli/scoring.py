"""Commands that use a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from fedfraud.cli import options
from fedfraud.cli.options import DataArgument, Edges, ModelArgument, OutFile

app = options.new_group()


@app.command()
@options.grouped
def score(
    model: ModelArgument,
    data: DataArgument,
    out: OutFile,
    earlier: options.Earlier,
    edges: Edges = None,
    reasons: Annotated[int, typer.Option(help="Add this many columns that raised each score most.")] = 0,
    sort: Annotated[bool, typer.Option("--sort", help="Write the highest scores first.")] = False,
    *,
    how: options.HowToRead,
) -> None:
    """Write each row's fraud probability, and whether it raises an alert."""
    from fedfraud import output
    from fedfraud.scoring import detector

    output.check_destination(out, data, edges, earlier.past)
    source = options.source(data, edges, how, earlier)
    batches = detector.load(model).score_batches(source, reasons)
    rows = output.write_table(detector.ranked(batches) if sort else batches, out)
    print(f"Scored {rows:,} rows: {out}")
    options.show_warnings(source.table)


@app.command()
def inspect(
    model: ModelArgument,
    data: Annotated[
        str | None, typer.Option(help="Your own rows, to put names to a tree's categories.")
    ] = None,
) -> None:
    """Describe a model, and print a single tree as rules."""
    from fedfraud.cli.display import printable
    from fedfraud.scoring import model_card
    from fedfraud.scoring.model_name import named
    from fedfraud_client.data.source import open_table

    loaded, name = named(model)
    lines = [
        f"{title}: {text}" for title, text in (model_card.model_card(loaded) | {"Hash": name.hash}).items()
    ]
    rules = list(
        model_card.rules(loaded, model_card.category_names(loaded, open_table(data)) if data else {})
    )
    print(printable("\n".join([*lines, "", *rules] if rules else lines)))


@app.command()
def export(
    model: ModelArgument,
    format: Annotated[str, typer.Option(help="onnx, or xgboost for a boost model.")] = "onnx",
    out: Annotated[Path | None, typer.Option(help="The file to write.  [default: beside the model]")] = None,
) -> None:
    """Write a table model in another format, so that other systems can score without fedfraud."""
    from fedfraud.scoring.export import suffix_of, write_export
    from fedfraud_common.model import Model

    out = out or model.with_suffix(suffix_of(format))
    write_export(Model.load(model), format, out)
    print(f"Wrote {out}")
