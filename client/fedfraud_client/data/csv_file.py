"""CSV and TSV files as people save them: any common separator, title lines and blank rows.

Every cell is read as text. What it means is decided later, by the column's kind.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedfraud_client.data.batches import Batch, distinct_names
from fedfraud_common.arrays import Ints
from fedfraud_common.errors import Code, SiteError

_SEPARATORS = ",;\t|"
_HEAD_LINES = 100
_BLOCK_BYTES = 4 << 20
_LOOKS_LIKE_DATA = re.compile(r"[-+]?[.,]?\d[\d.,:/ T+-]*(?:[eE][-+]?\d+|Z)?|[^@\s]+@[^@\s]+\.\w+")


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    lines: int
    """Lines up to and including the header."""


class DelimitedFile:
    def __init__(self, path: Path, encoding: str) -> None:
        self.origin = str(path)
        self._encoding = encoding
        try:
            with io.TextIOWrapper(pa.input_stream(self.origin), encoding=encoding) as text:
                lines = list(itertools.islice(text, _HEAD_LINES))
        except (UnicodeError, LookupError) as error:
            raise self._undecodable() from error
        if any("\0" in line for line in lines):
            raise self._undecodable()
        self._layout = self._find_layout([line.removeprefix("\ufeff") for line in lines])
        self.names = distinct_names(self._layout.header, self.origin)

    def _undecodable(self) -> SiteError:
        return SiteError(
            Code.UNREADABLE_DATA,
            f"{self.origin} is neither Parquet nor {self._encoding} text; "
            "give its encoding (such as cp1252 or utf-16) as `encoding` or --encoding",
        )

    def _find_layout(self, lines: list[str]) -> _Layout:
        tables = {separator: _split(lines, separator) for separator in _SEPARATORS}
        separator = max(tables, key=lambda separator: _table_likeness([row for _, row in tables[separator]]))
        rows = tables[separator]
        if not rows:
            raise SiteError(Code.NO_ROWS, f"{self.origin} is empty")
        width = Counter(len(row) for _, row in rows[::-1]).most_common(1)[0][0]
        # A title fills one cell, or few of a wide table's. The header is the first row that fills more.
        fullest = min(width, max(_filled(row) for _, row in rows))
        place = next(i for i, (_, row) in enumerate(rows) if _is_wide(row, width, fullest))
        line, header = rows[place]
        if _is_data(header, [row for _, row in rows[place + 1 :] if row != header]):
            raise SiteError(
                Code.NO_HEADER,
                f"{self.origin} has no header: line {line} holds data. Add a line of column names",
            )
        return _Layout(separator, header, line)

    def batches(self, names: list[str]) -> Iterator[Batch]:
        malformed: list[pyarrow.csv.InvalidRow] = []

        def on_malformed(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(self._layout.separator + ' \t"\x1a'):
                return "skip"
            malformed.append(row)
            return "error"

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
                    delimiter=self._layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_malformed,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
            )
            first = self._layout.lines + 1
            for cells in reader:
                numbers = np.arange(first, first + cells.num_rows)
                first += cells.num_rows
                self._refuse_open_quote(cells, numbers)
                yield _without_blank_rows(cells, names, numbers, self.origin)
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
            if "Empty CSV" not in str(error) and "skip initial" not in str(error):
                raise SiteError(Code.MALFORMED_ROW, f"{self.origin} cannot be read: {error}") from error

    def _refuse_open_quote(self, cells: pa.RecordBatch, numbers: Ints) -> None:
        """A quote left open in the last column swallows the rows after it, and still gives a whole row."""
        last = cells.column(cells.num_columns - 1)
        swallowed = pc.and_(
            pc.match_substring(last, "\n"),
            pc.greater_equal(pc.count_substring(last, self._layout.separator), max(1, cells.num_columns - 1)),
        )
        if (place := pc.index(swallowed, True).as_py()) >= 0:
            lines = last[place].as_py().splitlines()[1:]
            if all(line.count(self._layout.separator) >= cells.num_columns - 1 for line in lines if line):
                raise SiteError(
                    Code.MALFORMED_ROW, f"{self.origin}, row {numbers[place]} leaves a quote open"
                )


def _split(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its last line."""
    reader = csv.reader(lines, delimiter=separator)
    try:
        return [(reader.line_num, row) for row in reader if _filled(row)]
    except csv.Error:
        return []


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_wide(row: list[str], width: int, fullest: int) -> bool:
    return _filled(row) > fullest / 2 or (len(row) == width and _filled(row) == width - 1 and not row[0])


def _table_likeness(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows share the commonest width above one, and then that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    best = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return best if 2 * best[0] >= len(rows) or best[1] > 2 else (0, 0)


def _is_data(header: list[str], rows: list[list[str]]) -> bool:
    """A header has no number, date or address, and no name that is also a value of its column."""
    suspect = [cell.strip() for cell in header if _LOOKS_LIKE_DATA.fullmatch(cell.strip())]
    numbered = len(suspect) > 2 and suspect[0].isdecimal() and _counts_up(suspect)
    repeated = any(
        name.strip() and name == cell for row in rows for name, cell in zip(header, row, strict=False)
    )
    return repeated or (bool(suspect) and not numbered)


def _counts_up(cells: list[str]) -> bool:
    return cells == [str(int(cells[0]) + step) for step in range(len(cells))]


def _without_blank_rows(cells: pa.RecordBatch, names: list[str], numbers: Ints, origin: str) -> Batch:
    blank = np.ones(cells.num_rows, bool)
    for column in cells.columns:
        blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy(zero_copy_only=False)
        if not blank.any():
            return Batch(cells.select(names), numbers, origin)
    return Batch(cells.select(names).filter(~blank), numbers[~blank], origin)
