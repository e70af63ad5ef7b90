"""What a site remembers of each job, so that an id stands for one job and one model for good."""

from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from fedfraud_client.site import Preparation, model_digest
from fedfraud_common import files, migrations
from fedfraud_common.errors import Code, FedfraudError, SiteError
from fedfraud_common.job import AnyJob, make_job
from fedfraud_common.model import Model, TrainedJob
from fedfraud_common.protocol.messages import Open
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.serialization import Record

LATEST = "latest"
"""No job may have this id, since the latest model has the name."""
_MOST_STARTS = 64
"""After each start, a coordinator could ask other questions, and so get fresh noise on the same rows."""


class JobNote(Record):
    """jobs/<job>.toml."""

    format: Literal[2] = 2
    settings: dict[str, JsonValue] | None = None
    """None if this site was away, or for a job of fedfraud 0.1.0."""
    approval: Literal["awaited", "given"] | None = None
    starts: int = 0
    roster: Roster
    """The sites that last took part."""
    fingerprints: dict[str, str] = Field(default_factory=dict)
    """Of the site's data, by the roster's fingerprint: among other sites a job starts afresh."""
    preparation: Preparation | None = None
    result: str | None = None
    """The digest of the model and the report that ended the job."""

    @property
    def fingerprint(self) -> str | None:
        return self.fingerprints.get(self.roster.fingerprint)

    def forms(self) -> list[AnyJob]:
        """The job as it was first opened, and what that becomes if every site has edges."""
        job = make_job(self.settings) if self.settings else None
        return [form for form in (job, job and job.with_edges()) if form]

    def is_closed_by(self, model: Model) -> bool:
        """Whether the model is of this job, and is the one that the site saw trained."""
        same_job = model.job in map(TrainedJob.of, self.forms())
        trained = self.preparation and self.preparation.model
        return (
            same_job
            and trained == model_digest(model.encoder, model.predictor)
            and model.members == self.roster.names
        )


class JobNotes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, job_id: str) -> JobNote | None:
        if not (path := self._folder / f"{job_id}.toml").exists():
            return None
        fields = files.read_toml(path)
        if fields.get("format") == 1:
            fields = migrations.STEPS["job note", 1](fields)
        return JobNote.from_settings(fields, str(path))

    def save(self, job_id: str, note: JobNote) -> None:
        note.save_toml(self._folder / f"{job_id}.toml", private=True)

    def _change(self, job_id: str, **changes: object) -> None:
        if (note := self.get(job_id)) is None:
            raise SiteError(Code.BEHIND, f"the note of job {job_id} is gone")
        if (changed := note.model_copy(update=changes)) != note:
            self.save(job_id, changed)

    def check_unused(self, job_id: str) -> None:
        if job_id.lower() == LATEST or ((note := self.get(job_id)) and note.result):
            raise SiteError(Code.JOB_ID_USED, f"the id {job_id} is that of a finished job")

    def begin(self, opening: Open, *, needs_approval: bool) -> None:
        """Raise unless the job is new or is an unfinished one going on, and may do so now."""
        job_id = opening.job_id
        self.check_unused(job_id)
        note = self.get(job_id)
        if note is None or not note.settings:
            settings = opening.job.model_dump(mode="json", exclude_none=True)
            note = JobNote(settings=settings, roster=opening.roster)
        if opening.job not in note.forms():
            raise SiteError(Code.JOB_ID_USED, f"the id {job_id} is that of a job with other settings")
        if note.starts >= _MOST_STARTS:
            raise SiteError(Code.JOB_ID_USED, f"job {job_id} has been started {note.starts} times")
        if needs_approval and note.approval != "given":
            self.save(job_id, note.model_copy(update={"approval": "awaited"}))
            raise SiteError(Code.NOT_APPROVED, f"job {job_id} waits for `fedfraud client approve`")
        self.save(job_id, note.model_copy(update={"starts": note.starts + 1}))

    def confirm_data(self, opening: Open, fingerprint: str) -> None:
        note, among = self.get(opening.job_id), opening.roster.fingerprint
        known = note.fingerprints if note else {}
        if known.get(among, fingerprint) != fingerprint:
            raise SiteError(Code.DATA_CHANGED, f"the data has changed since job {opening.job_id} began")
        self._change(opening.job_id, roster=opening.roster, fingerprints=known | {among: fingerprint})

    def note_preparation(self, job_id: str, preparation: Preparation) -> None:
        self._change(job_id, preparation=preparation)

    def waiting(self) -> dict[str, JobNote]:
        notes = ((path.stem, self.get(path.stem)) for path in sorted(self._folder.glob("*.toml")))
        return {name: note for name, note in notes if note and note.approval == "awaited" and not note.result}

    def approve(self, job_id: str) -> None:
        if job_id not in self.waiting():
            raise FedfraudError(f"no job {job_id!r} is waiting here")
        self._change(job_id, approval="given")
