"""Carrying out one run: the test rows are set aside before anything else sees the data."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from fedfraud.evaluation.card_precision import card_precision
from fedfraud.research import baselines
from fedfraud.research.experiment import Run
from fedfraud.simulation.dealing import DEFAULT_SITES, read_rows
from fedfraud.simulation.holdout import set_aside
from fedfraud.simulation.simulate import simulate
from fedfraud.simulation.sites import Share
from fedfraud.simulation.warm_up import warm_up
from fedfraud_client.data.source import Reading, SiteData
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Array, Bools, Doubles, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.roles import Roles
from fedfraud_common.job import JOBS, Job, make_job
from fedfraud_common.metrics.curves import Metrics
from fedfraud_common.serialization import Record
from fedfraud_server.runtime.outcome import Comparison, Round
from fedfraud_server.runtime.progress import Progress

_SITE, _MODULO = "simulated site", "modulo:"


class Result(Record):
    test: Metrics
    card_precision: float | None = None
    comparison: Comparison | None = None
    history: tuple[Round, ...] = ()
    seconds: float
    """Of processor time."""
    bytes_from_sites: int = 0


def carry_out(run: Run) -> Result:
    settings: dict[str, Any] = (run.fold.job_settings if run.fold else {}) | dict(run.settings)
    imbalance, noisy = settings.pop("imbalance", None), settings.pop("noisy_sites", 0)
    source, job = SiteData(run.data, run.edges, Reading()), _roles(run, settings)
    everything = read_rows(source, job, Progress())
    table = pa.concat_tables(
        pa.table({name: batch.cells(name) for name in source.table.names})
        for batch in source.table.batches(source.table.names)
    )
    train, test, measured = _divided(run, everything, job, imbalance)
    data, later = table.take(train), _blank(table.take(test), source.table.require(run.label), ~measured)
    sites = settings.get("sites", DEFAULT_SITES)
    if noisy:
        data = _with_noisy_sites(data, run.label, sites, noisy, run.seed)
    elif (partition := settings.get("partition", "")).startswith(_MODULO):
        data = data.append_column(_SITE, pa.array(_remainders(source.table, partition, sites)[train]))
    if _SITE in data.column_names:
        settings |= {"partition": f"by:{_SITE}", "ignore": [*job.ignore, _SITE]}
    if (model := settings.get("model")) in JOBS:  # So that the time is of training, and not of importing.
        warm_up(model)
    started = time.process_time()
    if model in baselines.LAYERS:
        metrics = baselines.measure(data, run.label, str(run.edges), later, run.seed, settings)
        return Result(test=metrics, seconds=time.process_time() - started)
    result = simulate(data, run.label, edges=run.edges, test=later, seed=run.seed, **settings)
    seconds, summary, cards = time.process_time() - started, result.metrics, None
    if job.entity and job.time and not run.edges:
        frauds, owners, times = (
            everything.columns[name][test[measured]] for name in (job.label, job.entity, job.time)
        )
        scores = cast(Doubles, result.test_scores)[measured]
        cards = card_precision(scores, frauds == 1, owners, times, run.top_cards)
    return Result(
        test=cast(Metrics, summary.test),
        card_precision=cards,
        comparison=summary.comparison,
        history=summary.history,
        seconds=seconds,
        bytes_from_sites=summary.traffic.bytes_from_sites,
    )


def _roles(run: Run, settings: Mapping[str, Any]) -> Job:
    """A job that reads the table as the run's model will, be that a baseline."""
    roles = {key: value for key, value in settings.items() if key in Roles.model_fields}
    classes = {"classes": settings["classes"]} if "classes" in settings else {}
    model = {"model": "agnn", **classes} if run.edges else {}
    return make_job(roles | model | {"label": run.label, "seed": run.seed})


def _divided(run: Run, everything: Share, job: Job, imbalance: float | None) -> tuple[Ints, Ints, Bools]:
    """The rows that the sites get, the test rows, and which of those are measured."""
    labels = everything.columns[job.label]
    if run.fold:
        if not job.time or run.edges or imbalance:
            raise FedfraudError(
                "`folds` need the setting `time`, and go with neither `edges` nor `imbalance`"
            )
        found = run.fold.rows(everything.columns[job.time], labels, everything.columns.get(job.entity or ""))
        measured = (labels >= 0) & ~found.blocked
        return np.flatnonzero(found.past), np.flatnonzero(found.later), measured[found.later]
    rows = _imbalanced(labels, imbalance, run.seed)
    test = set_aside(replace(everything, rows=rows), job, run.test_share)
    train = rows if run.edges else np.setdiff1d(rows, test)  # A graph keeps its test nodes, without labels.
    return train, test, np.ones(len(test), bool)


def _blank(table: pa.Table, label: str, rows: Bools) -> pa.Table:
    kept = table[label].take(pa.array(np.arange(len(rows)), mask=rows))
    return table.set_column(table.column_names.index(label), label, kept)


def _remainders(table: Table, partition: str, sites: int) -> Doubles:
    column = table.require(partition.removeprefix(_MODULO))
    numbers: Doubles = np.concatenate(
        [batch.exactly(column, Kind.NUMBER) for batch in table.batches([column])]
    )
    return numbers % sites


def _imbalanced(labels: Array, ratio: float | None, seed: int) -> Ints:
    """As many labelled rows as there can be with `ratio` frauds to each legitimate row."""
    if ratio is None:
        return np.flatnonzero(labels >= 0)
    random = np.random.default_rng(seed)
    frauds, others = (
        random.permutation(np.flatnonzero(rows)) for rows in (labels == 1, (labels >= 0) & (labels != 1))
    )
    return np.sort(
        np.concatenate([frauds[: round(ratio * len(others))], others[: round(len(frauds) / ratio)]])
    )


def _with_noisy_sites(table: pa.Table, label: str, sites: int, noisy: int, seed: int) -> pa.Table:
    """Deal the rows out evenly, and shuffle the labels within each of the first `noisy` sites."""
    random = np.random.default_rng(seed)
    owners, order = random.permutation(table.num_rows) % sites, np.arange(table.num_rows)
    for site in range(noisy):
        order[owners == site] = random.permutation(order[owners == site])
    labels = table[label].take(order)
    return table.drop_columns(label).append_column(label, labels).append_column(_SITE, pa.array(owners))
