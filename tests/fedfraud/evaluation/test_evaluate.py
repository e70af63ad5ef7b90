"""`evaluate` and `calibrate`."""

import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss

import fedfraud
from fedfraud.evaluation.bootstrap import contrast
from fedfraud.evaluation.calibrate import calibrate
from fedfraud.evaluation.evaluate import evaluate
from fedfraud.scoring.model_name import named
from fedfraud_client.data.source import Reading, SiteData
from fedfraud_common.errors import FedfraudError
from support import payments, run


def with_cards(rows, seed):
    return payments(rows, seed).assign(card=np.random.default_rng(seed).integers(1, 300, rows))


def source(table):
    return SiteData(table, None, Reading())


@pytest.fixture(scope="module")
def detector():
    return fedfraud.simulate(
        with_cards(12_000, 0), "fraud", entity="card", time="time", amount="amount"
    ).model


def test_the_figures_equal_plain_arithmetic(detector):
    table = with_cards(6000, 1)
    found, table = (
        evaluate(named(detector.model), source(table), top_cards=5),
        table.join(detector.score(table)),
    )
    lost = table.amount * table.fraud
    assert found.metrics.average_precision == pytest.approx(average_precision_score(table.fraud, table.score))
    assert found.value_caught == pytest.approx(lost[table.alert == 1].sum() / lost.sum())
    assert found.brier_score == pytest.approx(brier_score_loss(table.fraud, table.score))
    for budget in found.budgets:
        top = table.nlargest(budget.alerts, "score")
        assert 0.8 * budget.alert_rate * 6000 <= budget.alerts <= budget.alert_rate * 6000
        assert (budget.precision, budget.value_caught) == pytest.approx(
            (top.fraud.mean(), lost[top.index].sum() / lost.sum())
        )
    caught, days = set(), table.groupby(table.time.dt.date)
    for _, day in days:  # The Handbook's own loop.
        cards = day[~day.card.isin(caught)].groupby("card")[["score", "fraud"]].max()
        caught |= set(cards.nlargest(5, "score").query("fraud == 1").index)
    assert found.card_precision == pytest.approx(len(caught) / 5 / len(days), abs=0.005)  # Ties.
    assert max(abs(band.expected - band.observed) for band in found.calibration) < 0.1
    assert not found.changes and max(found.column_drift.values()) < 0.05


def test_the_interval_matches_a_plain_bootstrap():
    random = np.random.default_rng(0)
    frauds = random.random(3000) < 0.05
    good, poor = (frauds * strength + random.normal(size=3000) for strength in (2, 1.2))
    draws = (
        np.concatenate(
            [random.choice(rows, len(rows)) for rows in (np.flatnonzero(frauds), np.flatnonzero(~frauds))]
        )
        for _ in range(400)
    )
    plain = [
        average_precision_score(frauds[d], good[d]) - average_precision_score(frauds[d], poor[d])
        for d in draws
    ]
    found = contrast(good, poor, frauds)
    assert (found.average_precision.low, found.average_precision.high) == pytest.approx(
        np.quantile(plain, [0.025, 0.975]), abs=0.02
    )
    verdicts = [
        contrast(*pair, frauds).verdict
        for pair in ((good, poor), (poor, good), (good, good + random.normal(size=3000) / 100))
    ]
    assert verdicts == ["better", "worse", "within noise"]
    assert contrast(good[:40], poor[:40], np.arange(40) < 4).verdict == "too few frauds"


def test_calibrating_fits_a_banks_own_rate_and_budget_and_keeps_the_ranking(detector):
    table = with_cards(30_000, 2)
    table = table[(table.fraud == 0) | (table.index % 8 == 0)]
    before = detector.score(table).score
    after = fedfraud.Detector(calibrate(detector.model, source(table), 0.005).model).score(table)
    assert before.mean() > 2 * table.fraud.mean()
    assert after.score.mean() == pytest.approx(table.fraud.mean(), rel=0.03)
    assert 0.0045 < after.alert.mean() <= 0.005
    assert after.score.corr(before, method="spearman") == pytest.approx(1)

    unlabelled = source(table.drop(columns="fraud"))
    assert calibrate(detector.model, unlabelled, 0.02).alert_rate == pytest.approx(0.02, abs=0.001)
    with pytest.raises(FedfraudError, match="10 rows of each class"):
        calibrate(detector.model, unlabelled)


def test_the_commands(detector, tmp_path):
    detector.save(tmp_path / "model")
    fedfraud.simulate(payments().drop(columns="risk"), "fraud", model="logistic").model.save(
        tmp_path / "weak"
    )
    with_cards(4000, 3).to_csv(tmp_path / "own.csv", index=False)
    assert "It is better than the other model" in run(
        "evaluate", "model", "own.csv", "--against", "weak", "--out", "out", cwd=tmp_path
    )
    assert (
        json.loads((tmp_path / "out" / "evaluation.json").read_text())["against"]["average_precision"]["low"]
        > 0
    )
    run("calibrate", "model", "own.csv", "--alert-rate", 0.01, "--out", "own", cwd=tmp_path)
    assert fedfraud.load(tmp_path / "own").score(with_cards(4000, 3)).alert.sum() in range(36, 41)
