"""What a column can hold, and when two names or two values are the same."""

import re
import unicodedata
from dataclasses import dataclass
from enum import StrEnum

import mmh3

CATEGORY_BITS = 20


class Kind(StrEnum):
    """How a column is read, and the array that results."""

    NUMBER = "number"  # float32; NaN is a gap
    CATEGORY = "category"  # uint32 hash buckets
    TIME = "time"  # float64 seconds since 1970 on the clock as written; NaN is a gap
    EMPTY = "empty"  # no value to tell by, so it agrees with any kind
    LABEL = "label"  # int8: 1 fraud, -1 blank, and legitimate 0 or a further class
    IDENTITY = "identity"  # uint64 hashes that never leave the site; 0 is a gap


def column_key(name: str) -> str:
    """Names match whatever their case or spacing: `Card Type` and ` card_type` are one."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)(?:[.,]0+)?")
_GAPS = frozenset({"n/a", "#n/a", "null", "nan", "\\n"})


def plain_text(value: str | None) -> str:
    """One spelling for a value however it was saved: ` Visa` is `visa`, `0742.0` is `742`, a gap is ``."""
    text = " ".join(unicodedata.normalize("NFKC", value or "").casefold().split())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1] + whole[2]
    return "" if text in _GAPS else text


def category_bucket(value: str | None) -> int:
    return mmh3.hash(plain_text(value), signed=False) % (1 << CATEGORY_BITS)


@dataclass(frozen=True)
class Labelling:
    """How a label column is read. Class 1 is always fraud."""

    positive: str | None = None
    names: tuple[str, ...] = ()
    """If given, the only labels there are, by class."""
    numbered: bool = False
    """Whether 2, 3, ... are further classes."""


BINARY = Labelling()
