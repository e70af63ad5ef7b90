"""What every predictor offers."""

from abc import abstractmethod

import numpy as np

from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Doubles, Values
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.schema import Schema
from fedfraud_common.serialization import MalformedError, Record

_CHUNK_ROWS = 8192


class Predictor(Record):
    @abstractmethod
    def check(self, schema: Schema) -> None:
        """Raise ValueError unless these parameters fit the schema."""

    def require_fit(self, schema: Schema) -> None:
        """`check` for one that came in a message, before anything computes with it."""
        try:
            self.check(schema)
        except ValueError as error:
            raise MalformedError(str(error)) from error

    @abstractmethod
    def margins(self, schema: Schema, values: Values, graph: Graph | None = None) -> Doubles:
        """The uncalibrated log-odds of fraud for each row."""


class RowPredictor(Predictor):
    """One that judges each row by its own values, so that chunks of rows can go to all cores."""

    @abstractmethod
    def chunk_margins(self, schema: Schema, values: Values) -> Array:
        """`margins` for few enough rows to encode at once."""

    def margins(self, schema: Schema, values: Values, graph: Graph | None = None) -> Doubles:
        if len(values[0]) <= _CHUNK_ROWS:
            return self.chunk_margins(schema, values).astype(np.float64) if len(values[0]) else np.empty(0)
        margins = np.empty(len(values[0]))

        def fill(rows: slice) -> None:
            margins[rows] = self.chunk_margins(schema, [feature[rows] for feature in values])

        parallel.each(fill, parallel.chunks(len(margins), _CHUNK_ROWS))
        return margins
