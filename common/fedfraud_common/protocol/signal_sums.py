"""How sites add up their frauds by key and day, in a sum that the coordinator carries and cannot read.

CountSignals     about how many entries there are, which sets the length of the sparse sum
SumSignals       a part of that sum, under a pad from the sites' secret
SignalTotal      that part's total, handed back to the sites
ConfirmSignals   whether every site could read the whole
"""

import math
from typing import Self

from pydantic import Field, model_validator

from fedfraud_common.limits import MAX_SIGNALS, MAX_SUM_LENGTH
from fedfraud_common.protocol.layout import Layout, Scope, Segment
from fedfraud_common.protocol.questions import Fact, Question
from fedfraud_common.secagg import sparse_sum
from fedfraud_common.secagg.masking import digest
from fedfraud_common.serialization import IntsField, Record, require

COUNT_NOISE = 16
_PART_WORDS = MAX_SUM_LENGTH - 1


class Part(Record):
    """A stretch of the sparse sum that has room for so many entries."""

    room: int = Field(ge=0, le=MAX_SIGNALS)
    number: int = Field(ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.length > 0, "no such part")
        return self

    @classmethod
    def all_for(cls, room: int) -> list[Self]:
        count = math.ceil(sparse_sum.words_for(room) / _PART_WORDS)
        return [cls(room=room, number=number) for number in range(count)]

    @property
    def start(self) -> int:
        return self.number * _PART_WORDS

    @property
    def length(self) -> int:
        return min(_PART_WORDS, sparse_sum.words_for(self.room) - self.start)


class CountSignals(Question, tag="count-signals"):
    """The pairs of a key and a day with a fraud."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("entries", noise=COUNT_NOISE))


class SumSignals(Question, tag="sum-signals"):
    """The site's frauds by hashed key and day, as `sparse_sum` encodes them. One site adds the pad."""

    part: Part

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("padded", (self.part.length,)))

    def most_asked(self, scope: Scope) -> int:
        return len(Part.all_for(self.part.room))


class SignalTotal(Fact, tag="signal-total"):
    part: Part
    padded: IntsField

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.padded.shape == (self.part.length,), "the total is not of its part's length")
        return self

    def meaning(self) -> bytes:
        """Only the true total can be read, so its length must not give later sums fresh noise."""
        return digest(self.tag.encode())


class ConfirmSignals(Question, tag="confirm-signals"):
    """1 if the site has the table."""

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("sites"))
