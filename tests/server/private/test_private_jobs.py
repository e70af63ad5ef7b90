"""Jobs with `epsilon`, from start to finish. Their noise is never seeded, so bounds leave room for it."""

import numpy as np
import pytest
from flwr.app import Error, Message
from flwr.serverapp.strategy import FedAvg
from sklearn.metrics import roc_auc_score

import fedfraud
from fedfraud.scoring.model_card import model_card
from fedfraud.simulation import simulate as simulation
from fedfraud_client.gate import Gate
from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.features.schema import Feature, Schema
from fedfraud_common.job import make_job
from fedfraud_common.predictors.logistic import Logistic, coefficient_count
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.messages import Findings, Inspect
from fedfraud_server.private.boost import as_trees
from payment_support import RAW_JOB, by_card, raw_payments
from support import Consortium, RecordingGrid, payments, thirds


@pytest.mark.parametrize(("model", "least"), [("boost", 0.9), ("logistic", 0.9), ("cnn", 0.85)])
def test_a_private_model_learns_and_its_noisy_report_is_near_the_truth(tmp_path, model, least):
    table, test = payments(20_000), payments(20_000, 1)
    result = fedfraud.simulate(table, "fraud", model=model, epsilon=2, sites=3, alert_rate=0.05, out=tmp_path)
    detector = fedfraud.load(tmp_path / "model.fedfraud")
    scores = detector.score(test)["score"]
    assert roc_auc_score(test.fraud, scores) > least
    assert result.metrics.training.roc_auc == pytest.approx(roc_auc_score(test.fraud, scores), abs=0.04)
    assert result.metrics.training_frauds == pytest.approx(table.fraud.sum(), rel=0.1)
    assert scores.mean() == pytest.approx(test.fraud.mean(), rel=0.2)
    assert (scores >= detector.model.threshold).mean() == pytest.approx(0.05, abs=0.02)
    privacy = model_card(detector.model)["Differential privacy"]
    assert all(words in privacy for words in ("ε = 2", "δ = 1e-06", "each row", "1 of the sites"))
    assert privacy.split(",")[0] in (tmp_path / "report.html").read_text()


def test_held_out_rows_are_measured_inside_the_budget():
    metrics = fedfraud.simulate(
        payments(20_000), "fraud", model="logistic", epsilon=4, validation=0.3
    ).metrics
    assert metrics.validation.rows == pytest.approx(6000, rel=0.1) and metrics.validation.roc_auc > 0.85


def test_a_job_by_card_learns_and_a_simulation_keeps_each_card_at_one_site(monkeypatch):
    table = payments(30_000).assign(card=lambda rows: rows.index % 6000 + 1)
    dealt, train = [], simulation.train_in_process
    monkeypatch.setattr(
        simulation,
        "train_in_process",
        lambda job, shares, *rest: dealt.extend(shares.values()) or train(job, shares, *rest),
    )
    result = fedfraud.simulate(
        table, "fraud", entity="card", epsilon=4, trees=40, test=payments(3000, 1).assign(card=9999)
    )
    assert sum(len(np.unique(share.columns["card"][share.rows])) for share in dealt) == 6000
    assert result.metrics.test.roc_auc > 0.88 and result.metrics.training_rows == pytest.approx(
        30_000, rel=0.1
    )
    assert "each card" in model_card(result.model.model)["Differential privacy"]


def test_history_is_learnt_by_card_inside_a_window_and_the_dry_run_keeps_the_last_day(tmp_path):
    table = raw_payments(60_000).drop(columns="shop_id")
    job = {key: value for key, value in RAW_JOB.items() if key not in ("signals", "label_delay")}
    job |= {"model": "logistic", "epsilon": 20, "train_from": "2026-01-11", "train_until": "2026-02-09"}
    consortium = Consortium(tmp_path, by_card(table))
    outcome = consortium.train(**job)
    assert outcome.summary.training_rows == pytest.approx(30_000, rel=0.1)
    assert outcome.model.period == ("2026-01-11", "2026-02-09")
    assert "amount_over_mean_last_month" in outcome.model.encoder.kinds
    inspection = Inspect(job=make_job(job), roster=consortium.roster).pack()
    findings = Findings.unpack(Gate(consortium.sites["bank-a"]).answer([inspection]).body)
    assert findings.last_day is None and not findings.problems


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "forest"}, "cannot cover the model forest; choose from boost, cnn, logistic"),
        ({"model": "graph-boost"}, "the model graph-boost"),
        ({"model": "agnn"}, "the model agnn"),
        ({"model": "tree-merge"}, "the model tree-merge"),
        ({"model": "cnn", "smote_ratio": 0.01}, "`smote_ratio`"),
        ({"model": "cnn", "weighting": "performance"}, "`weighting`"),
        ({"model": "cnn", "strategy": "krum"}, "`strategy`"),
        ({"model": "cnn", "fraction": 0.5}, "`fraction`"),
        ({"model": "cnn", "module": "own"}, "`module`"),
        ({"model": "logistic", "preset": "paper"}, "`preset`"),
        ({"time": "t", "label_delay": 3}, "`label_delay`"),
        ({"time": "t", "entity": "e", "amount": "a", "history": True, "signals": ["merchant"]}, "`signals`"),
        ({"epsilon": 0}, "epsilon"),
        ({"depth": 20}, "`depth` is at most"),
        ({"epsilon": None, "delta": 1e-7}, "need `epsilon`"),
    ],
)
def test_what_cannot_be_covered_is_refused_by_name(settings, words):
    with pytest.raises(FedfraudError, match=words):
        make_job({"label": "fraud", "epsilon": 1} | settings)


def test_a_strategy_and_a_table_that_the_noise_drowns_are_refused():
    with pytest.raises(FedfraudError, match="cannot cover a Flower strategy"):
        fedfraud.simulate(payments(), "fraud", model="cnn", epsilon=1, strategy=FedAvg())
    with pytest.raises(FedfraudError, match="show through the noise"):
        fedfraud.simulate(payments(300), "fraud", epsilon=0.01)


def test_the_linear_start_keeps_its_scores_as_trees():
    random = np.random.default_rng(0)
    schema = Schema(
        features=(
            Feature(column="x", view="number", edges=tuple(np.sinh(np.arange(-16, 17) / 4)), has_gaps=True),
            Feature(column="c", view="category", buckets=(4, 5, 6)),
            Feature(column="t", view="hour", edges=(6, 12)),
        )
    )
    numbers = np.where(random.random(500) < 0.1, np.nan, random.normal(0, 3, 500))
    values = [
        each.astype(np.float32)
        for each in (numbers, random.integers(4, size=500), random.integers(24, size=500))
    ]
    linear = Logistic(parameters=np.r_[1, random.normal(size=coefficient_count(schema) - 1)])
    np.testing.assert_allclose(
        as_trees(schema, linear).margins(schema, values), linear.margins(schema, values), atol=0.126
    )


def failing_at(sums, failure):
    class FailingGrid(RecordingGrid):
        """Loses bank-a's answer to those sums, which the sites have by then paid for."""

        count = 0

        def send_and_receive(self, messages, *, timeout=None):
            requests = {message.metadata.dst_node_id: message for message in messages}
            replies = list(super().send_and_receive(requests.values(), timeout=timeout))
            is_sum = len(flower.parts_of(next(iter(requests.values())))) > 1
            self.count += is_sum
            return failure(replies, requests) if is_sum and self.count in sums else replies

    return FailingGrid


def spent_share(consortium, epsilon):
    rho = make_job({"label": "fraud", "epsilon": epsilon}).rho
    return max(site.ledger.periods()[-1].rho for site in consortium.sites.values()) / rho


def test_answers_that_are_lost_are_paid_for_again_within_the_jobs_epsilon(tmp_path):
    def lost(replies, requests):
        return [Message(Error(int(Code.BEHIND)), reply_to=next(iter(requests.values())))]

    consortium = Consortium(tmp_path, thirds(payments(9000)), budget=4)
    summary = consortium.train(failing_at({2, 12, 13}, lost), model="logistic", epsilon=4, rounds=10).summary
    charges = consortium.sites["bank-a"].ledger.periods()[0].charges
    assert sum(charge.question == "private-sum-gradients" for charge in charges) == 12
    assert 0.96 < spent_share(consortium, 4) <= 1 and summary.training.roc_auc > 0.85


def test_a_job_resumes_from_its_noisy_totals_and_pays_only_for_what_it_asks_again(tmp_path):
    def crash(replies, requests):
        raise KeyboardInterrupt

    consortium = Consortium(tmp_path, thirds(payments(9000)), budget=4)
    job = {"job_id": "job", "checkpoint": tmp_path / "checkpoint", "epsilon": 4, "trees": 60}
    with pytest.raises(KeyboardInterrupt):
        consortium.train(failing_at({35}, crash), **job)
    assert spent_share(consortium, 4) > 0.15
    assert consortium.train(**job).summary.training.roc_auc > 0.85
    charges = consortium.sites["bank-a"].ledger.periods()[0].charges
    assert sum(charge.question == "private-count-labels" for charge in charges) == 1
    assert 0.96 < spent_share(consortium, 4) <= 1


def test_too_few_cards_for_the_noise_are_refused_with_what_to_do():
    table = payments(600).assign(card=np.arange(600) % 30)
    # About once in 500 runs the noise passes for cards, and the next count finds nothing.
    with pytest.raises(FedfraudError, match=r"(too few cards|no column's values).*; raise `epsilon`"):
        fedfraud.simulate(table, "fraud", entity="card", epsilon=0.01, sites=3)
