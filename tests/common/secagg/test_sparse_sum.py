"""The table that adds up sparse counts."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedfraud_common.limits import MAX_ROWS
from fedfraud_common.secagg.sparse_sum import HALF_BITS, Counts, decode, encode, words_for

halves = st.sampled_from([0, 1, 2, 3, 2**HALF_BITS - 1]) | st.integers(0, 2**HALF_BITS - 1)
sites = st.lists(
    st.dictionaries(st.tuples(halves, halves), st.integers(1, MAX_ROWS // 4)), min_size=1, max_size=4
)


def counts_of(items):
    return Counts(
        *np.array([(*item, count) for item, count in items.items()], np.int64).reshape(-1, 3).T.copy()
    )


def random_counts(items, seed=0):
    high, low = np.random.default_rng(seed).integers(2**HALF_BITS, size=(2, items))
    return Counts(high, low, low % 3 + 1)


@given(sites, st.integers(0, 2**64 - 1))
def test_the_sum_of_tables_holds_the_sum_of_their_counts(parts, salt):
    words = words_for(sum(map(len, parts)))
    found = decode(sum(encode(counts_of(part), words, salt) for part in parts), salt)
    assert sorted(zip(zip(found.high, found.low, strict=True), found.counts, strict=True)) == sorted(
        sum(map(Counter, parts), Counter()).items()
    )


@pytest.mark.parametrize(("items", "tables"), [(30, 1000), (400, 1000), (5000, 100), (200_000, 1)])
def test_a_table_that_is_as_full_as_it_may_be_can_be_read(items, tables):
    counts = random_counts(items)
    for salt in range(tables):
        assert decode(encode(counts, words_for(items), salt), salt).counts.sum() == counts.counts.sum()


def test_an_overfull_or_altered_table_gives_nothing():
    assert decode(encode(random_counts(3000), words_for(1000), 1), 1) is None
    table = encode(random_counts(100), words_for(100), 1)
    assert decode(table, 2) is None
    for place in range(0, len(table), 7):
        assert decode(table + (np.arange(len(table)) == place), 1) is None
