"""Building an ONNX graph node by node, and tidying text in one."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fedfraud_common.features.columns import ABBREVIATED

_BEYOND_LOWER_CASE = {"ß": "ss", "ς": "σ", "\t": " ", "\N{NO-BREAK SPACE}": " "}  # noqa: RUF001


class Graph:
    def __init__(self, outer: "Graph | None" = None) -> None:
        """With `outer`, this is the body of one of that graph's loops."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names: Iterator[str] = outer._names if outer else (f"fedfraud/{n}" for n in itertools.count())

    def __call__(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = output or self.name()
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def name(self) -> str:
        return next(self._names)

    def _constant(self, value: Any) -> str:
        name = self.name()
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def floats(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.FLOAT)

    def doubles(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.DOUBLE)


def plain_text(graph: Graph, text: str) -> str:
    """From lower-case text to `columns.plain_text`, as far as ONNX's string operators go."""
    for old, new in _BEYOND_LOWER_CASE.items():
        text = _rejoined(graph, text, new, delimiter=old)
    text = _piece(graph, _rejoined(graph, text, " "), r"-?\d+\.0+", ".", 0)
    for zeros in (8, 4, 2, 1):
        text = _piece(graph, text, rf"0{{{zeros}}}\d+", "0" * zeros, 1)
    return text


def without_full_stop(graph: Graph, text: str) -> str:
    return _piece(graph, text, ABBREVIATED, ".", 0)


def _piece(graph: Graph, text: str, pattern: str, delimiter: str, place: int) -> str:
    """Where the text matches, what is before or after its first delimiter."""
    matches, pieces = graph("RegexFullMatch", text, pattern=pattern), graph.name()
    chosen = graph("Where", matches, text, np.array(f"x{delimiter}x", object))
    graph.nodes.append(
        helper.make_node("StringSplit", [chosen], [pieces, graph.name()], delimiter=delimiter, maxsplit=1)
    )
    return graph("Where", matches, graph("Gather", pieces, place, axis=1), text)


def _rejoined(graph: Graph, text: str, glue: str, **splitting: str) -> str:
    """`glue.join(text.split(delimiter))`. ONNX has no join, so a loop adds one piece at a time."""
    pieces, counts, place, going, before = (graph.name() for _ in range(5))
    graph.nodes.append(helper.make_node("StringSplit", [text], [pieces, counts], **splitting))
    nothing, body = np.array("", object), Graph(graph)
    between = body("And", body("Less", place, counts), body("Greater", place, 0))
    piece = body(
        "StringConcat",
        body("Where", between, np.array(glue, object), nothing),
        body("Gather", pieces, place, axis=1),
    )
    outputs = body("Identity", going), body("StringConcat", before, piece)
    whole, flag, words = (TensorProto.INT64, ()), (TensorProto.BOOL, ()), (TensorProto.STRING, ("rows",))
    loop = helper.make_graph(
        body.nodes,
        graph.name(),
        [
            helper.make_tensor_value_info(name, *kind)
            for name, kind in ((place, whole), (going, flag), (before, words))
        ],
        [
            helper.make_tensor_value_info(name, *kind)
            for name, kind in zip(outputs, (flag, words), strict=True)
        ],
        body.constants,
    )
    blanks = graph("Expand", nothing, graph("Shape", text))
    return graph("Loop", graph("Gather", graph("Shape", pieces), 1), True, blanks, body=loop)
