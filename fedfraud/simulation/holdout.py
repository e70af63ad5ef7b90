"""The test rows of a simulation, which no site trains or validates on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from fedfraud.scoring.derived import history_after
from fedfraud.simulation.sites import Share
from fedfraud_client.data.edges import node_ids, places_among
from fedfraud_client.data.table import Table
from fedfraud_client.training.payments import payments_in
from fedfraud_common.arrays import Array, Bools, Columns, Doubles, Hashes, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.holdout import group_keys, in_whole_groups
from fedfraud_common.features.signals import SignalTable
from fedfraud_common.job import Job
from fedfraud_common.metrics.curves import Curve
from fedfraud_common.metrics.intervals import clustering
from fedfraud_common.model import Model
from fedfraud_server.runtime.headline import Measured

_HELD_OUT = 0.2
_LEAK_TOLD = 0.05


@dataclass(frozen=True)
class Trial:
    labels: Array
    """Negative for a row that is not tested."""
    columns: Columns | None
    """None if the rows are the nodes of the sites' graphs. With history, they include its columns."""
    rows: Ints | None = None
    """Their places in the sites' table, if they were held out of it."""

    def with_all(self, everything: Share) -> Share:
        """Held-out frauds become known in time, as a nightly refresh would find them."""
        return (
            everything if self.rows is None else replace(everything, rows=np.r_[everything.rows, self.rows])
        )

    def with_own_cards(self, share: Share, job: Job) -> Share:
        """As `with_all`, for one site alone."""
        if self.rows is None or not (job.signals and job.entity):
            return share
        cards = share.columns[job.entity]
        return replace(share, rows=np.r_[share.rows, self.rows[np.isin(cards[self.rows], cards[share.rows])]])

    def scores(self, model: Model, shares: Iterable[Share], signals: SignalTable | None = None) -> Doubles:
        """A node is scored in its own site's graph, as that site would score it."""
        if self.columns is None:
            scores = np.empty(len(self.labels))
            for share in shares:
                scores[share.rows] = model.scores(share.read(model.encoder.kinds), share.graph())
            return scores
        if (recipe := model.recipe) and signals:
            return model.scores(
                {**self.columns, **recipe.signals_of(payments_in(self.columns, recipe), signals)}
            )
        return model.scores(self.columns)

    def measure(self, model: Model, scores: Doubles) -> Measured:
        tested = self.labels >= 0
        curve = Curve.of_scores(scores[tested], self.labels[tested] == 1)
        metrics = curve.metrics(int((scores[tested] >= model.threshold).sum()))
        cards = (self.columns or {}).get(model.job.entity or "")
        return Measured(curve, metrics, clustering(None if cards is None else cards[self.labels == 1]))

    def leak_warning(self, training: Share, job: Job) -> str | None:
        """What to tell if many of the test rows, or of their cards, are also trained on."""
        if self.columns is None:
            return None
        names = [
            name for name in training.kinds if name in self.columns and not (job.time and name == job.entity)
        ]
        both = {name: np.r_[self.columns[name], training.columns[name][training.rows]] for name in names}
        tested, trained = np.split(_groups(both, training, job), [len(self.labels)])
        if (share := np.isin(tested, trained).mean()) <= _LEAK_TOLD:
            return None
        what = "share a card with" if job.entity in names else "are copies of"
        return f"{share:.0%} of the test rows {what} training rows, so the test figures may flatter the model"


def from_table(everything: Share, data: Table, test: Table, job: Job) -> tuple[Share, Trial]:
    """What is left to train on, and the trial."""
    if not job.needs_graph:
        kinds = {
            name: kind
            for name, kind in everything.kinds.items()
            if kind is not Kind.IDENTITY or test.find(name) or (job.recipe and name != job.id)
        }
        columns = test.read(kinds, job.labelling)
        if recipe := job.recipe:
            past, payments = (payments_in(each, recipe, job.id) for each in (everything.columns, columns))
            columns |= history_after(recipe, past, payments)
        return everything, Trial(columns[job.label], columns)
    places = places_among(node_ids(test, str(job.id)), node_ids(data, str(job.id)))
    if (places < 0).any():
        raise FedfraudError(f"{test.origin} has ids that are not nodes of {data.origin}")
    return _hide(everything, places, test.read({job.label: Kind.LABEL}, job.labelling)[job.label], job)


def held_out(everything: Share, job: Job) -> tuple[Share, Trial]:
    """What is left to train on once a fifth of the labelled rows is `set_aside`, and the trial."""
    labels = everything.columns[job.label]
    rows = np.flatnonzero(labels >= 0)
    tested = set_aside(replace(everything, rows=rows), job, _HELD_OUT)
    if everything.has_edges:
        return _hide(everything, tested, labels[tested], job)
    columns = dict(replace(everything, rows=tested).read(everything.kinds))
    if recipe := job.recipe:
        derived = recipe.history_of(payments_in(everything.columns, recipe, job.id))
        columns |= {name: column[tested] for name, column in derived.items()}
    return replace(everything, rows=np.setdiff1d(everything.rows, tested)), Trial(
        labels[tested], columns, tested
    )


def set_aside(labelled: Share, job: Job, share: float) -> Ints:
    """The rows to test on: the latest `share` if the job has a `time`, and else a stratified sample.

    The sample is scikit-learn's, as in the papers, except that a card's rows and a row's copies then go
    where the first of them fell.
    """
    if job.time:
        when = labelled.columns[job.time][labelled.rows]
        tested = when > np.nanquantile(when, 1 - share, method="lower")
    else:
        tested = _stratified(labelled.columns[job.label][labelled.rows], share, job.seed)
        if job.entity or not labelled.has_edges:  # Two nodes are never copies, however alike.
            tested = in_whole_groups(tested, _groups(labelled.read(labelled.kinds), labelled, job))
    if tested.all() or not tested.any():
        alike = f"times in {job.time!r}" if job.time else "cards or distinct rows"
        raise FedfraudError(f"there are too few {alike} to hold some out for testing")
    rows: Ints = labelled.rows[tested]
    return rows


def _stratified(labels: Array, share: float, seed: int) -> Bools:
    from sklearn.model_selection import train_test_split

    places = np.arange(len(labels))
    try:
        _, tested = train_test_split(places, test_size=share, stratify=labels, random_state=seed)
    except ValueError as error:
        raise FedfraudError("there are too few rows of one class to hold some out for testing") from error
    return np.isin(places, tested)


def _groups(columns: Columns, like: Share, job: Job) -> Hashes:
    seen = [columns[name] for name, kind in like.kinds.items() if kind not in (Kind.LABEL, Kind.IDENTITY)]
    return group_keys(seen or [columns[job.label]], columns.get(job.entity or ""))


def _hide(everything: Share, nodes: Ints, truth: Array, job: Job) -> tuple[Share, Trial]:
    visible = everything.columns[job.label].copy()
    hidden = np.full_like(visible, -1)
    visible[nodes], hidden[nodes] = -1, truth
    return replace(everything, columns={**everything.columns, job.label: visible}), Trial(hidden, None)
