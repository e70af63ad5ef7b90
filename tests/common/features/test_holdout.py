"""Which rows stay on one side of a split."""

import numpy as np
import pytest

from fedfraud_common.features.holdout import group_keys, held_out, in_whole_groups

SALT = 2**64 - 59


def payments(rows, seed=0):
    random = np.random.default_rng(seed)
    amounts = random.lognormal(size=rows).astype(np.float32)
    amounts[::50] = np.nan
    return [amounts, random.random(rows, np.float32), random.integers(24, size=rows, dtype=np.uint32)]


@pytest.mark.parametrize("copies", [2, 3, 30])
def test_an_export_that_was_read_many_times_keeps_its_copies_on_one_side(copies):
    columns = [np.tile(column, copies) for column in payments(2000)]
    sides = held_out(group_keys(columns), 0.2, SALT).reshape(copies, -1)
    assert (sides == sides[0]).all()
    assert sides.mean() == pytest.approx(0.2, abs=0.03)


def test_a_cards_rows_stay_together_and_a_gap_is_no_card():
    cards = np.arange(6000, dtype=np.uint64) % 300
    cards[3000:] = 0
    sides = held_out(group_keys(payments(6000), cards), 0.25, SALT)
    assert all(len(set(sides[cards == card])) == 1 for card in range(1, 300))
    assert sides[cards == 0].mean() == pytest.approx(0.25, abs=0.03)
    assert sides[cards != 0].mean() == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize("sites", [2, 7, 50])
def test_a_rows_side_does_not_depend_on_its_site(sites):
    columns = [np.tile(column, 2) for column in payments(3000)]
    pooled = held_out(group_keys(columns), 0.2, SALT)
    owners = np.random.default_rng(sites).integers(sites, size=6000)
    for rows in owners == np.arange(sites)[:, None]:
        assert (held_out(group_keys([each[rows] for each in columns]), 0.2, SALT) == pooled[rows]).all()


def test_another_salt_draws_afresh():
    groups = group_keys(payments(20_000))
    both = held_out(groups, 0.5, SALT) & held_out(groups, 0.5, SALT - 1)
    assert both.mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(("values", "width"), [(2, 1), (400, 1), (50, 4)])
def test_every_kind_of_row_trains_when_few_are_distinct(values, width):
    kinds = np.arange(6000, dtype=np.uint32) % values
    sides = held_out(group_keys([kinds] * width), 0.2, SALT)
    assert set(kinds[~sides]) == set(range(values))
    assert sides.mean() == pytest.approx(0.2, abs=0.03)


def test_one_common_row_among_distinct_ones_is_on_both_sides():
    columns = [np.r_[column, np.zeros(300, column.dtype)] for column in payments(6000)]
    assert held_out(group_keys(columns), 0.2, SALT)[6000:].mean() == pytest.approx(0.2, abs=0.08)


def test_a_draw_of_rows_changes_only_where_it_parts_a_group():
    drawn, groups = np.array([1, 0, 0, 1, 1, 0], bool), np.array([7, 7, 8, 8, 9, 5], np.uint64)
    assert in_whole_groups(drawn, groups).tolist() == [True, True, False, False, True, False]
