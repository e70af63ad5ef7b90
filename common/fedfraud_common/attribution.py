"""How much each input column raises a row's score: the fall in log-odds when it is made typical.

Typical is the federation's median, or its commonest category. That works for any model that judges a
row by its own values, and needs no counts.
"""

import numpy as np

from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Doubles, Floats, Values
from fedfraud_common.features.schema import Schema
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.predictors.cnn import MAX_LENGTH, Cnn, layer_shapes
from fedfraud_common.predictors.layers import split_layers
from fedfraud_common.predictors.logistic import Logistic
from fedfraud_common.predictors.trees import Trees

_CELLS_AT_ONCE = 2**22
_ROWS_AT_ONCE = 2048
_MOST_USEFUL = 12


def column_effects(schema: Schema, predictor: Predictor, values: Values) -> Doubles:
    """A row for each of `schema.sources`, and a column for each record."""
    matrix = np.asarray(values)
    effects = np.empty((len(schema.sources), matrix.shape[1]))

    def fill(rows: slice) -> None:
        match predictor:
            case Trees():
                effects[:, rows] = _of_trees(schema, predictor, matrix[:, rows])
            case Logistic():
                effects[:, rows] = _moves(schema, matrix[:, rows], predictor.parameters[None, :-1])[..., 0]
            case Cnn(module=None) if sum(schema.dense_widths) > MAX_LENGTH:
                effects[:, rows] = _of_wide_cnn(schema, predictor, matrix[:, rows])
            case _:
                effects[:, rows] = _by_scoring_again(schema, predictor, matrix[:, rows])

    if isinstance(predictor, Trees | Logistic):
        parallel.each(fill, parallel.chunks(matrix.shape[1], _ROWS_AT_ONCE))
    else:
        width = MAX_LENGTH if isinstance(predictor, Cnn) and not predictor.module else len(matrix)
        for rows in parallel.chunks(matrix.shape[1], max(1, _CELLS_AT_ONCE // (width * len(effects)))):
            fill(rows)
    return effects


def _by_scoring_again(schema: Schema, predictor: Predictor, matrix: Floats) -> Doubles:
    """The definition. Its work grows with the square of the table's width."""
    features, variants = len(schema.features), len(schema.sources) + 1
    changed = np.repeat(matrix[:, None], variants, axis=1)
    changed[np.arange(features), schema.source_places + 1] = schema.typical[:, None]
    margins = predictor.margins(schema, changed.reshape(features, -1)).reshape(variants, -1)
    effects: Doubles = margins[0] - margins[1:]
    return effects


def _of_trees(schema: Schema, trees: Trees, matrix: Floats) -> Doubles:
    from fedfraud_common.predictors.tree_effects import leaf_changes

    bins, totals = schema.bins(np.c_[matrix, schema.typical]), np.zeros(matrix.shape[1])
    trees.add_to(totals, bins)
    own, typical = np.ascontiguousarray(bins[:, :-1]), bins[:, -1].copy()
    changes = leaf_changes(trees.routes, trees.value, own, typical, schema.source_places)
    return trees.log_odds(totals) - trees.log_odds(totals + changes.T)


def _moves(schema: Schema, matrix: Floats, weights: Array) -> Doubles:
    """By source, record and output: how far that column moves a linear layer from where typical would."""
    dense = schema.dense(np.c_[matrix, schema.typical])
    away, owners = dense[:-1] - dense[-1], np.repeat(schema.source_places, schema.dense_widths)
    moves = np.zeros((len(schema.sources), len(away), len(weights)))
    np.add.at(moves, owners, away.T[:, :, None] * weights.T[:, None, :])
    return moves


def _of_wide_cnn(schema: Schema, cnn: Cnn, matrix: Floats) -> Doubles:
    """Its first layer is linear, so only the narrow network behind it is run for each column."""
    from fedfraud_common.predictors import cnn_torch

    weights, biases, *_ = split_layers(cnn.parameters, layer_shapes(sum(schema.dense_widths)))
    narrow = Cnn(parameters=cnn.parameters[weights.size + biases.size :])
    hidden = schema.dense(matrix) @ weights.T + biases
    variants = np.concatenate([hidden[None], hidden - _moves(schema, matrix, weights)], dtype=np.float32)
    flat = variants.reshape(-1, MAX_LENGTH)
    pieces = parallel.each(
        lambda rows: cnn_torch.margins(narrow, flat[rows]), parallel.chunks(len(flat), 4096)
    )
    margins = np.concatenate(pieces, dtype=np.float64).reshape(len(variants), -1)
    effects: Doubles = margins[0] - margins[1:]
    return effects


def usefulness(schema: Schema, summed_effects: Doubles) -> dict[str, float]:
    """Each column's share of what raised the frauds' scores, largest first."""
    raised = summed_effects.clip(0)
    shares = (raised / (raised.sum() or 1)).round(3)
    return {
        schema.sources[place]: float(shares[place])
        for place in np.argsort(-raised)[:_MOST_USEFUL]
        if shares[place]
    }
