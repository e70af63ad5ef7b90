import numpy as np
import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedfraud_common.secagg import fixed_point, identity
from fedfraud_common.secagg.masking import NEIGHBOURS, WORD, Masks, digest, neighbours
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.secagg.secret import Secret


def make_masks(count):
    keys = {f"site-{number}": X25519PrivateKey.generate() for number in range(count)}
    publics = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    return {
        name: Masks(name, key, {n: p for n, p in publics.items() if n != name}, b"epoch")
        for name, key in keys.items()
    }


def hidden(masks, name, vector, occasion=b"step", cohort=None):
    return np.frombuffer(
        masks[name].hide(vector.copy(), neighbours(name, cohort or list(masks)), digest(occasion)), WORD
    )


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


@pytest.mark.parametrize(
    ("value", "kept"), [(2.0**30, 2**60), (-(2.0**30), -(2**60)), (np.inf, 2**60), (np.nan, 0)]
)
def test_a_value_that_could_overflow_a_sum_is_clipped(value, kept):
    assert fixed_point.quantise(np.array([1.0, value]), 32, terms=4).tolist() == [2**32, kept]


def test_in_a_large_ring_each_site_has_thirty_neighbours_and_masks_still_cancel():
    masks = make_masks(40)
    assert {len(neighbours(name, list(masks))) for name in masks} == {NEIGHBOURS}
    assert len(neighbours("site-0", list(masks)[:31])) == 30
    assert sum(hidden(masks, name, np.array([1, -2])) for name in masks).tolist() == [40, -80]


def test_occasions_that_differ_only_in_their_last_bit_share_no_mask():
    masks = make_masks(2)
    first, second = (
        masks["site-0"].hide(np.zeros(9, np.int64), ["site-1"], bytes(31) + end) for end in (b"0", b"1")
    )
    assert not set(np.frombuffer(first, WORD)) & set(np.frombuffer(second, WORD))


def test_only_its_addressee_can_read_a_sealed_letter_and_not_as_its_own():
    masks = make_masks(3)
    sealed = masks["site-0"].seal("site-1", b"secret")
    assert b"secret" not in sealed and masks["site-1"].unseal("site-0", sealed) == b"secret"
    for reader, claimed_sender in (("site-2", "site-0"), ("site-0", "site-1")):
        with pytest.raises(InvalidTag):
            masks[reader].unseal(claimed_sender, sealed)


def test_a_secrets_noise_is_gaussian_and_follows_from_its_purpose():
    secret = Secret(bytes(32))
    noise = secret.derive("one").normal(100_001, 3)
    assert stats.kstest(noise, stats.norm(scale=3).cdf).pvalue > 0.01
    assert (noise == secret.derive("one").normal(100_001, 3)).all()
    assert abs(np.corrcoef(noise, secret.derive("two").normal(100_001, 3))[0, 1]) < 0.02
    assert (secret.words_at(np.arange(9))[[7, 2]] == secret.words_at(np.array([7, 2]))).all()


def test_fixed_point_keeps_values():
    values = np.array([-1234.5, 0, 2**-20])
    assert (fixed_point.quantise(values, 32, terms=500) / 2**32 == values).all()


def test_a_signature_holds_for_its_own_key_and_statement_only():
    key, other = identity.new_key(), identity.new_key()
    signature = identity.sign(key, b"statement")
    assert identity.is_signed(identity.public_text(key), b"statement", signature)
    assert not identity.is_signed(identity.public_text(key), b"another", signature)
    assert not identity.is_signed(identity.public_text(other), b"statement", signature)
    assert not identity.is_signed(identity.public_text(key), b"statement", "zz")
