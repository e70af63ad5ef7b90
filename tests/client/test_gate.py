"""What a site refuses, and what it records."""

import hashlib

import numpy as np
import pytest

from fedfraud_client.gate import Gate, Refusal, Reply, Suspended
from fedfraud_client.training.workspace import Workspace
from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import Input
from fedfraud_common.job import make_job
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.layout import Scope
from fedfraud_common.protocol.messages import Greet, Link, Offer, Open, Sealed, Step, Unseal
from fedfraud_common.protocol.questions import (
    CountCells,
    CountRows,
    GrowLocalTrees,
    NewtonTerms,
    SplitRows,
)
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.service.job_queue import new_job_id
from support import Consortium, payments, run, thirds

KINDS = {"fraud": Kind.LABEL, "amount": Kind.NUMBER}


class Conversation:
    """A coordinator that says whatever the test tells it to."""

    def __init__(self, consortium, kinds=KINDS, **settings):
        self.gates = {name: Gate(site) for name, site in consortium.sites.items()}
        self.opening = Open(
            job_id=new_job_id(),
            job=make_job({"label": "fraud", **settings}),
            roster=consortium.roster,
            session="0" * 64,
            nonce="0" * 64,
        )
        self.keys = {name: Offer.unpack(self.say(self.opening, to=name).body).key for name in self.gates}
        if kinds:
            link = Link(keys=self.keys, kinds=kinds)
            sent = {name: Sealed.unpack(self.say(link, to=name).body).letters for name in self.gates}
            for name in self.gates:
                self.say(Unseal(letters={peer: sent[peer][name] for peer in sent if peer != name}), to=name)

    def say(self, *records, to="bank-a"):
        return self.gates[to].answer([record.pack() for record in records])


@pytest.fixture
def six(tmp_path):
    return Consortium(
        tmp_path, [payments(60, seed).assign(card_number=4111111111111111) for seed in range(6)]
    )


def step(number=1, cohort=None):
    return Step(number=number, cohort=cohort and tuple(f"bank-{letter}" for letter in cohort))


def test_a_step_is_answered_once(six):
    talk = Conversation(six)
    assert talk.say(step(5), CountRows()).kind == "masked sum"
    assert talk.say(step(5), CountRows()) == Refusal(Code.STEP_REUSED)
    assert talk.say(step(6), CountRows()) == Refusal(Code.BEHIND)


@pytest.mark.parametrize(
    ("cohort", "code"),
    [
        ("ac", Code.COHORT_TOO_SMALL),
        ("abc", Code.COHORT_CUTS_GROUP),
        ("abcde", Code.COHORT_CUTS_GROUP),
        ("aaa", Code.COHORT_CUTS_GROUP),
    ],
)
def test_a_cohort_must_be_whole_groups(six, cohort, code):
    assert Conversation(six).say(step(cohort=cohort), CountRows()) == Refusal(code)


def test_part_of_the_roster_may_only_train_and_only_in_the_sites_own_groups(six):
    assert Conversation(six).say(step(cohort="ace"), CountRows()) == Refusal(Code.COHORT_CUTS_GROUP)
    for name in "gh":
        six.add(f"bank-{name}", payments(60))
    for site in six.sites.values():
        (site.path / "roster.toml").unlink(missing_ok=True)
    job = {"model": "logistic", "solver": "average", "fraction": 0.5, "rounds": 2}
    assert six.train(**job).summary.sites == 8
    with pytest.raises(FedfraudError, match="group_size"):
        six.train(group_size=4, **job)


def test_a_job_may_group_rows_only_by_a_key_whether_or_not_another_column_exists(tmp_path):
    consortium = Consortium(tmp_path, thirds(payments(300).assign(zip=10115)))
    for entity in ("zip", "nothing"):
        with pytest.raises(FedfraudError, match="does not list it under `keys`"):
            consortium.train(entity=entity)
        assert len(consortium.grid.exchanges) == 6


def test_groups_must_be_as_large_as_the_sites_own_minimum(tmp_path):
    nine = Consortium(tmp_path, [payments(60, seed) for seed in range(9)], min_cohort=4)
    assert Conversation(nine).say(step(cohort="adgbeh"), CountRows()) == Refusal(Code.COHORT_TOO_SMALL)


def test_a_masking_key_must_be_signed_by_its_owner_for_this_job(six):
    earlier, talk = Conversation(six, seed=1), Conversation(six)
    for forged in (talk.keys["bank-c"], earlier.keys["bank-b"]):
        own = Offer.unpack(talk.say(talk.opening).body).key
        assert talk.say(Link(keys=talk.keys | {"bank-a": own, "bank-b": forged}, kinds=KINDS)) == Refusal(
            Code.FORGED_KEY
        )


def test_the_check_word_shows_that_one_site_was_told_something_else(six):
    def total(odd_one):
        talk = Conversation(six)
        replies = (
            talk.say(step(), odd_one if name == "bank-a" else SplitRows(), CountRows(), to=name)
            for name in six.sites
        )
        words = sum(np.frombuffer(reply.body, np.int64) for reply in replies)
        return CountRows().layout(Scope(talk.opening.job, 6)).decode(words, 6)

    assert total(SplitRows())["rows"].sum() == pytest.approx(360, abs=20)
    with pytest.raises(FedfraudError, match="masks have not cancelled"):
        total(SplitRows(share=0.5))


def test_an_answer_that_does_not_fit_its_layout_stays_at_the_site(six, monkeypatch):
    monkeypatch.setattr(Workspace, "answer", lambda self, question: {"rows": np.arange(5)})
    assert Conversation(six).say(step(), CountRows()) == Refusal(Code.INTERNAL)


def test_the_sites_secret_takes_every_sites_own_part(six):
    for spoil in (
        lambda letters: letters.pop("bank-b"),
        lambda letters: letters.update({"bank-b": "0" * 96}),
    ):
        talk = Conversation(six, kinds=None)
        link = Link(keys=talk.keys, kinds=KINDS)
        sent = {name: Sealed.unpack(talk.say(link, to=name).body).letters for name in six.sites}
        spoil(letters := {peer: sent[peer]["bank-a"] for peer in sent if peer != "bank-a"})
        assert talk.say(Unseal(letters=letters)) == Refusal(Code.FORGED_KEY)


def test_an_unlisted_column_is_neither_named_nor_read(six):
    talk = Conversation(six, entity="card_number")
    assert b"card_number" not in talk.say(talk.opening).body
    talk = Conversation(six, kinds=None)
    assert talk.say(Link(keys=talk.keys, kinds=KINDS | {"card_number": Kind.NUMBER})) == Refusal(
        Code.UNLISTED_COLUMN
    )
    count = CountCells(
        inputs=(Input(column="card_number", view="number"),), starts=(np.zeros(1, np.int64),), level=1
    )
    assert Conversation(six, entity="card_number").say(step(), count) == Refusal(Code.BAD_MESSAGE)


def test_a_question_out_of_turn_or_undecodable_is_refused(six):
    assert Conversation(six).say(step(), GrowLocalTrees(round=1, count=1)) == Refusal(Code.BAD_MESSAGE)
    for parts in ([], [b"\x80\x04pickle"]):
        assert Gate(six.sites["bank-a"]).answer(parts) == Refusal(Code.BAD_MESSAGE)


def test_a_suspended_job_keeps_its_key_and_its_used_steps_together(six):
    talk = Conversation(six)
    talk.say(step(1), CountRows())
    packed = talk.gates["bank-a"].suspend().pack()
    expected = talk.say(step(2), CountRows())
    assert isinstance(expected, Reply)
    for number, reply in ((2, expected), (1, Refusal(Code.STEP_REUSED))):
        talk.gates["bank-a"] = Gate(six.sites["bank-a"], Suspended.unpack(packed))
        assert talk.say(step(number), CountRows()) == reply


@pytest.mark.parametrize(
    ("policy", "job", "words"),
    [
        ({"min_cohort": 4}, {}, "min_cohort"),
        ({"models": ["cnn"]}, {}, "does not allow this model"),
        ({}, {"model": "forest-merge"}, "--allow local-trees"),
        ({}, {"model": "tree-merge"}, "--allow local-trees"),
        ({}, {"model": "cnn", "strategy": "fedmedian"}, "--allow unmasked-updates"),
    ],
)
def test_the_policy_refuses_a_job_before_anything_leaves(tmp_path, policy, job, words):
    consortium = Consortium(tmp_path, thirds(payments(300)), **policy)
    with pytest.raises(FedfraudError, match=f"bank-a, bank-b, bank-c: .*{words}"):
        consortium.train(**job)
    assert all(reply.has_error() or flower.parts_of(reply) == [b""] for _, reply in consortium.grid.exchanges)


def test_two_sites_need_both_to_lower_their_minimum(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    with pytest.raises(FedfraudError, match="min_cohort"):
        Consortium(tmp_path / "a", thirds(payments())[:2]).train()
    assert Consortium(tmp_path / "b", thirds(payments())[:2], min_cohort=2).train().summary.sites == 2


def test_a_changed_roster_waits_for_trust(tmp_path):
    consortium = Consortium(tmp_path, thirds(payments()))
    consortium.train()
    consortium.add("bank-d", payments(500, 1))
    with pytest.raises(FedfraudError, match=r"bank-a, bank-b, bank-c: .*client trust"):
        consortium.train()
    assert "bank-d joins with key" in run("client", "trust", tmp_path / "bank-a", ok=False)
    assert all(site.trust(consortium.roster.fingerprint) for site in consortium.sites.values())
    assert consortium.train().summary.sites == 4

    swapped = Roster(keys=consortium.roster.keys | {"bank-b": identity.public_text(identity.new_key())})
    Gate(site := consortium.sites["bank-a"]).answer([Greet(roster=swapped).pack()])
    assert site.enrolment.roster() == consortium.roster
    assert "bank-b has a new key" in site.enrolment.proposed().changes_from(consortium.roster)[0]


def test_the_audit_log_holds_every_reply_and_shows_tampering(tmp_path):
    consortium = Consortium(tmp_path, thirds(payments()))
    consortium.train()
    site, node = consortium.sites["bank-a"], flower.node_id("bank-a")
    sent = [
        flower.parts_of(reply)[0]
        for _, reply in consortium.grid.exchanges
        if reply.metadata.src_node_id == node
    ]
    entries = [entry for entry, _ in site.audit.verified()]
    assert [(e.reply_bytes, e.reply_sha256) for e in entries] == [
        (len(body), hashlib.sha256(body).hexdigest()) for body in sent
    ]
    assert {entry.reply for entry in entries} == {
        "offer",
        "sealed parts",
        "the trees",
        "masked sum",
        "nothing",
        "receipt",
    }
    assert f"The chain of {len(sent)} entries is whole" in run("client", "audit", site.path)

    lines = (site.path / "audit.jsonl").read_text().splitlines(keepends=True)
    for tampered in (
        lines[:3] + lines[4:],
        [*lines[:3], lines[3].replace("masked sum", "nothing"), *lines[4:]],
    ):
        (site.path / "audit.jsonl").write_text("".join(tampered))
        with pytest.raises(FedfraudError, match="was changed or cut"):
            list(site.audit.verified())


def test_nothing_leaves_that_cannot_be_recorded(six):
    talk = Conversation(six)
    (log := six.sites["bank-a"].path / "audit.jsonl").unlink()
    log.mkdir()
    assert talk.say(step(), CountRows()) == Refusal(Code.FILE_SYSTEM)


@pytest.mark.parametrize("starts", [[], [1], [0, 0], [1 << 26, 0], [-1 << 26], [1 << 32]])
def test_only_aligned_and_disjoint_cells_are_counted(starts):
    with pytest.raises(ValueError, match="cells"):
        CountCells(
            inputs=(Input(column="amount", view="number"),), starts=(np.array(starts, np.int64),), level=2
        )


def test_a_sum_past_the_limit_is_refused_before_it_is_worked_out():
    with pytest.raises(FedfraudError, match="the limit is 4,194,304"):
        NewtonTerms(coefficients=np.zeros(3001)).layout(Scope(make_job({"label": "fraud"}), 3))
