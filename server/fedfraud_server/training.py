"""One job from start to finish: agree, train, calibrate, and hand the model to every site."""

import time

from fedfraud_common.calibration import Calibration
from fedfraud_common.job import AnyJob
from fedfraud_common.metrics import FINE_CELLS, Curve, cell_margins
from fedfraud_common.model import Model
from fedfraud_server.federation import Federation
from fedfraud_server.outcome import Outcome, Summary
from fedfraud_server.preparation import prepare
from fedfraud_server.progress import Progress
from fedfraud_server.run import Run
from fedfraud_server.strategies import ALGORITHMS


def train(federation: Federation, job_id: str, job: AnyJob, progress: Progress) -> Outcome:
    started = time.perf_counter()
    schema, totals = prepare(federation, job, progress)
    run = Run(federation, schema, totals, progress)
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
        job=job_id,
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
