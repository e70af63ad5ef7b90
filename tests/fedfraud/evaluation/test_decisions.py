"""Joining the service's decisions to later labels."""

import json

import pytest
from typer.testing import CliRunner

import fedfraud
from fedfraud.cli import app
from fedfraud.evaluation.decisions import evaluate_decisions
from fedfraud.evaluation.evaluate import evaluate
from fedfraud.scoring.decision_log import DecisionLog
from fedfraud.scoring.model_name import named
from fedfraud_client.data.source import Reading, SiteData
from fedfraud_common.errors import FedfraudError
from support import payments


def with_ids(rows, seed):
    return payments(rows, seed).assign(id=[f"{number:06}" for number in range(rows)])


TABLE = with_ids(3000, 1)


def source(table):
    return SiteData(table, None, Reading())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The log holds the first 2,000 payments, a repeat of some, and another model's decisions."""
    folder = tmp_path_factory.mktemp("decisions")
    detector = fedfraud.simulate(with_ids(3000, 0), "fraud", model="logistic", id="id", amount="amount").model
    detector.save(folder / "model")
    log, (model, name) = DecisionLog(folder / "log"), named(folder / "model")
    log.write(TABLE.id, [0.5] * 3000, 0.1, "0" * 16)
    log.write(TABLE.id[:2000], detector.score(TABLE[:2000]).score, model.threshold, name.hash)
    log.write([*TABLE.id[:50], None], [0.0] * 51, model.threshold, name.hash)
    return folder


def test_the_logs_figures_equal_those_of_scoring_the_same_payments_again(folder, monkeypatch):
    monkeypatch.chdir(folder)
    TABLE[["id", "fraud", "amount", "channel"]].sample(frac=1, random_state=0).to_csv(
        "labels.csv", index=False
    )
    command = "evaluate model labels.csv --decisions log --by channel --out out"
    assert "Of the 2,000 payments" in CliRunner().invoke(app, command, catch_exceptions=False).output
    found = json.loads((folder / "out" / "evaluation.json").read_text())
    again = evaluate(named(folder / "model"), source(TABLE[:2000]), by=["channel"])
    assert found["metrics"] == pytest.approx(again.metrics.model_dump()) and not found["cautions"]
    assert found["value_caught"] == pytest.approx(again.value_caught)
    assert {each["name"]: each["rows"] for each in found["segments"]["channel"]} == {
        each.name: each.rows for each in again.segments["channel"]
    }


def test_labels_for_little_but_the_alerts_are_warned_of(folder):
    alerted = fedfraud.load(folder / "model").score(TABLE).alert == 1
    found = evaluate_decisions(
        named(folder / "model"), source(TABLE[alerted | (TABLE.index % 20 == 0)]), folder / "log"
    )
    assert "recall is flattered" in found.warnings[0]


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        (TABLE.iloc[[1, 2, 1]], "'000001' twice"),
        (TABLE[2000:], "no labelled row"),
        (TABLE[["id"]], "no column"),
    ],
)
def test_labels_that_do_not_join_are_refused(folder, labels, problem):
    with pytest.raises(FedfraudError, match=problem):
        evaluate_decisions(named(folder / "model"), source(labels), folder / "log")


def test_another_models_decisions_are_not_passed_off_as_this_ones(folder):
    other = fedfraud.load(folder / "model").model.model_copy(update={"threshold": 0.9})
    with pytest.raises(FedfraudError, match="its models are: 0000000000000000, "):
        evaluate_decisions(named(other), source(TABLE), folder / "log")
