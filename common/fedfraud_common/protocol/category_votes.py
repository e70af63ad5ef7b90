"""Finding the categories that three sites hold, while learning nothing of any other.

For a prefix of a category's hash, let v sites hold a value that starts so. The sum has a word r·(v − k)
modulo a prime for each k below three, in a secret order and each with a secret r. So the coordinator sees
a zero if v is under three, and otherwise only random numbers. It descends where there is no zero.

The words' product is its proof to the sites: they know each r, and a coordinator that saw a zero lacks one.
"""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedfraud_common.arrays import Bools, Ints
from fedfraud_common.features.columns import CATEGORY_BITS, column_key
from fedfraud_common.limits import MAX_COLUMNS, MIN_COHORT
from fedfraud_common.protocol.layout import Layout, Scope, Segment
from fedfraud_common.protocol.questions import COUNT_NOISE, Fact, Question
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.secret import Secret
from fedfraud_common.serialization import IntsField, require

LEVELS = (0, 8, 12, 16, CATEGORY_BITS)
"""The lengths of the prefixes, in bits."""
VALUES_A_SITE = 512
"""A site votes for this many of a column's values, the commonest."""
_PRIME = 2**31 - 1


def holders_needed(sites: int) -> int:
    return min(MIN_COHORT, sites)


def longer(prefixes: Ints, level: int) -> Ints:
    """The prefixes of `level` that continue these, which are of the level before."""
    more = LEVELS[level] - LEVELS[level - 1]
    return ((prefixes[:, None] << more) + np.arange(1 << more)).ravel()


def _draws(secret: Secret, column: str, level: int, prefixes: Ints, sites: int) -> tuple[Ints, Ints, Ints]:
    """For each prefix and each of its words: the factor r, the count k, and a pad for the sum's carries."""
    needed, places = holders_needed(sites), (prefixes[:, None] * 8 + level) * 4 + np.arange(4)
    drawn = secret.derive("category votes", column.encode()).words_at(places)
    words = (drawn >> np.uint64(1)).astype(np.int64)
    counts = (words[:, -1:] % needed + np.arange(needed)) % needed
    return 1 + (words[:, :needed] & 0xFFFFFFFF) % (_PRIME - 1), counts, words[:, :needed] >> 32


def ballot(
    secret: Secret, column: str, level: int, prefixes: Ints, held: Bools, sites: int, leads: bool
) -> Ints:
    """A site's words for each prefix, given whether it holds a value that starts so."""
    factors, counts, pads = _draws(secret, column, level, prefixes, sites)
    votes: Ints = factors * held[:, None]
    return votes + (-counts * factors) % _PRIME + _PRIME * pads if leads else votes


def proofs_of(total: Ints) -> Ints:
    """For each prefix, from the summed ballots: 0 if too few sites hold it, or a proof that enough do."""
    product = np.ones(len(total), np.int64)
    for words in total.T:
        product = product * (words % _PRIME) % _PRIME
    return product


def are_proven(secret: Secret, column: str, buckets: Ints, proofs: Ints, sites: int) -> bool:
    needed = holders_needed(sites)
    scale = proofs_of(_draws(secret, column, len(LEVELS) - 1, buckets, sites)[0])
    products = np.array([math.perm(holders, needed) for holders in range(needed, sites + 1)])
    return bool((scale[:, None] * products % _PRIME == proofs[:, None]).any(axis=1).all())


def _require_rising(columns: tuple[str, ...], lists: tuple[Ints, ...], bits: int) -> None:
    require(
        len(set(map(column_key, columns))) == len(columns) == len(lists),
        "a list is needed for each column, once",
    )
    for values in lists:
        require(
            values.ndim == 1 and (np.diff(values, prepend=-1, append=1 << bits) > 0).all(),
            "not hashes in order",
        )


class VoteOnCategories(Question, tag="vote-on-categories"):
    """A `ballot` for each prefix of `level` that continues one of the given prefixes."""

    columns: tuple[str, ...] = Field(min_length=1, max_length=MAX_COLUMNS)
    prefixes: tuple[IntsField, ...]
    level: int = Field(ge=1, lt=len(LEVELS))

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_rising(self.columns, self.prefixes, LEVELS[self.level - 1])
        return self

    def layout(self, scope: Scope) -> Layout:
        cells = sum(map(len, self.prefixes)) << (LEVELS[self.level] - LEVELS[self.level - 1])
        return Layout(Segment("ballots", (cells, holders_needed(scope.sites))))

    def topics(self) -> Iterable[str]:
        return (f"{self.level} {column_key(column)}" for column in self.columns)


class UseCategories(Fact, tag="use-categories"):
    """The categories that enough sites hold. No other may be counted, or get a code."""

    columns: tuple[str, ...] = Field(max_length=MAX_COLUMNS)
    buckets: tuple[IntsField, ...]
    proofs: tuple[IntsField, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_rising(self.columns, self.buckets, CATEGORY_BITS)
        require(
            [each.shape for each in self.proofs] == [each.shape for each in self.buckets],
            "a proof is missing",
        )
        return self

    def meaning(self) -> bytes:
        """Without the proofs, which depend on how many sites hold each category."""
        return digest(
            *(column_key(name).encode() for name in self.columns),
            *(buckets.tobytes() for buckets in self.buckets),
        )


class CountCategories(Question, tag="count-categories"):
    """For each of those columns, the training cards in each of those categories, and then in any other."""

    cells: int = Field(ge=1)

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("cards", (self.cells,), noise=COUNT_NOISE))
