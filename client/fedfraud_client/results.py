"""The models and reports that a site's jobs have left, and the stable path to the latest model."""

from pathlib import Path

from fedfraud_client.job_notes import LATEST
from fedfraud_common import files
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.model import Model
from fedfraud_common.protocol.messages import Missed, receipt_statement
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.roster import Roster

MODELS, REPORTS = "models", "reports"
METRICS = "metrics.json"


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def model_path(self, job_id: str) -> Path:
        return self._folder / MODELS / f"{job_id}.fedfraud"

    def report_folder(self, job_id: str) -> Path:
        return self._folder / REPORTS / job_id

    def jobs(self) -> list[str]:
        """The ids of the stored models. An id starts with its date, so the oldest comes first."""
        return sorted({path.stem for path in (self._folder / MODELS).glob("*.fedfraud")} - {LATEST})

    def store(self, job_id: str, model: Model, report: str | None) -> None:
        model.save(self.model_path(job_id), private=True)
        if report:
            files.write(self.report_folder(job_id) / METRICS, report, private=True)

    def make_latest(self, job_id: str) -> None:
        """A copy, not a link, so that it also works where only this file is mounted or copied."""
        files.write(self.model_path(LATEST), self.model_path(job_id).read_bytes(), private=True)


def vouching(missed: Missed, result: bytes, took_part: tuple[str, ...]) -> Roster:
    """The members who took part in a job that this site missed, and have signed for its result."""
    signers = [
        name
        for name, key in missed.roster.keys.items()
        if name in took_part
        and name in missed.receipts
        and identity.is_signed(key, receipt_statement(result), missed.receipts[name].signature)
    ]
    if not signers:
        raise SiteError(Code.OTHER_MODEL, "no member has signed for the result of the missed job")
    return missed.roster.among(signers)
