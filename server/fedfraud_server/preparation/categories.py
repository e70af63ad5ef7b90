"""Which categories get a code: those that three sites hold, and that rest on about ten cards or more."""

from collections.abc import Sequence

import numpy as np

from fedfraud_common.arrays import Ints
from fedfraud_common.features.schema import MAX_CODES, Feature, Input
from fedfraud_common.limits import MIN_COHORT
from fedfraud_common.protocol import category_votes
from fedfraud_common.protocol.category_votes import LEVELS, CountCategories, UseCategories, VoteOnCategories
from fedfraud_server.preparation.quantiles import batches, least_count
from fedfraud_server.secagg.federation import Federation


def _held_by_enough_sites(federation: Federation, columns: Sequence[str]) -> UseCategories:
    prefixes: list[Ints] = [np.zeros(1, np.int64) for _ in columns]
    proofs = list(prefixes)
    for level in range(1, len(LEVELS)):
        for batch in batches(prefixes, MIN_COHORT << (LEVELS[level] - LEVELS[level - 1])):
            question = VoteOnCategories(
                columns=tuple(columns[index] for index in batch),
                prefixes=tuple(prefixes[index] for index in batch),
                level=level,
            )
            results = category_votes.proofs_of(federation.sum(question)["ballots"])
            for index in batch:
                longer = category_votes.longer(prefixes[index], level)
                own, results = np.split(results, [len(longer)])
                prefixes[index], proofs[index] = longer[own != 0], own[own != 0]
    return UseCategories(columns=tuple(columns), buckets=tuple(prefixes), proofs=tuple(proofs))


def describe_categories(federation: Federation, inputs: Sequence[Input]) -> dict[Input, Feature]:
    """A feature for each input that varies."""
    if not inputs:
        return {}
    held = _held_by_enough_sites(federation, [source.column for source in inputs])
    federation.tell(held)
    ends = np.cumsum([len(buckets) + 1 for buckets in held.buckets])
    question = CountCategories(cells=int(ends[-1]))
    least, features = least_count(question.layout(federation.scope).segments[0].noise), {}
    all_counts = np.split(federation.sum(question)["cards"], ends[:-1])
    for source, buckets, counts in zip(inputs, held.buckets, all_counts, strict=True):
        commonest = np.argsort(-counts[:-1], kind="stable")[:MAX_CODES]
        coded = commonest[counts[commonest] >= least]
        others = np.delete(counts, coded)
        if len(coded) + (others.sum() >= least * np.sqrt(len(others))) > 1:
            features[source] = Feature(**dict(source), buckets=tuple(buckets[coded].tolist()))
    return features
