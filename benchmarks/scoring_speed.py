"""One ensemble of 200 trees of depth 5, scored by our kernel and by XGBoost's `inplace_predict`.

Both start from float32 arrays in their own preferred layout, and end with probabilities. Set
FEDFRAUD_THREADS to compare at another number of threads.
"""

import json

import numpy as np
import xgboost

import fedfraud
from fedfraud_common.parallel import CORES
from fedfraud_common.predictors.tree_nodes import right_bins_of
from fedfraud_common.predictors.trees import LEAF
from harness import OUR_SETTINGS, XGBOOST_SETTINGS, median_seconds, ulb


def as_booster(model, rows):
    """Our trees, written into XGBoost's model format."""
    trees, features = model.predictor, model.encoder.features
    blank = xgboost.train(
        XGBOOST_SETTINGS | {"base_score": 0.5}, xgboost.DMatrix(rows[:10], np.arange(10) % 2), len(trees)
    )
    saved = json.loads(blank.save_raw("json"))
    for number, tree in enumerate(saved["learner"]["gradient_booster"]["model"]["trees"]):
        one = trees.take([number])
        size, splits = len(one.feature), np.flatnonzero(one.feature != LEAF)
        conditions, parents = one.value + np.float32(trees.base * (number == 0)), np.full(size, 2**31 - 1)
        conditions[splits] = [
            features[one.feature[node]].least_in(right_bins_of(one, node)) for node in splits
        ]
        parents[one.left[splits]] = parents[one.left[splits] + 1] = splits
        tree["tree_param"]["num_nodes"] = str(size)
        tree |= dict.fromkeys(("base_weights", "loss_changes", "sum_hessian"), [1.0] * size) | {
            "left_children": one.left.tolist(),
            "right_children": np.where(one.left == LEAF, LEAF, one.left + 1).tolist(),
            "parents": parents.tolist(),
            "split_indices": one.feature.clip(0).tolist(),
            "split_conditions": conditions.tolist(),
            "split_type": [0] * size,
            "default_left": (1 - one.right_bins[:, 0] % 2).tolist(),
        }
    return xgboost.Booster({"nthread": CORES}, model_file=bytearray(json.dumps(saved).encode()))


def main():
    train, test = ulb()
    model = fedfraud.simulate(train, sites=1, **OUR_SETTINGS).model.model
    rows = np.ascontiguousarray(test[list(model.encoder.kinds)].to_numpy(np.float32))
    booster = as_booster(model, rows)
    for count, repeats in ((len(rows), 15), (1000, 300), (1, 3000)):
        by_row, by_feature = rows[:count], np.ascontiguousarray(rows[:count].T)

        def ours(values=by_feature):
            return model.probabilities(model.predictor.margins(model.encoder, values))

        def theirs(values=by_row):
            return booster.inplace_predict(values)

        np.testing.assert_allclose(ours(), theirs(), rtol=1e-3)
        our_time, their_time = median_seconds(ours, repeats), median_seconds(theirs, repeats)
        times = f"{our_time * 1e3:.3f} ms against {their_time * 1e3:.3f} ms"
        print(f"{count:,} rows, {CORES} threads: {times}, ratio {their_time / our_time:.1f}")


if __name__ == "__main__":
    main()
