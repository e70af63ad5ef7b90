"""Columns that a file does not hold: those in its folders' names, and those that it may lack."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from fedfraud_client.data.batches import Batch, Part, distinct_names
from fedfraud_common.features.columns import column_key


class WithConstants:
    """A part, and further columns that have one value each."""

    def __init__(self, part: Part, constants: dict[str, str]) -> None:
        self.origin, self.separator, self._part = part.origin, part.separator, part
        self.names = distinct_names([*part.names, *constants], part.origin)
        self._constants = dict(zip(self.names[len(part.names) :], constants.values(), strict=True))

    def batches(self, names: list[str]) -> Iterator[Batch]:
        stored = [name for name in names if name not in self._constants] or self.names[:1]
        for batch in self._part.batches(stored):
            cells = batch.cells
            for name, value in self._constants.items():
                cells = cells.append_column(name, pa.repeat(value, cells.num_rows))
            yield replace(batch, cells=cells.select(names))


def with_constants(part: Part, constants: Mapping[str, str]) -> Part:
    """The part, with those of the columns that it does not have itself."""
    own = set(map(column_key, part.names))
    added = {name: value for name, value in constants.items() if column_key(name) not in own}
    return WithConstants(part, added) if added else part
