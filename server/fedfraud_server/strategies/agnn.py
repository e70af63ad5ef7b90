"""The augmented GNN: federation-wide class weights, one bandit for each layer, and weighted averaging.

Equations are those of the paper that `agnn_torch` cites.
"""

import numpy as np

from fedfraud_common.arrays import Doubles, Ints
from fedfraud_common.job import AgnnJob
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.predictors import Averaged
from fedfraud_common.predictors.agnn import Agnn
from fedfraud_common.predictors.layers import initial_parameters
from fedfraud_common.protocol.questions import CountClasses, UseClassWeights
from fedfraud_server.runtime.run import Run, Trained
from fedfraud_server.strategies.averaging import train_by_averaging

_WINDOW, _SETTLED = 15, 2


def class_weights(counts: Ints, beta: float) -> Doubles:
    """Equation 19's (1 − β) / (1 − β^n), scaled so that the nodes' weights average 1."""
    weights = (1 - beta) / (1 - beta ** np.maximum(counts, 1))
    scaled: Doubles = weights * counts.sum() / (weights @ counts)
    return scaled


def bandit_share(similarities: Doubles, start: float, step: float) -> float:
    """p after the given rounds' mean similarities: down when similarity rose, and up when it did not.

    Equations 8 to 10. It stops for good once the last fifteen rewards all but cancel.
    """
    share, changes = start, np.diff(similarities)
    rewards = np.where(changes >= 0, 1, -1)
    for done, change in enumerate(changes, 1):
        share = float(np.clip(share + (-step if change > 0 else step), min(start, step or start), 1))
        if done >= _WINDOW and abs(rewards[done - _WINDOW : done].sum()) <= _SETTLED:
            break
    return round(share, 6)


def train(job: AgnnJob, run: Run) -> Trained:
    noisy = run.federation.sum(CountClasses())["nodes"]
    counts = np.where(noisy >= MIN_ROWS, noisy.round(), 0).astype(np.int64)  # Less may be noise.
    classes = job.labelling.names or tuple(map(str, range(np.flatnonzero(counts).max(initial=1) + 1)))
    run.federation.tell(UseClassWeights(weights=class_weights(counts, job.beta)))
    shape = Agnn(
        classes=classes,
        hidden=job.hidden,
        kept_shares=(job.neighbour_share,) * job.layers,
        transform=job.transform,
        aggregate=job.aggregate,
        ensemble=job.ensemble,
        parameters=np.empty(0, np.float32),
    )
    parameters = initial_parameters(shape.layer_shapes(sum(run.schema.dense_widths)), job.seed)

    def adjust(model: Averaged, tallies: Doubles) -> Averaged:
        similarities = tallies[:, 0::2] / np.maximum(tallies[:, 1::2], 1)  # Equation 7.
        step = job.bandit_step if tallies.any() else 0
        shares = tuple(bandit_share(layer, job.neighbour_share, step) for layer in similarities.T)
        return model.model_copy(update={"kept_shares": shares})

    return train_by_averaging(
        job, run, shape.model_copy(update={"parameters": parameters}), 2 * job.layers, adjust
    )
