"""Running an experiment on all cores, and summing it up. Each run's result is kept, so a sweep can resume."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedfraud.research.experiment import Cell, Experiment, Run, Study
from fedfraud_common import files, parallel
from fedfraud_common.errors import FedfraudError
from fedfraud_server.progress import Event

RESULTS_FILE = "results.md"


@dataclass(frozen=True)
class StudyTable:
    study: Study
    cells: list[Cell]
    columns: dict[str, list[list[float]]]
    """For each measure and each cell, a value for each seed. NaN is undefined, or a target not reached."""

    @property
    def header(self) -> list[str]:
        return ["variant"] * any(self.study.variants) + [*self.study.grid, *self.columns]

    @property
    def rows(self) -> list[list[str]]:
        return [
            [cell.variant] * any(self.study.variants)
            + [
                *map(str, cell.point.values()),
                *(_spread(name, values[place]) for name, values in self.columns.items()),
            ]
            for place, cell in enumerate(self.cells)
        ]


def _spread(name: str, values: Sequence[float]) -> str:
    known = [value for value in values if not np.isnan(value)]
    digits = 1 if name in ("seconds", "MB", "rounds to target") else 4
    if not known:
        return "-"
    text = f"{np.mean(known):.{digits}f} ± {np.std(known):.{digits}f}"
    return text if len(known) == len(values) else f"{text} ({len(known)} of {len(values)})"


def _work(run: Run, path: Path) -> None:
    from fedfraud.research.runs import carry_out

    try:
        files.write(path, carry_out(run).model_dump_json())
    except FedfraudError as error:
        raise FedfraudError(f"{run.settings}, seed {run.seed}: {error}") from None


def sweep(
    path: Path, data: Path | None, out: Path, only: Sequence[str], show: Callable[[Event], None]
) -> list[StudyTable]:
    experiment = Experiment.load_toml(path)
    if unknown := set(only) - {study.name for study in experiment.study}:
        raise FedfraudError(f"{path} has no study {unknown.pop()!r}")
    files.require_folder(out)
    studies = [
        (study, experiment.cells(study, (data or path.parent).absolute()))
        for study in experiment.study
        if study.name in only or not only
    ]
    runs = {
        out / "runs" / f"{run.key}.json": run for _, cells in studies for cell in cells for run in cell.runs
    }
    waiting = {result: run for result, run in runs.items() if not result.exists()}
    show(Event(kind="note", text=f"{len(runs) - len(waiting)} of {len(runs)} runs are done already"))
    os.environ.update(FEDFRAUD_THREADS="1", OMP_NUM_THREADS="1")  # For the workers: a core each.
    pool = ProcessPoolExecutor(parallel.CORES, multiprocessing.get_context("spawn"))
    try:
        for done, future in enumerate(
            as_completed([pool.submit(_work, run, result) for result, run in waiting.items()]), 1
        ):
            future.result()
            show(Event(kind="round", text="runs", done=done, total=len(waiting)))
    finally:
        pool.shutdown(cancel_futures=True)

    tables = [_tabulate(experiment, study, cells, out) for study, cells in studies]
    files.write(out / RESULTS_FILE, "\n".join(map(_markdown, tables)))
    for table in tables:
        _plot(table, experiment.measures, out)
    return tables


def _tabulate(experiment: Experiment, study: Study, cells: list[Cell], out: Path) -> StudyTable:
    from fedfraud.research.runs import Result

    def figures(result: Result) -> dict[str, float | None]:
        found: dict[str, float | None] = {name: getattr(result.test, name) for name in experiment.measures}
        first = experiment.measures[0]
        if comparison := result.comparison:
            alone = [
                value
                for metrics in comparison.alone.values()
                if metrics and (value := getattr(metrics, first))
            ]
            found |= {
                f"{first} alone": float(np.mean(alone)) if alone else None,
                f"{first} pooled": getattr(comparison.pooled, first),
            }
        if target := study.target:
            found["rounds to target"] = next(
                (point.number for point in result.history if (point.roc_auc or 0) >= target), None
            )
        return found | {"seconds": result.seconds, "MB": result.bytes_from_sites / 1e6}

    measured = [
        [
            figures(Result.model_validate_json((out / "runs" / f"{run.key}.json").read_bytes()))
            for run in cell.runs
        ]
        for cell in cells
    ]
    names = dict.fromkeys(name for cell in measured for name in cell[0])
    columns = {
        name: [np.array([seed.get(name) for seed in cell], float).tolist() for cell in measured]
        for name in names
    }
    return StudyTable(study, cells, columns)


def _markdown(table: StudyTable) -> str:
    lines = (table.header, ["---"] * len(table.header), *table.rows)
    return f"## {table.study.name}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _plot(table: StudyTable, measures: Sequence[str], out: Path) -> None:
    """The grid's last key runs along the axis. Without a grid the variants do."""
    from matplotlib.figure import Figure

    lines: dict[str, list[tuple[str, int]]] = {}
    for place, cell in enumerate(table.cells):
        *rest, along = [cell.variant, *(f"{value}" for value in cell.point.values())]
        lines.setdefault(", ".join(filter(None, rest)), []).append((along, place))
    figure = Figure(figsize=(5 * len(measures), 4), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
        for name, points in lines.items():
            values = np.array([table.columns[measure][place] for _, place in points])
            style = "o-" if table.study.grid else "o"
            axes.errorbar(
                [along for along, _ in points],
                values.mean(axis=1),
                values.std(axis=1),
                fmt=style,
                capsize=3,
                label=name,
            )
        axes.set(xlabel=next(reversed(table.study.grid), ""), ylabel=measure)
        axes.tick_params(axis="x", labelrotation=0 if table.study.grid else 60)
        if len(lines) > 1:
            axes.legend()
    figure.savefig(out / f"{table.study.name}.svg")
