"""What a question's answer is made of, and how that becomes the words of a masked sum and back.

Both sides work the layout out from the question. A site's answer must fit it, and the noise that it
declares is added by the gate, so no trainer can leave it out.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedfraud_common.arrays import Array, Floats, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.schema import Schema
from fedfraud_common.job import Job
from fedfraud_common.limits import MAX_SUM_LENGTH
from fedfraud_common.secagg.secret import Secret
from fedfraud_common.serialization import MalformedError

Terms = Mapping[str, Ints]
"""A site's part of a sum, by segment: whole numbers, each 2^bits times the value that it stands for."""

Sums = dict[str, Array]
"""A total, by segment: whole numbers where it is exact and has no binary places, and else real ones."""

_NOISE_BITS = 12
"""A site's share of the noise can be far below 1, and rounding it to a whole count would remove it."""
_LARGEST_VOUCHED = 2.0**41


@dataclass(frozen=True)
class Scope:
    """What both sides know of a job when a question is asked."""

    job: Job
    sites: int
    schema: Schema | None = None
    """None until the features are agreed."""

    @property
    def agreed(self) -> Schema:
        if self.schema is None:
            raise MalformedError("the question comes before the features are agreed")
        return self.schema


@dataclass(frozen=True)
class Segment:
    name: str
    shape: tuple[int, ...] = ()
    bits: int = 0
    """The scale: binary places."""
    noise: float = 0
    """The standard deviation of the Gaussian noise in the total."""
    sensitivity: float = 0
    """With `epsilon`: the Euclidean length to which the gate clips what one row or card adds."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def wire_bits(self) -> int:
        return max(self.bits, _NOISE_BITS) if self.noise else self.bits


class Layout:
    """The segments' words in order, and lastly a check word to which each site adds 1.

    If it is `vouched`, a code made with the sites' secret comes before the check word. With it the
    coordinator can show the sites the total, and no other.
    """

    def __init__(self, *segments: Segment, vouched: bool = False) -> None:
        self.segments = segments
        self.vouched = vouched
        self.size = sum(segment.size for segment in segments) + vouched + 1
        self.noisy_size = sum(segment.size for segment in segments if segment.noise)
        if self.size > MAX_SUM_LENGTH:
            raise MalformedError(
                f"the job needs a sum of {self.size:,} numbers; the limit is {MAX_SUM_LENGTH:,}"
            )

    def encode(self, terms: Terms, noise: Floats | None) -> Ints:
        """A site's words. `noise` has `noisy_size` draws, as its share of a deviation of 1."""
        found = {name: (array.shape, array.dtype) for name, array in terms.items()}
        if found != {segment.name: (segment.shape, np.dtype(np.int64)) for segment in self.segments}:
            raise TypeError(f"the answer {found} does not fit the layout {self.segments}")
        words, start, drawn = np.empty(self.size, np.int64), 0, 0
        for segment in self.segments:
            piece, start = words[start : start + segment.size], start + segment.size
            np.left_shift(terms[segment.name].ravel(), segment.wire_bits - segment.bits, out=piece)
            if segment.noise and noise is not None:
                draws, drawn = noise[drawn : drawn + segment.size], drawn + segment.size
                piece += np.rint(draws * np.float32(segment.noise * 2**segment.wire_bits)).astype(np.int64)
        words[-1] = 1
        return words

    def code(self, words: Ints, key: Secret, *, padded: bool) -> Ints:
        """Secret and linear in the words, so the sites' codes add up to the total's. One adds a pad."""
        factors = key.stream(2 * (self.size - 1)).view(np.int64)
        code: Ints = (words[:-2] * factors[1:]).sum(keepdims=True) + factors[:1] * padded
        return code

    def is_true(self, total: Ints, key: Secret) -> bool:
        """The bound is there since a change to a word's highest bits could well leave the code as it is."""
        fits = (
            self.vouched and total.shape == (self.size,) and (np.abs(total[:-2] / _LARGEST_VOUCHED) < 1).all()
        )
        return bool(fits and self.code(total, key, padded=True)[0] == total[-2])

    def decode(self, total: Ints, sites: int) -> Sums:
        if total[-1] != sites:
            raise FedfraudError(
                "the masks have not cancelled, so the total means nothing: a site heard another request "
                "than the rest, or sent a wrong reply"
            )
        sums, start = {}, 0
        for segment in self.segments:
            words, start = total[start : start + segment.size].reshape(segment.shape), start + segment.size
            sums[segment.name] = words * 2.0**-segment.wire_bits if segment.wire_bits else words
        return sums
