"""A table under its contract: its columns, their kinds, and its rows parsed as the job needs them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data import categories, numbers, times
from fedfraud_client.data.batches import Batch, CellError, Part, trimmed
from fedfraud_client.data.constants import with_constants
from fedfraud_client.data.kinds import Guess, guess_kind
from fedfraud_client.data.part_reader import LiteralReader, PartReader
from fedfraud_common import parallel
from fedfraud_common.arrays import Array
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import BINARY, GAPS, Kind, Labelling, column_key, plain_text
from fedfraud_common.features.contract import READ_AS, Contract

_ROWS_WORTH_THREADS = 2000
_MEND_OR_DECLARE = (
    "Mend the cell, or rewrite the column with a query. If it stands for a gap, declare it under `gaps`; "
    "if the column holds text, or yes and no, declare `kinds.{column}` as category or flag; or leave the "
    "column out with ignore"
)
_ADVICE = {
    Code.NOT_A_NUMBER: _MEND_OR_DECLARE,
    Code.NOT_A_TIME: _MEND_OR_DECLARE,
    Code.UNKNOWN_LABEL: "Set `positive` to the label that means fraud, and list the others under `negative` "
    "or `unlabelled`",
}


class Table:
    _Reader = PartReader

    def __init__(self, parts: Sequence[Part], contract: Contract, warnings: list[str] | None = None) -> None:
        self.parts = parts = [with_constants(part, dict.fromkeys(contract.lacks, "")) for part in parts]
        self.contract = contract
        self.origin = parts[0].origin
        self.names = parts[0].names
        self.warnings = [] if warnings is None else warnings
        """What reading has found so far that the user should know."""
        self._readers = [self._Reader(part, contract, self.warn) for part in parts]
        self._guesses: dict[str, Guess] = {}

    def under(self, contract: Contract) -> "Table":
        """The same rows, read by `contract` wherever this table's own leaves something open."""
        other = Table(self.parts, self.contract.over(contract), self.warnings)
        if other.parts == self.parts:  # What has been read and guessed need not be again.
            for theirs, ours in zip(other._readers, self._readers, strict=True):
                theirs.head = ours.head
            other._guesses = {
                name: guess
                for name, guess in self._guesses.items()
                if other.contract.gaps_of(name) == self.contract.gaps_of(name)
            }
        return other

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def find(self, name: str) -> str | None:
        """This table's spelling of a column's name."""
        return self._readers[0].names.get(column_key(name))

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise SiteError(
            Code.MISSING_COLUMN, f"{self.origin} has no column {name!r}; it has {', '.join(self.names[:40])}"
        )

    def head(self, name: str) -> pa.Array:
        """A column's first cells, gaps and all."""
        return next(self._readers[0].cells(name), pa.array([], pa.string()))

    def sample(self, name: str) -> pa.Array:
        """Some thousands of a column's first cells that are not gaps."""
        samples = (reader.sample(name) for reader in self._readers)
        return next((sample for sample in samples if len(sample)), pa.array([], pa.string()))

    def guess(self, name: str) -> Guess:
        """What a column looks like, whatever the contract says."""
        if name not in self._guesses:
            self._guesses[name] = guess_kind(name, self.sample(name))
        return self._guesses[name]

    def kind(self, name: str) -> Kind:
        """As the contract says, or else as guessed. A column with nothing in it is `Kind.EMPTY`."""
        declared = READ_AS.get(self.contract.kind_of(name))
        if declared is None:
            return self.guess(name).kind
        return declared if len(self.sample(name)) else Kind.EMPTY

    def labelling(self, name: str, labelling: Labelling) -> Labelling:
        """With the legitimate label filled in, where only the fraud label was given."""
        if not labelling.positive or labelling.negative or labelling.names:
            return labelling
        self.require(name)
        pieces = (cells for reader in self._readers for cells in reader.cells(name))
        evident = (categories.with_evident_negative(labelling, cells) for cells in pieces)
        return next(filter(None, evident), labelling)

    def batches(self, names: Sequence[str]) -> Iterator["ParsableBatch"]:
        for reader in self._readers:
            for batch in reader.batches(names):
                yield ParsableBatch(batch, reader)

    def read(self, kinds: Mapping[str, Kind], labelling: Labelling = BINARY) -> dict[str, Array]:
        for name in (name for name, kind in kinds.items() if kind is Kind.LABEL):
            labelling = self.labelling(name, labelling)
        # A bytearray grows in place, where joining pieces would copy them.
        columns = {name: bytearray() for name in kinds}
        dtypes = {}
        for reader in self._readers:
            own_names = {name: reader.own_name(name) for name in kinds}
            for batch in chain.from_iterable(reader.strips(list(kinds))):
                held = set(batch.cells.schema.names)
                some = {name: kind for name, kind in kinds.items() if own_names[name] in held}
                for name, piece in ParsableBatch(batch, reader).parse(some, labelling).items():
                    columns[name] += np.ascontiguousarray(piece).data
                    dtypes[name] = piece.dtype
        if not any(columns.values()):
            raise SiteError(Code.NO_ROWS, f"{self.origin} has a header and no rows")
        return {name: np.frombuffer(column, dtypes[name]) for name, column in columns.items()}


class LiteralTable(Table):
    """For differential privacy: nothing is guessed, so what a row becomes depends on that row alone."""

    _Reader = LiteralReader

    def kind(self, name: str) -> Kind:
        declared = None if self.contract.may_lack(name) else self.contract.kind_of(name)
        return READ_AS.get(declared, Kind.EMPTY)

    def labelling(self, name: str, labelling: Labelling) -> Labelling:
        """Any second word for legitimate is refused, but `none` would be a gap or not by the other rows."""
        evident = super().labelling(name, labelling)
        return labelling if GAPS.intersection(map(plain_text, evident.negative)) else evident


class ParsableBatch:
    def __init__(self, batch: Batch, reader: PartReader) -> None:
        self._batch = batch
        self._reader = reader
        self._contract = reader.contract

    def cells(self, name: str) -> pa.Array:
        """As they are stored."""
        return self._batch.cells.column(self._reader.own_name(name))

    def parse(self, kinds: Mapping[str, Kind], labelling: Labelling = BINARY) -> dict[str, Array]:
        def parse(name: str) -> Array:
            column = self._parsed(name, kinds[name], labelling)
            return column.astype(np.float32, copy=False) if kinds[name] is Kind.NUMBER else column

        threaded = self._batch.cells.num_rows >= _ROWS_WORTH_THREADS
        return dict(zip(kinds, parallel.each(parse, kinds) if threaded else map(parse, kinds), strict=True))

    def exactly(self, name: str, kind: Kind) -> Array:
        """One column, its numbers in double precision."""
        column = self._parsed(name, kind, BINARY)
        return column.astype(np.float64, copy=False) if kind is Kind.NUMBER else column

    def _parsed(self, name: str, kind: Kind, labelling: Labelling) -> Array:
        name = self._reader.own_name(name)
        with self._located(name):
            match kind:
                case Kind.NUMBER | Kind.EMPTY:
                    find_mark, is_flag = partial(self._reader.mark, name), partial(self._reader.is_flag, name)
                    return numbers.parse_numbers(
                        self._present(name), find_mark, is_flag, self._reader.separator
                    )
                case Kind.TIME:
                    return self._local_clock(name)
                case Kind.INSTANT:
                    return self.times(name).instants(self._contract.zone)
                case Kind.CATEGORY:
                    return categories.parse_categories(self.cells(name), self._contract.gaps_of(name))
                case Kind.IDENTITY:
                    return categories.parse_identities(self._present(name))
                case Kind.LABEL:
                    return categories.parse_labels(self.cells(name), labelling)

    def keys(self, name: str) -> pa.Array:
        """One column as text that says which card or row it is, and null for a gap."""
        with self._located(name):
            return categories.parse_keys(self._present(name))

    def times(self, name: str) -> times.Written:
        with self._located(name):
            order, unit = partial(self._reader.order, name), partial(self._reader.unit, name)
            return times.parse_times(self._present(name), order, unit)

    def _local_clock(self, name: str) -> Array:
        written = self.times(name)
        if self._contract.zone is None and written.offset is not None and (written.offset == 0).all():
            self._reader.warn(
                f"Column {name!r} is in UTC and the local clock's zone is not known, so its hours and "
                "weekdays are UTC's. Declare `zone` if they should be local"
            )
        return written.local(self._contract.zone)

    def _present(self, name: str) -> pa.Array:
        """With null for the gaps that the contract adds to the usual ones."""
        cells = self.cells(name)
        if not self._contract.gaps:
            return cells
        return pc.if_else(pc.is_in(trimmed(cells), self._reader.gaps(name)), None, cells)

    @contextmanager
    def _located(self, name: str) -> Iterator[None]:
        """Say where a refused cell is, and what to do."""
        try:
            yield
        except CellError as error:
            column = self._reader.own_name(name)
            where = f"{self._batch.origin}, row {self._batch.row_numbers[error.place]}, column {column!r}"
            value = str(self.cells(name)[error.place].as_py())[:60]
            advice = "" if ";" in str(error) else _ADVICE.get(error.code, "").format(column=column)
            said = f"{where}: {value!r} {error}. {advice}".removesuffix(". ")
            raise SiteError(error.code, said, column) from error
