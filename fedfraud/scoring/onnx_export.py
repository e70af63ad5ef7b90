"""A table model as an ONNX graph: encoding, predictor, calibration and threshold.

Each column is an input of shape [rows]. ONNX can neither change case reliably nor parse dates, so a
category must come in lower case, and a time as seconds since 1970 on the local clock.
"""

import re
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fedfraud.scoring.onnx_graph import Graph, plain_text, without_full_stop
from fedfraud_client.data.numbers import LARGEST
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import CATEGORY_BITS, Kind, category_bucket
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.schema import DAY, HOUR, MAX_SCALED, THURSDAY, Feature, Schema
from fedfraud_common.metrics.calibration import Calibration
from fedfraud_common.model import Model
from fedfraud_common.predictors.cnn import KERNEL, MAX_LENGTH, POOL, Cnn, layer_shapes
from fedfraud_common.predictors.layers import split_layers
from fedfraud_common.predictors.logistic import Logistic
from fedfraud_common.predictors.tree_nodes import right_bins_of
from fedfraud_common.predictors.trees import LEAF, LEAST_PROBABILITY, Trees

_INPUT_TYPES = {
    Kind.NUMBER: TensorProto.FLOAT,
    Kind.CATEGORY: TensorProto.STRING,
    Kind.TIME: TensorProto.DOUBLE,
}
_OPSETS = {"": 21, "ai.onnx.ml": 5, "com.microsoft": 1}
_IR_VERSION = 10
_AT_LEAST, _MEMBER = 2, 6  # TreeEnsemble's BRANCH_GTE and BRANCH_MEMBER.


def to_onnx(model: Model) -> onnx.ModelProto:
    if model.job.needs_graph:
        raise FedfraudError(f"{model.job.model} needs a graph; only table models can be exported")
    graph, schema, predictor = Graph(), model.encoder, model.predictor
    if clash := {"score", "alert"} & schema.kinds.keys():
        raise FedfraudError(
            f"the column {clash.pop()!r} has the name of an ONNX output; rename it and train again"
        )
    values = [graph("Unsqueeze", _values(graph, feature, model.contract), [1]) for feature in schema.features]
    if isinstance(predictor, Trees):
        margins = _trees(graph, predictor, schema, values)
    elif isinstance(predictor, Logistic):
        product = graph(
            "MatMul", graph.doubles(_dense(graph, schema, values)), predictor.parameters[:-1, None]
        )
        margins = graph("Add", product, predictor.parameters[-1])
    elif isinstance(predictor, Cnn) and not predictor.module:
        margins = _cnn(graph, predictor, schema, _dense(graph, schema, values))
    else:
        raise FedfraudError("a researcher's own torch module cannot be exported")
    line = model.calibration or Calibration()
    odds_against = graph(
        "Exp",
        graph("Sub", -float(line.intercept), graph("Mul", graph("Squeeze", margins, [1]), float(line.slope))),
    )
    graph("Div", 1.0, graph("Add", odds_against, 1.0), output="score")
    graph(
        "Cast", graph("GreaterOrEqual", "score", float(model.threshold)), to=TensorProto.INT64, output="alert"
    )

    inputs = [
        helper.make_tensor_value_info(name, _INPUT_TYPES[kind], ["rows"])
        for name, kind in schema.kinds.items()
    ]
    outputs = [
        helper.make_tensor_value_info(*output, ["rows"])
        for output in (("score", TensorProto.DOUBLE), ("alert", TensorProto.INT64))
    ]
    used = {node.domain for node in graph.nodes}
    return helper.make_model(
        helper.make_graph(graph.nodes, f"fedfraud {model.job.model}", inputs, outputs, graph.constants),
        opset_imports=[
            helper.make_opsetid(domain, version) for domain, version in _OPSETS.items() if domain in used
        ],
        ir_version=_IR_VERSION,
        producer_name="fedfraud",
        producer_version=model.version,
    )


def _values(graph: Graph, feature: Feature, contract: Contract) -> str:
    """As the readers and `Schema.values`."""
    if feature.view == "category":
        text = plain_text(graph, feature.column)
        if "." in contract.gaps_of(feature.column):
            text = without_full_stop(graph, text)
        hashed = graph("MurmurHash3", text, domain="com.microsoft", positive=1, seed=0)
        bucket = graph("Mod", graph("Cast", hashed, to=TensorProto.INT64), np.int64(2**CATEGORY_BITS))
        codes = {bucket: float(code) for code, bucket in enumerate(feature.buckets, 1)}
        for gap in contract.gaps_of(feature.column):
            codes[category_bucket(gap, gaps=set())] = codes.get(category_bucket(None), 0.0)
        return graph(
            "LabelEncoder",
            bucket,
            domain="ai.onnx.ml",
            keys_int64s=sorted(codes),
            values_floats=[codes[bucket] for bucket in sorted(codes)],
            default_float=0.0,
        )
    if feature.view == "number":
        value = graph(
            "Where",
            graph("Greater", feature.column, np.float32(LARGEST)),
            np.float32(LARGEST),
            feature.column,
        )
        for gap in (gap for gap in contract.gaps if re.fullmatch(r"-?\d+(?:\.\d+)?", gap)):
            value = graph("Where", graph("Equal", value, np.float32(gap)), np.float32(np.nan), value)
        return value
    unit, shift, cycle = (HOUR, 0, 24) if feature.view == "hour" else (DAY, THURSDAY, 7)
    count = graph("Add", graph("Floor", graph("Div", feature.column, float(unit))), float(shift))
    whole_cycles = graph("Mul", graph("Floor", graph("Div", count, float(cycle))), float(cycle))
    return graph.floats(graph("Sub", count, whole_cycles))


def _dense(graph: Graph, schema: Schema, values: list[str]) -> str:
    """As `Schema.dense`."""
    blocks = []
    for feature, width, value in zip(schema.features, schema.dense_widths, values, strict=True):
        if feature.view == "number":
            spreads = graph.floats(
                graph("Div", graph("Sub", graph.doubles(value), float(feature.center)), float(feature.scale))
            )
            reach = np.sinh(np.float32(MAX_SCALED))
            gap = graph("IsNaN", value)
            blocks.append(
                graph("Where", gap, np.float32(0), graph("Asinh", graph("Clip", spreads, -reach, reach)))
            )
            blocks += [graph.floats(gap)] * (width - 1)
        else:
            starts = np.append(feature.bin_starts, np.float32(np.inf))
            inside = graph(
                "And",
                graph("GreaterOrEqual", value, starts[:width]),
                graph("Less", value, starts[1 : width + 1]),
            )
            blocks.append(graph.floats(inside))
    return graph("Concat", *blocks, axis=1)


def _cnn(graph: Graph, cnn: Cnn, schema: Schema, hidden: str) -> str:
    inputs = sum(schema.dense_widths)
    layers = split_layers(cnn.parameters, layer_shapes(inputs))
    if inputs > MAX_LENGTH:
        hidden, inputs = graph("Gemm", hidden, *layers[:2], transB=1), MAX_LENGTH
    hidden = graph("Unsqueeze", graph("Pad", hidden, [0, 0, 0, -inputs % POOL**2]), [1])
    for weights, biases in (layers[-8:-6], layers[-6:-4]):
        filters = weights.reshape(len(weights), KERNEL, -1).transpose(0, 2, 1)
        hidden = graph("Conv", hidden, filters, biases, pads=[1, 1])
        hidden = graph("Relu", graph("MaxPool", hidden, kernel_shape=[POOL], strides=[POOL]))
    hidden = graph("Flatten", graph("Transpose", hidden, perm=[0, 2, 1]))
    logits = graph(
        "Gemm", graph("Relu", graph("Gemm", hidden, *layers[-4:-2], transB=1)), *layers[-2:], transB=1
    )
    return graph("MatMul", graph.doubles(logits), [[-1.0], [1.0]])


def _trees(graph: Graph, trees: Trees, schema: Schema, values: list[str]) -> str:
    is_leaf = trees.feature == LEAF
    roots = trees.bounds[:-1]
    constant = float(trees.value[roots[is_leaf[roots]]].sum(dtype=np.float64))
    matrix = graph.doubles(graph("Concat", *values, axis=1))
    if is_leaf.all():
        total = graph("Mul", graph.doubles(graph("IsNaN", values[0])), 0.0)
    else:
        total = graph("TreeEnsemble", matrix, domain="ai.onnx.ml", **_ensemble(trees, schema))
    if trees.leaves == "log-odds":
        return graph("Add", total, constant + trees.base)
    mean = graph(
        "Clip",
        graph("Div", graph("Add", total, constant), float(len(trees))),
        LEAST_PROBABILITY,
        1 - LEAST_PROBABILITY,
    )
    return graph("Log", graph("Div", mean, graph("Sub", 1.0, mean)))


def _ensemble(trees: Trees, schema: Schema) -> dict[str, Any]:
    """TreeEnsemble's attributes. It numbers splits and leaves apart, and takes no tree that is one leaf."""
    is_leaf = trees.feature == LEAF
    ids, splits = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum()) - 1, np.flatnonzero(~is_leaf)
    modes, cuts, gaps_right, members = [], [], [], []
    for node in splits.tolist():
        feature, right_bins = schema.features[trees.feature[node]], right_bins_of(trees, node)
        codes = [code for code in range(feature.width) if right_bins >> code & 1]
        is_set = feature.view == "category" and bool(codes)
        modes.append(_MEMBER if is_set else _AT_LEAST)
        cuts.append(np.inf if feature.view == "category" else feature.least_in(right_bins))
        gaps_right.append(0 if is_set else right_bins & 1)
        members += [*codes, np.nan] if is_set else []
    left, roots = trees.left[splits], trees.bounds[:-1]
    sets = {"membership_values": numpy_helper.from_array(np.array(members, np.float64))} if members else {}
    return sets | {
        "n_targets": 1,
        "tree_roots": ids[roots[~is_leaf[roots]]].tolist(),
        "nodes_featureids": trees.feature[splits].tolist(),
        "nodes_modes": numpy_helper.from_array(np.array(modes, np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.array(cuts, np.float64)),
        "nodes_missing_value_tracks_true": gaps_right,
        "nodes_truenodeids": ids[left + 1].tolist(),
        "nodes_trueleafs": is_leaf[left + 1].astype(int).tolist(),
        "nodes_falsenodeids": ids[left].tolist(),
        "nodes_falseleafs": is_leaf[left].astype(int).tolist(),
        "leaf_targetids": [0] * int(is_leaf.sum()),
        "leaf_weights": numpy_helper.from_array(trees.value[is_leaf].astype(np.float64)),
    }
