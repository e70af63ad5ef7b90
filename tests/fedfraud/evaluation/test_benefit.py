"""What joining gained a site."""

import json

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from typer.testing import CliRunner

import fedfraud
from fedfraud.cli import app
from fedfraud.evaluation.benefit import report_benefit, report_later_benefit
from fedfraud_client.training.prepared_table import LabelledColumns
from payment_support import RAW_JOB, by_card, raw_payments
from support import Consortium, payments


def test_the_benefit_report_says_helped_did_not_help_and_cannot_tell(tmp_path):
    contrary = payments(2500, 3).assign(risk=lambda t: -t.risk)
    consortium = Consortium(tmp_path, [payments(30_000, 1), payments(2000, 2), contrary, payments(30, 4)])
    consortium.train(job_id="job", validation=0.9, trees=100)
    verdicts = [report_benefit(site, "job").verdict for site in consortium.sites.values()]
    assert verdicts[1].startswith("Joining helped")
    assert verdicts[2].startswith("Joining did not help")
    assert "too few to tell" in verdicts[3] or "could not train" in verdicts[3]
    assert json.loads((tmp_path / "bank-b" / "benefits" / "job.json").read_text())["verdict"] == verdicts[1]

    (tmp_path / "same").mkdir()
    alike = Consortium(tmp_path / "same", [payments(9000, seed) for seed in range(3)])
    alike.train(job_id="job", model="logistic")
    assert "within noise" in report_benefit(alike.sites["bank-a"], "job").verdict


@pytest.mark.parametrize("roles", [{}, {"time": "time", "label_delay": 3}])
def test_alone_a_site_trains_and_validates_on_the_rows_that_it_gave_the_federation(
    tmp_path, monkeypatch, roles
):
    sides, encode = [], LabelledColumns.encode

    def noting(table, *arguments):
        if len(table.labels) == 3001:
            sides.append((table.training.tolist(), table.validation.tolist()))
        return encode(table, *arguments)

    monkeypatch.setattr(LabelledColumns, "encode", noting)
    consortium = Consortium(tmp_path, [payments(3001), payments(3000, 1), payments(3000, 2)])
    consortium.train(job_id="job", model="logistic", **roles)
    found = report_benefit(consortium.sites["bank-a"], "job").together_against_alone
    together, alone = sides
    assert together == alone and found.rows == sum(alone[1]) > 200


def test_later_rows_tell_what_a_few_validation_frauds_cannot(tmp_path):
    small = payments(400, 2)
    consortium = Consortium(tmp_path, [small, payments(9000, 1), payments(9000, 3)])
    consortium.train(job_id="job", time="time", trees=60)
    site = consortium.sites["bank-a"]
    assert "--later" in report_benefit(site, "job").verdict

    later = payments(6000, 4).assign(time=lambda table: table.time + pd.Timedelta(days=90))
    pd.concat([small, later]).to_csv(export := tmp_path / "bank-a.csv", index=False)  # The export has grown.
    arguments = ["client", "benefit", str(site.path), "job", "--later", str(export)]
    assert (
        "Joining helped. On 6,000 later rows"
        in CliRunner().invoke(app, arguments, catch_exceptions=False).output
    )
    written = json.loads((site.path / "benefits" / "job.later.json").read_text())
    alone = fedfraud.load(site.path / "benefits" / "job.alone.fedfraud").score(later).score
    assert written["together_against_alone"]["average_precision"]["second"] == pytest.approx(
        average_precision_score(later.fraud, alone), abs=1e-4
    )
    small.to_csv(export, index=False)
    with pytest.raises(fedfraud.FedfraudError, match="no labelled row that is later"):
        report_later_benefit(site, "job", str(export))


def test_alone_a_site_has_its_cards_history_and_only_its_own_frauds(tmp_path):
    table = raw_payments()
    early = table.time < "2026-02-15"
    consortium = Consortium(tmp_path, by_card(table[early]), allow=["signals"])
    consortium.train(job_id="job", **RAW_JOB)
    site, own = consortium.sites["bank-a"], by_card(table)[0]
    assert report_benefit(site, "job").together_against_alone.rows > 100

    own[own.time >= "2026-02-15"].to_csv(tmp_path / "later.csv", index=False)
    found = report_later_benefit(site, "job", str(tmp_path / "later.csv")).together_against_alone
    signals = fedfraud.simulate(own, sites=1, model="logistic", **RAW_JOB).signals
    alone = fedfraud.load(site.path / "benefits" / "job.alone.fedfraud").score(
        own, past=False, signals=signals
    )
    tested = own.time >= "2026-02-15"
    assert found.average_precision.second == pytest.approx(
        average_precision_score(own.fraud[tested], alone.score[tested]), abs=1e-4
    )


def test_a_private_model_is_set_against_a_plain_one(tmp_path):
    consortium = Consortium(tmp_path, [payments(3000, seed) for seed in range(3)], budget=10)
    consortium.train(job_id="job", model="logistic", epsilon=1)
    payments(3000, 9).to_csv(tmp_path / "later.csv", index=False)
    site = consortium.sites["bank-a"]
    found = report_later_benefit(site, "job", str(tmp_path / "later.csv")).together_against_alone
    assert found.rows == 3000 and found.roc_auc.second > 0.9
    assert "epsilon" not in fedfraud.load(site.path / "benefits" / "job.alone.fedfraud").model.job.settings
