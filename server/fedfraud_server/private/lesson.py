"""What a private learner is handed, and the settings that follow from the noisy counts alone."""

import math
from dataclasses import dataclass

from fedfraud_common.features.schema import Schema
from fedfraud_server.private.preparation import Counts, Features
from fedfraud_server.private.releases import Releases
from fedfraud_server.runtime.progress import Progress

_LEGITIMATE_PER_FRAUD = 500
"""Legitimate rows are weighted down to this many for each fraud, in place of SMOTE."""
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Lesson:
    releases: Releases
    counts: Counts
    features: Features
    progress: Progress

    @property
    def schema(self) -> Schema:
        return self.features.schema

    @property
    def legitimate_weight(self) -> float:
        return min(1, _LEGITIMATE_PER_FRAUD * self.counts.frauds / self.counts.legitimate)

    @property
    def rarer(self) -> int:
        """The rows of the rarer class."""
        return min(self.counts.frauds, self.counts.legitimate)

    @property
    def base_margin(self) -> float:
        """The log-odds of fraud among the weighted rows."""
        return math.log(self.counts.frauds / (self.counts.legitimate * self.legitimate_weight))

    def signal(self, share: float) -> float:
        """The rarer class's rows, in deviations of the noise on a count with this share of the budget."""
        return self.rarer / self.releases.deviation(share)

    def trust(self, share: float, even_signal: float, power: float) -> float:
        """From 0 to 1 as the `signal` of this share grows; a half at `even_signal`."""
        return 1 / (1 + math.pow(even_signal / self.signal(share), power))


def turn(number: int) -> float:
    """Shifts that spread evenly, so that each question samples other rows."""
    return number * _GOLDEN % 1
