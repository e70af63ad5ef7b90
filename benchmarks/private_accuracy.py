"""Accuracy against ε over five sites, beside DP-EBM and beside a bank alone.

Needs `pip install interpret-core`. Name the tables to run, or none for all: ulb, adult, cards.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

import fedfraud
from fedfraud.generators.cards import card_payments
from harness import public, split

SEEDS = range(3)
DRAWS = 3
"""Noise is never seeded, so each table's first job runs this often for each seed."""
DELTA = 1e-6


def ours(train, test, label, **job):
    metrics = fedfraud.simulate(train, label, test=test, **{"sites": 5} | job).metrics.test
    return metrics.average_precision, metrics.roc_auc


def dp_ebm(train, test, label, epsilon, seed):
    """On the pooled rows, with one trusted curator, and with the columns' bounds given for nothing."""
    from interpret.privacy import DPExplainableBoostingClassifier

    with warnings.catch_warnings(action="ignore"):
        model = DPExplainableBoostingClassifier(epsilon=epsilon, delta=DELTA, random_state=seed)
        known, unknown = (
            rows.drop(columns=label).fillna("blank") for rows in (train, test)
        )  # It takes no gaps.
        scores = model.fit(known, train[label]).predict_proba(unknown)[:, 1]
    return average_precision_score(test[label], scores), roc_auc_score(test[label], scores)


def show(data, method, results):
    cells = (
        f"{mean:.3f} ± {spread:.3f}"
        for mean, spread in zip(np.mean(results, 0), np.std(results, 0), strict=True)
    )
    print(f"| {data} | {method} | {' | '.join(cells)} |", flush=True)


def table(name, rows, label, epsilon, others):
    """Every method at `epsilon`, and `boost` at the others too."""
    parts = list(enumerate((*split(rows, label, seed), label) for seed in SEEDS))

    def run(model, epsilon, draws=1):
        job = {"model": model, "epsilon": epsilon}
        results = [np.mean([ours(*part, seed=seed, **job) for _ in range(draws)], 0) for seed, part in parts]
        show(name, f"`{model}`, ε = {epsilon}", results)

    run("boost", epsilon, DRAWS)
    for other in others:
        run("boost", other)
    show(name, f"DP-EBM, ε = {epsilon}", [dp_ebm(*part, epsilon, seed) for seed, part in parts])
    run("logistic", epsilon)
    run("cnn", epsilon)


def ulb():
    table("ULB", public("ulb/creditcard.parquet"), "Class", 1, (8, 0.5))


def adult():
    table("Adult", public("adult/adult.parquet"), "income", 0.5, (0.1, 1))


def cards():
    """Five banks of 50,000 payments, each with its own kinds of fraud. The test rows have all kinds."""

    def payments(seed, bank=None):
        return (
            card_payments(50_000, seed, bank)
            .to_pandas()
            .drop(columns=["scheme", "payment_id"])
            .assign(bank=bank or 0)
        )

    job = {"model": "boost", "entity": "card_number", "ignore": ["bank", "merchant_id"]}
    parts = [([payments(seed, bank) for bank in range(5)], payments(100 + seed)) for seed in SEEDS]
    for epsilon in (1, 8):
        results = [
            ours(pd.concat(banks), test, "is_fraud", partition="by:bank", epsilon=epsilon, seed=seed, **job)
            for seed, (banks, test) in enumerate(parts)
        ]
        show("Cards, by card", f"`boost`, ε = {epsilon}", results)
    alone = [
        ours(banks[seed], test, "is_fraud", sites=1, seed=seed, **job)
        for seed, (banks, test) in enumerate(parts)
    ]
    show("Cards", "A bank alone, not private", alone)


if __name__ == "__main__":
    print("| Data | Method | AP | ROC-AUC |\n|---|---|---|---|")
    for name in sys.argv[1:] or ("ulb", "adult", "cards"):
        {"ulb": ulb, "adult": adult, "cards": cards}[name]()
