"""The test rows of a simulation, which no site trains or validates on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fedfraud.simulation.sites import Share
from fedfraud_client.data.edges import node_ids, places_among
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Array, Columns, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.job import Job
from fedfraud_common.metrics.curves import Curve, Metrics
from fedfraud_common.model import Model

_HELD_OUT = 0.2


@dataclass(frozen=True)
class Trial:
    labels: Array
    """Negative for a row that is not tested."""
    columns: Columns | None
    """None if the rows are the nodes of the sites' graphs."""

    def measure(self, model: Model, shares: Iterable[Share]) -> tuple[Metrics, Curve]:
        """A node is scored in its own site's graph, as that site would score it."""
        if self.columns is None:
            scores = np.empty(len(self.labels))
            for share in shares:
                scores[share.rows] = model.scores(share.read(model.encoder.kinds), share.graph())
        else:
            scores = model.scores(self.columns)
        tested = self.labels >= 0
        curve = Curve.of_scores(scores[tested], self.labels[tested] == 1)
        return curve.metrics(int((scores[tested] >= model.threshold).sum())), curve


def from_table(everything: Share, data: Table, test: Table, job: Job) -> tuple[Share, Trial]:
    """What is left to train on, and the trial."""
    if not job.needs_graph:
        kinds = {name: kind for name, kind in everything.kinds.items() if kind is not Kind.IDENTITY}
        columns = test.read(kinds, job.labelling)
        return everything, Trial(columns[job.label], columns)
    places = places_among(node_ids(test, str(job.id)), node_ids(data, str(job.id)))
    if (places < 0).any():
        raise FedfraudError(f"{test.origin} has ids that are not nodes of {data.origin}")
    return _hide(everything, places, test.read({job.label: Kind.LABEL}, job.labelling)[job.label], job)


def held_out(everything: Share, job: Job) -> tuple[Share, Trial]:
    """A fifth of the labelled rows: the latest if the job has a `time`, and else a stratified sample."""
    labels = everything.columns[job.label]
    rows = np.random.default_rng(job.seed).permutation(np.flatnonzero(labels >= 0))
    if job.time:
        tested = rows[np.argsort(np.nan_to_num(everything.columns[job.time][rows]))][
            round(len(rows) * (1 - _HELD_OUT)) :
        ]
    else:
        tested = rows[np.argsort(labels[rows], kind="stable")][:: round(1 / _HELD_OUT)]
    if everything.has_edges:
        return _hide(everything, tested, labels[tested], job)
    trial = Trial(labels[tested], replace(everything, rows=tested).read(everything.kinds))
    return replace(everything, rows=np.setdiff1d(rows, tested)), trial


def _hide(everything: Share, nodes: Ints, truth: Array, job: Job) -> tuple[Share, Trial]:
    visible = everything.columns[job.label].copy()
    hidden = np.full_like(visible, -1)
    visible[nodes], hidden[nodes] = -1, truth
    return replace(everything, columns={**everything.columns, job.label: visible}), Trial(hidden, None)
