"""What commands show: live progress on standard error, and results on standard output."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from fedfraud.evaluation.wording import span
from fedfraud.reports import REPORT_FILE
from fedfraud_common.metrics.curves import Metrics, shown
from fedfraud_common.metrics.intervals import Intervals
from fedfraud_common.model import MODEL_FILE
from fedfraud_server.runtime.outcome import Summary
from fedfraud_server.runtime.progress import Event

_SECONDS_BETWEEN_LINES = 1


def printable(text: str) -> str:
    """Column names come from other sites, and must not steer a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    return console


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*map(printable, header), box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    _console().print(table)


@contextmanager
def live_progress() -> Iterator[Callable[[Event], None]]:
    """A bar on a terminal; elsewhere, a line a second."""
    console, last_line = _console(stderr=True), 0.0
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def show(event: Event) -> None:
            nonlocal last_line
            if event.kind != "round":
                console.print(("Warning: " if event.kind == "warning" else "") + printable(event.text))
            elif console.is_terminal:
                bar.update(task, completed=event.done, total=event.total, description=event.text)
            elif time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                console.print(f"{event.done}/{event.total} {event.text}")

        yield show


METRIC_NAMES = ("Average precision", "ROC-AUC", "Precision", "Recall", "F1", "Recall at 1% FP")


def metric_cells(metrics: Metrics | None) -> list[str]:
    if metrics is None:
        return ["could not train"]
    ranking = (metrics.average_precision, metrics.roc_auc)
    return list(
        map(shown, (*ranking, metrics.precision, metrics.recall, metrics.f1, metrics.recall_at_1pct_fpr))
    )


def interval_cells(intervals: Intervals) -> list[str]:
    return list(
        map(span, (intervals.average_precision, intervals.roc_auc, intervals.precision, intervals.recall))
    )


def show_summary(summary: Summary, out: Path) -> None:
    rows = {"training": summary.training, "validation": summary.validation, "test": summary.test}
    lines = [[name, *metric_cells(metrics)] for name, metrics in rows.items() if metrics]
    if summary.headline and summary.intervals.recall:
        lines.append([f"{summary.headline[0]}, 95% interval", *interval_cells(summary.intervals)])
    if comparison := summary.comparison:
        if comparison.without_signals:
            lines.append(["test, together without signals", *metric_cells(comparison.without_signals)])
        lines.append(["test, rows pooled", *metric_cells(comparison.pooled)])
        lines += [
            [f"test, {name} alone", *metric_cells(metrics)] for name, metrics in comparison.alone.items()
        ]
    show_table(["Rows", *METRIC_NAMES], lines)
    show_paths(out)


def show_paths(out: Path) -> None:
    print(f"\nModel:  {out / MODEL_FILE}\nReport: {out / REPORT_FILE}")
