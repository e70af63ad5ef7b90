"""A whole federation on one machine, from one table."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedfraud import partitions
from fedfraud.detector import Detector
from fedfraud.report import publish
from fedfraud.simulated_sites import Share, train_in_process
from fedfraud_client.data.parts import Data
from fedfraud_client.data.screening import screen
from fedfraud_client.data.source import Reading, open_table
from fedfraud_client.data.table import Table
from fedfraud_common import files
from fedfraud_common.arrays import Columns, Ints
from fedfraud_common.columns import Kind, column_key
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob, Job, make_job
from fedfraud_common.limits import MAX_SITES
from fedfraud_common.metrics import Curve, Metrics
from fedfraud_server.agreement import agree_columns
from fedfraud_server.outcome import Comparison, Outcome, Summary
from fedfraud_server.progress import Event, Progress

DEFAULT_SITES = 5
_HELD_OUT = 0.2


@dataclass(frozen=True)
class Simulation:
    model: Detector
    metrics: Summary
    """What metrics.json holds."""


def simulate(
    data: Data,
    label: str | None = None,
    *,
    sites: int | None = None,
    partition: str = "iid",
    test: Data | None = None,
    compare: bool = False,
    job: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    on_progress: Callable[[Event], None] = lambda event: None,
    **settings: object,
) -> Simulation:
    """Deal `data` out to sites and train them together, with real masks.

    `settings` are job keys, such as `model` and `seed`, which override those in the file `job`; or
    `query`, `encoding`, `decimal` and `date_order`, which say how to read `data` and `test`. `compare`
    also trains each site alone and all rows pooled; without `test` it holds a fifth of the rows out.
    """
    reading = Reading.from_settings(
        {key: settings.pop(key) for key in Reading.model_fields if key in settings}, "data"
    )
    the_job = make_job(
        (files.read_toml(Path(job)) if job else {}) | settings | ({"label": label} if label else {})
    )
    if sites is not None and not 1 <= sites <= MAX_SITES:
        raise FedfraudError(f"a federation has 1 to {MAX_SITES} sites, not {sites}")
    if out is not None:
        files.require_folder(Path(out))
    progress = Progress(on_progress)
    table = open_table(data, reading)
    kinds = _choose_columns(table, the_job, progress)
    columns = table.read(kinds, the_job.positive)
    rows = np.flatnonzero(columns[the_job.label] >= 0)

    test_columns = None
    if test is not None:
        features = {name: kind for name, kind in kinds.items() if kind is not Kind.IDENTITY}
        test_columns = open_table(test, reading).read(features, the_job.positive)
    elif compare:
        rows, held_out = _hold_out(rows, columns, the_job)
        test_columns = Share(columns, kinds, held_out).read(kinds)

    shares = _deal(table, Share(columns, kinds, rows), partition, sites, the_job.seed)
    outcome = train_in_process(the_job, shares, progress)
    summary = outcome.summary
    if test_columns is not None:
        metrics, curve = _test(outcome, test_columns)
        summary = summary.model_copy(
            update={"test": metrics, "precision_by_recall": curve.precision_by_recall()}
        )
        if compare:
            comparison = _compare(the_job, Share(columns, kinds, rows), shares, test_columns, progress)
            summary = summary.model_copy(update={"comparison": comparison})
    if out is not None:
        publish(Outcome(outcome.model, summary), Path(out))
    return Simulation(Detector(outcome.model), summary)


def _choose_columns(table: Table, job: Job, progress: Progress) -> dict[str, Kind]:
    """What `client init` would list, and whatever else the job names, as the sites would agree on it."""
    for name in (job.label, job.id, job.entity, job.time, job.amount, *job.ignore, *job.categorical):
        if name and not table.find(name):
            raise FedfraudError(
                f"{table.origin} has no column {name!r}; it has {', '.join(table.names[:40])}"
            )
    named = {column_key(name) for name in (job.label, job.time, job.amount, *job.categorical) if name}
    listed = {}
    for verdict in screen(table):
        if verdict.withheld_as and column_key(verdict.name) not in named:
            progress.note(f"Left out {verdict.name!r}, which looks like {verdict.withheld_as}")
        else:
            listed[verdict.name] = verdict.kind
    return agree_columns(job, {table.origin: listed}) | ({job.entity: Kind.IDENTITY} if job.entity else {})


def _hold_out(rows: Ints, columns: Columns, job: Job) -> tuple[Ints, Ints]:
    """The latest rows if the job has a `time`, and else a stratified sample."""
    if job.time:
        held = np.zeros(len(rows), bool)
        held[np.argsort(np.nan_to_num(columns[job.time][rows]))[round(len(rows) * (1 - _HELD_OUT)) :]] = True
        return rows[~held], rows[held]
    shuffled = np.random.default_rng(job.seed).permutation(rows)
    held_out = shuffled[np.argsort(columns[job.label][shuffled], kind="stable")][:: round(1 / _HELD_OUT)]
    return np.setdiff1d(rows, held_out), np.sort(held_out)


def _deal(table: Table, everything: Share, partition: str, sites: int | None, seed: int) -> dict[str, Share]:
    if partition.startswith("by:"):
        (values,) = table.read({partition.removeprefix("by:"): Kind.IDENTITY}).values()
        owners = partitions.by_value(values[everything.rows], sites)
    else:
        columns = everything.read(everything.kinds if partition == "kmeans" else _only_label(everything))
        kinds = {name: everything.kinds[name] for name in columns}
        owners = partitions.deal(partition, columns, kinds, sites or DEFAULT_SITES, seed)
    present = np.unique(owners)
    if len(present) > MAX_SITES:
        raise FedfraudError(
            f"{partition} gives {len(present):,} sites, and the limit is {MAX_SITES}; give --sites"
        )
    digits = len(str(len(present)))
    return {
        f"site-{number:0{digits}}": Share(
            everything.columns, everything.kinds, everything.rows[owners == owner]
        )
        for number, owner in enumerate(present, 1)
    }


def _only_label(share: Share) -> dict[str, Kind]:
    return {name: kind for name, kind in share.kinds.items() if kind is Kind.LABEL}


def _test(outcome: Outcome, columns: Columns) -> tuple[Metrics, Curve]:
    labels = columns[outcome.model.job.label]
    scores = outcome.model.scores(columns)[labels >= 0]
    curve = Curve.of_scores(scores, labels[labels >= 0])
    return curve.metrics(int((scores >= outcome.model.threshold).sum())), curve


def _compare(
    job: AnyJob, everything: Share, shares: dict[str, Share], test: Columns, progress: Progress
) -> Comparison:
    def on_its_own(name: str, share: Share) -> Metrics:
        progress.note(f"Training {name} for comparison")
        return _test(train_in_process(job, {name: share}, Progress()), test)[0]

    alone: dict[str, Metrics | None] = {}
    for name, share in shares.items():
        try:
            alone[name] = on_its_own(name, share)
        except FedfraudError:  # It has one class only, or too few rows.
            alone[name] = None
    return Comparison(pooled=on_its_own("pooled", everything), alone=alone)
