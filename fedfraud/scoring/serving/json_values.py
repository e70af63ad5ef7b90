"""One value of a JSON record, read as a file's cell would be.

The usual spellings take no Arrow call, which would cost more than a whole request. The rest go to the
parsers of files. Every function raises `CellError`, whose text never quotes the value.
"""

import math
import re
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from fedfraud_client.data import categories, dates, numbers, times
from fedfraud_client.data.batches import CellError
from fedfraud_common.errors import Code
from fedfraud_common.features.columns import GAPS, category_bucket, plain_text
from fedfraud_common.features.contract import Contract, TimeUnit

LONGEST_TEXT = 1000

_ISO = re.compile(
    r"[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[-+]\d\d:\d\d)?)?", re.ASCII
)
_PLAIN_KEY = re.compile(r"[\w-]{1,100}", re.ASCII)
_1970 = datetime(1970, 1, 1)


class Moment(NamedTuple):
    """Both are seconds since 1970, and NaN for a gap."""

    instant: float
    clock: float


def _text(cell: object) -> str | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return str(int(cell))
    text = None if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)
    if isinstance(cell, list | dict) or (text and (len(text) > LONGEST_TEXT or not _is_unicode(text))):
        problem = f"must be a number, null, or text of at most {LONGEST_TEXT} characters"
        raise CellError(Code.UNREADABLE_DATA, 0, problem)
    return text


def _is_unicode(text: str) -> bool:
    """JSON can spell half of a surrogate pair."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def _present(cell: object, contract: Contract) -> str | None:
    text = _text(cell)
    return None if text is None or plain_text(text) in contract.all_gaps else text


def key_of(cell: object, contract: Contract) -> str | None:
    """A key or an id as text, or None for a gap."""
    if not contract.gaps and type(cell) in (int, str) and _PLAIN_KEY.fullmatch(str(cell)):
        return None if str(cell).lower() in GAPS else str(cell)
    if isinstance(cell, float) and abs(cell) >= 2**53:
        raise CellError(Code.ROUNDED_KEY, 0, categories.LOST_DIGITS)
    text = _present(cell, contract)
    if text is None or _PLAIN_KEY.fullmatch(text):
        return text
    text = text.strip()
    if re.fullmatch(categories.ROUNDED_KEY, text, re.ASCII):
        raise CellError(Code.ROUNDED_KEY, 0, categories.LOST_DIGITS)
    return re.sub(categories.KEY_WITH_DECIMALS, r"\1", text, flags=re.ASCII)


def bucket_of(cell: object, column: str, contract: Contract) -> int:
    """As `Kind.CATEGORY`."""
    return category_bucket(_text(cell), contract.gaps_of(column))


def number_of(cell: object, column: str, contract: Contract) -> float:
    """As `Kind.NUMBER`, in double precision."""
    is_flag = contract.kind_of(column) in ("flag", None)
    if isinstance(cell, bool) and not is_flag:
        raise CellError(Code.NOT_A_NUMBER, 0, "is not a number")
    if isinstance(cell, int | float) and not (contract.gaps and _present(cell, contract) is None):
        if numbers.LARGEST < abs(cell) < math.inf:
            raise CellError(Code.NOT_A_NUMBER, 0, f'is beyond ±{numbers.LARGEST:g}; for more, send "inf"')
        return float(min(max(cell, -numbers.LARGEST), numbers.LARGEST))
    if (text := _present(cell, contract)) is None:
        return math.nan
    cells = pa.array([text])
    (number,) = numbers.parse_numbers(
        cells, lambda: numbers.evident_mark(cells) or contract.decimal, lambda: is_flag
    )
    return float(number)


def moment_of(cell: object, contract: Contract) -> Moment:
    """As `Kind.INSTANT` and `Kind.TIME`."""
    if (when := _usual_time(cell, contract)) is not None:
        if not (contract.zone or when.tzinfo):
            seconds = (when - _1970).total_seconds()
            return Moment(seconds, seconds)
        zone = ZoneInfo(contract.zone) if contract.zone else None
        local = when.astimezone(zone) if zone and when.tzinfo else when
        instant = when if when.tzinfo else when.replace(tzinfo=zone or UTC)
        return Moment(instant.timestamp(), (local.replace(tzinfo=None) - _1970).total_seconds())
    if (text := _present(cell, contract)) is None:
        return Moment(math.nan, math.nan)
    cells = pa.array([text])

    def unit() -> TimeUnit | None:
        counts = times.as_counts(cells)
        is_count = (
            "time" not in contract.kinds.values() and counts is not None and not times.evident_unit(counts)
        )
        return contract.time_unit or ("seconds" if is_count else None)

    written = times.parse_times(cells, lambda: dates.settled_order(cells, contract.date_order), unit)
    return Moment(float(written.instants(contract.zone)[0]), float(written.local(contract.zone)[0]))


def _usual_time(cell: object, contract: Contract) -> datetime | None:
    if contract.gaps and _present(cell, contract) is None:
        return None
    if isinstance(cell, str) and _ISO.fullmatch(cell):
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            return None
    if isinstance(cell, int | float) and contract.time_unit in (None, *times.PER_SECOND):
        for scale in times.PER_SECOND.values():
            if times.FIRST_EVIDENT * scale <= cell < times.LAST_EVIDENT * scale:
                return datetime.fromtimestamp(cell / scale, UTC)
    return None
