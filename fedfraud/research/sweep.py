"""Running an experiment on all cores. Each run's result is kept, so a sweep can resume."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from fedfraud import overwriting
from fedfraud.research.experiment import Experiment, Run
from fedfraud.research.results import StudyTable, markdown, plot, tabulate
from fedfraud_common import files, parallel
from fedfraud_common.errors import FedfraudError
from fedfraud_server.runtime.progress import Event

RESULTS_FILE = "results.md"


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
    written = [RESULTS_FILE, *(f"{study.name}.svg" for study in experiment.study)]
    overwriting.check_listed(out, *written)
    studies = [
        (study, experiment.cells(study, (data or path.parent).absolute()))
        for study in experiment.study
        if study.name in only or not only
    ]
    runs = {run.result_path(out): run for _, cells in studies for cell in cells for run in cell.runs}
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

    tables = [tabulate(experiment, study, cells, out) for study, cells in studies]
    with overwriting.listed(out, *written):
        files.write(out / RESULTS_FILE, "\n".join(map(markdown, tables)))
        for table in tables:
            plot(table, experiment.measures, out)
    return tables
