"""What every predictor offers."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Doubles, Floats
from fedfraud_common.records import Record
from fedfraud_common.schema import Schema

_CHUNK_ROWS = 8192


class Predictor(Record):
    @abstractmethod
    def check(self, schema: Schema) -> None:
        """Raise ValueError unless these parameters fit the schema."""

    @abstractmethod
    def chunk_margins(self, schema: Schema, values: Sequence[Floats]) -> Array:
        """`margins` for few enough rows to encode at once."""

    def margins(self, schema: Schema, values: Sequence[Floats]) -> Doubles:
        """The uncalibrated log-odds of each row, computed on all cores."""
        margins = np.empty(len(values[0]))

        def fill(rows: slice) -> None:
            margins[rows] = self.chunk_margins(schema, [feature[rows] for feature in values])

        parallel.each(fill, parallel.chunks(len(margins), _CHUNK_ROWS))
        return margins
