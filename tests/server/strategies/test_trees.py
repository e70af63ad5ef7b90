"""Trees grown from noisy sums, and trees merged."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

import fedfraud
from fedfraud.simulation.sites import SimulatedSite
from fedfraud_client.data.source import open_table
from fedfraud_client.training.trainers.local_trees import LocalTreeTrainer
from fedfraud_common.errors import FedfraudError
from fedfraud_common.metrics.curves import sigmoid
from fedfraud_common.predictors.tree_nodes import Leaf, Split, flattened
from fedfraud_common.predictors.trees import LEAF, Trees, rounded_probability
from fedfraud_common.protocol import candidates, flower
from fedfraud_common.protocol.questions import GrowLocalTrees, LocalTrees
from fedfraud_common.serialization import Record
from fedfraud_server.strategies.forest_merge import choose_trees
from fedfraud_server.strategies.tree_merge import restricted
from support import QUICK, Consortium, payments, thirds


def values_of(model, table):
    return model.encoder.values(open_table(table).read(model.encoder.kinds))


@settings(max_examples=15)
@given(
    st.sampled_from(["boost", "forest", "tree"]),
    st.sampled_from(["iid", "unequal", "dirichlet", "kmeans", "by:weekday"]),
    st.integers(2, 9),
    st.integers(0, 1000),
)
def test_any_split_of_the_rows_gives_the_pooled_model(model, partition, sites, seed):
    table = pd.concat([payments(1200, seed), payments(1200, seed)[:100]], ignore_index=True)
    table["weekday"] = table.time.dt.day_of_week
    job = {"model": model, "seed": seed, "ignore": ["weekday"], **QUICK[model]}
    if partition in ("kmeans", "dirichlet") or sites == 2:  # Some categories would be held by few sites.
        job["ignore"].append("channel")
    pooled = fedfraud.simulate(table, "fraud", sites=1, **job).model
    split = fedfraud.simulate(
        table.sample(frac=1, random_state=seed, ignore_index=True),
        "fraud",
        sites=None if partition == "by:weekday" else sites,
        partition=partition,
        **job,
    ).model
    assert pooled.score(payments(300, 1)).equals(split.score(payments(300, 1)))


@pytest.fixture
def noiseless(monkeypatch):
    monkeypatch.setattr(SimulatedSite, "noise_share", lambda self, roster: 0)


def naive_steps(bins, gradients, hessians, rows, depth, l2, max_step, min_weight):
    """Each row's leaf step, by trying every split on the rows themselves."""

    def step_and_gain(chosen):
        gradient, hessian = gradients[chosen].sum(), hessians[chosen].sum() + l2
        step = np.clip(-gradient / hessian, -max_step, max_step)
        return step, -step * (2 * gradient + hessian * step)

    step, best = step_and_gain(rows)
    sides = None
    for column in bins[:, rows] if depth else ():
        for cut in np.unique(column)[1:]:
            halves = rows[column < cut], rows[column >= cut]
            if all(len(half) >= 10 and hessians[half].sum() >= min_weight for half in halves):
                gain = sum(step_and_gain(half)[1] for half in halves)
                best, sides = (gain, halves) if gain > best + 1e-9 else (best, sides)
    if sides is None:
        return dict.fromkeys(rows, step)
    left, right = (
        naive_steps(bins, gradients, hessians, half, depth - 1, l2, max_step, min_weight) for half in sides
    )
    return left | right


@pytest.mark.parametrize("seed", range(3))
def test_without_noise_and_with_every_cut_boosting_equals_a_naive_grower(noiseless, seed):
    table = payments(900, seed)[["amount", "risk", "fraud"]]
    labels = table.fraud.to_numpy()
    plain = {"column_share": 1, "row_share": 1, "small_gradient": 0, "side_by_side": 1, "l2": 1, "cuts": 255}
    boost = fedfraud.simulate(
        table, "fraud", trees=4, depth=3, learning_rate=0.5, validation=0, **plain
    ).model
    bins = boost.model.encoder.bins(values_of(boost.model, table))
    margins = np.full(900, np.log(labels.mean() / (1 - labels.mean())).round(1))
    for _ in range(4):
        fitted = sigmoid(margins)
        steps = naive_steps(bins, fitted - labels, fitted * (1 - fitted), np.arange(900), 3, 1, 1, 1)
        margins += (0.5 * np.array([steps[row] for row in range(900)])).round(4)
    np.testing.assert_allclose(boost.score(table).score, sigmoid(margins), atol=2e-4)


@pytest.mark.parametrize("seed", range(3))
def test_without_noise_a_leaf_holds_the_fraud_rate_of_the_rows_that_reach_it(noiseless, seed):
    """So a candidate's sums, with its gaps, its order of categories and its swap, are of its own rows."""
    table = payments(6000, seed)
    table.loc[(table.fraud == 1) & (table.index % 3 == 0), "noise"] = np.nan
    model = fedfraud.simulate(table, "fraud", model="tree", depth=6, validation=0, seed=seed).model.model
    trees, leaves = (
        model.predictor,
        model.predictor.find_leaves(0, model.encoder.bins(values_of(model, table))),
    )
    assert {"noise", "channel"} <= {model.encoder.features[place].column for place in trees.feature}
    by_leaf = table.fraud.groupby(leaves).agg(["mean", "sum", "size"])
    mixed = by_leaf[np.minimum(by_leaf["sum"], by_leaf["size"] - by_leaf["sum"]) > 3]
    assert len(mixed) > 8
    rates = (mixed["sum"] + np.where(mixed["mean"] > 0.5, 1, -1)) / mixed[
        "size"
    ]  # One row is put down to noise.
    np.testing.assert_array_equal(trees.value[mixed.index], rounded_probability(rates.to_numpy()))


def test_useless_text_columns_do_not_make_boosting_collapse():
    def with_noise(table, seed):
        codes = np.random.default_rng(seed).integers(250, size=(3, len(table)))
        return table.assign(**{f"text_{n}": np.char.add("v", codes[n].astype(str)) for n in range(3)})

    table, test = payments(12_000), payments(12_000, 1)
    plain = fedfraud.simulate(table, "fraud", sites=3, test=test).metrics.test
    noisy = fedfraud.simulate(with_noise(table, 2), "fraud", sites=3, test=with_noise(test, 3))
    assert sum(len(feature.buckets) for feature in noisy.model.model.encoder.features) > 700
    assert noisy.metrics.test.average_precision > plain.average_precision - 0.02


def test_default_boost_matches_scikit_learns_on_pooled_rows_and_stops_early():
    table, test = (
        payments(20_000).drop(columns="time").astype({"channel": "category"}),
        payments(20_000, 1).drop(columns="time").astype({"channel": "category"}),
    )
    result = fedfraud.simulate(table, "fraud", partition="kmeans", test=test)
    oracle = HistGradientBoostingClassifier(random_state=0).fit(table.drop(columns="fraud"), table.fraud)
    assert (
        result.metrics.test.average_precision
        > average_precision_score(test.fraud, oracle.predict_proba(test.drop(columns="fraud"))[:, 1]) - 0.005
    )
    assert len(result.model.model.predictor) == result.metrics.kept_round < 900
    assert result.model.score(test).score.mean() == pytest.approx(test.fraud.mean(), rel=0.1)


def test_a_table_of_few_distinct_rows_is_not_sampled_away():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"kind": random.choice(list("abcde"), 30_000)})
    table["fraud"] = random.random(30_000) < table.kind.map(
        dict(zip("abcde", (0.001, 0.004, 0.01, 0.03, 0.2), strict=True))
    )
    scores = fedfraud.simulate(table, "fraud", validation=0, trees=500).model.score(table).score
    np.testing.assert_allclose(
        scores.groupby(table.kind).mean(), table.fraud.groupby(table.kind).mean(), rtol=0.15
    )


@pytest.mark.parametrize("model", ["boost", "forest"])
def test_a_level_may_take_several_questions(monkeypatch, model):
    job = {"model": model, "test": payments(5000, 1), **QUICK[model]}
    whole = fedfraud.simulate(payments(), "fraud", **job).metrics
    monkeypatch.setattr(candidates, "WORDS_A_QUESTION", 600)
    split = fedfraud.simulate(payments(), "fraud", **job).metrics
    assert split.traffic.round_trips > whole.traffic.round_trips + 10
    assert split.test.roc_auc == pytest.approx(whole.test.roc_auc, abs=0.02)


def rows_in_leaves(trees, bins):
    reached = np.concatenate([trees.find_leaves(tree, bins) for tree in range(len(trees))])
    return np.bincount(reached, minlength=len(trees.feature))


@pytest.mark.parametrize("model", ["boost", "forest", "tree"])
def test_no_leaf_has_under_ten_real_rows(tmp_path, model):
    consortium = Consortium(tmp_path, thirds(table := payments(900)))
    trained = consortium.train(model=model, depth=9, validation=0, smote_ratio=1).model
    bins = trained.encoder.bins(values_of(trained, table))
    assert rows_in_leaves(trained.predictor, bins)[trained.predictor.feature == LEAF].min() >= 10


def local_trees(consortium):
    return [
        (reply.metadata.src_node_id, LocalTrees.unpack(flower.parts_of(reply)[0]).trees)
        for request, reply in consortium.grid.exchanges
        if isinstance(Record.unpack(flower.parts_of(request)[-1]), GrowLocalTrees)
    ]


@pytest.mark.parametrize("model", ["forest-merge", "tree-merge"])
def test_local_trees_have_large_leaves_and_rounded_probabilities(tmp_path, model):
    consortium = Consortium(tmp_path, tables := thirds(payments()), allow=["local-trees"])
    trained = consortium.train(model=model, depth=9, validation=0, smote_ratio=1).model
    own = {flower.node_id(name): table for name, table in zip(consortium.sites, tables, strict=True)}
    assert len(local_trees(consortium)) == 6
    for node, trees in local_trees(consortium):
        leaves = trees.feature == LEAF
        assert rows_in_leaves(trees, trained.encoder.bins(values_of(trained, own[node])))[leaves].min() >= 10
        assert (rounded_probability(trees.value.astype(float))[leaves] == trees.value[leaves]).all()
        assert not trees.value[~leaves].any()


def one_class_sites():
    table = payments(4000)
    return [
        table[table.fraud == 1][:200],
        table[table.fraud == 0][:900],
        table[table.fraud == 0][900:1800],
        payments(2000, 1),
    ]


def test_a_merge_of_sites_that_saw_different_classes_predicts_the_mean_of_its_members(tmp_path):
    consortium = Consortium(tmp_path, one_class_sites(), allow=["local-trees"])
    trained = consortium.train(
        model="forest-merge", selection="blind", trees=12, rounds=1, validation=0
    ).model
    sent = dict(local_trees(consortium))
    assert (
        set(sent[flower.node_id("bank-a")].value),
        set(sent[flower.node_id("bank-b")].value.round(9)),
    ) == ({1}, {0})
    trees, bins = trained.predictor, trained.encoder.bins(values_of(trained, test := payments(200, 2)))
    members = [trees.value[trees.find_leaves(tree, bins)] for tree in range(len(trees))]
    np.testing.assert_allclose(
        fedfraud.Detector(trained).score(test).score, np.mean(members, axis=0), atol=2e-6
    )


@pytest.mark.parametrize("model", ["forest-merge", "tree-merge"])
def test_choosing_by_validation_survives_sites_of_one_class(tmp_path, model):
    outcome = Consortium(tmp_path, one_class_sites(), allow=["local-trees"]).train(model=model)
    test = payments(5000, 7)
    assert roc_auc_score(test.fraud, fedfraud.Detector(outcome.model).score(test).score) > 0.85
    assert len(outcome.model.predictor) == (6 if model == "forest-merge" else 1)


def test_the_papers_forest_takes_a_majority_vote():
    result = fedfraud.simulate(
        payments(), "fraud", model="forest-merge", preset="paper", trees=10, rounds=1, validation=0
    )
    scored = result.model.score(payments(500, 1))
    assert set(result.model.model.predictor.value) == {0, 1}
    assert (scored.alert == (scored.score > 0.55)).all() and scored.alert.any()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_grafts_bring_in_what_the_trunks_site_never_saw(preset):
    table = payments(6000).assign(bank=lambda t: np.where(t.risk < 0.3, "web", "shops"))
    table["fraud"] = np.where(table.bank == "web", table.amount > 200, table.fraud).astype(int)
    result = fedfraud.simulate(
        table,
        "fraud",
        model="tree-merge",
        partition="by:bank",
        ignore=["bank"],
        rounds=1,
        depth=4,
        preset=preset,
    )
    web = table[table.bank == "web"]
    assert average_precision_score(web.fraud, result.model.score(web).score) > 0.5


def test_a_graft_loses_the_branches_that_cannot_be_reached():
    donor = Split(0, 0b1100, Leaf(0.1), Split(1, 0b10, Leaf(0.2), Leaf(0.3)))
    assert restricted(donor, (0b0011, 0b11)) == Leaf(0.1)
    assert restricted(donor, (0b1111, 0b10)) == Split(0, 0b1100, Leaf(0.1), Leaf(0.3))


def test_trees_are_chosen_for_the_error_of_their_mean():
    errors = np.array([[1.0, 1], [0.9, 0.9], [-1, -1.1], [3, 3]])
    assert choose_trees(errors @ errors.T, 2) == [1, 2]


@pytest.mark.parametrize("damage", [{"left": np.array([0, -1, -1])}, {"feature": np.array([500, -1, -1])}])
def test_a_malformed_tree_from_a_site_is_refused(tmp_path, monkeypatch, damage):
    sound = flattened([Split(0, 4, Leaf(0), Leaf(1))])
    trees = Trees.model_construct(**{name: getattr(sound, name) for name in Trees.model_fields} | damage)
    monkeypatch.setattr(
        LocalTreeTrainer, "_grow", lambda self, question: LocalTrees.model_construct(trees=trees)
    )
    with pytest.raises(FedfraudError, match="bank-a: sent a malformed"):
        Consortium(tmp_path, thirds(payments(600)), allow=["local-trees"]).train(model="tree-merge")


def test_metrics_from_the_sites_running_margins_are_those_of_the_saved_model():
    table = payments()
    result = fedfraud.simulate(table, "fraud", validation=0, trees=20, smote_ratio=0.5, test=table).metrics
    assert result.training.average_precision == pytest.approx(result.test.average_precision, abs=0.01)
    assert result.training.recall == result.test.recall
