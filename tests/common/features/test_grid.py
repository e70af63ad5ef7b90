"""The public grid's kernels against plain arithmetic."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedfraud_common.features import quantile_grid
from fedfraud_common.features.grid_kernels import count_cards, find_subcells, number_keys


@given(st.lists(st.floats(-(2.0**99), 2.0**99, width=32), min_size=1))
def test_keys_keep_the_order_of_numbers(numbers):
    ordered = np.sort(np.array(numbers, np.float32))
    keys = number_keys(ordered).astype(np.int64)
    assert (np.sign(np.diff(keys)) == np.sign(np.diff(ordered.astype(float)))).all()
    assert (quantile_grid.key_numbers(keys) == ordered).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gaps_zeros_and_infinities_have_keys_of_their_own_kind(dtype):
    gap, other_gap, lowest, minus_zero, zero, huge, highest = number_keys(
        np.array([np.nan, -np.nan, -np.inf, -0.0, 0.0, 3e38, np.inf], dtype)
    ).tolist()
    assert gap == other_gap == quantile_grid.GAPS
    assert quantile_grid.cell_width(1) <= lowest < minus_zero == zero < huge == highest


@given(st.integers(0, 10**6), st.integers(1, len(quantile_grid.LEVELS) - 1))
def test_a_card_counts_once_in_each_cell_that_is_asked_for(seed, level):
    random, wide = np.random.default_rng(seed), quantile_grid.cell_width(level - 1)
    centers = random.choice([0, 2**32 - 1, *random.integers(2**32, size=4)], 600)
    keys = (centers + random.integers(-wide, wide, 600) // random.choice([1, 20], 600)).clip(0, 2**32 - 1)
    starts = np.unique(random.choice(keys, 5) // wide * wide)
    cards, rows = random.integers(40, size=600, dtype=np.uint32), np.flatnonzero(random.random(600) < 0.8)
    rows = rows[np.argsort(cards[rows])].astype(np.uint32)

    cells = quantile_grid.subcells(starts, level).ravel()
    counts = count_cards(find_subcells(keys.astype(np.uint32), starts, level), len(cells), rows, cards[rows])
    own_cells = keys[rows] - keys[rows] % quantile_grid.cell_width(level)
    expected = pd.Series(cards[rows]).groupby(own_cells).nunique().reindex(cells, fill_value=0)
    assert counts.tolist() == expected.tolist()
