"""What a coordinator gets if it reads every total of a job, or picks its own questions."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import fedfraud
from fedfraud_client.gate import Gate
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.transport.app import client_app
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind, category_bucket
from fedfraud_common.features.schema import Feature, Input, Schema
from fedfraud_common.job import make_job
from fedfraud_common.metrics.curves import sigmoid
from fedfraud_common.predictors.logistic import Logistic
from fedfraud_common.predictors.tree_nodes import Leaf, Split, flattened
from fedfraud_common.protocol import category_votes, flower
from fedfraud_common.protocol.bins import CountBins
from fedfraud_common.protocol.candidates import (
    CountHashes,
    KeepTrees,
    Plan,
    StartGrowing,
    SumCandidates,
    Verdicts,
)
from fedfraud_common.protocol.category_votes import UseCategories, VoteOnCategories
from fedfraud_common.protocol.questions import (
    COUNT_NOISE,
    CountCells,
    CountRows,
    CountScores,
    ErrorProducts,
    KeepPredictor,
    NewtonTerms,
    SplitRows,
    SumEffects,
    SumLosses,
    Totals,
    UseSchema,
    Vouch,
)
from fedfraud_common.secagg import identity
from fedfraud_server.grids.in_process import InProcessGrid
from fedfraud_server.preparation.prepare import prepare
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation
from fedfraud_server.service.job_queue import new_job_id
from support import Consortium, payments, thirds

REFUSED, TOO_OFTEN = "could not understand a request", "refused to answer a step twice"
OWN_TREE = flattened([Split(0, 4, Leaf(0), Leaf(1))])
AMOUNT = Input(column="amount", view="number")
WHOLE_GRID = np.zeros(1, np.int64)


@contextmanager
def opened(consortium, kinds=None, **settings):
    """A job that is prepared as usual; or, given `kinds`, one in which only the keys are exchanged."""
    job = make_job({"label": "fraud", **settings})
    gates = {flower.node_id(name): Gate(site) for name, site in consortium.sites.items()}
    with InProcessGrid(client_app(lambda context: gates[context.node_id]), gates) as grid:
        federation = Federation(grid, new_job_id(), job, consortium.roster, Progress())
        if kinds:
            federation.use_columns({"fraud": Kind.LABEL, **kinds})
        else:
            prepare(federation, job, Progress())
        yield federation


@pytest.fixture
def banks(tmp_path):
    return Consortium(tmp_path, thirds(payments()))


@pytest.fixture
def totals(monkeypatch):
    """Every question that the coordinator asks, with the total that it gets."""
    seen, add_up = [], Federation.sum

    def recording(self, question, cohort=None):
        seen.append((question, add_up(self, question, cohort)))
        return seen[-1][1]

    monkeypatch.setattr(Federation, "sum", recording)
    return seen


@pytest.mark.parametrize("noisy", [True, False], ids=["product", "control"])
def test_a_lone_rows_gradient_cannot_be_read_off_or_joined_on(banks, totals, monkeypatch, noisy):
    if not noisy:
        monkeypatch.setattr(type(banks.sites["bank-a"]), "noise_share", lambda self, roster: 0)
    model = banks.train(trees=8, depth=7, cuts=16, small_gradient=0, min_weight=0).model
    plan, fitted = Plan.of(model.job.to_job(), model.encoder, 3), sigmoid(np.array(model.predictor.base))
    lone = np.concatenate(
        [
            total["gradients"][:, :-1][total["rows"] % 2**plan.count_bits == 1]
            for question, total in totals
            if isinstance(question, SumCandidates)
        ]
    )
    exact = np.isclose(lone[:, None], [fitted, fitted - 1], atol=1e-5).any(axis=1)
    assert len(lone) > 30
    if noisy:
        assert not exact.any() and len(np.unique(lone)) == len(lone) and 0.75 < lone.std() < 1.35
    else:
        assert exact.all()


def test_a_candidates_place_says_nothing_of_its_column_or_its_side(tmp_path, totals):
    """Only `risk` matters here, so in a list in any fixed order its candidates would always win."""
    table = payments(6000).assign(fraud=lambda rows: (rows.risk > 0.5).astype(int))
    Consortium(tmp_path, thirds(table)).train(
        trees=160, depth=1, column_share=1, learning_rate=0.001, patience=0
    )
    asked = [total["gradients"] for question, total in totals if isinstance(question, SumCandidates)]
    gradients = np.concatenate(asked)
    strength = gradients[:, :-1] - gradients[:, -1:] / 2
    best = np.abs(strength).argmax(axis=1)
    assert np.bincount(best, minlength=strength.shape[1]).max() < 20
    assert 0.35 < (strength[np.arange(len(best)), best] > 0).mean() < 0.65


@pytest.mark.parametrize("model", ["boost", "forest", "logistic", "cnn"])
def test_scores_are_counted_once_so_no_payment_can_be_followed_from_round_to_round(banks, totals, model):
    banks.train(model=model)
    assert [total["rows"].shape for question, total in totals if isinstance(question, CountScores)] == [
        (2, 512)
    ]


def test_a_second_count_of_scores_is_refused(banks):
    with opened(banks, model="logistic") as federation:
        size = sum(federation.scope.agreed.dense_widths) + 1
        federation.tell(KeepPredictor(predictor=Logistic(parameters=np.ones(size))))
        assert federation.sum(CountScores(rows="validation"))["rows"].sum() > 300
        with pytest.raises(FedfraudError, match=TOO_OFTEN):
            federation.sum(CountScores(rows="training"))


@pytest.fixture
def currencies(tmp_path):
    tables = thirds(payments())
    return Consortium(
        tmp_path,
        [table.assign(currency=own) for table, own in zip(tables, ("EUR", "EUR", "GBP"), strict=True)],
    )


def test_a_value_of_one_or_two_sites_is_never_counted(currencies, totals):
    assert "currency" not in currencies.train().model.encoder.kinds
    votes = [question for question, _ in totals if isinstance(question, VoteOnCategories)]
    assert [question.level for question in votes if "currency" in question.columns] == [1]


def test_a_guessed_value_of_one_or_two_sites_looks_like_one_of_none_and_cannot_be_proven(currencies):
    buckets = np.sort([category_bucket(value) for value in ("EUR", "GBP", "held by no one")]).astype(np.int64)
    with opened(currencies, {"currency": Kind.CATEGORY}) as federation:
        question = VoteOnCategories(columns=("currency",), prefixes=(buckets >> 4,), level=4)
        ballots = federation.sum(question)["ballots"].reshape(3, 16, 3)[np.arange(3), buckets & 15]
        residues = ballots % (2**31 - 1)
        assert ((residues == 0).sum(axis=1) == 1).all() and residues[residues > 0].min() > 10**6
        forged = category_votes.proofs_of(np.where(residues, residues, 1))
        federation.tell(UseCategories(columns=("currency",), buckets=(buckets,), proofs=(forged,)))
        with pytest.raises(FedfraudError, match=REFUSED):
            federation.sum(CountRows())
    with opened(currencies, {"currency": Kind.CATEGORY}) as federation:
        coded = Feature(column="currency", view="category", buckets=(category_bucket("GBP"),))
        with pytest.raises(FedfraudError, match=REFUSED):
            federation.sum(CountBins(proposed=Schema(features=(coded,))))


@pytest.mark.parametrize(("entity", "shows"), [({"entity": "card_number"}, False), ({}, True)])
def test_one_cards_credit_limit_is_no_bin_edge(tmp_path, entity, shows):
    cards = np.random.default_rng(0).permutation(9000) % 180
    table = payments(9000).assign(
        card_number=4111111111110000 + cards, limit=np.where(cards, cards % 3 + 1, 77) * 1000
    )
    model = (
        Consortium(tmp_path, [table[cards % 3 == n] for n in range(3)])
        .train(trees=1, validation=0, **entity)
        .model
    )
    (limit,) = (feature for feature in model.encoder.features if feature.column == "limit")
    assert {2000, 3000} <= set(limit.edges) and (max(limit.edges) > 10_000) == shows


@pytest.mark.parametrize("model", ["boost", "forest", "tree"])
@pytest.mark.parametrize(
    ("facts", "question"),
    [
        ([], SumLosses(predictor=OWN_TREE)),
        ([], ErrorProducts(trees=OWN_TREE, rows="training")),
        ([], NewtonTerms(coefficients=np.zeros(3))),
        ([], CountScores(rows="validation")),
        ([KeepPredictor(predictor=OWN_TREE)], SumEffects(rows="validation")),
        ([KeepTrees(count=1)], CountScores(rows="validation")),
    ],
    ids=["losses", "errors", "newton", "scores", "effects", "trees not yet grown"],
)
def test_a_site_that_grows_trees_applies_no_predictor_of_the_coordinators(tmp_path, model, facts, question):
    with opened(Consortium(tmp_path, thirds(payments(600))), model=model) as federation:
        for fact in facts:
            federation.tell(fact)
        with pytest.raises(FedfraudError, match=REFUSED):
            federation.sum(question)


@pytest.mark.parametrize("trick", [None, "few rows", "edited count", "another's proof", "too deep"])
def test_a_split_must_be_shown_to_leave_ten_rows_a_side(tmp_path, trick):
    table = payments(900).assign(rare=lambda rows: np.where(np.arange(900) < 40, 1 + rows.risk.abs(), 0))
    with opened(Consortium(tmp_path, thirds(table)), model="tree", depth=2, validation=0) as federation:
        plan = Plan.of(federation.scope.job, federation.scope.agreed, 3)

        def choose(wanted, grows, edit=lambda words, place: words[place]):
            words = federation.sum(SumCandidates(nodes=1, slots=plan.slots))["rows"][0]
            place = np.flatnonzero(wanted(plan.smaller_side(words)))[0]
            told = {"values": np.full((1, 2), 7.0), "grows": np.array([grows], np.uint8)}
            federation.tell(Verdicts(places=np.array([place]), proofs=np.array([edit(words, place)]), **told))

        federation.tell(StartGrowing(sampled=False))
        choose(lambda rows: rows == 30, [1, 0])
        tricks = {
            None: (lambda rows: rows >= 10, [0, 0]),
            "few rows": (lambda rows: rows < 10, [0, 0]),
            "edited count": (lambda rows: rows < 10, [0, 0], lambda w, p: w[p] | 16 | 16 << plan.count_bits),
            "another's proof": (
                lambda rows: rows < 10,
                [0, 0],
                lambda w, p: w[plan.smaller_side(w).argmax()],
            ),
            "too deep": (lambda rows: rows >= 10, [1, 1]),
        }
        choose(*tricks[trick])
        federation.tell(KeepTrees(count=1))
        if trick is None:
            assert federation.fetch_trees().value.max() == 1
        else:
            with pytest.raises(FedfraudError, match=REFUSED):
                federation.fetch_trees()


def test_counts_under_two_splits_cannot_be_subtracted_and_a_repeat_has_the_same_noise(banks):
    question = CountCells(inputs=(AMOUNT,), starts=(WHOLE_GRID,), level=1)
    with opened(banks, {"amount": Kind.NUMBER}) as federation:
        counts = federation.sum(question)["cards"]
        assert np.std(counts[counts < 20]) == pytest.approx(COUNT_NOISE, rel=0.3)
        assert (federation.sum(question)["cards"] == counts).all()
        federation.tell(SplitRows(share=0.01))
        with pytest.raises(FedfraudError, match=TOO_OFTEN):
            federation.sum(question)
    with opened(banks, {"amount": Kind.NUMBER}) as federation:
        assert (federation.sum(question)["cards"] == counts).all()


def test_no_value_makes_a_site_refuse_and_so_name_itself(tmp_path):
    tables = thirds(payments())
    tables[0].loc[0, "amount"] = 1e38
    with opened(Consortium(tmp_path, tables), model="logistic") as federation:
        size = sum(federation.scope.agreed.dense_widths) + 1
        assert np.isfinite(federation.sum(NewtonTerms(coefficients=np.full(size, 1e200)))["loss"])
        federation.tell(KeepPredictor(predictor=Logistic(parameters=np.full(size, 1e200))))
        assert np.abs(federation.sum(SumEffects(rows="validation"))["effects"]).max() < 8 * len(payments())


def test_which_cards_validate_depends_on_a_secret_of_their_site(tmp_path, monkeypatch):
    held_out, split = [], LabelledColumns.split

    def noting(self, *arguments):
        split(self, *arguments)
        held_out.append(self.validation)

    monkeypatch.setattr(LabelledColumns, "split", noting)
    table = payments().assign(card_number=4111111111110000 + np.arange(3000) // 3)
    banks = Consortium(tmp_path, [table] * 3)
    with opened(banks, {"amount": Kind.NUMBER}, entity="card_number") as federation:
        federation.tell(SplitRows(share=0.5))
        federation.sum(CountRows())
    assert len({identity.public_text(site.key) for site in banks.sites.values()}) == len(held_out) == 3
    assert np.abs(np.corrcoef(held_out) - np.eye(3)).max() < 0.15
    assert (pd.Series(held_out[0]).groupby(table.card_number).nunique() == 1).all()


def test_padding_a_question_buys_no_fresh_noise(banks, monkeypatch):
    with opened(banks) as federation:
        federation.tell(StartGrowing(sampled=False))
        question = SumCandidates(
            nodes=16, slots=Plan.of(federation.scope.job, federation.scope.agreed, 3).slots
        )
        first, ask = federation.sum(question)["gradients"], federation._ask
        padded = safetensors.numpy.save(safetensors.numpy.load(question.pack()) | {"unused": np.zeros(1)})
        monkeypatch.setattr(federation, "_ask", lambda packed, cohort: ask(padded, cohort))
        assert (federation.sum(question)["gradients"] == first).all()


def test_a_large_min_leaf_shows_no_small_sites_count_and_is_still_about_kept(tmp_path, totals):
    table = payments(6000)
    model = (
        Consortium(tmp_path, [table[:137], table[137:3000], table[3000:]])
        .train(model="tree", min_leaf=300, validation=0)
        .model
    )
    plan = Plan.of(model.job.to_job(), model.encoder, 3)
    words = np.concatenate(
        [total["rows"] for question, total in totals if isinstance(question, SumCandidates)]
    )
    assert (words % 2**plan.count_bits).max() <= 30
    assert fedfraud.Detector(model).score(table).score.value_counts().min() > 150


def train_on(federation, split, proposed, agreed=None):
    """Prepare as a coordinator would that chooses the split and the bins itself."""
    federation.tell(split)
    totals = Totals.of(federation.sum(CountRows()), split)
    question = CountBins(proposed=Schema(features=(proposed,)))
    firm = [feature for feature, _ in question.firm_features(federation.sum(question))]
    schema = Schema(features=(agreed or firm[0],))
    federation.tell(UseSchema(agreed=schema, rows=max(totals.rows, 1), frauds=max(totals.frauds, 1)))
    federation.sum(CountHashes())
    return schema.features[0]


def test_edges_around_one_known_amount_are_merged_away_and_cannot_be_insisted_on(banks):
    known = np.float32(payments().amount[0])
    edges = sorted(map(float, (20, known, np.nextafter(known, np.float32(np.inf)), 200)))
    proposed = Feature(column="amount", view="number", edges=edges)
    with opened(banks, {"amount": Kind.NUMBER}) as federation:
        firm = train_on(federation, SplitRows(), proposed)
        assert (
            np.bincount(np.searchsorted(firm.edges, payments().amount.astype(np.float32), "right")).min() > 10
        )
    with opened(banks, {"amount": Kind.NUMBER}) as federation, pytest.raises(FedfraudError, match=REFUSED):
        train_on(federation, SplitRows(), proposed, agreed=proposed)


def test_a_numeric_time_is_trained_on_as_it_was_counted_so_no_edge_parts_one_moment_off(
    tmp_path, monkeypatch
):
    table, sizes, encode = payments().assign(time=np.arange(3000) / 100), [], LabelledColumns.encode
    proposed = Feature(column="time", view="number", edges=(10.999, 11.001))

    def noting(self, schema, salt):
        training, *rest = encode(self, schema, salt)
        sizes.append(np.bincount(schema.bins(training.values)[0], minlength=4))
        return training, *rest

    monkeypatch.setattr(LabelledColumns, "encode", noting)
    with opened(Consortium(tmp_path, thirds(table)), {"time": Kind.NUMBER}, time="time") as federation:
        train_on(federation, SplitRows(), proposed)
    assert sum(sizes).tolist() == [0, 1100, 100, 1800]


@pytest.mark.parametrize("split", [{"validate_during": (7, 8)}, {"train_from": 7, "train_before": 8}])
def test_no_job_trains_or_validates_on_one_chosen_row(tmp_path, split):
    banks = Consortium(tmp_path, thirds(payments().assign(time=np.arange(3000) % 2999)))
    feature = Feature(column="amount", view="number", edges=(50,))
    with (
        opened(banks, {"amount": Kind.NUMBER, "time": Kind.NUMBER}, time="time") as federation,
        pytest.raises(FedfraudError, match=REFUSED),
    ):
        train_on(federation, SplitRows(**split), feature, agreed=feature)


def test_a_changed_total_is_not_believed(banks, monkeypatch):
    with opened(banks, {"amount": Kind.NUMBER}) as federation:
        tell = federation.tell
        more = np.array([0, 100 << 12, 0, 0, 0, 0])
        monkeypatch.setattr(
            federation, "tell", lambda fact: tell(Vouch(question=fact.question, total=fact.total + more))
        )
        federation.sum(CountRows())
        with pytest.raises(FedfraudError, match=REFUSED):
            federation.sum(CountCells(inputs=(AMOUNT,), starts=(WHOLE_GRID,), level=1))


@pytest.mark.parametrize(
    ("kinds", "job"),
    [
        ({"amount": Kind.NUMBER, "AMOUNT_": Kind.NUMBER}, {}),
        ({"amount": Kind.NUMBER}, {"ignore": ["amount"]}),
    ],
    ids=["two spellings", "ignored"],
)
def test_a_column_is_read_once_and_only_as_the_job_says(banks, kinds, job):
    with (
        opened(banks, kinds, **job) as federation,
        pytest.raises(FedfraudError, match="bank-a, bank-b, bank-c"),
    ):
        federation.sum(CountRows())
