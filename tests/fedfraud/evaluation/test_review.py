"""What a model-risk review asks of `evaluate`: promotion, segments, and which model it was."""

import hashlib
import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from typer.testing import CliRunner

import fedfraud
from fedfraud.cli import app
from fedfraud.evaluation.bootstrap import contrast
from fedfraud.evaluation.calibrate import calibrate
from fedfraud.evaluation.card_precision import card_precision
from fedfraud.evaluation.evaluate import evaluate
from fedfraud.scoring.model_name import named
from fedfraud_client.data.source import Reading, SiteData
from fedfraud_common.errors import FedfraudError
from support import payments


def source(table):
    return SiteData(table, None, Reading())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    for name, table in (("good", payments(6000)), ("bad", payments().drop(columns="risk"))):
        fedfraud.simulate(table, "fraud", model="logistic", time="time", sites=3).model.save(folder / name)
    later = payments(4000, 1).assign(time=lambda table: table.time + pd.Timedelta(days=90))
    later.to_csv(folder / "later.csv", index=False)
    later.head(20).assign(fraud=[1] + [0] * 19).to_csv(folder / "few.csv", index=False)
    later.drop(columns="fraud").assign(risk=0).to_csv(folder / "dead.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("good later.csv --against bad --require-better", 0, "better than the other"),
        ("good later.csv --against good --require-better", 0, "within noise"),
        ("bad later.csv --against good --require-better", 3, "it is worse"),
        ("bad later.csv --against good --require-better --tolerance 0.02", 3, "it is worse"),
        ("bad later.csv --against good", 0, "worse than the other"),
        ("good few.csv --against bad --require-better", 3, "too few"),
        ("good dead.csv --against bad --require-better", 3, "too few"),
        ("good dead.csv", 0, "risk has gone constant"),
        ("good dead.csv --require-stable", 4, "risk has gone constant"),
        ("good later.csv --require-stable", 0, "Nothing has drifted"),
    ],
)
def test_the_exit_status_says_whether_to_go_on(folder, monkeypatch, arguments, status, said):
    monkeypatch.chdir(folder)
    done = CliRunner().invoke(app, ["evaluate", *arguments.split()], catch_exceptions=False)
    assert done.exit_code == status and said in done.output


def test_a_model_that_may_be_worse_passes_only_within_the_tolerance(folder):
    twin = fedfraud.simulate(payments(6000, 5), "fraud", model="logistic", sites=3).model.model
    found = evaluate(named(twin), source(folder / "later.csv"), named(folder / "good"))
    assert found.against.verdict != "better"
    assert "worse" in found.objection() and found.objection(0.03) is None


def test_a_model_that_ranks_as_well_but_never_alerts_is_not_promoted(folder):
    mute = fedfraud.load(folder / "good").model.model_copy(update={"threshold": 1})
    found = evaluate(named(mute), source(folder / "later.csv"), named(folder / "good"))
    assert found.objection() == "it raises no alert" and "never alerts" in found.warnings[0]


def test_a_budget_that_no_row_fits_is_called_that():
    stump = fedfraud.simulate(payments(), "fraud", model="tree", depth=1, sites=3).model.model
    assert "never alerts" in calibrate(stump, source(payments()), 0.001).warnings[0]
    assert not calibrate(stump, source(payments()), 0.6).warnings


def test_shuffled_labels_are_called_no_skill(folder):
    table = payments(4000, 2)
    found = evaluate(named(folder / "good"), source(table.assign(fraud=table.fraud.to_numpy()[::-1])))
    assert found.no_skill and "no skill" in found.warnings[0]


def test_models_are_named_by_job_hash_and_period(folder, monkeypatch):
    monkeypatch.chdir(folder)
    CliRunner().invoke(app, "evaluate good later.csv --against bad --out out", catch_exceptions=False)
    written, page = (
        json.loads((folder / "out/evaluation.json").read_text()),
        (folder / "out/report.html").read_text(),
    )
    for key, file in (("model", "good"), ("other_model", "bad")):
        assert written[key]["hash"] == hashlib.sha256((folder / file).read_bytes()).hexdigest()[:16]
        assert written[key]["job"] == "simulation" and written[key]["hash"] in page
    assert (
        evaluate(named(fedfraud.load("good").model), source(payments())).model.hash
        == written["model"]["hash"]
    )


def test_rows_of_the_training_period_are_pointed_out_and_can_be_left_out(folder):
    model = fedfraud.load(folder / "good").model.model_copy(update={"period": ("2026-01-01", "2026-03-01")})
    table = payments(4000, 3)
    assert "--since 2026-03-02" in evaluate(named(model), source(table)).warnings[0]
    found = evaluate(named(model), source(table), since=date(2026, 3, 2))
    assert not found.warnings and found.metrics.rows == (table.time >= "2026-03-02").sum()
    found = evaluate(named(model), source(table), since=date(2026, 3, 2), until=date(2026, 3, 9))
    assert found.rows == table.time.between("2026-03-02", "2026-03-10", inclusive="left").sum()
    with pytest.raises(FedfraudError, match="no row from 2027-01-01"):
        evaluate(named(model), source(table), since=date(2027, 1, 1))


def test_segments_equal_a_group_by(folder):
    table = payments(6000, 4).assign(
        age=np.arange(6000) % 100, shop=[f"shop no. {n} in town" for n in range(6000)]
    )
    table.loc[:499, "channel"] = None
    table["fraud"] = table.fraud.mask(table.index % 10 == 3)
    found = evaluate(named(folder / "good"), source(table), by=["channel", "age", "shop"]).segments
    table = table.join(fedfraud.load(folder / "good").score(table)).fillna({"channel": "(blank)"})
    overall = table.alert[table.fraud == 0].mean()
    assert {segment.name for segment in found["channel"]} == set(table.channel)
    for segment in found["channel"]:
        own = table[table.channel == segment.name]
        known, false_alerts = own.dropna(subset="fraud"), own.alert[own.fraud == 0]
        assert (segment.rows, segment.alert_rate) == (len(own), pytest.approx(own.alert.mean()))
        assert segment.metrics.average_precision == pytest.approx(
            average_precision_score(known.fraud, known.score)
        )
        assert segment.false_positive_ratio == pytest.approx(false_alerts.mean() / overall)
        assert segment.ratio_interval[0] < segment.false_positive_ratio < segment.ratio_interval[1]
        assert segment.false_alerts_per_fraud == pytest.approx(
            false_alerts.sum() / own.alert[own.fraud == 1].sum()
        )
    assert [(each.name, each.rows) for each in found["age"][:2]] == [
        ("under 20", 1200),
        ("20 to under 40", 1200),
    ]
    assert (len(found["shop"]), found["shop"][-1].name, found["shop"][-1].rows) == (41, "(others)", 5960)


def test_a_caught_card_is_not_counted_again():
    cards, days = np.array([1, 2, 3] * 3, np.uint64), np.repeat([0, 1, 2], 3) * 86400.0
    scores, frauds = np.tile([0.9, 0.5, 0.1], 3), np.array([1, 0, 0, 1, 0, 0, 1, 1, 0], bool)
    assert card_precision(scores, frauds, cards, days, 1) == pytest.approx(2 / 3)
    assert card_precision(scores, frauds, cards, days, 100) == pytest.approx(2 / 300)


def test_copies_of_a_cards_fraud_do_not_narrow_the_interval():
    random = np.random.default_rng(0)
    frauds = np.arange(3000) < 40
    first, second = (frauds * 2 + random.normal(size=3000) for _ in range(2))
    rows = np.r_[np.repeat(np.arange(40), 10), 40:3000]
    by_row, by_card = (
        contrast(first[rows], second[rows], frauds[rows], cards).roc_auc
        for cards in (None, rows.astype(np.uint64) + 1)
    )
    once = contrast(first, second, frauds).roc_auc
    assert by_card.high - by_card.low == pytest.approx(once.high - once.low, rel=0.15)
    assert by_row.high - by_row.low < (once.high - once.low) / 2


def test_the_value_caught_is_never_summed_from_text():
    table = payments().assign(amount=lambda table: np.where(table.amount > 50, "large", "small"))
    model = fedfraud.simulate(table, "fraud", model="logistic", sites=3).model.model
    model = model.model_copy(update={"job": model.job.model_copy(update={"amount": "amount"})})
    with pytest.raises(FedfraudError, match="column 'amount'"):
        evaluate(named(model), source(table))


@pytest.mark.parametrize("start", [0, 1_767_225_600])
def test_a_time_that_is_a_number_of_seconds_has_the_same_days(start):
    table = payments().assign(card=np.arange(3000) % 1500)
    seconds = table.assign(time=(table.time - pd.Timestamp("2026-01-01")).dt.total_seconds() + start)
    model = fedfraud.simulate(seconds, "fraud", model="logistic", time="time", entity="card").model
    scores, times = model.score(seconds).score.to_numpy(), seconds.time.to_numpy()
    expected = card_precision(scores, table.fraud.to_numpy() == 1, table.card.to_numpy() + 1, times, 3)
    assert evaluate(named(model.model), source(seconds), top_cards=3).card_precision == pytest.approx(
        expected
    )
