"""Card precision, as in "Reproducible Machine Learning for Credit Card Fraud Detection", chapter 4."""

import numpy as np

from fedfraud_common.arrays import Bools, Doubles, Hashes
from fedfraud_common.features.schema import DAY


def card_precision(scores: Doubles, frauds: Bools, cards: Hashes, times: Doubles, top: int) -> float | None:
    """The mean over the days of the share of `top` daily checks that find a card with a fraud.

    Each day's cards are ranked by their highest score. A card that was caught on an earlier day has been
    blocked, so it is neither checked nor counted again.
    """
    usable = np.flatnonzero(~np.isnan(times) & (cards != 0))
    if not len(usable):
        return None
    days, names = times[usable] // DAY, np.unique(cards[usable], return_inverse=True)[1]
    order = np.lexsort((names, days))
    days, names, rows = days[order], names[order], usable[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(days) != 0) | (np.diff(names) != 0)])
    highest, defrauded = (
        np.maximum.reduceat(scores[rows], starts),
        np.logical_or.reduceat(frauds[rows], starts),
    )
    days, names = days[starts], names[starts]

    blocked = np.zeros(names.max() + 1, bool)
    each_day = np.split(np.arange(len(days)), np.flatnonzero(np.diff(days)) + 1)
    for active in each_day:
        waiting = active[~blocked[names[active]]]
        checked = waiting[np.argsort(-highest[waiting], kind="stable")[:top]]
        blocked[names[checked]] = defrauded[checked]
    return float(blocked.sum() / (top * len(each_day)))
