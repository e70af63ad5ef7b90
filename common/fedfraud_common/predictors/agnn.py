"""The augmented GNN's shape and parameters. Its arithmetic is in `agnn_torch`, which loads torch."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedfraud_common.arrays import Doubles, Floats, Values
from fedfraud_common.features import row_hashes
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.schema import Schema
from fedfraud_common.limits import MAX_CLASSES, MAX_HIDDEN, MAX_LAYERS
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.predictors.layers import Shapes, parameter_count
from fedfraud_common.serialization import FloatsField, require


def fraud_log_odds(class_scores: Floats) -> Doubles:
    """Class 1 against all the others, from the inputs of a softmax."""
    scores = class_scores.astype(np.float64)
    margins: Doubles = scores[:, 1] - np.logaddexp.reduce(np.delete(scores, 1, axis=1), axis=1)
    return margins


class Agnn(Predictor, tag="agnn"):
    kind: Literal["agnn"] = "agnn"
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    """The second is fraud."""
    hidden: int = Field(ge=1, le=MAX_HIDDEN)
    kept_shares: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(min_length=1, max_length=MAX_LAYERS)
    """p for each layer: the share of a node's neighbours, most similar first, that it aggregates."""
    transform: bool
    aggregate: Literal["mean", "concatenate", "none"]
    ensemble: bool
    parameters: FloatsField

    def layer_shapes(self, inputs: int) -> Shapes:
        """For each layer: the transform, its class predictor, the aggregation and the weak classifier."""
        shapes, classes = [], len(self.classes)
        for _ in self.kept_shares:
            width = self.hidden if self.transform else inputs
            shapes += [(self.hidden, inputs), (classes, self.hidden)] if self.transform else []
            shapes += [
                (self.hidden, width * (2 if self.aggregate == "concatenate" else 1)),
                (classes, self.hidden),
            ]
            inputs = self.hidden
        return shapes

    def check(self, schema: Schema) -> None:
        count = parameter_count(self.layer_shapes(sum(schema.dense_widths)))
        require(self.parameters.shape == (count,), "wrong number of parameters")

    def margins(self, schema: Schema, values: Values, graph: Graph | None = None) -> Doubles:
        return fraud_log_odds(self.class_scores(schema, values, graph))

    def class_scores(self, schema: Schema, values: Values, graph: Graph | None) -> Floats:
        """A row for each node, whose softmax is its probability of each class."""
        from fedfraud_common.predictors import agnn_torch

        if graph is None:
            raise ValueError("this model needs edges")
        order = graph.canonical_order(row_hashes.content_keys(values, graph.nodes, 0))
        scores = agnn_torch.class_scores(self, schema.dense(values)[order], graph.among(order))
        return scores[np.argsort(order)]
