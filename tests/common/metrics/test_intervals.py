import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, roc_auc_score

from fedfraud_common.metrics.curves import Curve
from fedfraud_common.metrics.intervals import Intervals, clustering, ranking_figures, wilson


def sample(seed, frauds=80, legitimate=4000):
    labels = np.arange(frauds + legitimate) < frauds
    return labels * 2.5 + np.random.default_rng(seed).normal(size=len(labels)), labels


def intervals(scores, labels, clustering=1):
    curve = Curve.of_scores(scores, labels)
    return Intervals.of(curve, curve.metrics(int((scores > 2).sum())), clustering)


def test_the_intervals_cover_the_truth_about_95_times_in_100():
    curve = Curve.of_scores(*(many := sample(0, 20_000, 1_000_000)))
    truth = curve.metrics(int((many[0] > 2).sum()))
    found = [intervals(*sample(seed)) for seed in range(1, 121)]
    for name in Intervals.model_fields:
        lows, highs = np.array([getattr(each, name) for each in found]).T
        assert np.mean((lows <= getattr(truth, name)) & (getattr(truth, name) <= highs)) > 0.88
        assert np.mean(highs - lows) < 0.25


def test_frauds_that_come_in_cards_widen_them():
    alone, in_fours = (np.ptp(intervals(*sample(1, 2000), size).roc_auc) for size in (1, 4))
    assert in_fours > 1.5 * alone
    assert clustering(np.array([7, 7, 7, 8, 0, 0])) == (9 + 1 + 1 + 1) / 6


def test_too_few_rows_give_none():
    assert intervals(*sample(0, 4)).roc_auc is None
    assert intervals(*sample(0, 0)).recall is None


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (3, 17), (40, 40)])
def test_wilson_equals_scipys(hits, trials):
    expected = binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson(hits / trials, trials) == pytest.approx(tuple(expected), abs=1e-4)


def test_figures_from_counts_equal_scikit_learns():
    scores, labels = sample(0)
    levels = (scores * 3 + 20).astype(int)
    counts = (np.bincount(levels[labels == each], minlength=50) for each in (0, 1))
    expected = average_precision_score(labels, levels), roc_auc_score(labels, levels)
    assert ranking_figures(*counts) == pytest.approx(expected)


def test_a_few_frauds_that_were_all_found_do_not_promise_perfection():
    labels = np.arange(2000) < 12
    found = intervals(labels * 3.0, labels)
    assert found.average_precision[0] < 0.85 and found.roc_auc[0] < 0.95 and found.recall[0] < 0.8
