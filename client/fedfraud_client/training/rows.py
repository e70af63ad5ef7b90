"""A site's labelled rows as the trainers get them."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedfraud_common.arrays import Array, Doubles, Floats, Hashes, Ints
from fedfraud_common.features import row_hashes
from fedfraud_common.features.graph import Graph
from fedfraud_common.features.schema import Schema
from fedfraud_common.protocol.questions import RowSet
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.secret import Secret


@dataclass(frozen=True)
class Rows:
    values: list[Floats]
    """A vector for each feature, from `Schema.values`."""
    labels: Array
    keys: Hashes
    """From `row_hashes.content_keys`."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def draws(self) -> Doubles:
        """For sampling: a number below 1 for each row, apart from its copies' and from the split's."""
        return row_hashes.uniform(row_hashes.mix(row_hashes.distinct_keys(self.keys), 1))

    def take(self, chosen: Array | slice) -> "Rows":
        return Rows([feature[chosen] for feature in self.values], self.labels[chosen], self.keys[chosen])

    def __add__(self, other: "Rows") -> "Rows":
        if not len(other):
            return self
        values = [np.concatenate(pair) for pair in zip(self.values, other.values, strict=True)]
        return Rows(values, np.r_[self.labels, other.labels], np.r_[self.keys, other.keys])


@dataclass(frozen=True)
class Nodes:
    """All of a site's rows, labelled or not, as a graph."""

    graph: Graph
    values: list[Floats]
    classes: Array
    training: Ints
    validation: Ints


@dataclass(frozen=True)
class Secrets:
    own: Secret
    """Known to this site alone."""
    shared: Secret
    """The sites' secret: the same at every site, and unknown to the coordinator."""
    leads: bool
    """Whether this is the one site that adds a term which a sum must hold once, such as a pad."""


@dataclass(frozen=True)
class Material:
    """Everything that a site trains from."""

    site: str
    sites: int
    schema: Schema
    training: Rows
    validation: Rows
    nodes: Nodes | None
    seed: int
    secrets: Secrets
    federation_rows: int
    federation_frauds: int
    log: logging.Logger

    def rows(self, which: RowSet) -> Rows:
        return self.training if which == "training" else self.validation

    def random(self, round_number: int) -> np.random.Generator:
        """Randomness that follows the job's seed, the site and the round, and never the step."""
        return np.random.default_rng([self.seed, round_number, *digest(self.site.encode())[:8]])
