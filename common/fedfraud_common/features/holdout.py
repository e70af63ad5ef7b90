"""The one rule for holding rows out: a card's rows, and the copies of a row, stay on one side.

A model that has trained on either has seen the answer, and every figure measured on them would flatter it.
"""

from collections.abc import Sequence

import numpy as np

from fedfraud_common.arrays import Array, Bools, Hashes
from fedfraud_common.features import row_hashes

_MOST_COPIES = 20
_COMMON_SHARE = 0.001


def group_keys(columns: Sequence[Array], cards: Hashes | None = None, *, strictly: bool = False) -> Hashes:
    """A key for each row, which is the same for rows that must stay on one side.

    `columns` are what the model sees, without the label, in an order that all sites share. A key depends
    on the row's card, or without one on its content, and so not on which site holds it. The exception is
    a row that repeats because the table has few distinct rows: those are different payments that look
    alike, and holding all of them out would hide a whole kind of payment from training.
    `strictly` makes no exception: with it one row could move all others, which differential privacy forbids.
    """
    if cards is not None and cards.all():
        return cards
    keys = row_hashes.content_keys(columns, len(columns[0]), 0)
    ordered = np.sort(keys)
    if not strictly and (ordered[1:] == ordered[:-1]).any():
        keys = np.where(_look_alikes(columns, keys), row_hashes.distinct_keys(keys), keys)
    return keys if cards is None else np.where(cards, cards, keys)


def held_out(groups: Hashes, share: float, salt: int) -> Bools:
    """Which rows are held out: each of `group_keys`' groups with chance `share`, by a 64-bit `salt`."""
    return row_hashes.uniform(row_hashes.mix(groups, salt)) < share


def in_whole_groups(drawn: Bools, groups: Hashes) -> Bools:
    """A draw of single rows, such as a stratified one, with each group moved to where its first row fell."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return drawn[first][group]


def _look_alikes(columns: Sequence[Array], keys: Hashes) -> Bools:
    """Which rows repeat because they are common, and not because a record was exported twice."""
    if _repeats_by_chance(columns):
        return np.ones(len(keys), bool)
    _, group, copies = np.unique(keys, return_inverse=True, return_counts=True)
    return (copies > max(_MOST_COPIES, _COMMON_SHARE * len(keys)))[group]


def _repeats_by_chance(columns: Sequence[Array]) -> bool:
    """Whether a row would have a twin even if each column were shuffled on its own."""
    rows = len(columns[0])
    twins = float(rows)
    for column in columns:
        counts = np.unique(column, return_counts=True)[1]
        twins *= float(counts @ (counts - 1)) / (rows * (rows - 1))
        if twins < 1:
            return False
    return True
