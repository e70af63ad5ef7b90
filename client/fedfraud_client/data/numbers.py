"""Numbers as exports spell them: a decimal point or comma, grouped thousands, a currency sign, a flag."""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data.batches import CellError, as_text, is_text, lowered, refuse, share_matching, trimmed
from fedfraud_common.arrays import Array
from fedfraud_common.errors import Code
from fedfraud_common.features.columns import FLAGS
from fedfraud_common.features.contract import Mark

LARGEST = 1e30
"""Larger numbers, infinity among them, stop here: beyond the last bin, and still safe to add up."""


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
    return rf"^[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?|inf|infinity)$"


_PATTERNS: dict[Mark, str] = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_DURATION = r"^(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)$"
_REWRITES = (
    ("\N{MINUS SIGN}", "-"),
    ("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}’]", " "),
    (r" ?[$€£¥₹] ?", ""),
    (r"^\((.+)\)$|^([\d., ]*\d) ?-$", r"-\1\2"),
)
_FLAG = rf"^(?:[01](?:[.,]0+)?|{'|'.join(FLAGS)})$"
_FLAG_WORDS, _FLAG_VALUES = pa.array(list(FLAGS)), pa.array(list(FLAGS.values()))
_MOST_FLAG_SPELLINGS = 64


def _tidy(cells: pa.Array) -> pa.Array:
    text = trimmed(cells)
    if not pc.any(pc.match_substring_regex(text, r"[^\d.,e+-]|-$")).as_py():
        return text
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def are_flags(cells: pa.Array) -> bool:
    """Whether each cell that is no gap is 0, 1, or a word for yes or no."""
    values = pc.unique(cells)
    return len(values) <= _MOST_FLAG_SPELLINGS and share_matching(trimmed(values), _FLAG) == 1


def are_numbers(cells: pa.Array) -> pa.Array:
    """Which cells can be read, with either decimal mark; null for a gap."""
    return pc.match_substring_regex(_tidy(cells), "|".join([*_PATTERNS.values(), _DURATION]))


def evident_mark(cells: pa.Array) -> Mark | None:
    """The decimal mark that most cells prove. `1,5` and `1.234,50` prove one; `12` and `1,234` do not."""
    if not is_text(cells):
        return None
    text = _tidy(cells)
    points, commas = (
        pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0 for pattern in _PATTERNS.values()
    )
    return None if points == commas else "." if points > commas else ","


def parse_numbers(
    cells: pa.Array, find_mark: Callable[[], Mark | None], is_flag: Callable[[], bool], separator: str = ""
) -> Array:
    """`find_mark` gives the file's decimal mark. It and `is_flag` are called only where they matter.

    A duration, or a time of day, is its number of seconds. Only a column of single precision stays so.
    """
    if pa.types.is_duration(cells.type):
        cells = pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    elif is_text(cells) or pa.types.is_time(cells.type) or pa.types.is_decimal(cells.type):
        cells = _from_text(as_text(cells), find_mark if is_text(cells) else lambda: ".", is_flag, separator)
    elif pa.types.is_boolean(cells.type) and not is_flag():
        refuse(cells.is_valid(), Code.NOT_A_NUMBER, "is not a number")
    elif pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
        raise CellError(Code.NOT_A_NUMBER, 0, "is not a number")
    if not pa.types.is_float32(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    values: Array = cells.to_numpy(zero_copy_only=False)
    return values.clip(-LARGEST, LARGEST)


def _from_text(
    cells: pa.Array, find_mark: Callable[[], Mark | None], is_flag: Callable[[], bool], separator: str
) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        plain = cells.cast(pa.float64())
        if pc.all(pc.equal(pc.floor(plain), plain)).as_py() and not _any(cells, "."):
            return plain
        if find_mark() == ".":
            return plain
    if is_flag():
        cells = pc.coalesce(_FLAG_VALUES.take(pc.index_in(lowered(cells), _FLAG_WORDS)), cells)
    text = _tidy(cells)
    if _any(text, ":") and (parts := pc.extract_regex(text, _DURATION)).null_count == text.null_count:
        hours, minutes, seconds = (part.cast(pa.float64()) for part in parts.flatten())
        return pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    mark = find_mark() if _any(text, ".") or _any(text, ",") else "."
    readable = pc.match_substring_regex(text, _PATTERNS[mark or "."])
    refuse(pc.invert(readable), Code.NOT_A_NUMBER, "is not a number")
    if mark is None:
        # Points may group thousands too: among semicolons, or where smaller numbers have no decimals.
        grouping = separator == ";" or pc.any(pc.match_substring_regex(text, r"^-?[1-9]\d{0,2}$")).as_py()
        for sign, name in ((",", "comma"), (".", "point")) if grouping else ((",", "comma"),):
            problem = f"may have a decimal {name} or a thousands separator; give `decimal` or --decimal"
            refuse(pc.match_substring(text, sign), Code.AMBIGUOUS, problem)
    digits = pc.replace_substring_regex(text, "[. ']" if mark == "," else "[, ']", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())


def _any(text: pa.Array, character: str) -> bool:
    return bool(pc.any(pc.match_substring(text, character)).as_py())
