import re
from pathlib import Path

import numpy as np
import pytest
import xgboost

import fedfraud
from fedfraud.scoring.xgboost_export import to_xgboost
from fedfraud_common.model import Model
from fedfraud_common.predictors.trees import LEAF, Trees
from support import payments

ROOT = Path(__file__).parents[3]


def awkward(rows, seed):
    """Gaps and one shop in many tell of fraud, and a name is not to XGBoost's liking."""
    table, random = payments(rows, seed), np.random.default_rng(seed)
    table["shop"] = random.choice([f" Shop {number}" for number in range(70)], rows)
    table.loc[table.shop.str.endswith("7") & (random.random(rows) < 0.6), "fraud"] = 1
    for name in ("noise", "channel", "time"):
        table.loc[random.random(rows) < 0.05 + 0.3 * table.fraud, name] = None
    return table.rename(columns={"amount": "amount [€]"})


@pytest.fixture(scope="module")
def detector():
    return fedfraud.simulate(awkward(6000, 0), "fraud", sites=3, trees=40).model


def documented_run(model, table, folder, monkeypatch):
    """The names that the page's example defines."""
    monkeypatch.chdir(folder)
    Path("model.json").write_bytes(to_xgboost(model))
    Path("data/next-month").mkdir(parents=True)
    table.to_csv("data/next-month/payments.csv", index=False)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "export.md").read_text(), re.DOTALL)
    exec(example, names := {})
    return names


def test_xgboost_predicts_our_scores_with_gaps_categories_and_values_on_the_edges(
    detector, tmp_path, monkeypatch
):
    table, model = awkward(3000, 1), detector.model
    table.loc[:50, "shop"] = "never seen"
    table.loc[60:80, "risk"], table.loc[81:90, "risk"] = np.nan, np.inf
    table.loc[200:260, "channel"], table.loc[300:360, "channel"] = "N/A", "PHONE   order"
    edges = next(feature.edges for feature in model.encoder.features if feature.name == "risk")
    table.loc[100 : 99 + len(edges), "risk"] = edges
    names, ours = documented_run(model, table, tmp_path, monkeypatch), detector.score(table)

    assert model.calibration and {"shop", "channel", "noise"} <= names["booster"].get_score().keys()
    assert {"risk", "amount (€)", "time (hour)"} <= set(names["booster"].feature_names)
    np.testing.assert_allclose(names["scores"], ours.score, rtol=1e-4, atol=1e-6)
    assert (names["alerts"] == ours.alert).all()

    matrix = xgboost.DMatrix(names["inputs"](table))
    contributions = names["booster"].predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(contributions.sum(axis=1), np.log(ours.score / (1 - ours.score)), atol=1e-3)
    assert names["booster"].feature_names[np.abs(contributions[:, :-1]).mean(axis=0).argmax()] == "risk"


def test_any_cut_with_gaps_on_either_side_is_kept(detector, tmp_path, monkeypatch):
    """Whatever a trainer may choose: random cuts, which include sending all numbers or no code one way."""
    model, random = detector.model, np.random.default_rng(0)
    right = np.zeros((len(model.predictor.feature), 256), bool)
    for node in np.flatnonzero(model.predictor.feature != LEAF):
        feature = model.encoder.features[model.predictor.feature[node]]
        if feature.view == "category":
            right[node] = random.random(256) < random.choice([0, 0.5, 1])
        else:
            right[node, random.integers(1, feature.width + 1) :] = True
            right[node, 0] = random.random() < 0.5
    fields = {name: getattr(model.predictor, name) for name in Trees.model_fields}
    trees = Trees(**fields | {"right_bins": np.packbits(right, 1, "little")})
    changed, table = model.model_copy(update={"predictor": trees}), awkward(1000, 2)
    found = documented_run(changed, table, tmp_path, monkeypatch)["scores"]
    np.testing.assert_allclose(found, fedfraud.Detector(changed).score(table).score, rtol=1e-4)


@pytest.mark.parametrize("name", ["forest", "logistic", "graph-boost"])
def test_other_models_are_refused(name):
    with pytest.raises(fedfraud.FedfraudError, match="boosted trees"):
        to_xgboost(Model.load(ROOT / "tests" / "stored" / "1" / "models" / f"{name}.fedfraud"))


def test_the_random_splits_and_linear_start_of_a_private_model(tmp_path, monkeypatch):
    detector = fedfraud.simulate(awkward(6000, 0), "fraud", sites=3, epsilon=8, trees=20).model
    names = documented_run(detector.model, table := awkward(1000, 1), tmp_path, monkeypatch)
    np.testing.assert_allclose(names["scores"], detector.score(table).score, rtol=1e-4, atol=1e-6)
