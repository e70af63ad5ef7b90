import numpy as np
import pytest

from fedfraud_common.metrics.curves import Curve
from fedfraud_common.metrics.skill import lacks_skill, no_alerts_warning


def curve(strength, seed=0, frauds=100):
    labels = np.arange(5000) < frauds
    return Curve.of_scores(labels * strength + np.random.default_rng(seed).normal(size=5000), labels)


@pytest.mark.parametrize("frauds", [10, 100, 2500])
def test_chance_is_called_chance(frauds):
    assert sum(lacks_skill(curve(0, seed, frauds)) for seed in range(100)) >= 99


def test_a_weak_model_has_skill_and_a_constant_or_an_inverted_one_has_none():
    assert not lacks_skill(curve(0.6))
    assert lacks_skill(curve(-2)) and lacks_skill(Curve.of_counts(np.array([[900], [100]])))


def test_a_model_that_finds_one_small_kind_of_fraud_has_skill():
    assert not lacks_skill(curve(np.where(np.arange(5000) < 5, 10, 0)))


def test_too_few_frauds_convict_no_model():
    assert not lacks_skill(curve(0, frauds=3))


def test_the_warning_of_no_alerts_names_the_tie():
    tied = Curve.of_counts(np.array([[970, 10], [0, 20]]))
    assert "3% of the rows share" in no_alerts_warning(tied, tied.metrics(0), "rows", 0.01)
    assert "none reaches" in no_alerts_warning(tied, tied.metrics(0), "rows", None)
    assert no_alerts_warning(tied, tied.metrics(30), "rows", 0.05) is None
