"""What a site's jobs may be about: the label, its values, and the columns' roles and kinds.

Whoever could choose them freely could aim a model at one row, with `amount` as the label and one
payment's amount as fraud. So site.toml declares them, and the first job pins what that leaves open.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np

from fedfraud_client.site import Records
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import Kind, column_key, plain_text
from fedfraud_common.features.roles import Name, Names
from fedfraud_common.job import Job
from fedfraud_common.limits import MAX_LABEL_VALUES
from fedfraud_common.serialization import Record

_COLUMNS = ("label", "id", "entity", "time", "amount")
_OWN_WORDS = ("negative", "unlabelled")
"""A site that declares these reads its labels by them, so a job need not."""
_NEVER_DROPPED = ("entity", "positive", "negative", "unlabelled")
"""Without `entity`, one card's many rows would count as many customers."""


class Mandate(Record):
    """Keys of site.toml, spelt as a job's are; and pinned.toml."""

    label: Name | None = None
    positive: Name | None = None
    negative: Names | None = None
    unlabelled: Names | None = None
    classes: Names | None = None
    id: Name | None = None
    entity: Name | None = None
    time: Name | None = None
    amount: Name | None = None
    signals: Names | None = None
    categorical: Names | None = None

    @classmethod
    def of(cls, *sources: Record | None) -> Self:
        """What the sources name. Where they differ, the last one holds."""
        named = ((key, getattr(source, key, None)) for source in sources for key in Mandate.model_fields)
        return cls(**{key: value for key, value in named if value})

    def has_label(self, label: str | None) -> bool:
        """Whether this is about that label. None stands for any."""
        return label is None or column_key(label) == column_key(self.label or "")


def check_job(job: Job, declared: Mandate, pinned: Mandate | None, records: Records, keys: Names) -> None:
    """Raise unless the job keeps to what site.toml has `declared` and earlier jobs have `pinned`."""
    held = Mandate.of(pinned, declared)
    wanted, agreed = _spelling(Mandate.of(job)), _spelling(held)
    for key in Mandate.model_fields:
        if key == "signals":
            fits = _may_be_shared(job.signals, declared, pinned, keys)
        elif key == "categorical":
            fits = not (pinned or held.categorical) or _keeps_kinds(job.categorical, held, records)
        elif key in _OWN_WORDS and key not in wanted and getattr(declared, key):
            fits = True
        elif key in agreed:
            fits = wanted[key] == agreed[key] if key in wanted else key not in _NEVER_DROPPED
        else:
            fits = not pinned or key not in wanted or _may_be_added(key, getattr(job, key), records, keys)
        if not fits:
            theirs, ours = (getattr(source, key, None) or None for source in (job, held))
            raise SiteError(
                Code.OTHER_ROLES,
                f"the job's `{key}` is {theirs!r}, and this site's {ours!r}. "
                f"To allow the job's, set `{key}` in site.toml, or take it out of pinned.toml",
            )
    if lacking := next(filter(records.contract.may_lack, (*job.key_columns, job.amount or "")), None):
        raise SiteError(
            Code.MISSING_COLUMN, f"{lacking!r} has a role, so it cannot be under `lacks`", lacking
        )
    if job.positive and not pinned:  # Without `positive`, only the usual words for yes and no are read.
        check_label(job.label, records, len(job.labelling.names))


def check_kinds(job: Job, own: Mapping[str, Kind], asked: Mapping[str, Kind]) -> None:
    """Raise if a column is to be read as another kind than the site's, or than the job's roles make it."""
    kinds = {column_key(name): kind for name, kind in job.resolve(own).items()}
    if len(set(map(column_key, asked))) < len(asked):
        raise SiteError(Code.OTHER_ROLES, "asked to read a column under two spellings")
    held = set(map(column_key, own))
    for name, kind in asked.items():
        if column_key(name) in held and kinds.get(column_key(name)) not in (kind, Kind.EMPTY):
            raise SiteError(
                Code.OTHER_ROLES, f"asked to read {name!r} as a {kind}, which it is not here", name
            )


def check_label(label: str, records: Records, classes: int = 0) -> None:
    """Raise if the column holds too many values to be a label."""
    if records.find(label):
        values = len(np.unique(records.read({label: Kind.CATEGORY})[label]))
        if values > MAX_LABEL_VALUES + classes:
            raise SiteError(Code.NOT_A_LABEL, f"{label!r} has {values:,} values, so it is no label", label)


def _may_be_shared(signals: Names, declared: Mandate, pinned: Mandate | None, keys: Names) -> bool:
    """Unless site.toml names the signals, the first job may choose any, and later ones add only keys."""
    if declared.signals is not None:
        allowed = declared.signals
    else:
        allowed = (*keys, *(pinned.signals or ())) if pinned else signals
    return set(map(column_key, signals)) <= set(map(column_key, allowed))


def _keeps_kinds(categorical: Names, held: Mandate, records: Records) -> bool:
    """Whether each column is a category here anyway, or has been accepted as one."""
    accepted = set(map(column_key, held.categorical or ()))
    others = (name for name in categorical if column_key(name) not in accepted and records.find(name))
    return all(records.kind(name) in (Kind.CATEGORY, Kind.EMPTY) for name in others)


def _may_be_added(key: str, name: str, records: Records, keys: Names) -> bool:
    """Whether a later job may fill a role that is still open: only if that cannot single rows out."""
    if key == "entity":
        return column_key(name) in map(column_key, keys)
    if key == "time":
        return bool(records.find(name)) and records.kind(name) is Kind.TIME
    return key in ("id", "amount")


def _spelling(mandate: Mandate) -> Mapping[str, object]:
    """Each key that is set, in the one spelling by which it is compared."""
    fields = mandate.model_dump(exclude_none=True)
    return {
        key: column_key(value)
        if key in _COLUMNS
        else set(map(plain_text, [value] if isinstance(value, str) else value))
        for key, value in fields.items()
    }
