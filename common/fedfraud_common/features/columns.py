"""What a column can hold, and when two names or two values are the same."""

import re
import unicodedata
from collections.abc import Set
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache

import mmh3

CATEGORY_BITS = 20
INSTANT_SUFFIX = " (instant)"

GAPS = frozenset({"", "n/a", "#n/a", "na", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?", "."})
"""A missing value in a column of any kind, in lower case and without padding."""

ABBREVIATED = r"[a-z][^.]*\."
"""A word with a full stop after it, and no other."""

FLAGS = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(("false", "f", "no", "n"), "0")

_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)(?:[.,]0+)?")


class Kind(StrEnum):
    """How a column is read, and the array that results."""

    NUMBER = "number"  # float32; NaN is a gap
    CATEGORY = "category"  # uint32 hash buckets
    TIME = "time"  # float64 seconds since 1970 on the local clock, for hour and weekday; NaN is a gap
    INSTANT = "instant"  # float64 seconds since 1970 in UTC, for order and windows; NaN is a gap
    EMPTY = "empty"  # no value to tell by, so it agrees with any kind
    LABEL = "label"  # int8: 1 fraud, -1 blank, and legitimate 0 or a further class
    IDENTITY = "identity"  # uint64 hashes that never leave the site; 0 is a gap


@lru_cache(4096)
def column_key(name: str) -> str:
    """Names match whatever their case or spacing: `Card Type` and ` card_type` are one."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def instant_of(column: str) -> str:
    """The name under which a column is read as `Kind.INSTANT`, beside its `Kind.TIME`."""
    return column + INSTANT_SUFFIX


def plain_text(value: str | None) -> str:
    """One spelling for a value however it was saved: ` Visa` is `visa`, and `0742.0` is `742`."""
    text = " ".join(unicodedata.normalize("NFKC", value or "").casefold().split())
    return whole[1] + whole[2] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def category_bucket(value: str | None, gaps: Set[str] = GAPS) -> int:
    """Every spelling of a gap is one category. Where a lone full stop is a gap, a word's last is dropped."""
    text = plain_text(value)
    if "." in gaps and re.fullmatch(ABBREVIATED, text):
        text = text[:-1]
    return mmh3.hash("" if text in gaps else text, signed=False) % (1 << CATEGORY_BITS)


@dataclass(frozen=True)
class Labelling:
    """How a label column is read. Class 1 is always fraud, and a label that is not named is refused."""

    positive: str | None = None
    names: tuple[str, ...] = ()
    """If given, the only labels there are, by class."""
    numbered: bool = False
    """Whether 2, 3, ... are further classes."""
    negative: tuple[str, ...] = ()
    """The legitimate labels. Without them, the one label that is not `positive`."""
    unlabelled: tuple[str, ...] = ()
    """Labels that count as blank."""

    def over(self, own: "Labelling") -> "Labelling":
        """With a site's own words wherever this leaves them open."""
        return replace(
            self, negative=self.negative or own.negative, unlabelled=self.unlabelled or own.unlabelled
        )


BINARY = Labelling()
