"""What `evaluate` prints."""

from collections.abc import Sequence

from fedfraud.cli.display import METRIC_NAMES, interval_cells, metric_cells, printable, show_table
from fedfraud.evaluation.evaluation import Evaluation
from fedfraud.evaluation.segments import Segment
from fedfraud.evaluation.wording import percent, times
from fedfraud_common.metrics.curves import Metrics, shown


def show_evaluation(evaluation: Evaluation) -> None:
    print(printable(f"Model: {evaluation.model}"))
    if evaluation.other_model:
        print(printable(f"Other model: {evaluation.other_model}"))
    print(f"It alerts on {percent(evaluation.alert_rate)} of {evaluation.rows:,} rows.\n")
    if evaluation.metrics:
        _show_detection(evaluation, evaluation.metrics)
    for column, segments in evaluation.segments.items():
        _show_segments(column, segments)
    if evaluation.score_drift is not None:
        show_table(
            ["Drift", "Change", "Population stability index"],
            ([name, kind, shown(index)] for name, kind, index in evaluation.drift_table),
        )
        print()
    lines = [*evaluation.findings, *(f"Warning: {warning}" for warning in evaluation.warnings)]
    if evaluation.score_drift is not None and not evaluation.changes:
        lines.append("Nothing has drifted.")
    print(printable("\n".join(lines)))


def _show_detection(evaluation: Evaluation, metrics: Metrics) -> None:
    show_table(
        ["Rows", "Frauds", *METRIC_NAMES],
        [
            [f"{metrics.rows:,}", f"{metrics.frauds:,}", *metric_cells(metrics)],
            ["95% interval", "", *interval_cells(evaluation.intervals)],
        ],
    )
    print()
    valued = evaluation.value_caught is not None
    show_table(
        ["Alert budget", "Alerts", "Precision", "Recall", *(["Fraud value caught"] if valued else [])],
        (
            [percent(b.alert_rate), f"{b.alerts:,}", shown(b.precision), shown(b.recall)]
            + ([percent(b.value_caught)] if valued else [])
            for b in evaluation.budgets
        ),
    )
    print()
    show_table(
        ["Score", "Rows", "Expected fraud", "Actual fraud"],
        (
            [f"{b.low:g} to {b.high:g}", f"{b.rows:,}", percent(b.expected), percent(b.observed)]
            for b in evaluation.calibration
        ),
    )
    print()


def _show_segments(column: str, segments: Sequence[Segment]) -> None:
    def cells(segment: Segment) -> list[str]:
        known = [segment.name, f"{segment.rows:,}", percent(segment.alert_rate)]
        if (metrics := segment.metrics) is None:
            return known
        return [
            *known,
            f"{metrics.frauds:,}",
            *map(shown, (metrics.average_precision, metrics.precision, metrics.recall)),
            percent(segment.false_positive_rate),
            *map(times, (segment.false_positive_ratio, segment.false_alerts_per_fraud)),
        ]

    header = [column, "Rows", "Alerts"]
    if any(segment.metrics for segment in segments):
        header += ["Frauds", "Average precision", "Precision", "Recall", "False-positive rate"]
        header += ["Ratio to all rows", "False alerts a fraud caught"]
    show_table(header, map(cells, segments))
    print()
