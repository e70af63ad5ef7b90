"""A bank's table under a model: the scores, and the columns that judge them."""

from dataclasses import dataclass, fields, replace
from datetime import date
from typing import Self

import numpy as np

from fedfraud.scoring.derived import derived_columns
from fedfraud.scoring.detector import Detector
from fedfraud_client.data.source import SiteData
from fedfraud_common.arrays import Array, Bools, Doubles, Floats, Hashes, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import DAY
from fedfraud_common.features.signals import as_day
from fedfraud_common.model import Model


@dataclass(frozen=True)
class Scored:
    values: list[Floats]
    """Of each feature."""
    margins: Doubles

    @classmethod
    def of(cls, model: Model, source: SiteData) -> Self:
        source = source.under(model.contract)
        graph = Detector(model).graph_of(source)
        derived = derived_columns(model, source)
        given = source.read(model.given_kinds) if model.given_kinds else {}
        values = model.encoder.values(given | derived, graph)
        return cls(values, model.predictor.margins(model.encoder, values, graph))

    def take(self, rows: Bools) -> "Scored":
        return self if rows.all() else Scored([each[rows] for each in self.values], self.margins[rows])


@dataclass(frozen=True)
class Truth:
    """The columns that have a role in the job. Those that the table lacks are None."""

    labels: Array
    """1 for fraud, 0 for any other class, and -1 for a row without a label."""
    amounts: Floats | None = None
    cards: Hashes | None = None
    times: Doubles | None = None
    """Seconds on the local clock."""

    @classmethod
    def of(cls, model: Model, source: SiteData, rows: int) -> Self:
        """Each column is read as its role needs, whatever the model makes of it."""
        job, source = model.job, source.under(model.contract)
        roles = {
            "labels": (job.label, Kind.LABEL),
            "amounts": (job.amount, Kind.NUMBER),
            "cards": (job.entity, Kind.IDENTITY),
            "times": (job.time, Kind.TIME),
        }
        present = {role: (name, kind) for role, (name, kind) in roles.items() if name and source.find(name)}
        columns = source.read(dict(present.values()), job.labelling) if present else {}
        found = {role: columns[name] for role, (name, _) in present.items()}
        classes = found.pop("labels", np.full(rows, -1, np.int8))
        return cls(np.where(classes > 1, 0, classes), **found)

    @property
    def frauds(self) -> Bools:
        frauds: Bools = self.labels == 1
        return frauds

    def between(self, since: date | None, until: date | None, origin: str) -> Bools:
        """Which rows are of those days or between them. Either end may be open."""
        if since is None and until is None:
            return np.ones(len(self.labels), bool)
        if self.times is None:
            raise FedfraudError(
                f"choosing days needs a model whose job names `time`, and that column in {origin}"
            )
        first, last = as_day(since or date.min), as_day(until or date.max)
        rows: Bools = (self.times >= first * DAY) & (self.times < (last + 1) * DAY)
        if not rows.any():
            raise FedfraudError(f"{origin} has no row from {since or 'its start'} to {until or 'its end'}")
        return rows

    def take(self, rows: Bools | Ints) -> "Truth":
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: column[rows] for name, column in columns.items() if column is not None})
