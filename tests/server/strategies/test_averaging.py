"""The CNN and logistic regression."""

import gc
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.serverapp.strategy import FedAvgM
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

import fedfraud
from fedfraud.demo.scenarios import write_payments
from fedfraud_client.data.source import open_table
from fedfraud_client.training.trainers.descent import Descent
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_common.metrics.curves import sigmoid
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.strategies.averaging_grid import choose_cohort
from support import Consortium, payments, thirds


def dense(model, table):
    return model.encoder.dense(model.encoder.values(open_table(table).read(model.encoder.kinds))).astype(
        float
    )


def test_logistic_finds_scikit_learns_pooled_fit_whatever_the_partition():
    table = payments()
    models = [
        fedfraud.simulate(
            table, "fraud", model="logistic", validation=0, partition=partition, sites=sites
        ).model.model
        for partition, sites in (("iid", 1), ("kmeans", 6), ("by:fraud", 2), ("dirichlet", 9), ("unequal", 4))
    ]
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(dense(models[0], table), table.fraud)
    np.testing.assert_allclose(
        models[0].predictor.parameters, np.r_[oracle.coef_[0], oracle.intercept_], atol=3e-3
    )
    assert all((model.predictor.parameters == models[0].predictor.parameters).all() for model in models)


def local_steps(inputs, labels, coefficients):
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    for _ in range(8):
        coefficients = coefficients - 0.01 * inputs.T @ (sigmoid(inputs @ coefficients) - labels) / len(
            labels
        )
    return coefficients


def test_the_papers_logistic_preset_averages_ten_rounds_of_eight_steps(tmp_path):
    tables = [payments(rows, rows) for rows in (200, 500, 1300)]
    model = Consortium(tmp_path, tables).train(model="logistic", preset="paper", validation=0).model
    expected = np.zeros(len(model.predictor.parameters))
    for _ in range(10):
        local = [local_steps(dense(model, table), table.fraud.to_numpy(), expected) for table in tables]
        expected = np.average(local, axis=0, weights=list(map(len, tables)))
    np.testing.assert_allclose(model.predictor.parameters, expected, atol=1e-8)


def logged_weights(caplog, site):
    return [
        float(m[1])
        for r in caplog.records
        if r.name.endswith(site) and (m := re.search("α (.+)", r.getMessage()))
    ]


def test_the_new_model_is_the_mean_weighted_by_rows_and_performance(tmp_path, caplog, monkeypatch):
    from fedfraud_client.training.trainers.cnn import CnnTrainer

    local, train = {}, CnnTrainer.train

    def spy(self, question):
        local[self.material.site] = (
            len(self.material.training),
            (result := train(self, question)).parameters,
        )
        return result

    monkeypatch.setattr(CnnTrainer, "train", spy)
    model = (
        Consortium(tmp_path, [payments(rows, rows) for rows in (400, 900, 2000)])
        .train(model="cnn", rounds=1, smote_ratio=0.5, strategy="fedavg")
        .model
    )
    weights = [rows * logged_weights(caplog, site)[0] for site, (rows, _) in local.items()]
    expected = np.average([parameters for _, parameters in local.values()], axis=0, weights=weights)
    np.testing.assert_allclose(model.predictor.parameters, expected, atol=1e-4)


def test_a_site_with_shuffled_labels_loses_weight_and_the_best_round_is_kept(tmp_path, caplog):
    tables = thirds(payments(6000))
    tables[2] = tables[2].assign(fraud=np.random.default_rng(0).permutation(tables[2].fraud))
    summary = Consortium(tmp_path, tables).train(model="cnn", rounds=8).summary
    assert logged_weights(caplog, "bank-c")[-1] < logged_weights(caplog, "bank-a")[-1] / 3
    assert summary.validation.roc_auc > 0.7
    assert summary.kept_round == min(summary.history, key=lambda r: r.loss).number


@pytest.mark.parametrize("model", ["cnn", "logistic", "boost"])
def test_sites_with_no_one_three_or_only_frauds_take_part(tmp_path, caplog, model):
    table = payments(6000)
    honest, frauds = table[table.fraud == 0], table[table.fraud == 1]
    few = [
        table.loc[[*honest.index[n * 500 : n * 500 + 500], *frauds.index[n * 5 : n * 5 + count]]]
        for n, count in enumerate((0, 1, 3))
    ]
    outcome = Consortium(tmp_path, [*few, frauds[20:120], payments(2000, 1)]).train(
        model=model, smote_ratio=0.05, **({"rounds": 8} if model == "cnn" else {})
    )
    assert outcome.summary.validation.roc_auc > 0.8
    assert "SMOTE is skipped" in caplog.text and "ROC-AUC undefined" in caplog.text
    if model == "cnn":
        assert logged_weights(caplog, "bank-a") == logged_weights(caplog, "bank-d")
        assert min(logged_weights(caplog, "bank-d")) > 0


@pytest.mark.parametrize("rate", [1e30, 1e12])
def test_a_site_whose_training_runs_away_is_counted_unnamed_and_no_model_results(tmp_path, rate):
    job = {"model": "cnn", "optimizer": "sgd"} if rate > 1e20 else {"model": "logistic", "solver": "average"}
    with pytest.raises(FedfraudError, match=r"^local training diverged at 3 of the sites"):
        Consortium(tmp_path, thirds(payments())).train(learning_rate=rate, **job)
    assert not list(tmp_path.glob("*/models/*"))


def test_the_default_cnn_survives_a_heavily_weighted_row(tmp_path):
    """With `max_gradient = 0`, this bank and seed reach NaN in the third round."""
    bank, _ = write_payments(tmp_path, 0, 1)
    job = {"id": "payment_id", "entity": "card_number", "time": "time", "legitimate_per_fraud": 5}
    found = fedfraud.simulate(bank.data, "is_fraud", model="cnn", sites=1, seed=5, rounds=5, **job)
    assert found.metrics.validation.roc_auc > 0.95


def test_no_step_is_longer_than_the_rate_times_the_largest_gradient():
    for settings, length in (({}, 0.2 * 2), ({"preset": "paper"}, 0.01 * 5000)):
        layer = torch.zeros(2, requires_grad=True)
        descent = Descent(make_job({"label": "y", "model": "cnn", **settings}), [layer], 0)
        descent.step(layer @ torch.tensor([3000.0, 4000.0]))
        assert np.linalg.norm(descent.parameters()) == pytest.approx(length)


def test_a_fraction_takes_whole_groups_and_gives_each_a_turn():
    roster = Roster(keys={f"s{n}": f"{n:066x}" for n in range(100)})
    job = make_job({"label": "y", "model": "cnn", "fraction": 0.1})
    cohorts = [choose_cohort(job, roster, number) for number in range(1, 12)]
    assert all(9 <= len(cohort) <= 10 and roster.is_union_of_groups(cohort, 3) for cohort in cohorts)
    assert sorted(name for cohort in cohorts for name in cohort) == list(roster.names)


def test_flowers_strategies_each_learn_and_each_differ():
    strategies = ("fedavg", "fedprox", "fedadam", "fedmedian", FedAvgM(server_momentum=0.5))
    results = [
        fedfraud.simulate(payments(), "fraud", model="cnn", rounds=6, sites=3, batch_size=32, strategy=s)
        for s in strategies
    ]
    assert min(result.metrics.validation.roc_auc for result in results) > 0.8
    assert len({result.model.model.predictor.parameters.tobytes() for result in results}) == len(strategies)


@pytest.mark.slow
def test_memory_stays_flat_over_a_thousand_rounds():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 200))).add_prefix("x")
    table, used = payments(300).join(wide), {}

    def note(event):
        if event.done in (200, 1000):
            gc.collect()
            used[event.done] = tracemalloc.get_traced_memory()[0]
            tracemalloc.start()

    try:
        fedfraud.simulate(
            table,
            "fraud",
            model="logistic",
            solver="average",
            steps=1,
            rounds=1000,
            sites=3,
            validation=0,
            on_progress=note,
        )
    finally:
        tracemalloc.stop()
    assert used[1000] < 800 * 1000, "a round may keep its point of the training curve, and no more"


def test_training_stops_once_its_patience_is_spent():
    metrics = fedfraud.simulate(payments(), "fraud", model="cnn", sites=3, rounds=60, patience=3).metrics
    assert len(metrics.history) == metrics.kept_round + 3 < 60


def test_rounds_are_compared_on_a_sample_of_many_validation_rows(monkeypatch):
    def validated():
        settings = {"model": "logistic", "solver": "average", "rounds": 1, "validation": 0.8}
        return fedfraud.simulate(payments(40_000), "fraud", **settings).metrics

    whole = validated()
    monkeypatch.setattr("fedfraud_server.runtime.run._ROWS_A_CLASS", 5000)
    sampled = validated()
    assert sampled.validation == whole.validation
    assert 0 < abs(sampled.history[0].loss / whole.history[0].loss - 1) < 0.04


def test_logistic_leaves_the_callers_blas_threads_as_they_were():
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        fedfraud.simulate(payments(), "fraud", model="logistic")
        assert threadpool_info()[: len(before)] == before


def test_a_sample_of_validation_rows_stands_for_them_all_when_rows_repeat(monkeypatch):
    monkeypatch.setattr("fedfraud_server.runtime.run._ROWS_A_CLASS", 2000)
    table = payments(40_000)[["channel", "risk", "fraud"]].round()
    summary = fedfraud.simulate(
        table, "fraud", model="logistic", solver="average", rounds=1, learning_rate=1, sites=3, validation=0.5
    ).metrics
    assert summary.history[-1].roc_auc == pytest.approx(summary.validation.roc_auc, abs=0.01)


@pytest.mark.parametrize(
    "job", [{"model": "cnn", "epochs": 100_000}, {"model": "logistic", "solver": "average", "steps": 100_000}]
)
def test_a_site_stops_training_once_the_coordinator_has_stopped_waiting(tmp_path, caplog, job):
    consortium = Consortium(tmp_path, thirds(payments(9000)))
    consortium.train(model=job["model"])  # Loading the libraries must not use the deadline up.
    with pytest.raises(FedfraudError, match="did not answer within 2 s"):
        consortium.train(deadline=2, **job)
    assert "local passes fit in 2 s" in caplog.text
