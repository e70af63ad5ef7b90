"""Card history against a plain loop, and what must not change a payment's features."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfraud_common.features import history
from fedfraud_common.features.history import FEATURES, MEMORY_SECONDS, Payments
from fedfraud_common.features.recipe import Recipe

HOUR, DAY = 3600, 86400
RECIPE = Recipe(time="time", entity="card", amount="amount", signals=("shop",))
seeds = st.integers(0, 2**32 - 1)


def payments(seed, rows=150, cards=3):
    """With ties, payments on a window's very edge, gaps, refunds and a few huge amounts."""
    random = np.random.default_rng(seed)
    instants = random.integers(90 * 24, size=rows) * float(HOUR) + random.choice([0, 0, 0.4, 1], rows)
    amounts = random.integers(-500, 9000, rows) / 100 * random.choice([1, 1e5], rows, p=[0.97, 0.03])
    instants[random.random(rows) < 0.03] = amounts[random.random(rows) < 0.05] = np.nan
    card, shop = random.integers(cards + 1, size=rows), random.integers(9, size=rows)
    return Payments(card.astype(np.uint64), instants, amounts, [shop.astype(np.uint64)])


def by_a_plain_loop(table, row):
    seconds, amount = np.floor(table.instants), table.amounts[row]
    if not table.cards[row] or np.isnan(seconds[row]):
        return [np.nan] * (len(FEATURES) + 1)
    earlier = (table.cards == table.cards[row]) & (seconds < seconds[row])
    hour, day, week, month = (
        earlier & (seconds >= seconds[row] - hours * HOUR) for hours in (1, 24, 168, 720)
    )

    def of(rows, measure, least=1):
        amounts = table.amounts[rows & ~np.isnan(table.amounts)]
        return measure(amounts) if len(amounts) >= least else np.nan

    idle = seconds[row] - seconds[earlier].max() if earlier.any() else np.nan
    means = [of(rows, np.mean) for rows in (day, week, month)]
    shop = table.keys[0]
    return [
        *(value for rows in (hour, day, week) for value in (rows.sum(), of(rows, np.sum, 0))),
        idle,
        amount / of(earlier, np.mean),
        month.sum(),
        np.fmin(idle, 30 * DAY),
        *means,
        *(amount / (mean or np.nan) for mean in means),
        of(week, np.max) / means[2],
        (amount - means[2]) / (of(month, lambda amounts: amounts.std(ddof=1), 2) or np.nan),
        shop[row] not in shop[month] if shop[row] else np.nan,
    ]


@settings(max_examples=10)
@given(seeds)
def test_history_equals_a_plain_loop(seed):
    table = payments(seed)
    expected = np.array([by_a_plain_loop(table, row) for row in range(len(table.cards))], float)
    np.testing.assert_allclose(
        history.of_table(table, np.empty_like(expected)), expected, rtol=1e-6, atol=1e-6
    )


@settings(max_examples=20)
@given(seeds, st.integers(0, 90 * DAY))
def test_neither_later_payments_nor_the_rows_order_change_a_feature(seed, now):
    table = payments(seed)
    past = np.random.default_rng(seed).permutation(np.flatnonzero(table.instants <= now))
    np.testing.assert_array_equal(history.of_table(table.take(past)), history.of_table(table)[past])


def test_a_payment_against_its_cards_last_month_has_the_very_features_of_a_large_table():
    table = payments(0, rows=40_000, cards=150)
    whole, seconds = RECIPE.history_of(table), np.floor(table.instants)
    for row in np.flatnonzero((table.cards > 0) & (seconds > 0))[:200]:
        kept = (table.cards == table.cards[row]) & (seconds >= seconds[row] - MEMORY_SECONDS)
        rows = np.flatnonzero(kept)[np.argsort(seconds[kept])]
        alone = RECIPE.history_of(table.take(rows), np.flatnonzero(rows == row))
        np.testing.assert_equal(
            {name: alone[name][0] for name in whole}, {n: c[row] for n, c in whole.items()}
        )


def test_a_payment_that_is_repeated_under_its_id_counts_once():
    table = payments(1)
    rows = np.r_[np.arange(150), np.arange(0, 150, 3)]
    twice = Payments(
        table.cards, table.instants, table.amounts, table.keys, np.arange(1, 151, dtype=np.uint64)
    )
    np.testing.assert_array_equal(history.of_table(twice.take(rows)), history.of_table(table)[rows])


@pytest.mark.parametrize("amount", [0.1, 19.99, 123456.78])
def test_equal_amounts_have_no_z_score(amount):
    table = Payments(np.ones(50, np.uint64), np.arange(50.0), np.r_[np.full(49, amount), 2 * amount])
    assert np.isnan(history.of_table(table)[:, list(FEATURES).index("amount_z_score_last_month")]).all()
