"""What tells one model from another in a report: its job, its hash and its training period."""

import hashlib
from datetime import date
from pathlib import Path
from typing import NamedTuple

from fedfraud_common import storage
from fedfraud_common.model import FORMAT_VERSION, Model
from fedfraud_common.serialization import Record


class ModelName(Record):
    method: str
    job: str | None
    hash: str
    """The start of the file's SHA-256, which is also the version that the service reports."""
    trained: date | None
    period: tuple[str, str] | None

    def __str__(self) -> str:
        job = f"job {self.job}, trained on {self.trained}" if self.job else "job not recorded"
        rows = "rows from {} to {}".format(*self.period) if self.period else "training period not recorded"
        return f"{self.method} {self.hash} ({job}; {rows})"


def file_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class NamedModel(NamedTuple):
    model: Model
    name: ModelName


def named(source: Model | Path) -> NamedModel:
    """The model and its name. One in memory has the hash of the file that it would be saved as."""
    if isinstance(source, Path):
        model, content = storage.load_with_content(Model, source, FORMAT_VERSION)
    else:
        model, content = source, storage.encoded(source, FORMAT_VERSION)
    name = ModelName(
        method=model.job.model,
        job=model.job_id,
        hash=file_hash(content),
        trained=model.trained,
        period=model.period,
    )
    return NamedModel(model, name)
