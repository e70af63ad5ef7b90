"""One file of a table, with the spelling of numbers and dates that its own cells prove."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data import dates, numbers, times
from fedfraud_client.data.batches import Batch, Part, is_text, lowered
from fedfraud_client.data.files import ParquetFile
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import INSTANT_SUFFIX, column_key
from fedfraud_common.features.contract import Contract, DateOrder, Mark, TimeUnit

Evidence = TypeVar("Evidence")
Piece = TypeVar("Piece")

_SAMPLE_ROWS = 5000


class PartReader:
    def __init__(self, part: Part, contract: Contract, warn: Callable[[str], None]) -> None:
        self._part = part
        self.contract = contract
        self.warn = warn
        self.separator = part.separator
        self.names = {column_key(name): name for name in part.names}
        self.head, self.sample, self.mark = cache(self._head), cache(self._sample), cache(self._mark)
        self.order, self.unit, self.is_flag = cache(self._order), cache(self._unit), cache(self._is_flag)

    def own_name(self, name: str) -> str:
        for wanted in (name, name.removesuffix(INSTANT_SUFFIX)):
            if found := self.names.get(column_key(wanted)):
                return found
        raise SiteError(Code.MISSING_COLUMN, f"{self._part.origin} has no column {wanted!r}", wanted)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        return self._noted(self._part.batches(self._own_names(names)))

    def strips(self, names: Sequence[str]) -> Iterator[Iterator[Batch]]:
        """Passes over the rows that hold the columns between them, in less memory than `batches` takes."""
        if isinstance(self._part, ParquetFile):
            return map(self._noted, self._readable(self._part.strips(self._own_names(names))))
        return iter([self.batches(names)])

    def _own_names(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(map(self.own_name, names)))

    def _readable(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        try:
            yield from pieces
        except (OSError, pa.ArrowException) as error:
            raise SiteError(Code.UNREADABLE_DATA, f"{self._part.origin} cannot be read: {error}") from error

    def _noted(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in self._readable(batches):
            if batch.note:
                self.warn(batch.note)
            yield batch

    def _head(self) -> tuple[dict[str, pa.Array], bool]:
        """Each column's first cells, and whether they are all there is."""
        head: dict[str, pa.Array] = {}
        whole = True
        for strip in self.strips(self._part.names):
            filled = (batch.cells for batch in strip if batch.cells.num_rows)
            if (first := next(filled, None)) is not None:
                head |= dict(zip(first.schema.names, first.slice(0, _SAMPLE_ROWS).columns, strict=True))
                whole = whole and first.num_rows <= _SAMPLE_ROWS and next(filled, None) is None
        return head, whole

    def cells(self, name: str) -> Iterator[pa.Array]:
        """A column's head, and only if that was not enough, all of it."""
        head, whole = self.head()
        if head:
            yield head[self.own_name(name)]
        if not whole:
            yield from (batch.cells.column(0) for batch in self.batches([name]))

    def gaps(self, name: str) -> pa.Array:
        declared = (gap.lower() for gap in self.contract.gaps)
        return pa.array(sorted({*self.contract.gaps_of(name), *declared}), pa.string())

    def _sample(self, name: str) -> pa.Array:
        for cells in self.cells(name):
            absent = cells.is_null(nan_is_null=True)
            if is_text(cells):
                absent = pc.or_(absent, pc.is_in(lowered(cells), self.gaps(name)))
            if present := cells.filter(pc.invert(absent)):
                return present.slice(0, _SAMPLE_ROWS)
        return pa.array([], pa.string())

    def _evidence(self, name: str, find: Callable[[pa.Array], Evidence | None]) -> Evidence | None:
        """What the column proves, or else what the head of the file's other columns agree on."""
        if own := next(filter(None, map(find, self.cells(name))), None):
            return own
        head, _ = self.head()
        others = set(map(find, head.values())) - {None}
        return others.pop() if len(others) == 1 else None

    def _mark(self, name: str) -> Mark | None:
        if declared := self.contract.decimal:
            return numbers.evident_mark(self.sample(name)) or declared
        return self._evidence(name, numbers.evident_mark)

    def _is_flag(self, name: str) -> bool:
        declared = self.contract.kind_of(name)
        return declared == "flag" if declared else numbers.are_flags(self.sample(name))

    def _order(self, name: str) -> DateOrder | None:
        if self.contract.date_order:
            return dates.settled_order(self.sample(name), self.contract.date_order)
        return self._evidence(name, dates.evident_order)

    def _unit(self, name: str) -> TimeUnit | None:
        """Numbers that are evidently no dates count seconds, unless they may be a spreadsheet's days."""
        if self.contract.time_unit or self.contract.kind_of(name) == "time":
            return self.contract.time_unit
        counts = times.as_counts(self.sample(name))
        if counts is None or times.evident_unit(counts) or np.median(counts) > times.FIRST_EVIDENT:
            return None
        if times.may_be_excel_days(counts):
            return None
        self.warn(f"Column {name!r} is taken to count seconds. If it does not, declare `time_unit`")
        return "seconds"


class LiteralReader(PartReader):
    """Reads by the contract alone, so that no cell has a say in how another row's is read."""

    def _mark(self, name: str) -> Mark | None:
        return self.contract.decimal or "."

    def _is_flag(self, name: str) -> bool:
        return self.contract.kind_of(name) == "flag"

    def _order(self, name: str) -> DateOrder | None:
        if self.contract.date_order is None:
            raise SiteError(Code.AMBIGUOUS, f"a private job needs `date_order` declared for {name!r}", name)
        return self.contract.date_order

    def _unit(self, name: str) -> TimeUnit | None:
        return self.contract.time_unit
