"""What joining gained a site: the federation's model against one that the site trains alone.

Both are measured on the site's own validation rows, which neither was trained on. The result stays in
the site's folder.
"""

from typing import Literal

import numpy as np

from fedfraud.evaluation.bootstrap import Contrast, contrast
from fedfraud.simulation.sites import Share, train_in_process
from fedfraud_client.folder import SiteFolder
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.model import Model
from fedfraud_common.serialization import Record
from fedfraud_server.runtime.progress import Progress

BENEFITS = "benefits"

_VERDICTS = {
    "better": "Joining helped",
    "worse": "Joining did not help: this site's own model is the better one",
    "within noise": "The difference is within noise, so these rows do not show that joining helped",
}


class Benefit(Record):
    format: Literal[1] = 1
    job: str
    verdict: str
    together_against_alone: Contrast | None


def measure_benefit(site: SiteFolder, job_id: str) -> Benefit:
    note = site.notes.get(job_id)
    if note is None or note.result is None:
        raise FedfraudError(f"this site has not finished a job {job_id!r}")
    if note.preparation is None or note.preparation.salt is None:
        raise FedfraudError(
            f"this site was away from job {job_id}, or an earlier release ran it, so its held-out rows are "
            f"not known; any report from then is in {BENEFITS}/"
        )
    together, records = Model.load(site.results.model_path(job_id)), site.records()
    job, kinds = together.job.to_job(), note.preparation.kinds
    labelled = LabelledColumns(records, job, kinds)
    if labelled.fingerprint != note.fingerprint:
        raise FedfraudError(f"the data has changed since job {job_id}, so its held-out rows are not known")
    labelled.split(note.preparation.split, int(note.preparation.salt, 16))
    held_out, frauds = labelled.validation, labelled.labels[labelled.validation] == 1
    if not held_out.any():
        return Benefit(
            job=job_id,
            verdict="This site held no rows out, so nothing can be compared.",
            together_against_alone=None,
        )

    columns = {
        **labelled.columns,
        job.label: np.where(labelled.training, labelled.columns[job.label], np.int8(-1)),
    }
    kinds = kinds | ({job.entity: Kind.IDENTITY} if job.entity else {})
    share = Share(columns, kinds, np.arange(len(held_out)), labelled.graph)
    try:  # The rows that are too recent have already been left out.
        alone = train_in_process(
            job.model_copy(update={"label_delay": 0}), {site.name: share}, Progress()
        ).model
    except FedfraudError as error:
        return Benefit(
            job=job_id,
            verdict=f"This site could not train a model alone: {error}.",
            together_against_alone=None,
        )
    scores = (model.scores(columns, labelled.graph)[held_out] for model in (together, alone))
    result = contrast(next(scores), next(scores), frauds)
    return Benefit(job=job_id, verdict=_in_words(result), together_against_alone=result)


def _in_words(result: Contrast) -> str:
    rows = f"{result.rows:,} held-out rows with {result.frauds:,} frauds"
    if (difference := result.average_precision) is None:
        return f"{rows} are too few to tell whether joining helped."
    return (
        f"{_VERDICTS[result.verdict]}. On {rows}, average precision is {difference.first:.3f} together and "
        f"{difference.second:.3f} alone ({difference.interval})."
    )


def report_benefit(site: SiteFolder, job_id: str) -> Benefit:
    benefit = measure_benefit(site, job_id)
    files.write(
        site.path / BENEFITS / f"{job_id}.json", benefit.model_dump_json(indent=2) + "\n", private=True
    )
    return benefit
