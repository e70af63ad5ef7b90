"""Commands that use a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from fedfraud.cli import options
from fedfraud.cli.options import (
    DataArgument,
    DateOrder,
    Decimal,
    Edges,
    Encoding,
    ModelArgument,
    OutFile,
    Query,
)
from fedfraud_common.errors import FedfraudError

app = options.new_group()


@app.command()
def score(
    model: ModelArgument,
    data: DataArgument,
    out: OutFile,
    edges: Edges = None,
    reasons: Annotated[int, typer.Option(help="Add this many columns that raised each score most.")] = 0,
    query: Query = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
) -> None:
    """Write each row's fraud probability, and whether it raises an alert."""
    from fedfraud import output
    from fedfraud.scoring import detector

    output.check_destination(out, data, edges)
    source = options.source(data, edges, query, encoding, decimal, date_order)
    rows = output.write_table(detector.load(model).score_batches(source, reasons), out)
    print(f"Scored {rows:,} rows: {out}")
    if source.outside_edges:
        print(f"Left out {source.outside_edges:,} edges with an end outside the node table.")


@app.command()
def evaluate(
    model: ModelArgument,
    data: DataArgument,
    against: Annotated[Path | None, typer.Option(help="A second model to compare with.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for evaluation.json and report.html.")] = None,
    top_cards: Annotated[int, typer.Option(min=1, help="How many cards a day the team can check.")] = 100,
    edges: Edges = None,
    query: Query = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
) -> None:
    """Measure a model on your own labelled rows: detection, calibration and drift."""
    from fedfraud import reports
    from fedfraud.cli import tables
    from fedfraud.evaluation import evaluate as evaluation
    from fedfraud_common.model import Model
    from fedfraud_server.runtime.outcome import METRICS_FILE

    if out and (out / METRICS_FILE).exists():
        raise FedfraudError(f"{out} holds a job's report, which this would replace; choose another --out")
    loaded, source = Model.load(model), options.source(data, edges, query, encoding, decimal, date_order)
    result = evaluation.evaluate(loaded, source, Model.load(against) if against else None, top_cards)
    tables.show_evaluation(result)
    if out:
        reports.publish_evaluation(loaded, result, out)
        print(f"\nReport: {out / reports.REPORT_FILE}")


@app.command()
def calibrate(
    model: ModelArgument,
    data: DataArgument,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    alert_rate: Annotated[float | None, typer.Option(help="The share of rows that may alert.")] = None,
    edges: Edges = None,
    query: Query = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
) -> None:
    """Write a copy of a model whose probabilities and threshold fit your own rows."""
    from fedfraud import output
    from fedfraud.evaluation import evaluate as evaluation
    from fedfraud_common.model import Model

    output.refuse_to_overwrite(out, model, data, edges)
    result = evaluation.calibrate(
        Model.load(model), options.source(data, edges, query, encoding, decimal, date_order), alert_rate
    )
    result.model.save(out)
    if not result.calibrated:
        print("There are too few labels of one class to calibrate on, so only the threshold has changed.")
    print(f"A score of {result.model.threshold:.4g} or more alerts: {result.alert_rate:.3%} of these rows.")
    print(f"Wrote {out}")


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
    from fedfraud_client.data.source import open_table
    from fedfraud_common.model import Model

    loaded = Model.load(model)
    lines = [f"{name}: {text}" for name, text in model_card.model_card(loaded).items()]
    rules = list(
        model_card.rules(loaded, model_card.category_names(loaded, open_table(data)) if data else {})
    )
    print(printable("\n".join(lines + ["", *rules] * bool(rules))))


@app.command()
def export(
    model: ModelArgument,
    format: Annotated[str, typer.Option(help="Only onnx.")] = "onnx",
    out: Annotated[Path | None, typer.Option(help="The file to write.  [default: beside the model]")] = None,
) -> None:
    """Write a table model as ONNX, so that other systems can score without fedfraud."""
    from fedfraud import output
    from fedfraud.scoring import onnx_export
    from fedfraud_common import files
    from fedfraud_common.model import Model

    if format.lower() != "onnx":
        raise FedfraudError(f"unknown format {format!r}; the only one is onnx")
    output.refuse_to_overwrite(out := out or model.with_suffix(".onnx"), model)
    files.write(out, onnx_export.to_onnx(Model.load(model)).SerializeToString())
    print(f"Wrote {out}")
