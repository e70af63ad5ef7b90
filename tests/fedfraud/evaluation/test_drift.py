"""Monitoring without labels."""

import numpy as np
import pandas as pd
import pytest

import fedfraud
from fedfraud.evaluation.evaluate import evaluate
from fedfraud.evaluation.wording import rounded
from fedfraud.scoring.model_name import named
from fedfraud_client.data.source import Reading, SiteData
from support import payments

RARE = ["chargebacks", "failed_pins", "new_devices"]


def export(rows, seed):
    """Payments with three columns that are 0 in 99 rows of 100, and mean fraud where they are not."""
    table, random = payments(rows, seed), np.random.default_rng(seed + 100)
    for name in RARE:
        table[name] = (random.random(rows) < 0.01) * random.integers(1, 4, rows)
        table["fraud"] |= (table[name] > 0) & (random.random(rows) < 0.8)
    return table


@pytest.fixture(scope="module")
def model():
    return fedfraud.simulate(export(20_000, 0), "fraud", sites=3, trees=40).model.model


def watched(model, table):
    return evaluate(named(model), SiteData(table.drop(columns="fraud"), None, Reading()))


def changes(model, table):
    return {change.column: change.kind for change in watched(model, table).changes}


@pytest.mark.parametrize("rows", [20, 300, 30_000])
def test_rows_of_the_same_kind_raise_no_alarm_and_have_no_figures_that_need_labels(model, rows):
    for seed in range(1, 6):
        found = watched(model, export(rows, seed))
        assert (found.metrics, found.rows, found.warnings) == (None, rows, [])


def test_one_days_export_is_no_drift_of_the_weekday(model):
    table = export(3000, 1)
    assert not changes(
        model, table.assign(time=pd.Timestamp("2026-05-04") + (table.time - table.time.dt.floor("D")))
    )


def test_dead_columns_are_named_though_every_index_is_stable(model):
    found = watched(model, export(5000, 1).assign(**dict.fromkeys(RARE, 0)))
    assert max(found.column_drift.values()) < 0.1
    assert {change.column: change.kind for change in found.changes} == dict.fromkeys(RARE, "constant")


@pytest.mark.parametrize(
    ("column", "share", "value", "kind"),
    [
        ("noise", 0.5, np.nan, "gaps"),
        ("noise", 1, np.nan, "gaps"),
        ("failed_pins", 0.02, np.nan, "gaps"),
        ("channel", 0.02, "wallet", "unseen"),
        ("channel", 1, "chip", "constant"),
        ("amount", 0.01, 1e9, "tail"),
        ("risk", 0.01, -99, "tail"),
        ("chargebacks", 0.9, 0, "tail"),
        ("noise", 0.5, 0.7, "shift"),
    ],
)
def test_each_kind_of_change_is_named(model, column, share, value, kind):
    table = export(10_000, 2)
    table[column] = table[column].mask(table.index < share * len(table), value)
    found = changes(model, table)
    assert found.pop(column) == kind and set(found) <= {None}


def test_gaps_that_an_export_has_begun_to_fill_are_named(model):
    assert changes(model, export(5000, 3).fillna(0)) == {"noise": "gaps"}


def test_the_alert_rate_is_watched(model):
    table = export(10_000, 4)
    quiet = watched(model, table[table.risk < 0.5])
    assert quiet.changes[0].kind == "alert rate" and quiet.alert_rate < model.profile.alert_rate / 2
    assert watched(model, table).alert_rate == pytest.approx(model.profile.alert_rate, abs=0.02)


def test_a_private_models_rough_shares_raise_no_alarm_and_still_show_a_dead_column():
    private = fedfraud.simulate(payments(20_000), "fraud", sites=3, model="logistic", epsilon=2, rounds=5)
    table = payments(20_000, 1)
    assert not changes(private.model.model, table)
    assert changes(private.model.model, table.assign(risk=0))["risk"] == "constant"


def test_a_tails_bound_is_written_without_an_exponent():
    assert list(map(rounded, (2_592_001.5, -1.50812, 18.5))) == ["2,592,000", "-1.508", "18.5"]
