"""A job: which model to train, on which columns, with which settings."""

from collections.abc import Mapping
from typing import Annotated, get_args

from pydantic import Field

from fedfraud_common.errors import FedfraudError
from fedfraud_common.job.averaged import AgnnJob, AveragingJob, CnnJob, LogisticJob, NeuralJob
from fedfraud_common.job.base import (
    DEFAULT_DELTA,
    MAX_ROUNDS,
    PRIVATE_KEYS,
    GraphJob,
    Job,
    Permission,
    ValidationShare,
)
from fedfraud_common.job.trees import (
    BoostJob,
    ForestJob,
    ForestMergeJob,
    GraphBoostJob,
    GrownJob,
    MergeJob,
    TreeJob,
    TreeMergeJob,
)

__all__ = [
    "DEFAULT_DELTA",
    "JOBS",
    "MAX_ROUNDS",
    "PRIVATE_KEYS",
    "AgnnJob",
    "AnyJob",
    "AveragingJob",
    "BoostJob",
    "CnnJob",
    "ForestMergeJob",
    "GraphJob",
    "GrownJob",
    "Job",
    "LogisticJob",
    "MergeJob",
    "NeuralJob",
    "Permission",
    "TreeMergeJob",
    "ValidationShare",
    "make_job",
]

AnyJob = Annotated[
    BoostJob
    | ForestJob
    | TreeJob
    | CnnJob
    | LogisticJob
    | ForestMergeJob
    | TreeMergeJob
    | GraphBoostJob
    | AgnnJob,
    Field(discriminator="model"),
]
JOBS: dict[str, type[AnyJob]] = {
    job.model_fields["model"].default: job for job in get_args(get_args(AnyJob)[0])
}
DEFAULT_MODEL = "boost"


def make_job(settings: Mapping[str, object]) -> AnyJob:
    """Check a flat table of settings, and fill in the model's defaults or its paper's."""
    model = str(settings.get("model", DEFAULT_MODEL))
    if model not in JOBS:
        raise FedfraudError(f"unknown model {model!r}; choose from {', '.join(JOBS)}")
    for key in sorted(settings.keys() - JOBS[model].model_fields.keys()):
        if owners := [name for name, job in JOBS.items() if key in job.model_fields]:
            raise FedfraudError(f"job: {key!r} is a setting of {', '.join(owners)}, not of {model}")
    if "model" not in settings:
        settings = {**settings, "follows_edges": True}
    preset = JOBS[model].PAPER if settings.get("preset") == "paper" else {}
    if settings.get("epsilon") is not None:
        preset = JOBS[model].PRIVATE or {}
    return JOBS[model].from_settings({**preset, **settings}, "job")
