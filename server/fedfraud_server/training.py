"""One job from start to finish: agree, train, calibrate, and hand the model to every site."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from flwr.serverapp import Grid

from fedfraud_common.arrays import Ints
from fedfraud_common.attribution import usefulness
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob
from fedfraud_common.metrics.curves import FINE_CELLS, Curve
from fedfraud_common.metrics.drift import Profile, Shares
from fedfraud_common.metrics.skill import no_alerts_warning
from fedfraud_common.model import Model, TrainedJob
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.predictors.base import RowPredictor
from fedfraud_common.protocol.messages import Close
from fedfraud_common.protocol.parcels import Parcel
from fedfraud_common.protocol.questions import MEASURE_NOISE, CountScores, KeepPredictor, SumEffects
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.preparation.column_agreement import agree_columns, agree_contract
from fedfraud_server.preparation.prepare import prepare
from fedfraud_server.preparation.signals import share_signals
from fedfraud_server.runtime.checkpoint import CheckpointFile
from fedfraud_server.runtime.fitted import Fitted
from fedfraud_server.runtime.headline import Measured, headed_by
from fedfraud_server.runtime.outcome import Outcome, Summary
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.runtime.run import OwnStrategy, Run
from fedfraud_server.secagg.federation import Federation
from fedfraud_server.strategies import ALGORITHMS

_FRAUDS_A_CARD = 3
"""Assumed, since summed counts do not show cards, and one card's frauds are caught or missed together."""


@dataclass(frozen=True)
class Task:
    job_id: str
    job: AnyJob
    roster: Roster
    progress: Progress
    nodes: dict[str, int] | None = None
    """Each site's node id, where the Grid assigns its own."""
    strategy: OwnStrategy | None = None
    checkpoint: Path | None = None
    absent: Roster | None = None
    """The members that the job goes on without."""
    forward: Callable[[list[Parcel]], None] = lambda parcels: None
    """Keeps the job's signals for them."""
    delivers: bool = True
    """False if the caller hands the outcome to the sites itself."""

    def federation_on(self, grid: Grid) -> Federation:
        return Federation(grid, self.job_id, self.job, self.roster, self.progress, self.nodes, self.absent)


def train(grid: Grid, task: Task) -> Outcome:
    if task.job.signals_only:
        raise FedfraudError("a job with `signals_only` trains nothing; run `fedfraud server signals`")
    federation = task.federation_on(grid)
    try:
        graph_job = task.job.with_edges()
        if graph_job is None or not all(offer.has_edges for offer in federation.offers().values()):
            outcome = _train(federation, task)
            task.forward(federation.sealed_signals())
            if task.delivers:
                list(federation.deliver(closing(outcome)))
            return outcome
    except Exception:
        federation.abandon()
        raise
    return train(grid, replace(task, job=graph_job))


def refresh_signals(grid: Grid, task: Task) -> None:
    """Run a job that only shares signals. Each site stores the table as soon as it has read it."""
    federation = task.federation_on(grid)
    try:
        offers = {name: offer.columns for name, offer in federation.offers().items()}
        federation.use_columns(agree_columns(task.job, offers))
        share_signals(federation, task.progress)
        task.forward(federation.sealed_signals())
    finally:
        federation.abandon()


def closing(outcome: Outcome) -> bytes:
    """The packed request that gives a site the job's model and its report."""
    return Close(model=outcome.model, report=outcome.summary.model_dump_json(indent=2) + "\n").pack()


def _fit(federation: Federation, task: Task) -> Fitted:
    job, progress = task.job, task.progress
    if job.epsilon:
        if task.strategy:
            raise FedfraudError("`epsilon` cannot cover a Flower strategy")
        saved = CheckpointFile(task.checkpoint, task.roster, None, progress) if task.checkpoint else None
        from fedfraud_server.private.fit import fit_privately  # Only such a job needs SciPy.

        return fit_privately(federation, job, progress, saved)
    prepared = prepare(federation, job, progress)
    schema, totals = prepared.schema, prepared.totals
    checkpoint = CheckpointFile(task.checkpoint, task.roster, schema, progress) if task.checkpoint else None
    run = Run(federation, schema, totals, progress, task.strategy, checkpoint)
    trained = ALGORITHMS[job.model](job, run)

    if not trained.is_the_sites:
        federation.tell(KeepPredictor(predictor=trained.predictor))
    counts = federation.sum(CountScores(rows=run.judging_rows))["rows"]
    if not totals.validates:
        progress.warn(
            "Without validation, scores are uncalibrated and the threshold comes from training scores"
        )
    useful_columns = _useful_columns(run, trained.predictor)
    return Fitted(prepared, trained, counts, _score_shares(counts), totals.validates, useful_columns)


def _train(federation: Federation, task: Task) -> Outcome:
    job, progress, started = task.job, task.progress, time.perf_counter()
    prepared, trained, counts, score_shares, calibrates, useful_columns = _fit(federation, task)
    schema, totals = prepared.schema, prepared.totals
    model, alerts = Model(
        job=TrainedJob.of(job),
        job_id=task.job_id,
        trained=datetime.now(UTC).date(),
        period=prepared.period,
        members=federation.roster.names,
        recipe=job.recipe,
        contract=agree_contract(job, schema, [offer.contract for offer in federation.offers().values()]),
        encoder=schema,
        predictor=trained.predictor,
        profile=Profile(features=prepared.shares, scores=score_shares),
        version=version("fedfraud"),
    ).refitted(counts, calibrate=calibrates, alert_rate=job.alert_rate)
    curve = Curve.of_counts(counts)
    metrics = curve.metrics(alerts)
    if silent := no_alerts_warning(
        curve, metrics, "validation rows" if totals.validates else "training rows", job.alert_rate
    ):
        progress.warn(silent)
    summary = Summary(
        job=task.job_id,
        model=job.model,
        validation=None,
        training=None if totals.validates else metrics,
        calibrated=calibrates,
        threshold=model.threshold,
        sites=len(model.members),
        training_rows=totals.rows,
        training_frauds=totals.frauds,
        seconds=round(time.perf_counter() - started, 3),
        traffic=federation.traffic,
        warnings=tuple(progress.warnings),
        kept_round=trained.kept_round,
        history=trained.history,
        useful_columns=useful_columns,
        budgets=curve.budgets(),
        precision_by_recall=curve.precision_by_recall(),
    )
    if totals.validates:
        measured = Measured(curve, metrics, _FRAUDS_A_CARD if job.entity else 1)
        summary = headed_by(summary, "validation", measured, progress)
    return Outcome(model, summary)


def _score_shares(counts: Ints) -> Shares:
    """A profile is over the fine grid of scores, of which each of these cells is a run."""
    shares = Shares.of_counts(counts.sum(axis=0), first_apart=False)
    return shares.model_copy(
        update={"starts": tuple(start * FINE_CELLS // counts.shape[1] for start in shares.starts)}
    )


def _useful_columns(run: Run, predictor: AnyPredictor) -> dict[str, float]:
    if not isinstance(predictor, RowPredictor):
        return {}
    effects = run.federation.sum(SumEffects(rows=run.judging_rows))["effects"]
    return usefulness(run.schema, effects * (effects > 3 * MEASURE_NOISE))
