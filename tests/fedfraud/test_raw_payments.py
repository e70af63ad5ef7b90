"""From raw payments to scores: history, signals and windows in a simulation, and scoring with them."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedfraud
from fedfraud.cli import app
from fedfraud.features.history import write_history
from fedfraud.scoring.onnx_export import to_onnx
from fedfraud_client.data.source import open_table
from fedfraud_common.errors import FedfraudError
from payment_support import RAW_JOB, START, raw_payments
from support import QUICK

PAYMENTS = raw_payments()
IS_LATER = PAYMENTS.time >= START + pd.Timedelta(days=48)
PAST, LATER = PAYMENTS[~IS_LATER], PAYMENTS[IS_LATER]
JOB = RAW_JOB | {"trees": 40, "learning_rate": 0.2}

pytestmark = pytest.mark.filterwarnings("ignore:The signal table")  # It ends with PAST.


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def trained(out):
    return fedfraud.simulate(PAST, sites=3, test=LATER, out=out, **JOB)


def scores(trained, data, past, **options):
    return trained.model.score(data, past=past, signals=trained.signals, **options)


def test_comparing_shows_what_signals_add():
    found = fedfraud.simulate(PAYMENTS, sites=3, compare=True, **JOB).metrics
    together, others = found.test.average_precision, found.comparison
    assert together == others.pooled.average_precision > 0.7
    assert together > others.without_signals.average_precision + 0.2
    assert all(together > alone.average_precision for alone in others.alone.values())


@pytest.mark.parametrize("partition", ["unequal", "dirichlet", "kmeans"])
def test_a_card_stays_at_one_site_so_the_partition_changes_nothing(trained, partition):
    other = fedfraud.simulate(PAST, sites=4, partition=partition, test=LATER, **JOB)
    np.testing.assert_array_equal(other.test_scores, trained.test_scores)


def test_a_partition_that_splits_cards_is_warned_of():
    table = PAST.assign(bank=np.arange(len(PAST)) % 3)
    found = fedfraud.simulate(table, partition="by:bank", ignore=["bank"], **JOB | {"trees": 1})
    assert any("cards have rows at several sites" in warning for warning in found.metrics.warnings)


@pytest.mark.parametrize("model", [model for model in QUICK if model != "boost"])
def test_every_table_model_learns_from_history_and_signals(model):
    found = fedfraud.simulate(PAST, model=model, sites=3, test=LATER, **RAW_JOB | QUICK[model])
    assert found.metrics.test.roc_auc > 0.7
    np.testing.assert_allclose(scores(found, LATER, PAST).score, found.test_scores)


def test_a_row_scores_the_same_wherever_its_past_comes_from(trained):
    expected = trained.test_scores
    np.testing.assert_array_equal(scores(trained, LATER, PAST).score, expected)
    np.testing.assert_array_equal(scores(trained, PAYMENTS, False).score[IS_LATER], expected)
    for overlapping in (PAYMENTS, PAYMENTS.drop(columns=["payment_id", "fraud"]).sample(frac=1)):
        np.testing.assert_array_equal(scores(trained, LATER, overlapping).score, expected)
    np.testing.assert_array_equal(scores(trained, pd.concat([LATER] * 2), PAST).score, np.tile(expected, 2))
    assert (scores(trained, LATER, False).score != expected).any()
    assert scores(trained, LATER[:0], PAST).empty


@pytest.mark.parametrize("day", [50, 52.5, 57.25])
def test_no_later_payment_and_no_young_label_changes_a_score(trained, day):
    now, random = START + pd.Timedelta(days=day), np.random.default_rng(0)
    young, later = PAYMENTS.time > now - pd.Timedelta(days=RAW_JOB["label_delay"]), PAYMENTS.time > now
    changed = PAYMENTS.assign(
        fraud=np.where(young, random.random(len(young)) < 0.5, PAYMENTS.fraud).astype(int),
        amount=np.where(later, 1e6, PAYMENTS.amount),
    )
    found = []
    for table in (PAYMENTS, changed):
        signals = fedfraud.simulate(table, sites=1, **RAW_JOB, model="tree", depth=1).signals
        found.append(trained.model.score(table, past=False, signals=signals).score)
    assert found[0][~later].equals(found[1][~later]) and not found[0][later].equals(found[1][later])


def test_unlabelled_rows_feed_history():
    blanked = PAST.assign(fraud=PAST.fraud.where((PAST.index % 2 == 0) | (PAST.fraud == 1)))
    both = (fedfraud.simulate(table, sites=3, **JOB | {"trees": 1}) for table in (blanked, blanked.dropna()))
    with_them, without = (
        next(
            each.center for each in found.model.model.encoder.features if each.column == "payments_last_month"
        )
        for found in both
    )
    assert with_them > 1.5 * without


def test_stored_history_columns_are_derived_afresh(trained, tmp_path):
    write_history(open_table(PAST), "card_id", "time", "amount", tmp_path / "stored.parquet")
    found = fedfraud.simulate(tmp_path / "stored.parquet", sites=3, **JOB)
    np.testing.assert_array_equal(scores(found, LATER, PAST).score, trained.test_scores)


def test_a_raw_or_a_derived_column_can_be_ignored():
    ignored = {"amount", "time", "mean_last_day"}
    found = fedfraud.simulate(PAST, sites=3, ignore=sorted(ignored), **JOB)
    assert not ignored & found.model.model.encoder.kinds.keys()
    assert scores(found, LATER, PAST, reasons=1).score[LATER.fraud == 1].mean() > 0.2


def test_a_model_never_scores_without_its_past_or_its_signals(trained):
    with pytest.raises(FedfraudError, match=r"--past FILE, or --no-past"):
        trained.model.score(LATER, signals=trained.signals)
    with pytest.raises(FedfraudError, match="--signals FILE"):
        trained.model.score(LATER, past=PAST)
    with pytest.raises(FedfraudError, match="needs: 'card_id', 'shop_id'"):
        scores(trained, LATER.drop(columns=["card_id", "shop_id"]), PAST)


def test_reasons_name_derived_columns_in_plain_words(trained):
    found = scores(trained, LATER, PAST, reasons=1).nlargest(100, "score")
    assert any("frauds at this shop_id in the last" in reason for reason in found.reason_1)
    assert any("the amount over the card's mean" in reason for reason in found.reason_1)
    assert found.value_1.dropna().astype(float).max() > 1


def test_the_commands_score_warn_and_give_an_exports_inputs(trained, out, tmp_path, monkeypatch):
    def command(line, *more):
        done = CliRunner().invoke(
            app, [*line.split(), *map(str, more), "--signals", str(out / "signals.fedfraud")]
        )
        assert done.exit_code == 0, done.exception
        return done.output

    monkeypatch.chdir(tmp_path)
    model = out / "model.fedfraud"
    for name, table in {"past": PAST, "later": LATER, "old": PAST[:999], "short": PAST[-999:]}.items():
        table.to_csv(f"{name}.csv", index=False)
    assert "latest fraud is of 2026-02-17" in command("score --past past.csv --out s.csv", model, "later.csv")
    np.testing.assert_allclose(pd.read_csv("s.csv").score, trained.test_scores)
    assert "cards look idle" in command("score --past old.csv --out s.csv", model, "later.csv")
    assert "only 5 days" in command("score --past short.csv --out s.csv", model, "later.csv")
    assert any("latest fraud is of" in warning for warning in trained.metrics.warnings)
    precision = f"{trained.metrics.test.average_precision:.3f}"
    assert precision in command("evaluate --past past.csv", model, "later.csv")
    assert "alerts" in command("calibrate --no-past --out ours.fedfraud", model, "past.csv")

    command("features later.csv --past past.csv --out inputs.parquet --model", model)
    inputs = pd.read_parquet("inputs.parquet").assign(
        time=lambda table: (table.time - pd.Timestamp(0)).dt.total_seconds()
    )
    session = onnxruntime.InferenceSession(to_onnx(trained.model.model).SerializeToString())
    feed = {
        each.name: inputs[each.name].to_numpy(float if each.name == "time" else np.float32)
        for each in session.get_inputs()
    }
    assert {"shop_id_frauds_7_days", "mean_last_month"} <= feed.keys()
    np.testing.assert_allclose(session.run(["score"], feed)[0], trained.test_scores, atol=1e-5)


@pytest.mark.parametrize(
    ("window", "period"),
    [
        ({"train_from": "2026-01-20", "train_until": "2026-02-10"}, ("2026-01-20", "2026-02-10")),
        ({"train_until": "2026-02-10", "train_days": 10}, ("2026-02-01", "2026-02-10")),
        ({"train_days": 14}, ("2026-02-14", "2026-02-27")),
        ({"train_from": "2026-02-10", "train_until": "2026-04-01"}, ("2026-02-10", "2026-02-27")),
    ],
)
def test_a_window_trains_on_its_days_and_no_others(window, period):
    found = fedfraud.simulate(PAYMENTS, sites=3, validation=0, **JOB | {"trees": 1} | window)
    days = PAYMENTS.time.dt.strftime("%F")
    assert found.model.model.period == period
    assert found.metrics.training_rows == pytest.approx(days.between(*period).sum(), abs=15)


def test_validation_stays_in_the_window_and_takes_cards_if_it_is_short():
    def measured(days):
        notes, job = [], JOB | {"trees": 1, "label_delay": 7, "validation": 0.2}
        found = fedfraud.simulate(PAYMENTS, sites=3, train_days=days, on_progress=notes.append, **job).metrics
        by_cards = any("share of the cards validates" in note.text for note in notes)
        return (found.training_rows + found.validation.rows) / 200, by_cards

    assert measured(7) == (pytest.approx(7, abs=0.5), True)
    assert measured(40) == (pytest.approx(40 - 7, abs=1), False)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"amount": None}, "`history` needs `entity`, `time` and `amount`"),
        ({"signals": ["card_id"]}, "second role"),
        ({"train_from": "2026-02-02", "train_until": "2026-02-01"}, "is after"),
        ({"train_from": "2026-02-02", "train_days": 3}, "not both"),
        ({"train_from": "2026-03-01"}, "labels are not yet known"),
        ({"train_until": "2025-01-01"}, "and its window"),
    ],
)
def test_a_job_that_cannot_be_is_refused(settings, words):
    with pytest.raises(FedfraudError, match=words):
        fedfraud.simulate(PAYMENTS, sites=3, **JOB | settings)


def test_days_cannot_be_counted_in_a_time_without_a_unit():
    table = PAST.assign(time=(PAST.time - START).dt.total_seconds() / 3600)
    with pytest.raises(FedfraudError, match="time_unit"):
        fedfraud.simulate(table, sites=3, **JOB)
    assert fedfraud.simulate(table, sites=3, time_unit="hours", **JOB).metrics.validation.roc_auc > 0.8
