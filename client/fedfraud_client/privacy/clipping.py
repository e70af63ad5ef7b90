"""Adding rows' contributions up so that no unit, a row or a card, moves the sum by more than a bound."""

from collections.abc import Iterable

import numpy as np

from fedfraud_client.training.private.contributions import Contributions
from fedfraud_common.arrays import Array, Doubles, Floats, Ints
from fedfraud_common.kernels import kernel
from fedfraud_common.protocol.layout import Segment

_ROUNDING_ROOM = 1 - 1e-9


def clipped_sum(segment: Segment, pieces: Iterable[Contributions], cards: Ints | None) -> Ints:
    """The segment's words, to which each unit adds a vector no longer than the sensitivity.

    `cards` has the card of each row of the table. Without it, each row is a unit. What a unit adds depends
    on its own contributions alone, so the sum without it differs by exactly that.
    """
    total = np.zeros(segment.shape, np.int64)
    held, touched = np.zeros(total.shape), np.zeros((2, len(total)), np.int64)
    state = np.array([-1, 0])
    bound, scale = segment.sensitivity * _ROUNDING_ROOM, 2.0**segment.bits
    for rows, cells, values in pieces:
        units = rows if cards is None else cards[rows]
        if (np.diff(units, prepend=max(state[0], 0)) < 0).any():
            raise TypeError("a unit's contributions must come together")
        if cells.shape[1:] != rows.shape or values.shape != (len(rows), total.shape[1]):
            raise TypeError(f"the contributions do not fit {segment}")
        _add_rows(units, cells, values, held, touched, state, bound, scale, total)
    _release(held, touched, state, bound, scale, total)
    return total


@kernel
def _add_rows(
    units: Ints,
    cells: Array,
    values: Floats,
    held: Doubles,
    touched: Ints,
    state: Ints,
    bound: float,
    scale: float,
    total: Ints,
) -> None:
    """`held` is the sum of the unit `state[0]`. `touched` lists its `state[1]` cells, and flags them."""
    for row in range(len(units)):
        if units[row] != state[0]:
            _release(held, touched, state, bound, scale, total)
            state[0] = units[row]
        count = state[1]
        for slot in range(len(cells)):
            cell = cells[slot, row]
            if 0 <= cell < len(held):
                if not touched[1, cell]:
                    touched[0, count], touched[1, cell] = cell, 1
                    count += 1
                for place in range(held.shape[1]):
                    held[cell, place] += values[row, place]
        state[1] = count


@kernel
def _release(held: Doubles, touched: Ints, state: Ints, bound: float, scale: float, total: Ints) -> None:
    """Move a unit's sum into the total: shortened to `bound`, rounded towards zero, dropped if not finite."""
    squares = 0.0
    for index in range(state[1]):
        for place in range(held.shape[1]):
            squares += held[touched[0, index], place] ** 2
    is_finite = squares < np.inf
    factor = scale * bound / np.sqrt(squares) if squares > bound**2 else scale
    for index in range(state[1]):
        cell = touched[0, index]
        for place in range(held.shape[1]):
            if is_finite:
                total[cell, place] += np.int64(held[cell, place] * factor)
            held[cell, place] = 0
        touched[1, cell] = 0
    state[1] = 0
