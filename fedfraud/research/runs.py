"""Carrying out one run: the test rows are set aside before anything else sees the data."""

import time
from typing import Any, cast

import numpy as np
import pyarrow as pa
from sklearn.model_selection import train_test_split

from fedfraud.research import baselines
from fedfraud.research.experiment import Run
from fedfraud.simulation.simulate import DEFAULT_SITES, simulate
from fedfraud.simulation.warm_up import warm_up
from fedfraud_client.data.source import open_table
from fedfraud_common.arrays import Array, Ints
from fedfraud_common.features.columns import Kind, Labelling
from fedfraud_common.job import JOBS
from fedfraud_common.metrics.curves import Metrics
from fedfraud_common.serialization import Record
from fedfraud_server.runtime.outcome import Comparison, Round

_SITE = "simulated site"


class Result(Record):
    test: Metrics
    comparison: Comparison | None = None
    history: tuple[Round, ...] = ()
    seconds: float
    """Of processor time."""
    bytes_from_sites: int = 0


def carry_out(run: Run) -> Result:
    settings: dict[str, Any] = dict(run.settings)
    source = open_table(run.data)
    table = pa.concat_tables(
        pa.table({name: batch.cells(name) for name in source.names}) for batch in source.batches(source.names)
    )
    (labels,) = source.read(
        {run.label: Kind.LABEL}, Labelling(settings.get("positive"), numbered=True)
    ).values()
    rows = _imbalanced(labels, settings.pop("imbalance", None), run.seed)
    train, test = train_test_split(
        rows, test_size=run.test_share, stratify=labels[rows], random_state=run.seed
    )
    data = table.take(np.sort(rows) if run.edges else train)  # A graph keeps its test nodes, without labels.
    if noisy := settings.pop("noisy_sites", 0):
        data = _with_noisy_sites(data, run.label, settings.get("sites", DEFAULT_SITES), noisy, run.seed)
        settings |= {"partition": f"by:{_SITE}", "ignore": [*settings.get("ignore", []), _SITE]}
    if (model := settings.get("model")) in JOBS:  # So that the time is of training, and not of importing.
        warm_up(model)
    started = time.process_time()
    if model in baselines.LAYERS:
        metrics = baselines.measure(data, run.label, str(run.edges), table.take(test), run.seed, settings)
        return Result(test=metrics, seconds=time.process_time() - started)
    summary = simulate(
        data, run.label, edges=run.edges, test=table.take(test), seed=run.seed, **settings
    ).metrics
    return Result(
        test=cast(Metrics, summary.test),
        comparison=summary.comparison,
        history=summary.history,
        seconds=time.process_time() - started,
        bytes_from_sites=summary.traffic.bytes_from_sites,
    )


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
