"""A site's parsed rows before there is a schema: their split, and their totals."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from fedfraud_client.site import Records
from fedfraud_client.training.payments import payment_kinds, payments_in
from fedfraud_client.training.rows import Nodes, Rows
from fedfraud_client.training.signal_exchange import Frauds
from fedfraud_client.training.time_checks import refuse_placeholders
from fedfraud_common.arrays import Array, Bools, Columns, Hashes, Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features import holdout, row_hashes
from fedfraud_common.features.columns import Kind, column_key
from fedfraud_common.features.schema import DAY, DEGREE, Input, Schema
from fedfraud_common.features.signals import DAY_BITS, SignalTable
from fedfraud_common.job import Job
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.protocol.questions import SplitRows
from fedfraud_common.serialization import MalformedError


@runtime_checkable
class AlreadySplit(Protocol):
    """Records that repeat an earlier job's split, as a site's do when it trains alone for comparison."""

    @property
    def sides(self) -> tuple[Bools, Bools]:
        """The training and the validation rows."""


def _key_kinds(records: Records, job: Job, kinds: dict[str, Kind]) -> dict[str, Kind]:
    """What the site reads beside the agreed columns, for its own use."""
    for key in filter(None, (job.entity, *job.signals)):
        if not records.find(key):
            raise SiteError(Code.MISSING_KEY, f"the data has no column {key!r}")
    if job.history and job.amount and kinds.get(job.amount) is not Kind.NUMBER:
        raise SiteError(Code.NOT_A_NUMBER, f"`history` needs numbers in column {job.amount!r}", job.amount)
    own = {job.entity: Kind.IDENTITY} if job.entity else {}
    if recipe := job.recipe:
        if job.resolve(kinds).keys() != kinds.keys():  # Or a key could be counted by value.
            raise MalformedError("a key or a derived column is among the agreed columns")
        own |= payment_kinds(recipe, job.id if job.id and records.find(job.id) else None)
    return own


class LabelledColumns:
    def __init__(self, records: Records, job: Job, kinds: dict[str, Kind]) -> None:
        """`kinds` are the listed columns that the gate let the coordinator name."""
        if kinds.get(job.label) is not Kind.LABEL or (job.time and job.time not in kinds):
            raise MalformedError("the columns lack the job's label or time")
        self._job = job
        self.kinds = kinds
        self.read_as = kinds | _key_kinds(records, job, kinds)
        self._sides = records.sides if isinstance(records, AlreadySplit) else None
        self.columns = dict(records.read(self.read_as, job.labelling))
        self.graph = records.graph(str(job.id)) if job.needs_graph else None
        self._entities: Hashes | None = self.columns[job.entity] if job.entity else None
        self._kinds = {name: kind for name, kind in kinds.items() if name != job.entity}
        self._classes = self.columns[job.label]
        self.labels = np.where(self._classes > 1, np.int8(0), self._classes)
        if (self.labels < 0).all():
            raise SiteError(Code.NO_ROWS, f"every label in column {job.label!r} is blank")
        ordered = (self.columns[name] for name in sorted(self._kinds, key=column_key))
        self._keys = row_hashes.content_keys(ordered, len(self.labels), job.seed)
        self.training: Bools = self.labels >= 0
        self.validation: Bools = np.zeros(len(self.labels), bool)
        keys = self.graph.refined(self._keys) if self.graph else self._keys
        self._derived: set[str] = set()
        self.frauds: Frauds | None = None
        """Those that the job's `signals` share."""
        if recipe := job.recipe:
            self._payments = payments = payments_in(self.columns, recipe, job.id)
            self._add(recipe.history_of(payments))
            raw = (keys, payments.instants, *payments.keys, *([] if payments.ids is None else [payments.ids]))
            keys = row_hashes.content_keys(raw, len(keys), 0)
            if job.signals:
                self.frauds = Frauds.among(job, self.labels, payments.instants, payments.keys)
        self.fingerprint = f"{(keys if self._entities is None else keys ^ self._entities).sum():016x}"
        """The same for the same rows and edges, in whatever order. It never leaves the site."""
        if self.frauds:  # A refresh's secrets follow the frauds alone, as all its replies must.
            self.fingerprint = self.frauds.fingerprint + ("" if job.signals_only else self.fingerprint)
        self.is_too_recent = False
        """Whether `label_delay` is longer than the period of the site's own rows."""
        if job.time and (job.label_delay or job.train_days) and not job.signals_only:
            when, unit = self._whole_times()
            refuse_placeholders(when, job.time, are_days=unit == DAY)
            self.is_too_recent = bool(np.fmax.reduce(when) - np.fmin.reduce(when) < job.label_delay)

    def _add(self, derived: Columns) -> None:
        self.columns |= derived
        self._derived |= derived.keys()

    def use_signals(self, table: SignalTable) -> None:
        if recipe := self._job.recipe:
            self._add(recipe.signals_of(self._payments, table))

    @property
    def last_day(self) -> int | None:
        """Where the labelled rows end, but for a few strays; None if the job's `time` is no date."""
        if self._kinds.get(self._job.time or "") is not Kind.TIME:
            return None
        days = self._whole_times()[0][self.labels >= 0]
        days = days[(days >= 0) & (days < 2**DAY_BITS)]
        return int(np.partition(days, -MIN_ROWS)[-MIN_ROWS]) if len(days) >= MIN_ROWS else None

    def split(self, split: SplitRows, salt: int) -> None:
        if self._sides:
            self.training, self.validation = self._sides[0], self._sides[1] & split.validates
            return
        training, validation = self.labels >= 0, np.zeros(len(self.labels), bool)
        if self._job.time:
            when, unit = self._whole_times()
            if split.train_from is not None:
                training &= when >= split.train_from // unit
            if self._job.has_window:
                training &= ~np.isnan(when)
            if split.validate_during:
                start, end = (cutoff // unit for cutoff in split.validate_during)
                validation = training & (when >= start) & (when < end)
            if split.train_before is not None:
                training &= ~(when >= split.train_before // unit)
        if split.share:
            names = sorted(self._kinds.keys() - {self._job.label}, key=column_key) or [self._job.label]
            seen = [self.columns[name] for name in names]
            groups = holdout.group_keys(seen, self._entities, strictly=bool(self._job.epsilon))
            validation = training & holdout.held_out(groups, split.share, salt)
        self.training, self.validation = training & ~validation, validation

    def sample(self, rows: int) -> Ints:
        """About so many rows, chosen by their content, so that the table's order plays no part."""
        return np.flatnonzero(self._keys % np.uint64(max(1, len(self._keys) // rows)) == 0)

    def count_rows(self) -> Ints:
        return np.stack(
            [np.bincount(self.labels[rows], minlength=2) for rows in (self.training, self.validation)]
        )

    def count_holders(self) -> Ints:
        return np.array([self.training.any(), self.validation.any()], np.int64)

    def count_edges(self) -> Ints:
        if self.graph is None:
            raise MalformedError("the job has no graph")
        return np.array([self.graph.nodes, self.graph.edges, self.graph.outside_edges])

    @cached_property
    def cards(self) -> Hashes | None:
        """A number below 2^32 for each row's card, if the job names one. A row without one has its own."""
        if self._entities is None:
            return None
        numbers = np.unique(self._entities, return_inverse=True)[1]
        return np.where(self._entities, numbers, len(numbers) + np.arange(len(numbers))).astype(np.uint64)

    @cached_property
    def _card_order(self) -> Ints | None:
        return None if self.cards is None else np.argsort(self.cards, kind="stable")

    def by_card(self, chosen: Bools) -> Ints:
        """The places of the chosen rows, a card's together."""
        order = self._card_order
        return np.flatnonzero(chosen) if order is None else order[chosen[order]]

    def values(self, source: Input) -> Array:
        """An input's value in each row. The job's `time` comes in whole days, or whole units."""
        if source.column == self._job.time and source.view in ("instant", "number") and not source.around:
            return self._whole_times()[0]
        return source.read(self.columns)

    def _whole_times(self) -> tuple[Array, int]:
        unit = DAY if self._kinds[str(self._job.time)] is Kind.TIME else 1
        return np.floor(self.columns[str(self._job.time)] / unit), unit

    def require(self, inputs: Sequence[Input]) -> None:
        """Check that the inputs look only at the job's columns, and derive those that look at the graph."""
        for source in inputs:
            is_derived = source.column in self._derived or (source.around and source.column == DEGREE)
            kind = Kind.NUMBER if is_derived else self._kinds.get(source.column)
            if kind is not source.kind or (source.around and self.graph is None):
                raise MalformedError(f"{source.name!r} is not among the job's columns")
        lacking = [each for each in inputs if each.around and each.name not in self.columns]
        if self.graph and lacking:
            from fedfraud_common.features.graph_features import neighbourhood_columns

            self.columns |= neighbourhood_columns(lacking, self.columns, self.graph)

    def encode(self, schema: Schema, salt: int) -> tuple[Rows, Rows, Nodes | None]:
        """The training and validation rows. This uses the columns up, so that they are not held twice.

        The rows' keys, by which they are sampled, are hashed with `salt`.
        """
        self.require(schema.features)
        nodes = None
        if self.graph and self._job.passes_messages:
            places = np.flatnonzero(self.training), np.flatnonzero(self.validation)
            nodes = Nodes(self.graph, schema.values(self.columns), self._classes, *places)
        last_use = {feature.source: feature for feature in schema.features}
        training, validation = [], []
        all_train, held_out = self.training.all(), np.flatnonzero(self.validation)
        for feature in schema.features:
            values = feature.coded(self.values(feature))
            training.append(values if all_train else values[self.training])
            validation.append(values[held_out])
            if last_use[feature.source] is feature:
                del self.columns[feature.source]
        keys = row_hashes.mix(self._keys, salt)
        self.columns.clear()
        return (
            Rows(training, self.labels[self.training], keys[self.training]),
            Rows(validation, self.labels[self.validation], keys[self.validation]),
            nodes,
        )
