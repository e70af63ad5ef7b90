"""The features that the federation agreed on, and the one encoder that training and scoring share.

parsed columns --values--> a float32 vector for each feature --bins--> uint8, for trees
                                                             --dense-> float32, for the others
"""

from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from fedfraud_common.arrays import Array, Bools, Bytes, Columns, Doubles, Floats, Ints, Values
from fedfraud_common.features.columns import CATEGORY_BITS, Kind
from fedfraud_common.features.graph import Graph
from fedfraud_common.limits import MAX_FEATURES
from fedfraud_common.parallel import chunks
from fedfraud_common.serialization import Record, require

DEGREE = "(degree)"
"""Stands for a column that holds each node's number of neighbours."""

MAX_CODES = 255
MAX_ONE_HOT = 512
MAX_SCALED = 12.0
"""Scaled numbers stop here, 80,000 spreads from the median, which bounds every fixed-point sum."""

_CELLS_BINNED_AT_ONCE = 2**16
_CELLS_SCALED_AT_ONCE = 2**15
HOUR, DAY, THURSDAY = 3600, 86400, 3


def _scaled(values: Floats, center: float | Doubles, scale: float | Doubles) -> Floats:
    """The arcsinh: linear near the median and logarithmic in the tails. A gap counts as the median.

    It is written out, since numpy's `log` takes many values at once and its `arcsinh` mostly does not.
    """
    spreads = ((values.astype(np.float64) - center) / scale).clip(-1e9, 1e9).astype(np.float32)
    sizes = np.minimum(np.log(np.abs(spreads) + np.sqrt(spreads * spreads + 1)), MAX_SCALED)
    return np.where(np.isnan(values), np.float32(0), np.copysign(sizes, spreads))


def _in_cycle(seconds: Array, step: int, steps: int) -> Floats:
    """`seconds // step % steps`, without numpy's slow remainder of floats."""
    passed = np.floor(seconds / step)
    return np.asarray(passed - steps * np.floor(passed / steps), np.float32)


def _matrix(values: Values, rows: slice) -> Floats:
    piece = values[:, rows] if isinstance(values, np.ndarray) else [feature[rows] for feature in values]
    return np.ascontiguousarray(piece)


class _DenseLayout(NamedTuple):
    """Which features go where among the dense inputs, so that all the numbers are scaled in one go."""

    starts: Ints
    """Each feature's first input, and lastly the number of inputs."""
    numbers: Ints
    with_gaps: Ints
    one_hot: Ints
    centers: Doubles
    scales: Doubles


class Input(Record):
    """One way to look at a column. A timestamp gives two: its hour and its weekday."""

    column: str
    view: Literal["number", "category", "hour", "weekday", "instant"]
    """An instant is never a feature: it is counted to find the validation cutoff."""

    around: Literal["own", "mean", "min", "max", "2-hop mean", "gap", "share alike"] | None = None
    """For a graph: how the column is summarised over a node's neighbours."""

    @property
    def name(self) -> str:
        if self.around:
            return DEGREE if self.around == "own" else f"{self.column} (neighbours' {self.around})"
        return f"{self.column} ({self.view})" if self.kind is Kind.TIME else self.column

    @property
    def kind(self) -> Kind:
        """Of the column."""
        if self.around == "share alike":
            return Kind.CATEGORY
        return Kind.TIME if self.view in ("hour", "weekday", "instant") else Kind(self.view)

    @property
    def source(self) -> str:
        """The key of the array that `read` looks up."""
        return self.name if self.around else self.column

    def read(self, columns: Columns) -> Array:
        """`columns` must include `graph_features.neighbourhood_columns` if this looks at the graph."""
        column = columns[self.source]
        if self.view == "hour":
            return _in_cycle(column, HOUR, 24)
        if self.view == "weekday":  # Monday is 0, and 1970 began on a Thursday.
            return _in_cycle(column + THURSDAY * DAY, DAY, 7)
        return column


class Feature(Input):
    """An input, with what the federation's counts say about it."""

    edges: tuple[float, ...] = Field((), max_length=MAX_CODES - 1)
    """Bin 0 holds gaps, bin 1 the values below the first edge, and so on."""
    center: float = 0
    scale: float = Field(1, gt=0)
    has_gaps: bool = False
    buckets: tuple[int, ...] = Field((), max_length=MAX_CODES)
    """The categories with codes 1, 2, ..., commonest first. Rare and unseen ones have code 0."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.view != "instant", "an instant is not a feature")
        require((np.diff(self.edges) > 0).all(), "bin edges must rise")
        require(all(0 <= bucket < 2**CATEGORY_BITS for bucket in self.buckets), "no such category bucket")
        require(not (self.edges if self.view == "category" else self.buckets), "both edges and categories")
        return self

    @property
    def input(self) -> Input:
        return Input(column=self.column, view=self.view, around=self.around)

    @property
    def width(self) -> int:
        """How many bins there are."""
        return len(self.buckets) + 1 if self.view == "category" else len(self.edges) + 2

    @cached_property
    def bin_starts(self) -> Floats:
        """The least value of each bin after bin 0."""
        starts = np.arange(1, self.width) if self.view == "category" else np.r_[-np.inf, self.edges]
        return starts.astype(np.float32)

    def least_in(self, bins: int) -> float:
        """The least number in a set of bins, given as bits; infinity if the set has none but the gaps'."""
        return next((float(start) for bit, start in enumerate(self.bin_starts, 1) if bins >> bit & 1), np.inf)

    @cached_property
    def _lookup(self) -> tuple[Array, Floats]:
        buckets = np.array([*self.buckets, 2**CATEGORY_BITS], np.uint32)
        order = np.argsort(buckets)
        return buckets[order], (order + 1).astype(np.float32)

    def coded(self, column: Array) -> Floats:
        """Numbers as they are, and categories as codes."""
        if self.view != "category":
            return column
        buckets, codes = self._lookup
        place = np.searchsorted(buckets, column)
        return np.where(buckets[place] == column, codes[place], np.float32(0))

    def scaled(self, values: Floats) -> Floats:
        return _scaled(values, self.center, self.scale)

    def unscaled(self, scaled: Floats) -> Floats:
        return (np.sinh(scaled.astype(np.float64)) * self.scale + self.center).astype(np.float32)


class Schema(Record, tag="schema"):
    features: tuple[Feature, ...] = Field(min_length=1, max_length=MAX_FEATURES)

    @property
    def kinds(self) -> dict[str, Kind]:
        """The columns that the encoder reads."""
        return {feature.column: feature.kind for feature in self.features if feature.column != DEGREE}

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The columns behind the features, each once."""
        return tuple(dict.fromkeys(feature.source for feature in self.features))

    @cached_property
    def source_places(self) -> Ints:
        places = {source: place for place, source in enumerate(self.sources)}
        return np.array([places[feature.source] for feature in self.features])

    @cached_property
    def typical(self) -> Floats:
        """Each feature's median, or the code of its commonest category."""
        return np.array([1 if feature.buckets else feature.center for feature in self.features], np.float32)

    def values(self, columns: Columns, graph: Graph | None = None) -> list[Floats]:
        if graph is not None and any(feature.around for feature in self.features):
            from fedfraud_common.features.graph_features import neighbourhood_columns

            columns = {**columns, **neighbourhood_columns(self.features, columns, graph)}
        return [feature.coded(feature.read(columns)) for feature in self.features]

    @cached_property
    def widths(self) -> Ints:
        return np.array([feature.width for feature in self.features])

    @cached_property
    def _edges(self) -> Floats:
        from fedfraud_common.features.binning import EDGES_AT_ONCE

        widest = -(-self.widths.max() // EDGES_AT_ONCE) * EDGES_AT_ONCE
        table = np.full((len(self.features), widest), np.nan, np.float32)
        for row, feature in zip(table, self.features, strict=True):
            row[: feature.width - 1] = feature.bin_starts
        return table

    def bins(self, values: Values) -> Bytes:
        """A row for each feature and a column for each record."""
        from fedfraud_common.features.binning import ROWS_AT_ONCE, find_bins

        bins = np.empty((len(self.features), len(values[0])), np.uint8)
        for rows in chunks(bins.shape[1], max(ROWS_AT_ONCE, _CELLS_BINNED_AT_ONCE // len(bins))):
            find_bins(_matrix(values, rows), self._edges, bins, rows.start)
        return bins

    @cached_property
    def dense_widths(self) -> tuple[int, ...]:
        """Inputs for each feature. Past `MAX_ONE_HOT` in all, the widest lose their rarest categories."""
        codes = np.array([feature.width - 1 for feature in self.features if feature.view != "number"])
        fitting = (most for most in range(MAX_CODES, 1, -1) if np.minimum(codes, most).sum() <= MAX_ONE_HOT)
        most = next(fitting, 1)
        return tuple(
            1 + feature.has_gaps if feature.view == "number" else min(feature.width - 1, most)
            for feature in self.features
        )

    @cached_property
    def _layout(self) -> _DenseLayout:
        is_number = np.array([feature.view == "number" for feature in self.features])
        return _DenseLayout(
            starts=np.cumulative_sum(self.dense_widths, include_initial=True),
            numbers=np.flatnonzero(is_number),
            with_gaps=np.flatnonzero(is_number & [feature.has_gaps for feature in self.features]),
            one_hot=np.flatnonzero(~is_number),
            centers=np.array([feature.center for feature in self.features], np.float64)[is_number],
            scales=np.array([feature.scale for feature in self.features], np.float64)[is_number],
        )

    @cached_property
    def is_scaled(self) -> Bools:
        """Which dense inputs are numbers, and not flags."""
        starts = self._layout.starts
        return np.isin(np.arange(starts[-1]), starts[self._layout.numbers])

    def dense(self, values: Values) -> Floats:
        """A row for each record: scaled numbers, a flag where gaps are common, and one-hot others."""
        starts, numbers, with_gaps, one_hot, centers, scales = self._layout
        dense = np.zeros((len(values[0]), starts[-1]), np.float32)
        for rows in chunks(len(dense), _CELLS_SCALED_AT_ONCE // len(self.features)):
            matrix, piece = _matrix(values, rows), dense[rows]
            piece[:, starts[numbers]] = _scaled(matrix[numbers].T, centers, scales)
            piece[:, starts[with_gaps] + 1] = np.isnan(matrix[with_gaps].T)
            for place in one_hot:
                lows = self.features[place].bin_starts
                codes = np.searchsorted(lows, matrix[place], side="right") * ~np.isnan(matrix[place])
                flags = piece[:, starts[place] : starts[place + 1]]
                flags[:] = codes[:, None] == np.arange(1, flags.shape[1] + 1)
        return dense
