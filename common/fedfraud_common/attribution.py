"""How much each input column raises a row's score: the fall in log-odds when it is made typical.

Typical is the federation's median, or its commonest category. That works for any model that judges a
row by its own values, and needs no counts.
"""

import numpy as np

from fedfraud_common import parallel
from fedfraud_common.arrays import Doubles, Ints, Values
from fedfraud_common.features.schema import Schema
from fedfraud_common.predictors.base import Predictor

_CELLS_AT_ONCE = 2**22
_LEAST_EFFECT = 1e-4
_MOST_USEFUL = 12


def column_effects(schema: Schema, predictor: Predictor, values: Values) -> Doubles:
    """A row for each of `schema.sources`, and a column for each record."""
    matrix, features, variants = np.asarray(values), len(schema.features), len(schema.sources) + 1
    effects = np.empty((variants - 1, matrix.shape[1]))
    for rows in parallel.chunks(matrix.shape[1], max(1, _CELLS_AT_ONCE // (features * variants))):
        changed = np.repeat(matrix[:, None, rows], variants, axis=1)
        changed[np.arange(features), schema.source_places + 1] = schema.typical[:, None]
        margins = predictor.margins(schema, changed.reshape(features, -1)).reshape(variants, -1)
        effects[:, rows] = margins[0] - margins[1:]
    return effects


def strongest(effects: Doubles, count: int) -> Ints:
    """For each record, the places of up to `count` columns that raised it most, and -1 for the rest."""
    order = np.argsort(-effects, axis=0, kind="stable")[:count]
    chosen = np.where(np.take_along_axis(effects, order, axis=0) > _LEAST_EFFECT, order, -1)
    return np.pad(chosen, ((0, count - len(chosen)), (0, 0)), constant_values=-1)


def usefulness(schema: Schema, summed_effects: Doubles) -> dict[str, float]:
    """Each column's share of what raised the frauds' scores, largest first."""
    raised = summed_effects.clip(0)
    shares = (raised / (raised.sum() or 1)).round(3)
    return {
        schema.sources[place]: float(shares[place])
        for place in np.argsort(-raised)[:_MOST_USEFUL]
        if shares[place]
    }
