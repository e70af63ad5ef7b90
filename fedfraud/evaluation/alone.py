"""The model that a site would have had on its own: the job's settings, on just its own rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedfraud.simulation.sites import Share, own_signals, train_in_process
from fedfraud_client.data.source import SiteData
from fedfraud_client.training.payments import payment_kinds
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_common.arrays import Bools
from fedfraud_common.features.columns import Kind, instant_of
from fedfraud_common.features.roles import Roles
from fedfraud_common.features.signals import SignalTable
from fedfraud_common.job import AnyJob, make_job
from fedfraud_common.model import Model
from fedfraud_server.runtime.progress import Progress


@dataclass(frozen=True, kw_only=True)
class _SplitShare(Share):
    sides: tuple[Bools, Bools]


def train_alone(together: Model, rows: LabelledColumns, records: SiteData) -> Model:
    """It trains on the very `rows` that the federation's model had from this site, and validates on the same.

    A split of its own would leave it fewer rows, and so flatter the federation.
    """
    everything, sides = np.arange(len(rows.labels)), (rows.training, rows.validation)
    share = _SplitShare(rows.columns, rows.read_as, everything, rows.graph, records.contract, sides=sides)
    alone = train_in_process(_without_privacy(together.job.to_job()), {"alone": share}, Progress()).model
    return alone.model_copy(update={"job_id": together.job_id, "period": together.period})


def _without_privacy(job: AnyJob) -> AnyJob:
    """Alone, a site hides its rows from nobody, so it would not pay for `epsilon`."""
    kept = {*Roles.model_fields, "model", "seed", "alert_rate", "history", "train_from", "train_until"}
    return make_job(job.model_dump(include=kept, exclude_none=True)) if job.epsilon else job


def signals_alone(model: Model, sources: Sequence[SiteData]) -> SignalTable | None:
    """The table of the site's own frauds. Where the sources overlap in time, the later one counts."""
    if not (model.recipe and model.recipe.signals):
        return None
    kinds = payment_kinds(model.recipe) | {model.job.label: Kind.LABEL}
    parts, end = [], np.inf
    for source in reversed(sources):
        columns = source.under(model.contract).read(kinds, model.job.labelling)
        instants = columns[instant_of(model.recipe.time)]
        parts.append({name: column[instants < end] for name, column in columns.items()})
        end = np.fmin.reduce(instants, initial=end)
    joined = {name: np.concatenate([part[name] for part in parts]) for name in kinds}
    return own_signals(model.job.to_job(), Share(joined, kinds, np.arange(len(joined[model.job.label]))))
