"""The history and signal columns of a table that is to be scored."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedfraud_client.data.source import SiteData
from fedfraud_client.data.table import Table
from fedfraud_client.training.payments import payment_kinds, payments_in
from fedfraud_common.arrays import Doubles, Floats, Hashes
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features import row_hashes, signals
from fedfraud_common.features.history import MEMORY_SECONDS, Payments
from fedfraud_common.features.recipe import Recipe
from fedfraud_common.features.schema import DAY
from fedfraud_common.features.signals import SignalTable, as_date
from fedfraud_common.model import Model

_QUIET_DAYS = 7
"""A past or a signal table that ends longer than this before it should has probably not been renewed."""


def _check_sources(recipe: Recipe, source: SiteData) -> None:
    """Refuse to score without something that the model was trained with."""
    if recipe.has_history and source.past is None:
        raise FedfraudError(
            "this model looks at each card's last 30 days. Give the earlier payments with --past FILE, or "
            "--no-past if the data holds all there are; in Python, `past=` a table or False"
        )
    if recipe.signals and source.signals is None:
        raise FedfraudError(
            f"this model looks at the members' frauds by {', '.join(recipe.signals)}. Give the site's "
            f"{signals.SIGNALS_FILE} with --signals FILE; in Python, `signals=`"
        )
    if recipe.signals and source.signals:
        recipe.check(source.signals)


def derived_columns(model: Model, source: SiteData) -> dict[str, Floats]:
    """The recipe's columns for each of the source's rows. Doubts go to the table's warnings."""
    if (recipe := model.recipe) is None:
        return {}
    _check_sources(recipe, source)
    if not len(source.table.head(recipe.time)):
        return dict.fromkeys(recipe.columns, np.empty(0, np.float32))
    payments, past, doubts = read_payments(source.table, recipe, model.job.id), None, []
    if recipe.has_history and source.past:
        past = read_payments(source.past, recipe, model.job.id)
        doubts += [*source.past.warnings, *_doubts_of_past(past, payments, source.table.origin)]
    columns = history_after(recipe, past, payments)
    if recipe.signals and source.signals:
        doubts += doubts_of_signals(source.signals, payments.instants, recipe.label_delay)
        columns |= recipe.signals_of(payments, source.signals)
    for doubt in doubts:
        source.table.warn(doubt)
    return columns


def read_payments(table: Table, recipe: Recipe, id: str | None = None) -> Payments:
    """With ids, if the table has that column."""
    return payments_in(table.read(payment_kinds(recipe, id if id and table.find(id) else None)), recipe, id)


def history_after(recipe: Recipe, past: Payments | None, payments: Payments) -> dict[str, Floats]:
    """The payments' history columns. Each sees the earlier rows of both, and a row of both counts once."""
    if past is None or not recipe.has_history:
        return recipe.history_of(payments)
    first = np.fmin.reduce(payments.instants, initial=np.inf)
    past = past.take(np.flatnonzero(past.instants >= np.floor(first) - MEMORY_SECONDS))
    if past.ids is None or payments.ids is None:
        past, payments = replace(past, ids=None), replace(payments, ids=None)
    both = Payments(
        cards=np.r_[payments.cards, past.cards],
        instants=np.r_[payments.instants, past.instants],
        amounts=np.r_[payments.amounts, past.amounts],
        keys=[np.concatenate(pair) for pair in zip(payments.keys, past.keys, strict=True)],
        ids=np.r_[_ids(payments), _ids(past)],
    )
    return {name: column[: len(payments.cards)] for name, column in recipe.history_of(both).items()}


def _ids(payments: Payments) -> Hashes:
    """A row without an id is known by its content, and by which of its table's copies it is."""
    if payments.ids is not None and payments.ids.all():
        return payments.ids
    content = (payments.cards, payments.instants, payments.amounts)
    copies = row_hashes.distinct_keys(row_hashes.content_keys(content, len(payments.cards), 0))
    return copies if payments.ids is None else np.where(payments.ids, payments.ids, copies)


def _doubts_of_past(past: Payments, payments: Payments, origin: str) -> Iterator[str]:
    days_before = (np.fmin.reduce(payments.instants, initial=np.inf) - past.instants) / DAY
    if not ((days_before > 0) & (days_before <= _QUIET_DAYS)).any():
        yield (
            f"The past has no payment in the {_QUIET_DAYS} days before the first of {origin}, so "
            "cards look idle. A query applies to the past too"
        )
    elif not np.isin(payments.cards, past.cards).any():
        yield f"No card of {origin} is in the past; are the cards written in the same way?"
    elif (reach := np.nanmax(days_before)) < MEMORY_SECONDS / DAY - _QUIET_DAYS:
        yield f"The past reaches back only {reach:.0f} days, and history looks at 30"


def doubts_of_signals(shared: SignalTable, instants: Doubles, label_delay: float) -> Iterator[str]:
    """Warnings of payments that draw on days which the table does not cover."""
    known = signals.last_known_day(instants, label_delay)
    if late := int((known > shared.last_day + _QUIET_DAYS).sum()):
        ends = f"'s latest fraud is of {as_date(shared.last_day)}" if shared.last_day else " is empty"
        yield f"The signal table{ends}, so {late:,} rows see no recent fraud. It needs a refresh"
    if shared.first_day and (early := int((known - signals.MEMORY_DAYS + 1 < shared.first_day).sum())):
        yield f"The signal table starts on {as_date(shared.first_day)}, so {early:,} rows miss earlier frauds"
