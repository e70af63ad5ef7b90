"""Whom a site masks with, in a federation too large for all pairs."""

import numpy as np
import pytest

from fedfraud_client.key_epoch import Epoch
from fedfraud_common.features.columns import Kind
from fedfraud_common.protocol.messages import Link
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import NEIGHBOURS, WORD, Masks, digest
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.secagg.secret import Secret

NAMES = [f"site-{number}" for number in range(39)]


@pytest.fixture(scope="module")
def epochs():
    signers = {name: identity.new_key() for name in NAMES}
    roster = Roster(keys={name: identity.public_text(key) for name, key in signers.items()})
    epochs = {name: Epoch(name, key, roster, b"opening") for name, key in signers.items()}
    link = Link(keys={name: epoch.key for name, epoch in epochs.items()}, kinds={"fraud": Kind.LABEL})
    sent = {name: epoch.link(link, Secret(digest(name.encode()))) for name, epoch in epochs.items()}
    for name, epoch in epochs.items():
        epoch.unseal({peer: sent[peer][name] for peer in NAMES if peer != name})
    return epochs


@pytest.mark.parametrize(("cohort", "peers"), [(None, NEIGHBOURS), (NAMES[:36], 35)])
def test_a_cohort_that_the_coordinator_picks_masks_in_all_pairs(epochs, monkeypatch, cohort, peers):
    counts, hide = set(), Masks.hide

    def counting(masks, words, others, occasion):
        counts.add(len(others))
        return hide(masks, words, others, occasion)

    monkeypatch.setattr(Masks, "hide", counting)
    sent = [epochs[name].hide(np.ones(1, np.int64), cohort, b"step") for name in cohort or NAMES]
    assert np.frombuffer(b"".join(sent), WORD).sum() == len(sent)
    assert counts == {peers}
