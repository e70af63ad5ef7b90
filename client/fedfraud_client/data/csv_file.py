"""CSV and TSV files as people save them: any common separator, title lines, blank rows, a closing total.

Every cell is read as text. What it means is decided later, by the column's kind.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedfraud_client.data.batches import Batch, distinct_names
from fedfraud_client.data.csv_layout import find_layout
from fedfraud_common.arrays import Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.limits import MAX_LINE_BYTES

FORMULA = r"(?s:\s*[=@]|[\t\r]|\s*[-+].*[^\d.,:\s])"
"""How a cell starts that a spreadsheet would run. We write an apostrophe before it, and read that away."""

_HEAD_LINES = 100
_BLOCK_BYTES = 4 * MAX_LINE_BYTES
_TOTAL = re.compile(
    r"(?i)(?:grand |sub-?)?(?:totals?|totale|totaal|sum|summe|suma|gesamt\w*|合计|合計)(?:\W.*)?"
)


class DelimitedFile:
    def __init__(self, path: Path, encoding: str) -> None:
        self.origin = str(path)
        self._encoding = encoding
        self._layout = find_layout(self._first_lines(), self.origin)
        self.separator = self._layout.separator
        header = _unescaped(pa.array(self._layout.header)).to_pylist()
        self.names = distinct_names(header, self.origin)

    def _first_lines(self) -> list[str]:
        lines: list[str] = []
        try:
            with io.TextIOWrapper(pa.input_stream(self.origin), encoding=self._encoding) as text:
                while len(lines) < _HEAD_LINES and (line := text.readline(MAX_LINE_BYTES + 1)):
                    if "\0" in line:
                        raise self._undecodable(f" (line {len(lines) + 1} holds a NUL byte)")
                    if len(line) > MAX_LINE_BYTES:
                        raise self._too_long(f"line {len(lines) + 1}")
                    lines.append(line.removeprefix("\ufeff"))
        except (UnicodeError, LookupError) as error:
            raise self._undecodable() from error
        return lines

    def _undecodable(self, detail: str = "") -> SiteError:
        return SiteError(
            Code.UNREADABLE_DATA,
            f"{self.origin} is neither Parquet nor {self._encoding} text{detail}; "
            "give its encoding (such as cp1252 or utf-16) as `encoding` or --encoding",
        )

    def _too_long(self, where: str) -> SiteError:
        problem = f"is too long, or leaves a quote open; the limit is {MAX_LINE_BYTES:,} bytes"
        return SiteError(Code.MALFORMED_ROW, f"{self.origin}: {where} {problem}")

    def batches(self, names: list[str]) -> Iterator[Batch]:
        """Each batch waits for the next, since the last may end in a row of totals."""
        last = None
        for batch in self._whole_rows():
            if last:
                yield _chosen(last, names)
            last = batch
        if last:
            yield _chosen(_without_total(last), names)

    def _whole_rows(self) -> Iterator[Batch]:
        malformed: list[pyarrow.csv.InvalidRow] = []

        def on_malformed(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(self.separator + ' \t"\x1a'):
                return "skip"
            malformed.append(row)
            return "error"

        first = self._layout.lines + 1
        try:
            reader = pyarrow.csv.open_csv(
                self.origin,
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # Only the serial reader knows a malformed row's number.
                    block_size=_BLOCK_BYTES,
                    skip_rows=self._layout.lines,
                    column_names=self.names,
                    encoding=self._encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_malformed,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
            )
            for cells in reader:
                numbers = np.arange(first, first + cells.num_rows)
                first += cells.num_rows
                self._refuse_long_rows(cells, numbers)
                self._refuse_open_quote(cells, numbers)
                if (filled := _without_blank_rows(Batch(cells, numbers, self.origin))).cells.num_rows:
                    yield filled
        except UnicodeError as error:
            raise self._undecodable() from error
        except pa.ArrowInvalid as error:
            if malformed:
                row = malformed[0]
                raise SiteError(
                    Code.MALFORMED_ROW,
                    f"{self.origin}, row {row.number} has {row.actual_columns} cells, "
                    f"and the header has {row.expected_columns}",
                ) from error
            if "UTF8" in str(error):
                raise self._undecodable() from error
            if "straddl" in str(error):
                raise self._too_long(f"a row from row {first} on") from error
            if "Empty CSV" not in str(error) and "skip initial" not in str(error):
                raise SiteError(Code.MALFORMED_ROW, f"{self.origin} cannot be read: {error}") from error

    def _refuse_long_rows(self, cells: pa.RecordBatch, numbers: Ints) -> None:
        lengths = sum(pc.binary_length(column).to_numpy() for column in cells.columns)
        long = numbers[lengths > MAX_LINE_BYTES]
        if len(long):
            raise self._too_long(f"row {long[0]}")

    def _refuse_open_quote(self, cells: pa.RecordBatch, numbers: Ints) -> None:
        """A quote left open in the last column swallows the rows after it, and still gives a whole row."""
        last = cells.column(cells.num_columns - 1)
        if not _holds(last, "\n"):
            return
        swallowed = pc.and_(
            pc.match_substring(last, "\n"),
            pc.greater_equal(pc.count_substring(last, self.separator), max(1, cells.num_columns - 1)),
        )
        if (place := pc.index(swallowed, True).as_py()) >= 0:
            lines = last[place].as_py().splitlines()[1:]
            if all(line.count(self.separator) >= cells.num_columns - 1 for line in lines if line):
                raise SiteError(
                    Code.MALFORMED_ROW, f"{self.origin}, row {numbers[place]} leaves a quote open"
                )


def _holds(column: pa.Array, character: str) -> bool:
    """False only if no cell has the character. Far quicker than looking at each cell."""
    stored = column.buffers()[2]
    return stored is not None and bool((np.frombuffer(stored, np.uint8) == ord(character)).any())


def _unescaped(column: pa.Array) -> pa.Array:
    if not _holds(column, "'"):
        return column
    return pc.replace_substring_regex(column, f"^'('*{FORMULA})", r"\1", max_replacements=1)


def _chosen(batch: Batch, names: list[str]) -> Batch:
    columns = [_unescaped(batch.cells.column(name)) for name in names]
    return replace(batch, cells=pa.record_batch(columns, names=names))


def _without_blank_rows(batch: Batch) -> Batch:
    blank = np.ones(batch.cells.num_rows, bool)
    for column in batch.cells.columns:
        blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy(zero_copy_only=False)
        if not blank.any():
            return batch
    return Batch(batch.cells.filter(~blank), batch.row_numbers[~blank], batch.origin)


def _without_total(batch: Batch) -> Batch:
    """A row of totals says so first, has no other words, and has a blank where other rows have none.

    A payment at a merchant called Total is so kept.
    """
    cells = [column[-1].as_py().strip() for column in batch.cells.columns]
    word, *others = filter(None, cells)
    if not _TOTAL.fullmatch(word) or any(re.search(r"[^\W\d]{4}", cell) for cell in others):
        return batch
    above = batch.cells[:-1]
    unusual = (
        pc.all(pc.match_substring_regex(column, r"\d" if cell else r"\S")).as_py()
        for cell, column in zip(cells, above.columns, strict=True)
        if cell in ("", word)
    )
    if above.num_rows and not any(unusual):
        return batch
    note = f"{batch.origin}, row {batch.row_numbers[-1]} holds totals, so it is left out"
    return Batch(above, batch.row_numbers[:-1], batch.origin, note)
