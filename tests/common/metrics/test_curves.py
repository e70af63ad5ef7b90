import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from fedfraud_common.metrics.calibration import Calibration
from fedfraud_common.metrics.curves import FINE_CELLS, Curve, count_scores
from fedfraud_common.metrics.drift import Shares


def scored(seed, rows=4000):
    random = np.random.default_rng(seed)
    margins = random.normal(-3, 2, rows)
    return margins, (random.logistic(size=rows) < 0.7 * margins).astype(int)


@given(st.integers(0, 1000), st.integers(0, 4))
def test_metrics_equal_scikit_learns_also_with_ties(seed, decimals):
    margins, labels = scored(seed, 500)
    scores = margins.round(decimals)
    alerts = scores >= -2
    ours = Curve.of_scores(scores, labels).metrics(int(alerts.sum()))
    false_rates, true_rates, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    assert ours.average_precision == pytest.approx(metrics.average_precision_score(labels, scores))
    assert ours.roc_auc == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert ours.precision == pytest.approx(metrics.precision_score(labels, alerts))
    assert ours.recall == pytest.approx(metrics.recall_score(labels, alerts))
    assert ours.f1 == pytest.approx(metrics.f1_score(labels, alerts))
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(labels, alerts))
    assert ours.macro_f1 == pytest.approx(metrics.f1_score(labels, alerts, average="macro"))
    assert ours.macro_recall == pytest.approx(metrics.recall_score(labels, alerts, average="macro"))
    assert ours.recall_at_1pct_fpr == pytest.approx(true_rates[false_rates <= 0.01].max())


def test_the_score_grid_loses_next_to_nothing():
    margins, labels = scored(1)
    counts = count_scores(margins, labels, FINE_CELLS)
    assert Curve.of_counts(counts).average_precision == pytest.approx(
        metrics.average_precision_score(labels, margins), abs=1e-3
    )


def test_one_class_gives_undefined_metrics():
    only_frauds = Curve.of_scores(np.arange(5.0), np.ones(5)).metrics(2)
    assert (only_frauds.roc_auc, only_frauds.recall) == (None, 0.4)
    assert Curve.of_scores(np.arange(5.0), np.zeros(5)).average_precision is None


def test_calibration_is_the_logistic_fit():
    margins, labels = scored(2, 50_000)
    ours = Calibration.fit(count_scores(margins, labels, FINE_CELLS))
    oracle = LogisticRegression(C=1e9).fit(margins[:, None], labels)
    assert (ours.slope, ours.intercept) == pytest.approx((oracle.coef_[0, 0], oracle.intercept_[0]), abs=0.01)


@pytest.mark.parametrize("direction", [1, -1, 0])
def test_calibration_keeps_the_ranking_of_separable_reversed_and_constant_scores(direction):
    labels = np.arange(200) % 2
    line = Calibration.fit(count_scores(direction * (labels * 20.0 - 10), labels, FINE_CELLS))
    assert 0 < line.slope < 10


def test_stability_index_follows_its_formula():
    shares = Shares.of_counts(np.array([500, 300, 200]), first_apart=False)
    assert shares.shares == (0.5, 0.3, 0.2)
    assert shares.stability_index(np.repeat([0, 1, 2], [5, 3, 2])) == pytest.approx(0)
    assert shares.stability_index(np.repeat([0, 1, 2], [2, 3, 5])) == pytest.approx(0.6 * np.log(2.5))
