"""A table: its columns, what each seems to hold, and its rows parsed as the job needs them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data import categories, numbers, times
from fedfraud_client.data.batches import Batch, CellError, Part, as_text, is_text
from fedfraud_common import parallel
from fedfraud_common.arrays import Array
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import BINARY, Kind, Labelling, column_key
from fedfraud_common.serialization import Record

Evidence = TypeVar("Evidence")

_SAMPLE_ROWS = 5000
_ROWS_WORTH_THREADS = 2000


class Spelling(Record):
    """How a file is written, where it cannot show that itself."""

    encoding: str = "utf-8"
    decimal: numbers.Mark | None = None
    date_order: times.DateOrder | None = None


class Table:
    def __init__(self, parts: Sequence[Part], spelling: Spelling) -> None:
        self._readers = [_Reader(part, spelling) for part in parts]
        self.origin = parts[0].origin
        self.names = parts[0].names
        self.has_several_parts = len(parts) > 1

    def find(self, name: str) -> str | None:
        """This table's spelling of a column's name."""
        return self._readers[0].names.get(column_key(name))

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise SiteError(
            Code.MISSING_COLUMN, f"{self.origin} has no column {name!r}; it has {', '.join(self.names[:40])}"
        )

    def sample(self, name: str) -> pa.Array:
        """Some thousands of a column's first cells that are not gaps."""
        samples = (reader.sample(name) for reader in self._readers)
        return next((sample for sample in samples if len(sample)), pa.array([], pa.string()))

    def kind(self, name: str) -> Kind:
        """What most of a column's cells look like. The rest are refused when they are parsed."""
        sample = self.sample(name)
        if not len(sample):
            return Kind.EMPTY
        if pa.types.is_timestamp(sample.type) or pa.types.is_date(sample.type):
            return Kind.TIME
        if not is_text(sample):
            return Kind.CATEGORY if pa.types.is_temporal(sample.type) else Kind.NUMBER
        if numbers.share_of_numbers(sample) > 0.5:
            return Kind.NUMBER
        return Kind.TIME if times.share_of_times(sample) > 0.5 else Kind.CATEGORY

    def batches(self, names: Sequence[str]) -> Iterator["ParsableBatch"]:
        for reader in self._readers:
            for batch in reader.batches(names):
                yield ParsableBatch(batch, reader)

    def read(self, kinds: Mapping[str, Kind], labelling: Labelling = BINARY) -> dict[str, Array]:
        # A bytearray grows in place, where joining pieces would copy them.
        columns = {name: bytearray() for name in kinds}
        dtypes = {}
        for batch in self.batches(list(kinds)):
            for name, piece in batch.parse(kinds, labelling).items():
                columns[name] += np.ascontiguousarray(piece).data
                dtypes[name] = piece.dtype
        if not any(columns.values()):
            raise SiteError(Code.NO_ROWS, f"{self.origin} has a header and no rows")
        return {name: np.frombuffer(column, dtypes[name]) for name, column in columns.items()}


class _Reader:
    """One part, with the spelling of numbers and dates that its own cells prove."""

    def __init__(self, part: Part, spelling: Spelling) -> None:
        self._part = part
        self._spelling = spelling
        self.names = {column_key(name): name for name in part.names}
        self._marks: dict[str, numbers.Mark | None] = {}
        self._orders: dict[str, times.DateOrder | None] = {}

    def own_name(self, name: str) -> str:
        if column_key(name) not in self.names:
            raise SiteError(Code.MISSING_COLUMN, f"{self._part.origin} has no column {name!r}", name)
        return self.names[column_key(name)]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        try:
            yield from self._part.batches(list(dict.fromkeys(map(self.own_name, names))))
        except OSError as error:
            raise SiteError(Code.UNREADABLE_DATA, f"{self._part.origin} cannot be read: {error}") from error

    @cached_property
    def _head(self) -> pa.RecordBatch | None:
        first = next((batch for batch in self.batches(self._part.names) if batch.cells.num_rows), None)
        return first.cells.slice(0, _SAMPLE_ROWS) if first else None

    def _cells(self, name: str) -> Iterator[pa.Array]:
        """A column's head, and only if that was not enough, all of it."""
        if self._head is not None:
            yield self._head.column(self.own_name(name))
            yield from (batch.cells.column(0) for batch in self.batches([name]))

    def sample(self, name: str) -> pa.Array:
        for cells in self._cells(name):
            if is_text(cells):
                present = as_text(cells).filter(numbers.trimmed(cells).is_valid())
            else:
                present = cells.filter(pc.invert(cells.is_null(nan_is_null=True)))
            if len(present):
                return present.slice(0, _SAMPLE_ROWS)
        return pa.array([], pa.string())

    def _evidence(self, name: str, find: Callable[[pa.Array], Evidence | None]) -> Evidence | None:
        """What the column proves, or else what the head of the file's other columns agree on."""
        if own := next(filter(None, map(find, self._cells(name))), None):
            return own
        others = {find(cells) for cells in (self._head.columns if self._head else ())} - {None}
        return others.pop() if len(others) == 1 else None

    def mark(self, name: str) -> numbers.Mark | None:
        if name not in self._marks:
            self._marks[name] = self._spelling.decimal or self._evidence(name, numbers.evident_mark)
        return self._marks[name]

    def order(self, name: str) -> times.DateOrder | None:
        if name not in self._orders:
            self._orders[name] = self._spelling.date_order or self._evidence(name, times.evident_order)
        return self._orders[name]


class ParsableBatch:
    def __init__(self, batch: Batch, reader: _Reader) -> None:
        self._batch = batch
        self._reader = reader

    def cells(self, name: str) -> pa.Array:
        return self._batch.cells.column(self._reader.own_name(name))

    def parse(self, kinds: Mapping[str, Kind], labelling: Labelling = BINARY) -> dict[str, Array]:
        def parse(name: str) -> Array:
            column = self.exactly(name, kinds[name], labelling)
            return column.astype(np.float32) if kinds[name] is Kind.NUMBER else column

        threaded = self._batch.cells.num_rows >= _ROWS_WORTH_THREADS
        return dict(zip(kinds, parallel.each(parse, kinds) if threaded else map(parse, kinds), strict=True))

    def exactly(self, name: str, kind: Kind, labelling: Labelling = BINARY) -> Array:
        """One column, its numbers in double precision."""
        cells = self.cells(name)
        try:
            match kind:
                case Kind.NUMBER | Kind.EMPTY:
                    return numbers.parse_numbers(cells, partial(self._reader.mark, name))
                case Kind.TIME:
                    return times.parse_times(cells, partial(self._reader.order, name))
                case Kind.CATEGORY:
                    return categories.parse_categories(cells)
                case Kind.IDENTITY:
                    return categories.parse_identities(cells)
                case Kind.LABEL:
                    return categories.parse_labels(cells, labelling)
        except CellError as error:
            where = f"{self._batch.origin}, row {self._batch.row_numbers[error.place]}"
            value = str(cells[error.place].as_py())[:60]
            column = self._reader.own_name(name)
            raise SiteError(error.code, f"{where}, column {column!r}: {value!r} {error}", name) from error
