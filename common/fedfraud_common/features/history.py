"""Card history: velocity features of each payment, from the same card's earlier payments only.

A window ends before the payment's own second, so neither a later payment nor one at the same moment
counts, and the order in which payments arrive does not matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Bools, Doubles, Hashes, Ints
from fedfraud_common.features import row_hashes

MEMORY_SECONDS = 30 * 86400
"""No feature of a model looks further back than this, so a store may forget what is older."""

FEATURES = {
    "payments_last_hour": "the card's payments in the last hour",
    "spent_last_hour": "the card's spending in the last hour",
    "payments_last_day": "the card's payments in the last day",
    "spent_last_day": "the card's spending in the last day",
    "payments_last_week": "the card's payments in the last week",
    "spent_last_week": "the card's spending in the last week",
    "seconds_since_last": "seconds since the card's last payment",
    "amount_over_usual": "the amount over the card's mean",
    "payments_last_month": "the card's payments in the last 30 days",
    "seconds_idle": "seconds since the card's last payment, up to 30 days",
    "mean_last_day": "the card's mean amount in the last day",
    "mean_last_week": "the card's mean amount in the last week",
    "mean_last_month": "the card's mean amount in the last 30 days",
    "amount_over_mean_last_day": "the amount over the card's mean of the last day",
    "amount_over_mean_last_week": "the amount over the card's mean of the last week",
    "amount_over_mean_last_month": "the amount over the card's mean of the last 30 days",
    "week_largest_over_month_mean": "the card's largest amount of the week over its mean of 30 days",
    "amount_z_score_last_month": "how unusual the amount is for the card's last 30 days",
}
"""Each one's name and what it says, in the kernel's order."""

UNBOUNDED = ("seconds_since_last", "amount_over_usual")
"""These change with the length of an export, so models take their 30-day forms instead."""

_ROWS_A_GROUP = 2**13
"""So few that sorting a group of cards stays in the processor's cache."""
_MOST_GROUPS = 2**12


@dataclass(frozen=True)
class Payments:
    """Arrays of equal length. Hashes are only compared, and 0 is a gap."""

    cards: Hashes
    instants: Doubles
    """Seconds since 1970."""
    amounts: Array
    keys: Sequence[Hashes] | Hashes = ()
    """For each signal column."""
    ids: Hashes | None = None
    """Rows with the same card, second and id are one payment."""

    def take(self, rows: Ints) -> "Payments":
        ids = None if self.ids is None else self.ids[rows]
        keys = [column[rows] for column in self.keys]
        return Payments(self.cards[rows], self.instants[rows], self.amounts[rows], keys, ids)


def of_ordered(payments: Payments, rows: Ints) -> Doubles:
    """A row for each of `rows`: `FEATURES`, then for each key whether the card uses it anew.

    The payments are grouped by card and in order of time, with no repeat, and no gap in either.
    """
    from fedfraud_common.features.history_kernel import describe

    count, keys = len(payments.cards), len(payments.keys)
    if len(rows) and not 0 <= rows.min() <= rows.max() < count:
        raise IndexError("no such payment")
    features = np.empty((len(rows), len(FEATURES) + keys))
    describe(
        np.array(payments.cards, np.uint64),
        np.floor(payments.instants).astype(np.int64),
        payments.amounts.astype(np.float64),
        np.array(payments.keys, np.uint64, order="C").reshape(keys, count),
        rows.astype(np.int64),
        features,
    )
    return features


def of_table(payments: Payments, out: Array | None = None) -> Array:
    """As `of_ordered`, for every row in any order. A row without a card or a time gets only gaps."""
    shape = (len(payments.cards), len(FEATURES) + len(payments.keys))
    features = np.empty(shape, np.float32) if out is None else out
    usable: Bools = (payments.cards != 0) & np.isfinite(payments.instants)
    features[~usable] = np.nan

    def describe(rows: Ints) -> None:
        ties = () if payments.ids is None else (payments.ids[rows],)
        rows = rows[np.lexsort((*ties, np.floor(payments.instants[rows]), payments.cards[rows]))]
        group = payments.take(rows)
        fresh = ~_repeats(group)
        originals = np.flatnonzero(fresh)
        if len(originals) < len(rows):
            group = group.take(originals)
        with np.errstate(over="ignore"):
            features[rows] = of_ordered(group, fresh.cumsum() - 1)

    parallel.each(describe, _whole_cards(payments.cards, usable))
    return features


def _whole_cards(cards: Hashes, usable: Bools) -> list[Ints]:
    """The usable rows in groups, with all of a card's in one."""
    count = min(_MOST_GROUPS, len(cards) // _ROWS_A_GROUP + 1)
    groups = (row_hashes.mix(cards, 0) % np.uint64(count)).astype(np.uint16)
    groups[~usable] = count
    ends = np.bincount(groups, minlength=count + 1).cumsum()
    return [rows for rows in np.split(np.argsort(groups, kind="stable"), ends)[:count] if len(rows)]


def _repeats(ordered: Payments) -> Bools:
    repeats = np.zeros(len(ordered.cards), bool)
    if ordered.ids is not None:
        repeats[1:] = ordered.ids[1:] != 0
        for column in (ordered.cards, np.floor(ordered.instants), ordered.ids):
            repeats[1:] &= column[1:] == column[:-1]
    return repeats
