"""Commands that judge a model, or refit it, on a bank's own rows."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from fedfraud import overwriting
from fedfraud.cli import options
from fedfraud.cli.options import DataArgument, Edges, ModelArgument
from fedfraud_common.errors import FedfraudError

app = options.new_group()

NOT_BETTER, NOT_STABLE = 3, 4
"""Exit statuses. An error is 1, and a wrong option 2."""


@app.command()
@options.grouped
def evaluate(
    model: ModelArgument,
    data: DataArgument,
    against: Annotated[Path | None, typer.Option(help="A second model to compare with.")] = None,
    require_better: Annotated[
        bool,
        typer.Option("--require-better", help="Exit with 3 unless it is shown to be no worse than that."),
    ] = False,
    tolerance: Annotated[
        float, typer.Option(min=0, max=1, help="The loss of average precision that counts as no worse.")
    ] = 0,
    require_stable: Annotated[
        bool, typer.Option("--require-stable", help="Exit with 4 if anything has drifted.")
    ] = False,
    by: Annotated[list[str] | None, typer.Option(help="A column to break the results down by.")] = None,
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Measure only this day and later ones.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Measure only up to this day.")
    ] = None,
    decisions: Annotated[
        Path | None, typer.Option(help="Measure the service's decision log; DATA gives ids and labels.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for evaluation.json and report.html.")] = None,
    top_cards: Annotated[int, typer.Option(min=1, help="How many cards a day the team can check.")] = 100,
    *,
    earlier: options.Earlier,
    edges: Edges = None,
    how: options.HowToRead,
) -> None:
    """Measure a model on your own rows: drift, and with labels detection and calibration."""
    from fedfraud import reports
    from fedfraud.cli.evaluation_tables import show_evaluation
    from fedfraud.evaluation.decisions import evaluate_decisions
    from fedfraud.evaluation.evaluate import evaluate as evaluate_rows
    from fedfraud.scoring.model_name import named

    if decisions and against:
        raise FedfraudError("a log holds one model's decision on a payment; for --against, give the records")
    if require_better and not against:
        raise FedfraudError("--require-better needs --against, the model that is in use")
    if out:
        overwriting.check_folder(out, overwriting.EVALUATION_RESULTS, data, edges, earlier.past)
    source, judged = options.source(data, edges, how, earlier), named(model)
    asked = (top_cards, by or (), since.date() if since else None, until.date() if until else None)
    if decisions:
        result = evaluate_decisions(judged, source, decisions, *asked)
    else:
        result = evaluate_rows(judged, source, named(against) if against else None, *asked)
    show_evaluation(result)
    options.show_warnings(source.table)
    if out:
        reports.publish_evaluation(judged.model, result, out)
        print(f"\nReport: {out / reports.REPORT_FILE}")
    if require_better and (objection := result.objection(tolerance)):
        print(f"{model} should not replace {against}: {objection}.", file=sys.stderr)
        raise typer.Exit(NOT_BETTER)
    if require_stable and result.changes:
        raise typer.Exit(NOT_STABLE)


@app.command()
@options.grouped
def calibrate(
    model: ModelArgument,
    data: DataArgument,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    alert_rate: Annotated[float | None, typer.Option(help="The share of rows that may alert.")] = None,
    *,
    earlier: options.Earlier,
    edges: Edges = None,
    how: options.HowToRead,
) -> None:
    """Write a copy of a model whose probabilities and threshold fit your own rows."""
    from fedfraud.evaluation.calibrate import calibrate as refit
    from fedfraud_common.model import Model

    overwriting.check(out, overwriting.MODEL, model, data, edges, earlier.past, earlier.signals)
    source = options.source(data, edges, how, earlier)
    result = refit(Model.load(model), source, alert_rate)
    options.show_warnings(source.table)
    result.model.save(out)
    if not result.calibrated:
        print("There are too few labels of one class to calibrate on, so only the threshold has changed.")
    print(f"A score of {result.model.threshold:.4g} or more alerts: {result.alert_rate:.3%} of these rows.")
    for warning in result.warnings:
        print(f"Warning: {warning}.")
    print(f"Wrote {out}")
