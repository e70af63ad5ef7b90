"""Guessing what a column holds, from its name and its first values.

A column that looks like numbers or times is guessed to be that even if we cannot read its spelling. Its
first cell is then refused, where a category would have lost its meaning without a word.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedfraud_client.data import column_names, dates, numbers, times
from fedfraud_client.data.batches import is_text, share_matching, trimmed
from fedfraud_common.arrays import Doubles
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.schema import DAY

_MANY_VALUES = 30
_UNREAD_TIME = (
    r"^(?:.{0,24}\d.{0,16}\D\d?\d:\d\d.{0,32}|\d?\d:\d\d.{1,12}\d[-/. ]\w+[-/. ]\d+"  # With a time of day.
    r"|.{0,12}\d[-/. ,]*\pL{3,10}[-/. ,]+(?:de )?(?:19|20)?\d\d\b.{0,30}|\d\d?\pL{3}(?:19|20)?\d\d"
    r"|\pL{3,10}\.? \d\d?,? (?:19|20)\d\d.{0,30}"
    r"|(?:19|20)\d\d[-/.年년] ?\d\d?[-/.月월] ?\d\d?\D.{0,30}|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d\D.{0,30}"
    r"|(?:19|20)\d\d[01]\d[0-3]\d[t _-][0-2]\d[0-5]\d(?:\d\d(?:\D.{0,15})?|z)?|/date\(\d+.*)$"
)
_DIGITS = r"[-+(]?\p{Nd}[\p{Nd}.,'’\pZ]*"
_UNREAD_NUMBER = (
    rf"^(?:{_DIGITS}[^\p{{Nd}}.,]\P{{Nd}}{{0,11}}"  # 12.50 EUR, 45%, 30s
    rf"|[-+(<>~]?(?:\pL{{0,3}}\p{{Sc}}\pZ?|\pL{{1,3}}\.?\pZ|[<>~]=?\pZ?){_DIGITS}\P{{Nd}}{{0,4}}"  # R$ 12,50
    r"|[-+]?\pL{2,3}\.?\d[\d,]*[.,]\d\d|[-+]?\d+(?:,\d+)+(?:\.\d+)?|[^\x00-\x7f\P{Nd}][\p{Nd}.,\x{66b}\x{66c}]*"
    r"|-?(?:\d+ days?,? )?\+?\d+:\d\d(?::\d\d)?(?:[.,]\d+)? ?(?:am|pm)?"  # Durations.
    r"|p(?:\d+d)?t?(?:[\d.]+[hms])+|(?:[\d.]+ ?(?:d|h|m|s|ms|hr|min|sec|day|hour|minute|second)s?,? ?)+)$"
)


class Guess(NamedTuple):
    kind: Kind
    in_doubt: bool = False
    """It looks like that kind, but most of its cells cannot be read so."""


def guess_kind(name: str, sample: pa.Array) -> Guess:
    """`sample` has no gaps. Each distinct value counts once, so a text column that is mostly 0 is text."""
    if not len(sample):
        return Guess(Kind.EMPTY)
    if pa.types.is_timestamp(sample.type) or pa.types.is_date(sample.type):
        return Guess(Kind.TIME)
    if pa.types.is_nested(sample.type) or pa.types.is_interval(sample.type):
        return Guess(Kind.CATEGORY)
    words = column_names.words(name)
    is_code = bool(column_names.CODE.search(words) and not column_names.MEASURE.search(words))
    is_plain = pa.types.is_floating(sample.type) and pc.min(sample).as_py() < times.FIRST_EVIDENT
    if is_plain and not is_code and not column_names.TIME.search(words):
        return Guess(Kind.NUMBER)
    values = pc.unique(trimmed(sample)).drop_null()
    if len(values) < 2 and values.to_pylist() in ([], ["f"], ["t"]):
        return Guess(Kind.CATEGORY)
    if numbers.are_flags(values):
        return Guess(Kind.NUMBER)
    if not is_text(sample) or pc.mean(numbers.are_numbers(values)).as_py() > 0.5:
        return _guess_of_numbers(words, is_code, values)
    if share_matching(values, dates.PATTERN) > 0.5:
        return Guess(Kind.TIME if not is_code and _are_dates(words, values) else Kind.CATEGORY)
    varied = len(values) > _MANY_VALUES or (len(values) > 2 and 2 * len(values) > len(sample))
    unread = None if is_code else _unread_kind(words, values, varied)
    return Guess(unread or Kind.CATEGORY, in_doubt=bool(unread))


def _unread_kind(words: str, values: pa.Array, varied: bool) -> Kind | None:
    """A few values such as `3 years` make good categories, unless the name says that they are amounts."""
    is_quantity = column_names.QUANTITY.search(words)
    pattern = _UNREAD_NUMBER + (r"|^\D{0,12}\d[\d.,' ]*\D{0,12}$" if is_quantity and varied else "")
    like_numbers = pc.or_(pc.match_substring_regex(values, pattern), numbers.are_numbers(values))
    if (varied or is_quantity) and pc.mean(like_numbers).as_py() > 0.75:
        return Kind.NUMBER
    if (varied or column_names.TIME.search(words)) and share_matching(values, _UNREAD_TIME) > 0.5:
        return Kind.TIME
    return None


def _guess_of_numbers(words: str, is_code: bool, values: pa.Array) -> Guess:
    """Numbers may be codes or times."""
    if is_code and (words.endswith("version") or share_matching(values, r"^-?\d+(?:[.,]0+)?$") > 0.9):
        return Guess(Kind.CATEGORY)
    measures = column_names.MEASURE.search(words) or column_names.QUANTITY.search(words)
    if column_names.TIME.search(words):
        guess = guess_of_counts(values)
        return Guess(Kind.NUMBER) if guess.in_doubt and measures else guess
    if not measures and not column_names.KEY.search(words) and _span_recent_years(numbers_among(values)):
        return Guess(Kind.TIME)
    padded = share_matching(values, r"^0\d{2,5}$") > 0 and share_matching(values, r"^\d{1,6}$") > 0.5
    return Guess(Kind.CATEGORY if padded and not measures else Kind.NUMBER)


def _span_recent_years(counts: Doubles) -> bool:
    """Unix times, whatever their name: ids lie closer together, and phone numbers further apart."""
    scale = times.PER_SECOND.get(times.evident_unit(counts) or "days")
    return bool(scale and counts.max() / scale < 2**31 and DAY < np.ptp(counts) / scale < 5 * 365 * DAY)


def guess_of_counts(sample: pa.Array) -> Guess:
    """Numbers that stand for times are dates if they show their unit, and may be a spreadsheet's."""
    counts = numbers_among(sample)
    if len(counts) and (times.evident_unit(counts) or times.may_be_excel_days(counts)):
        return Guess(Kind.TIME, in_doubt=not times.evident_unit(counts))
    return Guess(Kind.NUMBER)


def numbers_among(sample: pa.Array) -> Doubles:
    """Empty unless most cells are plain numbers. The others are refused when the column is read."""
    text = trimmed(sample)
    if share_matching(text, times.COUNT) <= 0.5:
        return np.empty(0)
    counts = times.as_counts(text.filter(pc.match_substring_regex(text, times.COUNT)))
    return np.empty(0) if counts is None else counts


def _are_dates(words: str, values: pa.Array) -> bool:
    """`5.2.14` is a version and `95-60-54` a sort code, unless the name says otherwise."""
    if column_names.TIME.search(words):
        return True
    found = dates.Dates(values)
    valid = max(np.isfinite(found.clock(order)).mean() for order in found.fitting_orders() or ["dmy"])
    loose = share_matching(values, r"^(?:\d[.-]\d\d?[.-]\d\d?|\d\d[.-]\d[.-]\d\d?|\d\d[.-]\d\d[.-]\d)$")
    return bool(valid > 0.8 and not loose)
