import pickle

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fedfraud
from fedfraud import FederatedClassifier
from support import payments

TRAIN, TEST = payments(1500), payments(600, 1)
X, Y = TRAIN.drop(columns="fraud"), TRAIN.fraud
BANKS = np.resize(["north", "harbour", "summit"], len(X))


@pytest.mark.filterwarnings("ignore:.*too few to learn from")
@parametrize_with_checks([FederatedClassifier(trees=16, n_sites=3)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def fitted():
    shuffled = TRAIN.sample(frac=1, random_state=0)  # Its index must not become a column.
    labels = shuffled.fraud.map({0: "honest", 1: "theft"})
    return FederatedClassifier(trees=16).fit(shuffled.drop(columns="fraud"), labels, sites=BANKS)


def test_it_is_the_model_that_simulate_trains_on_those_sites(fitted):
    shuffled = TRAIN.sample(frac=1, random_state=0)
    result = fedfraud.simulate({bank: shuffled[bank == BANKS] for bank in set(BANKS)}, "fraud", trees=16)
    scores = fitted.predict_proba(TEST[X.columns])[:, 1]
    np.testing.assert_allclose(scores, result.model.score(TEST).score)
    assert roc_auc_score(TEST.fraud, scores) > 0.85
    assert sorted(fitted.detector_.model.members) == sorted(set(BANKS))
    assert fitted.predict(TEST[X.columns]).tolist() == np.where(scores > 0.5, "theft", "honest").tolist()


def test_a_trained_one_scores_alike_after_pickling_in_any_order_and_from_polars(fitted):
    """scikit-learn's checks of these train on too few rows to tell."""
    rows = TEST[X.columns]
    expected = fitted.predict_proba(rows)
    for found in (
        pickle.loads(pickle.dumps(fitted)).predict_proba(rows),
        fitted.predict_proba(rows[::-1])[::-1],
        np.concatenate([fitted.predict_proba(rows[:1]), fitted.predict_proba(rows[1:])]),
        fitted.predict_proba(pl.from_pandas(rows)),
    ):
        np.testing.assert_array_equal(found, expected)
    assert not hasattr(clone(fitted), "detector_")


def test_grid_search_over_a_pipeline_hands_each_fold_its_sites():
    pipeline = make_pipeline(StandardScaler(), FederatedClassifier(trees=8))
    search = GridSearchCV(pipeline, {"federatedclassifier__depth": [1, 3]}, scoring="roc_auc", cv=2)
    search.fit(
        X[["amount", "risk", "noise"]], Y, federatedclassifier__sites=[f"Bank {n % 4}" for n in X.index]
    )
    assert len(set(search.cv_results_["mean_test_score"])) == 2 and search.best_score_ > 0.8
    assert search.best_estimator_[-1].metrics_.sites == 4

    with sklearn.config_context(enable_metadata_routing=True):
        routed = FederatedClassifier("logistic").set_fit_request(sites=True)
        assert cross_val_score(routed, X, Y, params={"sites": BANKS}, scoring="roc_auc", cv=2).min() > 0.85


def test_mistakes_are_value_errors_and_a_tiny_table_is_warned_of():
    with pytest.raises(ValueError, match="unknown key 'tres'"):
        FederatedClassifier(settings={"tres": 3}).fit(X, Y)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        FederatedClassifier().fit(X, Y, sites=BANKS[1:])
    with pytest.warns(UserWarning, match="too few"):
        tiny = FederatedClassifier().fit(X[:40], Y[:40])
    assert set(tiny.predict_proba(X[:3])[:, 1]) == {Y[:40].mean()}
