"""What a job says of its own model."""

import numpy as np

import fedfraud
from support import payments


def trained(table, **settings):
    return fedfraud.simulate(table, "fraud", **{"sites": 3, "model": "logistic"} | settings).metrics


def test_validation_figures_have_intervals_and_training_figures_head_nothing():
    summary = trained(payments())
    low, high = summary.intervals.average_precision
    assert summary.headline == ("validation", summary.validation) and not summary.warnings
    assert low < summary.validation.average_precision < high < low + 0.35
    assert trained(payments(), validation=0).headline is None


def test_random_labels_are_called_no_skill():
    table = payments(6000)
    summary = trained(table.assign(fraud=np.random.default_rng(0).permutation(table.fraud)), model="boost")
    assert summary.no_skill and any("no skill" in warning for warning in summary.warnings)


def test_a_budget_below_the_tie_at_the_top_is_called_never_alerting():
    summary = trained(payments(), model="tree", depth=1, alert_rate=0.01)
    assert summary.validation.alert_rate == 0 and "never alerts" in summary.warnings[0]


def test_an_export_read_twice_does_not_flatter_validation():
    table = payments(4000)
    table["fraud"] = np.random.default_rng(0).permutation(table.fraud)
    summary = trained(table.loc[np.tile(table.index, 4)], model="forest", trees=10, depth=12)
    assert summary.validation.roc_auc < 0.6
