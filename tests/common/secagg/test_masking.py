import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from fedfraud_common.errors import Code, SiteError
from fedfraud_common.secagg import fixed_point, identity
from fedfraud_common.secagg.masking import WORD, Masks, digest
from fedfraud_common.secagg.roster import Roster


def make_masks(count):
    keys = {f"site-{number}": X25519PrivateKey.generate() for number in range(count)}
    publics = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    return {
        name: Masks(name, key, {n: p for n, p in publics.items() if n != name}, b"epoch")
        for name, key in keys.items()
    }


def hidden(masks, name, vector, occasion=b"step", cohort=None):
    return np.frombuffer(masks[name].hide(vector, cohort or list(masks), digest(occasion)), WORD)


@given(st.integers(2, 6), st.sampled_from([1, 7, 32768, 70_001]), st.integers(0, 2**32))
def test_masks_cancel_in_the_total_and_in_no_part_of_it(sites, length, seed):
    masks = make_masks(sites)
    vectors = np.random.default_rng(seed).integers(-(2**59), 2**59, (sites, length))
    sent = np.array([hidden(masks, name, vector) for name, vector in zip(masks, vectors, strict=True)])
    assert (sent.sum(axis=0) == vectors.sum(axis=0)).all()
    assert (sent != vectors).all()
    assert (sent[1:].sum(axis=0) != vectors[1:].sum(axis=0)).all()


def test_a_masked_vector_looks_uniform_and_never_repeats():
    masks, zeros = make_masks(3), np.zeros(50_000, np.int64)
    first, second = (hidden(masks, "site-0", zeros, occasion) for occasion in (b"one", b"two"))
    assert len(np.unique(np.r_[first, second])) == 100_000
    bits = np.unpackbits(first.view(np.uint8)).reshape(-1, 64).mean(axis=0)
    assert np.abs(bits - 0.5).max() < 0.02


def test_masks_cancel_within_a_smaller_cohort():
    masks, cohort = make_masks(6), ["site-1", "site-3", "site-4"]
    assert sum(hidden(masks, name, np.array([5, -2]), cohort=cohort) for name in cohort).tolist() == [15, -6]


@given(st.integers(1, 40), st.integers(3, 7))
def test_groups_are_disjoint_and_large_enough(sites, size):
    roster = Roster(keys={f"s{n}": f"{n:066x}" for n in range(sites)})
    groups = roster.groups(size)
    assert sorted(name for group in groups for name in group) == list(roster.names)
    assert min(map(len, groups)) >= min(size, sites)
    assert roster.is_union_of_groups(groups[0], size)
    assert not roster.is_union_of_groups(groups[0] + groups[0], size)
    assert sites == 1 or not roster.is_union_of_groups(groups[0][1:], size)


@pytest.mark.parametrize("value", [2.0**30, -(2.0**30), np.inf, np.nan])
def test_a_value_that_could_overflow_a_sum_is_refused_with_the_cause(value):
    with pytest.raises(SiteError, match="does not fit a fixed-point sum") as caught:
        fixed_point.quantise(np.array([1.0, value]), 32, terms=3)
    assert caught.value.code is Code.OUT_OF_RANGE


def test_fixed_point_keeps_values():
    values = np.array([-1234.5, 0, 2**-20])
    assert (fixed_point.restore(fixed_point.quantise(values, 32, terms=500), 32) == values).all()


def test_a_signature_holds_for_its_own_key_and_statement_only():
    key, other = identity.new_key(), identity.new_key()
    signature = identity.sign(key, b"statement")
    assert identity.is_signed(identity.public_text(key), b"statement", signature)
    assert not identity.is_signed(identity.public_text(key), b"another", signature)
    assert not identity.is_signed(identity.public_text(other), b"statement", signature)
    assert not identity.is_signed(identity.public_text(key), b"statement", "zz")
