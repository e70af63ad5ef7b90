"""Agreeing on columns, features and validation rows."""

import numpy as np
import pandas as pd
import pytest

import fedfraud
from fedfraud_common.errors import FedfraudError
from support import QUICK, Consortium, RecordingGrid, payments, thirds


def train(folder, tables, **settings):
    folder.mkdir(exist_ok=True)
    return Consortium(folder, tables).train(**settings)


def scores(outcome, table=None):
    return (
        fedfraud.Detector(outcome.model).score(payments(200, 9) if table is None else table).score.to_numpy()
    )


class ReversedGrid(RecordingGrid):
    def send_and_receive(self, messages, *, timeout=None):
        return reversed(list(super().send_and_receive(list(messages)[::-1], timeout=timeout)))


@pytest.mark.parametrize("model", QUICK)
def test_order_case_and_spacing_of_columns_and_order_of_rows_and_replies_change_nothing(tmp_path, model):
    tables = [table.rename(columns={"risk": "risk_score"}) for table in thirds(payments(1500))]
    shuffled = [
        tables[0].rename(columns=str.upper)[::-1],
        tables[1][tables[1].columns[::-1]],
        tables[2].rename(columns={"risk_score": " Risk Score"}),
    ]
    found = []
    for name, parts, grid in (("one", tables, RecordingGrid), ("other", shuffled, ReversedGrid)):
        (tmp_path / name).mkdir()
        found.append(
            scores(
                Consortium(tmp_path / name, parts, allow=["local-trees"]).train(grid, model=model), tables[0]
            )
        )
    assert (found[0] == found[1]).all()


def test_a_missing_or_textual_column_stops_the_job_and_is_named(tmp_path):
    tables = thirds(payments(600))
    tables[0] = tables[0].assign(amount=np.where(tables[0].amount > 50, "high", "low"))
    tables[1] = tables[1].drop(columns="risk")
    with pytest.raises(FedfraudError) as caught:
        train(tmp_path / "all", tables)
    assert "bank-a: holds column 'amount' as text, and the others as numbers" in str(caught.value)
    assert "bank-b: lacks or does not list column 'risk'" in str(caught.value)
    assert train(tmp_path / "rest", tables, ignore=["Risk", "amount"]).model.encoder.kinds.keys() == {
        "time",
        "noise",
        "channel",
    }


@pytest.mark.parametrize(("blank", "used"), [(1, False), (2, False), (3, True), (4, False), (5, False)])
def test_a_column_is_used_only_if_its_gaps_and_its_values_are_each_of_three_sites(tmp_path, blank, used):
    tables = [payments(300, seed) for seed in range(6)]
    tables[:blank] = [table.assign(risk="n/a", channel="") for table in tables[:blank]]
    outcome = train(tmp_path, tables, categorical=["channel"], trees=1)
    kinds = outcome.model.encoder.kinds
    assert (kinds.get("risk"), kinds.get("channel")) == (("number", "category") if used else (None, None))
    assert any("'risk', which is blank at bank-a" in text for text in outcome.summary.warnings) != used


def test_a_site_without_any_time_stops_a_job_that_splits_by_time(tmp_path):
    tables = thirds(payments(600))
    tables[1] = tables[1].assign(time="")
    with pytest.raises(FedfraudError, match="bank-b: has no value in the job's `time`"):
        train(tmp_path, tables, time="time")


@pytest.mark.parametrize("model", ["boost", "logistic", "cnn"])
def test_a_category_means_one_thing_everywhere_and_a_row_scores_the_same_in_any_batch(tmp_path, model):
    tables = thirds(payments())
    tables[2] = pd.concat([tables[2], payments(150, 5).assign(channel="kiosk", fraud=1)])
    outcome = train(tmp_path, tables, model=model, **({"rounds": 6} if model == "cnn" else {}))
    batch = payments(60, 3).assign(
        channel=["kiosk", "chip", "never seen", "also new", None, "KIOSK "] * 10,
        risk=-1.0,
        amount=20.0,
        noise=0.0,
        time=pd.Timestamp("2026-01-05"),
    )
    together = scores(outcome, batch)
    np.testing.assert_allclose(
        [scores(outcome, batch[row : row + 1])[0] for row in range(6)], together[:6], rtol=1e-5
    )
    assert together[0] == pytest.approx(together[5]) and together[2] == pytest.approx(together[3])
    assert together[0] > 2 * together[1]


def test_bins_rest_on_ten_rows_and_scaling_is_robust():
    table = payments(5000).assign(
        year=1994 + np.arange(5000) % 3, late=1.7e7 + np.arange(5000) % 977 * 10.0, constant=4
    )
    table.loc[:3, "amount"] = 1e12
    features = {
        f.name: f
        for f in fedfraud.simulate(table, "fraud", trees=1, validation=0).model.model.encoder.features
    }
    assert "constant" not in features
    assert (
        len(features["year"].edges),
        len(features["time (hour)"].edges),
        len(features["time (weekday)"].edges),
    ) == (2, 23, 6)
    for name in ("amount", "risk", "late"):
        feature, values = features[name], table[name].astype(np.float32)
        assert np.bincount(np.searchsorted(feature.edges, values, side="right")).min() >= 10
        assert 35 < len(feature.edges) < 64
        assert abs((values < feature.center).mean() - 0.5) < 0.03
        assert feature.scale == pytest.approx(
            (values.quantile(0.75) - values.quantile(0.25)) / 1.349, rel=0.15
        )


def test_at_most_255_categories_get_a_code():
    table = payments(18_000).assign(shop=[f"shop {n % 400}" for n in range(18_000)])
    (shop,) = (
        f
        for f in fedfraud.simulate(table, "fraud", trees=1).model.model.encoder.features
        if f.column == "shop"
    )
    assert len(shop.buckets) == 255


def test_time_gives_one_cutoff_with_a_gap_and_blank_labels_are_left_out():
    table = payments(9000).astype({"fraud": float})
    table.loc[::10, "fraud"] = np.nan
    days = (table.time - table.time.min()).dt.total_seconds()[table.fraud.notna()] / 86400
    summary = fedfraud.simulate(table, "fraud", trees=1, time="time", label_delay=10, validation=0.25).metrics
    assert summary.validation.rows == pytest.approx(days.between(60, 80).sum(), rel=0.03)
    assert summary.training_rows == pytest.approx((days < 50).sum(), rel=0.02)


def test_the_latest_rows_do_not_validate_if_they_are_one_sites(tmp_path):
    tables = [payments(2000, seed) for seed in range(3)]
    assert not train(tmp_path / "level", tables, time="time").summary.warnings
    tables[2].time += pd.Timedelta(days=30)
    (tmp_path / "ahead").mkdir()
    consortium = Consortium(tmp_path / "ahead", tables)
    summary = consortium.train(time="time").summary
    assert "At 2 of 3 sites the export ends" in summary.warnings[0]
    assert "a random share validates" in summary.warnings[1]
    assert summary.validation.rows == pytest.approx(600, rel=0.15)
    assert sum("CountRows" in entry.asked for entry, _ in consortium.sites["bank-c"].audit.verified()) == 1


def test_a_share_moves_by_whole_percents_and_a_cutoff_by_whole_days():
    def validation_rows(**job):
        return fedfraud.simulate(payments(3000), "fraud", trees=1, **job).metrics.validation.rows

    by_share = {validation_rows(validation=share) for share in (0.1497, 0.15, 0.1503, 0.16)}
    assert len(by_share) == 2 and max(by_share) - min(by_share) >= 10
    by_day = payments(3000).time.dt.floor("D").value_counts().sort_index().to_numpy().cumsum()
    whole_days = set((by_day[:, None] - by_day).ravel())
    by_delay = {validation_rows(time="time", label_delay=5 + step / 5) for step in range(1, 7)}
    assert len(by_delay) <= 2 and by_delay <= whole_days


def test_with_too_few_frauds_all_rows_train_and_the_job_says_so():
    table = payments(2000).assign(fraud=lambda t: (t.risk > 2.3).astype(int))
    summary = fedfraud.simulate(table, "fraud", trees=16).metrics
    assert (summary.training.rows, summary.validation, summary.calibrated, summary.kept_round) == (
        2000,
        None,
        False,
        16,
    )
    assert any("uncalibrated" in warning for warning in summary.warnings)


def test_a_column_that_gives_the_label_away_is_warned_of():
    assert not fedfraud.simulate(payments(), "fraud", trees=1).metrics.warnings
    (warning,) = fedfraud.simulate(
        payments().assign(refund=lambda t: t.fraud * t.amount), "fraud", trees=1
    ).metrics.warnings
    assert "'refund' alone all but gives the label" in warning


def test_cents_against_euros_is_warned_of_at_that_site_only(tmp_path, caplog):
    tables = [payments(2000, 1), payments(2000, 2), payments(500, 3).assign(amount=lambda t: t.amount * 100)]
    (warning,) = train(tmp_path, tables).summary.warnings
    assert "'amount' differs at 1 of 3 sites" in warning
    (record,) = (record for record in caplog.records if record.levelname == "WARNING")
    assert record.name.endswith("bank-c") and "'amount' differs" in record.getMessage()


def test_every_site_ends_with_the_model(tmp_path):
    outcome = train(tmp_path, thirds(payments()), job_id="first")
    for name in "abc":
        own = fedfraud.load(tmp_path / f"bank-{name}" / "models" / "first.fedfraud")
        assert (own.score(payments(200, 9)).score == scores(outcome)).all()
