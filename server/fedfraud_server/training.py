"""One job from start to finish: agree, train, calibrate, and hand the model to every site."""

import time
from dataclasses import dataclass, replace

from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedfraud_common.calibration import Calibration
from fedfraud_common.job import AnyJob, BoostJob, make_job
from fedfraud_common.metrics import FINE_CELLS, Curve, cell_margins
from fedfraud_common.model import Model
from fedfraud_common.roster import Roster
from fedfraud_server.federation import Federation
from fedfraud_server.outcome import Outcome, Summary
from fedfraud_server.preparation import prepare
from fedfraud_server.progress import Progress
from fedfraud_server.run import Run
from fedfraud_server.strategies import ALGORITHMS


@dataclass(frozen=True)
class Task:
    job_id: str
    job: AnyJob
    roster: Roster
    progress: Progress
    nodes: dict[str, int] | None = None
    """Each site's node id, where the Grid assigns its own."""
    strategy: Strategy | None = None


def train(grid: Grid, task: Task) -> Outcome:
    job, federation = (
        task.job,
        Federation(grid, task.job_id, task.job, task.roster, task.progress, task.nodes),
    )
    try:
        started = time.perf_counter()
        if (
            isinstance(job, BoostJob)
            and job.follows_edges
            and all(o.has_edges for o in federation.offers().values())
        ):
            settings = job.model_dump(exclude_none=True) | {"model": "graph-boost", "follows_edges": False}
            return train(grid, replace(task, job=make_job(settings)))
        return _train(federation, task, started)
    except Exception:
        federation.abandon()
        raise


def _train(federation: Federation, task: Task, started: float) -> Outcome:
    job, progress = task.job, task.progress
    schema, totals = prepare(federation, job, progress)
    run = Run(federation, schema, totals, progress, task.strategy)
    trained = ALGORITHMS[job.model](job, run)

    counts = run.count_scores(trained.predictor, run.judging_rows, FINE_CELLS)
    calibration = Calibration.fit(counts) if totals.validates else None
    if calibration is None:
        progress.warn(
            "Without validation, scores are uncalibrated and the threshold comes from training scores"
        )
    curve = Curve.of_counts(counts)
    point = _alert_point(job, curve)
    thresholds = (calibration or Calibration()).probabilities(cell_margins(FINE_CELLS, 0))
    model = Model(
        job=job,
        members=federation.roster.names,
        encoder=schema,
        predictor=trained.predictor,
        calibration=calibration,
        threshold=float(thresholds[-point]) if point else 1,
    )
    federation.deliver(model)

    metrics = curve.metrics(curve.alerts[point])
    summary = Summary(
        job=task.job_id,
        model=job.model,
        validation=metrics if totals.validates else None,
        training=None if totals.validates else metrics,
        calibrated=calibration is not None,
        threshold=model.threshold,
        sites=len(model.members),
        training_rows=totals.rows,
        training_frauds=totals.frauds,
        seconds=round(time.perf_counter() - started, 3),
        traffic=federation.traffic,
        warnings=tuple(progress.warnings),
        kept_round=trained.kept_round,
        history=trained.history,
        precision_by_recall=curve.precision_by_recall(),
    )
    return Outcome(model, summary)


def _alert_point(job: AnyJob, curve: Curve) -> int:
    """How many of the highest cells of the score grid alert."""
    if job.alert_rate:
        return curve.within(job.alert_rate)
    return FINE_CELLS // 2 - 1 if job.alert_rule == "majority" else curve.best_f1()
