"""What joining gained a site: the federation's model against the one that the site trains alone.

Both are measured on the same rows, which neither was trained on: at first the site's validation rows, and
later whatever has been labelled since. The result stays in the site's folder.
"""

from pathlib import Path
from typing import Literal

import numpy as np

from fedfraud.evaluation.alone import signals_alone, train_alone
from fedfraud.evaluation.bootstrap import Contrast, contrast
from fedfraud.evaluation.scored import Scored, Truth
from fedfraud_client.data.source import SiteData
from fedfraud_client.folder import SiteFolder
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_common import files
from fedfraud_common.arrays import Bools
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.signals import SIGNALS_FILE
from fedfraud_common.model import Model
from fedfraud_common.serialization import Record

BENEFITS = "benefits"

_VERDICTS = {
    "better": "Joining helped",
    "worse": "Joining did not help: this site's own model is the better one",
    "within noise": "The difference is within noise, so these rows do not show whether joining helped",
}
_ENOUGH_FRAUDS = 100


class Benefit(Record):
    format: Literal[1] = 1
    job: str
    verdict: str
    together_against_alone: Contrast | None = None
    used_until: float | None = None
    """The time of the site's last row that the job used, in seconds on the local clock."""


def _path(site: SiteFolder, job_id: str, ending: str) -> Path:
    return site.path / BENEFITS / f"{job_id}.{ending}"


def report_benefit(site: SiteFolder, job_id: str) -> Benefit:
    """Train the site's own model and keep it, and compare the two on the job's validation rows."""
    rows, records = _rows_of_job(site, job_id)
    together = Model.load(site.results.model_path(job_id))
    truth = Truth.of(together, records, len(rows.labels))
    used = np.empty(0) if truth.times is None else truth.times[rows.training | rows.validation]
    until = float(np.nanmax(used)) if np.isfinite(used).any() else None
    try:
        alone = train_alone(together, rows, records)
    except FedfraudError as error:
        benefit = Benefit(job=job_id, verdict=f"This site could not train a model alone: {error}.")
    else:
        alone.save(_path(site, job_id, "alone.fedfraud"), private=True)
        found = _compare(site, together, alone, [records], truth, rows.validation)
        benefit = Benefit(
            job=job_id, verdict=_in_words(found, "held-out"), together_against_alone=found, used_until=until
        )
    files.write(_path(site, job_id, "json"), benefit.model_dump_json(indent=2) + "\n", private=True)
    return benefit


def report_later_benefit(site: SiteFolder, job_id: str, data: str, edges: str | None = None) -> Benefit:
    """Compare the two models on a later export. With a `time`, rows as old as the job's are left out."""
    kept, first = _path(site, job_id, "alone.fedfraud"), _path(site, job_id, "json")
    if not (kept.exists() and first.exists()):
        benefit = report_benefit(site, job_id)
        if not kept.exists():
            return benefit
    together = Model.load(site.results.model_path(job_id))
    until = Benefit.model_validate_json(first.read_bytes()).used_until
    later = SiteData(data, edges, site.policy(), site.path)
    for column in filter(None, (together.job.label, together.job.time)):
        later.table.require(column)
    truth = Truth.of(together, later, 0)
    rows = truth.labels >= 0
    if until is not None and truth.times is not None:
        rows &= truth.times > until
    if not rows.any():
        raise FedfraudError(f"{data} has no labelled row that is later than those of job {job_id}")
    sources = [site.records(), later] if together.recipe else [later]
    found = _compare(site, together, Model.load(kept), sources, truth, rows)
    benefit = Benefit(
        job=job_id, verdict=_in_words(found, "later"), together_against_alone=found, used_until=until
    )
    files.write(_path(site, job_id, "later.json"), benefit.model_dump_json(indent=2) + "\n", private=True)
    return benefit


def _rows_of_job(site: SiteFolder, job_id: str) -> tuple[LabelledColumns, SiteData]:
    note = site.notes.get(job_id)
    if note is None or note.result is None:
        raise FedfraudError(f"this site has not finished a job {job_id!r}")
    if note.preparation is None or note.preparation.salt is None:
        raise FedfraudError(
            f"this site was away from job {job_id}, or an earlier release ran it, so its held-out rows are "
            f"not known; any report from then is in {BENEFITS}/"
        )
    records, job = site.records(), Model.load(site.results.model_path(job_id)).job.to_job()
    rows = LabelledColumns(records, job, note.preparation.kinds)
    if rows.fingerprint != note.fingerprint:
        raise FedfraudError(f"the data has changed since job {job_id}, so its held-out rows are not known")
    rows.split(note.preparation.split, int(note.preparation.salt, 16))
    return rows, records


def _compare(
    site: SiteFolder, together: Model, alone: Model, sources: list[SiteData], truth: Truth, rows: Bools
) -> Contrast:
    """On `rows` of the last source, whose past is the first. Alone, a site knows only its own frauds."""
    own = signals_alone(alone, sources)
    scores = []
    for model, signals in ((together, own and site.path / SIGNALS_FILE), (alone, own)):
        source = sources[-1].after(False, signals)
        if len(sources) > 1:
            source.past = sources[0].table
        scores.append(Scored.of(model, source).margins[rows])
    truth = truth.take(rows)
    return contrast(scores[0], scores[1], truth.frauds, truth.cards)


def _in_words(result: Contrast, kind: str) -> str:
    rows = f"{result.rows:,} {kind} rows with {result.frauds:,} frauds"
    advice = " Compare again with --later once more rows have labels."
    if (difference := result.average_precision) is None:
        return f"{rows} are too few to tell whether joining helped.{advice}"
    verdict = (
        f"{_VERDICTS[result.verdict]}. On {rows}, average precision is {difference.first:.3f} together and "
        f"{difference.second:.3f} alone ({difference.interval})."
    )
    return (
        verdict + advice if result.verdict == "within noise" and result.frauds < _ENOUGH_FRAUDS else verdict
    )
