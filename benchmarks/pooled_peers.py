"""Federated defaults beside pooled scikit-learn and XGBoost, on the same training and test rows."""

import itertools

import numpy as np
import xgboost
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import fedfraud
from fedfraud_client.data.source import open_table
from harness import XGBOOST_SETTINGS, public, split, ulb


def logistic():
    for sites in (2, 4, 6, 8):
        ours, theirs = [], []
        for seed in range(3):
            train, test = ulb(seed)
            result = fedfraud.simulate(
                train,
                "Class",
                model="logistic",
                sites=sites,
                partition="kmeans",
                test=test,
                seed=seed,
                validation=0,
            )
            schema = result.model.model.encoder
            inputs, test_inputs = (
                schema.dense(schema.values(open_table(t).read(schema.kinds))).astype(float)
                for t in (train, test)
            )
            pooled = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(inputs, train.Class)
            ours.append(result.metrics.test.average_precision)
            theirs.append(average_precision_score(test.Class, pooled.decision_function(test_inputs)))
        print(
            f"logistic, ULB, {sites} sites: AP {np.mean(ours):.4f}; scikit-learn {np.mean(theirs):.4f}",
            flush=True,
        )


def tuned_xgboost(rows, seed):
    """The depth and the number of trees with the best three-fold AP on the training rows."""
    found = []
    for depth, share in itertools.product((3, 5, 7), (0.5, 1)):
        settings = XGBOOST_SETTINGS | {
            "max_depth": depth,
            "colsample_bytree": share,
            "eta": 0.05,
            "seed": seed,
        }
        curve = xgboost.cv(settings, rows, 300, stratified=True, metrics="aucpr", seed=seed)[
            "test-aucpr-mean"
        ]
        found.append((curve.max(), int(curve.argmax()) + 1, settings))
    _, trees, settings = max(found, key=lambda result: result[0])
    return xgboost.train(settings, rows, trees)


def boost(name, table, label, tune):
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    results = []
    for seed in range(5):
        train, test = split(table, label, seed)
        ours = fedfraud.simulate(train, label, sites=6, partition="kmeans", test=test, seed=seed)
        columns = list(ours.model.model.encoder.kinds)
        rows, test_rows = (
            xgboost.DMatrix(t[columns], t[label], enable_categorical=True) for t in (train, test)
        )
        boosters = [
            xgboost.train(XGBOOST_SETTINGS, rows, 200),
            *[tuned_xgboost(rows, seed) for _ in range(tune)],
        ]
        results.append(
            [
                ours.metrics.test.average_precision,
                *(average_precision_score(test[label], b.predict(test_rows)) for b in boosters),
            ]
        )
    names = ("boost", "XGBoost, 200 trees of depth 5", "XGBoost, cross-validated")
    for who, values in zip(names, np.transpose(results), strict=False):
        print(f"{name}, {who}: AP {values.mean():.4f} ± {values.std():.4f}", flush=True)


if __name__ == "__main__":
    boost("ULB", public("ulb/creditcard.parquet"), "Class", tune=False)
    boost("vehicle claims", public("vehicle_claims/fraud_oracle.csv"), "FraudFound_P", tune=True)
    logistic()
