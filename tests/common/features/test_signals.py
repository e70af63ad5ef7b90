"""The signal table's lookup and its file."""

from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.recipe import Recipe
from fedfraud_common.features.signals import KeyHasher, SignalTable

DAY = 86400
SECRET = bytes(range(32))


def table_of(shops, instants):
    """Of frauds at these shops and times."""
    entries = np.c_[KeyHasher(SECRET, "shop")(shops), (instants // DAY).astype(np.int64)]
    entries, frauds = np.unique(entries, axis=0, return_counts=True)
    return SignalTable(
        columns=("Shop",),
        secret=np.frombuffer(SECRET, np.uint8),
        made=datetime.now(UTC),
        first_day=0,
        last_day=90,
        keys=entries[:, 0],
        days=entries[:, 1],
        frauds=frauds,
    )


def events(seed, rows=300):
    random = np.random.default_rng(seed)
    return random.integers(1, 12, rows).astype(np.uint64), random.integers(90 * 4, size=rows) * DAY / 4


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.25, 1, 7, 30.5]))
def test_features_equal_a_plain_loop_over_the_days_that_had_ended(seed, delay):
    shops, instants = events(seed)
    found, days = table_of(shops, instants).features("shop", shops, instants, delay), instants // DAY
    for shop, instant, features in zip(shops, instants, found, strict=True):
        last = max(day for day in range(-40, 99) if (day + 1 + delay) * DAY <= instant)
        day, week, month = (days[(shops == shop) & (days <= last) & (days > last - n)] for n in (1, 7, 30))
        since = instant // DAY - np.array([month.min(), month.max()]) if len(month) else [np.nan] * 2
        np.testing.assert_array_equal(features, [len(day), len(week), len(month), *since])


@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1), st.integers(0, 90 * DAY), st.sampled_from([0, 0.5, 7]))
def test_no_fraud_younger_than_the_label_delay_changes_a_payments_features(seed, now, delay):
    shops, instants = events(seed, 40)
    old, asked = instants < now - delay * DAY, np.arange(1, 13, dtype=np.uint64)
    tables = table_of(shops, instants), table_of(shops[old], instants[old])
    np.testing.assert_array_equal(
        *(table.features("shop", asked, np.full(12, now), delay) for table in tables)
    )


def test_a_payment_without_a_key_or_a_time_gets_gaps():
    keys, instants = np.array([0, 1], np.uint64), np.array([50.0 * DAY, np.nan])
    assert np.isnan(table_of(*events(0)).features("shop", keys, instants, 0)).all()


def test_a_keys_hash_depends_on_the_secret_and_the_column():
    keys = np.arange(1, 100, dtype=np.uint64)
    hashers = KeyHasher(SECRET, "shop"), KeyHasher(SECRET, "device"), KeyHasher(SECRET[::-1], "shop")
    assert len(np.unique([hashed(keys) for hashed in hashers])) == 3 * len(keys)


def test_the_file_is_private_and_must_hold_the_models_columns(tmp_path):
    shops, instants = events(0)
    (table := table_of(shops, instants)).save(path := tmp_path / "signals.fedfraud")
    loaded = SignalTable.load(path)
    assert path.stat().st_mode & 0o077 == 0
    np.testing.assert_array_equal(*(each.features("shop", shops, instants, 1) for each in (table, loaded)))
    with pytest.raises(FedfraudError, match="of Shop, and the model needs device"):
        Recipe(time="time", signals=("shop", "device")).check(loaded)
