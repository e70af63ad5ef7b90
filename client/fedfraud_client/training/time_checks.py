"""What the job's `time` must be like if the job counts back from its latest value."""

from datetime import date

import numpy as np

from fedfraud_common.arrays import Array
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.signals import as_date, as_day

_MOST_PLACEHOLDERS = 3
_LEAST_LEAP = 30


def refuse_placeholders(units: Array, column: str, *, are_days: bool) -> None:
    """A few dates far past the rest, such as 9999-12-31, would make every real label seem old enough.

    `units` are whole days, or whole units of a time that is no date.
    """
    distinct = np.unique(units[~np.isnan(units)])
    if len(distinct) < 2 * _MOST_PLACEHOLDERS:
        return
    usual, last = np.diff(distinct[:-_MOST_PLACEHOLDERS]), distinct[-_MOST_PLACEHOLDERS - 1 :]
    leaps = np.diff(last) > max(_LEAST_LEAP, 10 * usual.max(), 0 if are_days else usual.sum())
    if leaps.any():
        first = last[1:][leaps][0]
        shown = as_date(min(first, as_day(date.max))) if are_days else f"{first:g}"
        raise SiteError(
            Code.NOT_A_TIME,
            f"column {column!r} has {(units >= first).sum():,} times from {shown} on, long after all the "
            "others. If they are placeholders, declare them under `gaps`, or drop their rows with a query",
            column,
        )
