"""How the service's logged decisions did, now that their labels are known."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fedfraud.evaluation.detection import measure_detection
from fedfraud.evaluation.drift import alert_rate_change
from fedfraud.evaluation.evaluate import cautions
from fedfraud.evaluation.evaluation import Evaluation
from fedfraud.evaluation.scored import Truth
from fedfraud.evaluation.segments import Segmenting
from fedfraud.scoring.decision_log import read_decisions
from fedfraud.scoring.model_name import NamedModel
from fedfraud_client.data.edges import places_among, read_ids
from fedfraud_client.data.source import SiteData
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Ints
from fedfraud_common.errors import FedfraudError


def evaluate_decisions(
    judged: NamedModel,
    source: SiteData,
    log: Path,
    top_cards: int = 100,
    by: Sequence[str] = (),
    since: date | None = None,
    until: date | None = None,
) -> Evaluation:
    """`evaluate`, with the scores and alerts that the model gave at the time, joined to `source` by its id.

    `source` needs only ids and labels.
    """
    model, name = judged
    job, origin, source = model.job, source.table.origin, source.under(model.contract)
    if not job.id:
        raise FedfraudError("this model's job names no `id`, so its decisions cannot be joined to labels")
    source.table.require(job.label)
    ids, decisions = _ids(source.table, job.id), read_decisions(log)
    own, places = _joined(ids, decisions, name.hash, log)
    truth = Truth.of(model, source, len(ids))
    rows = truth.between(since, until, origin) & (places >= 0)
    if not (rows & (truth.labels >= 0)).any():
        raise FedfraudError(f"no labelled row of {origin} has its {job.id!r} among the decisions in {log}")

    scores, alerts = own["score"].to_numpy()[places[rows]], own["alert"].to_numpy()[places[rows]] == 1
    truth = truth.take(rows)
    detection = measure_detection(scores, alerts, truth, None, top_cards)
    decided, joined = pc.count_distinct(own["id"]).as_py(), int((truth.labels >= 0).sum())
    logged_rate = float(own["alert"].to_numpy().mean())
    change = alert_rate_change(model, logged_rate, own.num_rows)
    return Evaluation(
        **dict(detection),
        data=f"{log} and {origin}",
        model=name,
        rows=len(scores),
        alert_rate=float(alerts.mean()),
        top_cards=top_cards,
        changes=(change,) if change else (),
        segments={
            column: Segmenting.by(source.table, column).measure(rows, scores, alerts, truth.labels)
            for column in by
        },
        notes=(f"Of the {decided:,} payments that it decided on, {joined:,} are measured here.",),
        cautions=(
            *cautions(model, detection),
            *_selective(float(alerts[truth.labels >= 0].mean()), logged_rate),
        ),
    )


def _ids(table: Table, column: str) -> pa.ChunkedArray:
    (ids,) = read_ids(table, column)
    counts = pc.value_counts(ids.drop_null())
    if twice := counts.field("values").filter(pc.greater(counts.field("counts"), 1)):
        raise FedfraudError(
            f"{table.origin} has the {column!r} {twice[0].as_py()!r} twice; keep its last label"
        )
    return ids


def _joined(ids: pa.ChunkedArray, decisions: pa.Table, model: str, log: Path) -> tuple[pa.Table, Ints]:
    """One model's decisions, and for each id the place of the first on it, or -1."""
    own = decisions.filter(pc.equal(decisions["model"], model))
    if not own.num_rows:
        others = ", ".join(decisions["model"].unique().to_pylist()[:10]) or "none"
        raise FedfraudError(f"{log} holds no decision of model {model}; its models are: {others}")
    return own, places_among(ids, own["id"])


def _selective(among_labelled: float, among_all: float) -> list[str]:
    """Alerts are investigated first, so early labels are mostly theirs."""
    if among_labelled <= 2 * among_all:
        return []
    return [
        "Alerts are far commoner among the labelled payments than in the log, so recall is flattered. "
        "Give every settled payment a label"
    ]
