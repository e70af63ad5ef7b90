"""Finding a CSV file's separator and header in its first lines, past any title."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import GAPS
from fedfraud_common.limits import MAX_LINE_BYTES

_SEPARATORS = ",;\t|"
_LOOKS_LIKE_DATA = re.compile(r"[-+]?[.,]?\d[\d.,:/ T+-]{0,40}(?:[eE][-+]?\d+|Z)?|[^@\s]+@[^@\s]{1,250}\.\w+")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    lines: int
    """Lines up to and including the header."""


def find_layout(lines: list[str], origin: str) -> Layout:
    tables = {separator: _split(lines, separator) for separator in _SEPARATORS}
    separator = max(tables, key=lambda separator: _table_likeness([row for _, row in tables[separator]]))
    rows = tables[separator]
    if not rows:
        raise SiteError(Code.NO_ROWS, f"{origin} is empty")
    width = Counter(len(row) for _, row in rows[::-1]).most_common(1)[0][0]
    # A title fills one cell, or few of a wide table's. The header is the first row that fills more.
    fullest = min(width, max(_filled(row) for _, row in rows))
    place = next(i for i, (_, row) in enumerate(rows) if _is_wide(row, width, fullest))
    line, header = rows[place]
    if _is_data(header, [row for _, row in rows[place + 1 :] if row != header]):
        raise SiteError(
            Code.NO_HEADER, f"{origin} has no header: line {line} holds data. Add a line of column names"
        )
    return Layout(separator, header, line)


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
    """A header has no number, date or address, and unless it has words above numbers, few repeated values."""
    names = [name.strip() for name in header]
    suspect = [name for name in names if _LOOKS_LIKE_DATA.fullmatch(name)]
    numbered = len(suspect) > 2 and suspect[0].isdecimal() and _counts_up(suspect)
    below = [{row[place].strip() for row in rows if place < len(row)} for place in range(len(names))]
    words_above_numbers = sum(
        name.lower() not in GAPS and name not in (*suspect, *cells) and _are_data(cells)
        for name, cells in zip(names, below, strict=True)
    )
    if suspect and not numbered:
        return words_above_numbers <= len(suspect)
    repeated = sum(bool(name) and name in cells for name, cells in zip(names, below, strict=True))
    return not words_above_numbers and 2 * repeated >= len(names)


def _are_data(cells: set[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in GAPS]
    return bool(present) and all(map(_LOOKS_LIKE_DATA.fullmatch, present))


def _counts_up(cells: list[str]) -> bool:
    return cells == [str(int(cells[0]) + step) for step in range(len(cells))]
