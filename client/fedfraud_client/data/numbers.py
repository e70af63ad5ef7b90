"""Numbers as exports spell them: decimal points or commas, grouped thousands, a currency sign, gaps."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data.batches import CellError, as_text, is_text
from fedfraud_common.arrays import Doubles
from fedfraud_common.errors import Code

Mark = Literal[".", ","]

LARGEST = 1e30
_GAPS = pa.array(["", "n/a", "#n/a", "na", "nan", "null", "none", "\\n", "-", "?"])


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
    return rf"^[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?$"


_PATTERNS: dict[Mark, str] = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_REWRITES = (
    ("\N{MINUS SIGN}", "-"),
    ("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}’]", " "),
    (r" ?[$€£¥] ?", ""),
    (r"^\((.+)\)$|^([\d., ]+)-$", r"-\1\2"),
    ("^true$", "1"),
    ("^false$", "0"),
)


def trimmed(cells: pa.Array) -> pa.Array:
    """Lower-case text without padding, and null for a gap."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(cells)))
    return pc.if_else(pc.is_in(text, _GAPS), None, text)


def _tidy(cells: pa.Array) -> pa.Array:
    text = trimmed(cells)
    if pc.any(pc.match_substring_regex(text, r"[^\d.,e+-]|-$")).as_py():
        for pattern, replacement in _REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def share_of_numbers(cells: pa.Array) -> float:
    """Among the cells that are not gaps."""
    return float(pc.mean(pc.match_substring_regex(_tidy(cells), "|".join(_PATTERNS.values()))).as_py() or 0)


def evident_mark(cells: pa.Array) -> Mark | None:
    """The decimal mark that most cells prove. `1,5` and `1.234,50` prove one; `12` and `1,234` do not."""
    if not is_text(cells):
        return None
    text = _tidy(cells)
    points, commas = (
        pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0 for pattern in _PATTERNS.values()
    )
    return None if points == commas else "." if points > commas else ","


def parse_numbers(cells: pa.Array, find_mark: Callable[[], Mark | None]) -> Doubles:
    """`find_mark` gives the decimal mark that the file proves, and is called only where that matters."""
    if is_text(cells):
        cells = _from_text(as_text(cells), find_mark)
    elif pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
        raise CellError(Code.NOT_A_NUMBER, 0, "is not a number")
    values: Doubles = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (too_large := np.abs(values) > LARGEST).any():
        raise CellError(Code.NOT_A_NUMBER, int(too_large.argmax()), f"is beyond ±{LARGEST:g}")
    return values


def _from_text(cells: pa.Array, find_mark: Callable[[], Mark | None]) -> pa.Array:
    try:
        plain = cells.cast(pa.float64())
        if not pc.any(pc.match_substring(cells, ".")).as_py() or find_mark() != ",":
            return plain
    except pa.ArrowInvalid:
        pass
    text = _tidy(cells)
    mark = find_mark() if pc.any(pc.match_substring_regex(text, "[.,]")).as_py() else "."
    stray = pc.index(pc.match_substring_regex(text, _PATTERNS[mark or "."]), False).as_py()
    if stray >= 0:
        raise CellError(
            Code.NOT_A_NUMBER,
            stray,
            "is not a number. Mend the cell, or list the column under the job's `categorical` or `ignore`",
        )
    if mark is None and (doubtful := pc.index(pc.match_substring(text, ","), True).as_py()) >= 0:
        raise CellError(
            Code.AMBIGUOUS,
            doubtful,
            "may have a decimal comma or a thousands separator; give `decimal` or --decimal",
        )
    digits = pc.replace_substring_regex(text, "[. ']" if mark == "," else "[, ']", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())
