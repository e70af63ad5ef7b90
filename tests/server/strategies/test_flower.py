"""Our strategies under Flower's own `Strategy.start`, and Flower's strategies on our Grid."""

from functools import partial

import numpy as np
import pytest
from flwr.app import ArrayRecord
from flwr.serverapp import strategy as flower

import fedfraud
import support
from fedfraud.strategies import ForestMerge, MergeStrategy, PerformanceWeightedFedAvg, TreeMerge
from fedfraud_common.errors import FedfraudError
from fedfraud_server.training import Task
from support import Consortium, payments, telephone_graph, thirds

CNN = {"model": "cnn", "rounds": 3, "sites": 3, "batch_size": 256}  # It need not learn much.


def started(strategy, rounds):
    return lambda grid: strategy.start(grid, grid.initial_arrays, num_rounds=rounds)


def predictor(result):
    return result.model.model.predictor


@pytest.mark.parametrize(
    ("strategy", "job"),
    [
        (PerformanceWeightedFedAvg, CNN | {"rounds": 4}),
        (
            PerformanceWeightedFedAvg,
            {"model": "cnn", "rounds": 30, "patience": 1, "sites": 6, "fraction": 0.5},
        ),
        (PerformanceWeightedFedAvg, {"model": "agnn", "rounds": 4, "hidden": 8}),
        (PerformanceWeightedFedAvg, {"model": "logistic", "rounds": 3, "solver": "average"}),
        (ForestMerge, {"model": "forest-merge", "rounds": 2, "trees": 6, "depth": 4}),
        (TreeMerge, {"model": "tree-merge", "rounds": 2, "depth": 4}),
    ],
)
def test_start_gives_the_model_that_simulate_gives(strategy, job):
    table, edges = telephone_graph() if job["model"] == "agnn" else (payments(), None)
    run = partial(fedfraud.simulate, table, "fraud" if edges is None else "label", edges=edges)
    ours, flowers = (
        run(**{"sites": 3} | job),
        run(**{"sites": 3} | job, strategy=started(strategy(), job["rounds"])),
    )
    assert predictor(flowers).pack() == predictor(ours).pack()
    assert flowers.metrics.history == ours.metrics.history and len(ours.metrics.history) < 30
    assert flowers.model.model.threshold == ours.model.model.threshold


def test_flowers_result_holds_the_last_rounds_model_and_the_validation_metrics():
    results = []

    def main(grid):
        results.append(started(PerformanceWeightedFedAvg(flower.FedAvg()), 3)(grid))
        return results[0].arrays

    found = fedfraud.simulate(payments(), "fraud", strategy=main, **CNN)
    assert (predictor(found).parameters == results[0].arrays.to_numpy_ndarrays()[0]).all()
    reported = [metrics["roc_auc"] for metrics in results[0].evaluate_metrics_clientapp.values()]
    assert reported == [point.roc_auc for point in found.metrics.history]


@pytest.mark.parametrize("name", ["krum", "fedtrimmedavg", "fedmedian", flower.Krum(num_malicious_nodes=1)])
def test_robust_strategies_withstand_a_poisoned_site_that_fedavg_follows(name):
    table = payments(6000).assign(bank=np.arange(6000) % 12).drop(columns="time")
    table["bank"] = table.bank.clip(upper=4)  # The poisoned bank is the largest.
    table.loc[table.bank == 4, "fraud"] ^= 1
    job = {"model": "logistic", "solver": "average", "learning_rate": 0.3, "rounds": 3, "validation": 0}
    run = partial(
        fedfraud.simulate, table, "fraud", partition="by:bank", ignore="bank", test=payments(), **job
    )
    assert run(strategy="fedavg").metrics.test.roc_auc < 0.5 < 0.8 < run(strategy=name).metrics.test.roc_auc


class Counting(flower.FedAvg):
    """An unknown strategy. It notes how many replies it gets, in a list that its copies share."""

    def __init__(self):
        super().__init__()
        counts = self.counts = []
        self.note = lambda replies: counts.append(len(replies))

    def aggregate_train(self, server_round, replies):
        self.note(replies)
        return super().aggregate_train(server_round, replies)


def test_an_unknown_strategy_gets_each_sites_update_with_its_weight():
    run = partial(fedfraud.simulate, payments(), "fraud", partition="unequal", **CNN | {"rounds": 1})
    masked, own = run(strategy="fedavg"), run(strategy=(counting := Counting()))
    assert counting.counts == [3]
    np.testing.assert_allclose(predictor(own).parameters, predictor(masked).parameters, atol=1e-6)


def test_compare_keeps_the_strategy():
    fedfraud.simulate(payments(), "fraud", compare=True, strategy=(counting := Counting()), **CNN)
    assert counting.counts == [3] * 3 + [1] * 3 * 4


@pytest.fixture
def train_with(tmp_path, monkeypatch):
    def train(strategy, **settings):
        monkeypatch.setattr(support, "Task", partial(Task, strategy=strategy))
        consortium = Consortium(tmp_path, thirds(payments()), **settings)
        return consortium.train(model="logistic", solver="average", rounds=4, learning_rate=1, validation=0)

    return train


def server_side_clipping():
    return flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 0.01, 1.0, 3)


EACH_UPDATE = [
    flower.Krum,
    flower.FedTrimmedAvg,
    Counting,
    server_side_clipping,
    lambda: started(flower.Krum(), 2),
]


@pytest.mark.parametrize("make", EACH_UPDATE)
def test_sites_refuse_their_own_updates_unless_they_allow_them(train_with, make):
    with pytest.raises(FedfraudError, match="bank-a, bank-b, bank-c: does not let unmasked updates out"):
        train_with(make())


@pytest.mark.parametrize("make", EACH_UPDATE)
def test_sites_that_allow_it_give_their_own_updates(train_with, make):
    assert train_with(make(), allow=["unmasked-updates"]).summary.training.roc_auc > 0.7


@pytest.mark.parametrize("kind", [flower.FedAvgM, flower.FedYogi, flower.FedAdagrad, flower.FedProx])
def test_strategies_of_the_mean_need_no_permission(train_with, kind):
    assert train_with(kind()).summary.training.roc_auc > 0.7


class Personal(flower.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        messages = list(super().configure_train(server_round, arrays, config, grid))
        messages[0].content = messages[0].content.copy()
        messages[0].content["arrays"] = ArrayRecord([arrays.to_numpy_ndarrays()[0] + 1])
        return messages


def client_side_clipping():
    return flower.DifferentialPrivacyClientSideFixedClipping(flower.FedAvg(), 1.0, 1.0, 3)


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (client_side_clipping(), "ClientSideFixedClipping cannot work here"),
        (started(client_side_clipping(), 1), "'clipping_norm', which they would not act on"),
        (flower.DifferentialPrivacyClientSideAdaptiveClipping(flower.FedAvg(), 0.1, 3), "cannot work here"),
        (flower.QFedAvg(0.1), "QFedAvg cannot work here"),
        (flower.FedXgbBagging(), "no XGBoost"),
        (flower.Bulyan(num_malicious_nodes=1), "Bulyan made no model of 3 sites"),
        (flower.FedAvg(weighted_by_key="rows"), "cannot use the sites' replies"),
        (flower.FedAvg(fraction_train=0), "asks no site"),
        (Personal(), "tells sites different things"),
        (ForestMerge(), "needs the Grid of a job that merges"),
        (started(flower.FedAvg(fraction_evaluate=0), 1), "return the arrays to keep"),
        (started(flower.FedAvg(min_available_nodes=4), 1), "waits for more than the job's 3 sites"),
    ],
)
def test_what_cannot_work_is_refused(strategy, words):
    with pytest.raises(FedfraudError, match=words):
        fedfraud.simulate(payments(), "fraud", model="logistic", solver="average", sites=3, strategy=strategy)


@pytest.mark.parametrize(
    ("model", "strategy", "words"),
    [
        ("tree-merge", flower.FedAvg(), "trees cannot be averaged"),
        ("tree-merge", ForestMerge(), "runs a forest-merge job"),
        ("logistic", flower.FedAvg(), "takes no Flower strategy"),
        ("boost", flower.FedAvg(), "takes no Flower strategy"),
    ],
)
def test_a_strategy_for_another_model_is_refused(model, strategy, words):
    with pytest.raises(FedfraudError, match=words):
        fedfraud.simulate(payments(), "fraud", model=model, sites=3, strategy=strategy)


def test_a_researchers_own_merge_is_what_makes_the_model():
    class KeepAll(MergeStrategy):
        def merge(self, server_round, current, local):
            return local

    found = fedfraud.simulate(payments(), "fraud", model="tree-merge", sites=4, strategy=KeepAll())
    assert len(predictor(found)) == 4
