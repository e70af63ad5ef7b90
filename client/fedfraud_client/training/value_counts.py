"""A site's counts by value, from which the federation's bins and category codes come.

A card counts once in a cell, however many of its rows lie there. A row without a card stands for itself.
"""

import logging

import numpy as np

from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.training.rows import Secrets
from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Floats, Hashes, Ints, Keys
from fedfraud_common.features import quantile_grid
from fedfraud_common.features.columns import CATEGORY_BITS
from fedfraud_common.features.schema import Feature, Input, Schema
from fedfraud_common.metrics.curves import Curve
from fedfraud_common.protocol import category_votes
from fedfraud_common.protocol.category_votes import UseCategories, VoteOnCategories
from fedfraud_common.protocol.layout import Terms
from fedfraud_common.protocol.questions import CountCells
from fedfraud_common.serialization import MalformedError

_LEAST_FRAUDS_TO_JUDGE = 5


def _once_a_card(keys: Keys, cards: Hashes | None) -> tuple[Keys, Keys | None]:
    """The keys in order; and for each, the bits in which it differs from its card's next smaller key."""
    if cards is None:
        return np.sort(keys), None
    pairs = np.sort(cards << np.uint64(32) | keys)
    differences = np.minimum(pairs ^ np.concatenate([~pairs[:1], pairs[:-1]]), 2**32 - 1)
    both = np.sort((pairs << np.uint64(32) | differences)[differences > 0])
    return (both >> np.uint64(32)).astype(np.uint32), both.astype(np.uint32)


class ValueCounts:
    def __init__(self, table: LabelledColumns, secrets: Secrets, sites: int) -> None:
        self._table = table
        self._secrets = secrets
        self._sites = sites
        self._cards = table.card_numbers()
        self._numbers: dict[Input, tuple[Keys, Keys | None]] = {}
        self._common: dict[str, Ints] = {}
        self._proven: dict[str, Ints] | None = None

    def forget_rows(self) -> None:
        """The training rows have changed."""
        self._numbers.clear()

    def _of_training_cards(self, keys: Keys) -> tuple[Keys, Keys | None]:
        training = self._table.training
        return _once_a_card(keys[training], None if self._cards is None else self._cards[training])

    def count_cells(self, question: CountCells) -> Ints:
        self._table.require(question.inputs)

        def count(asked: tuple[Input, Ints]) -> Ints:
            source, starts = asked
            if source not in self._numbers:
                self._numbers[source] = self._of_training_cards(
                    quantile_grid.number_keys(self._table.values(source))
                )
            keys, differences = self._numbers[source]
            if differences is not None:
                keys = keys[differences >= quantile_grid.cell_width(question.level)]
            return quantile_grid.count_subcells(keys, starts, question.level)

        return np.concatenate(parallel.each(count, zip(question.inputs, question.starts, strict=True)))

    def _buckets(self, column: str) -> Array:
        source = Input(column=column, view="category")
        self._table.require([source])
        return self._table.values(source)

    def vote(self, question: VoteOnCategories) -> Ints:
        """On all rows, whatever their split, so that the secret factors never meet two different votes."""
        shift, ballots = CATEGORY_BITS - category_votes.LEVELS[question.level], []
        for column, shorter in zip(question.columns, question.prefixes, strict=True):
            if column not in self._common:
                buckets, cards = np.unique(
                    _once_a_card(self._buckets(column), self._cards)[0], return_counts=True
                )
                commonest = np.argsort(-cards, kind="stable")[: category_votes.VALUES_A_SITE]
                self._common[column] = buckets[commonest].astype(np.int64)
            prefixes = category_votes.longer(shorter, question.level)
            held, secrets = np.isin(prefixes, self._common[column] >> shift), self._secrets
            ballots.append(
                category_votes.ballot(
                    secrets.shared, column, question.level, prefixes, held, self._sites, secrets.leads
                )
            )
        return np.concatenate(ballots)

    def use_categories(self, fact: UseCategories) -> None:
        if self._proven is not None:
            raise MalformedError("the categories were agreed already")
        for column, buckets, proofs in zip(fact.columns, fact.buckets, fact.proofs, strict=True):
            if not category_votes.are_proven(self._secrets.shared, column, buckets, proofs, self._sites):
                raise MalformedError(f"a category of {column!r} is not shown to be held by enough sites")
        self._proven = dict(zip(fact.columns, fact.buckets, strict=True))

    def count_categories(self) -> Ints:
        if not self._proven:
            raise MalformedError("no categories are agreed")
        counts = []
        for column, buckets in self._proven.items():
            own = self._buckets(column)
            places = np.searchsorted(buckets, own)
            places[np.append(buckets, -1)[places] != own] = len(buckets)
            counts.append(
                np.bincount(self._of_training_cards(places.astype(np.uint32))[0], minlength=len(buckets) + 1)
            )
        return np.concatenate(counts)

    def count_bins(self, proposed: Schema, log: logging.Logger) -> Terms:
        """Rows leave without their class. The site itself tests each column for leakage of the label."""
        table, features = self._table, proposed.features
        table.require(features)
        for feature in features:
            if not np.isin(feature.buckets, (self._proven or {}).get(feature.column, ())).all():
                raise MalformedError(
                    f"a category of {feature.column!r} has a code, and too few sites hold it"
                )
        frauds = np.flatnonzero(table.training & (table.labels == 1))
        can_judge = min(len(frauds), table.training.sum() - len(frauds)) >= _LEAST_FRAUDS_TO_JUDGE

        def count(feature: Feature) -> tuple[Ints, bool]:
            values = feature.coded(table.values(feature))
            ordered, _ = self._numbers.get(feature.input, (None, None))
            if ordered is None or self._cards is not None:
                ordered = _sorted_keys(values[table.training])
            counts = [_rows_by_bin(feature, ordered)]
            if self._cards is not None:
                bins = np.searchsorted(feature.bin_starts, values, side="right") * ~np.isnan(values)
                counts.append(
                    np.bincount(self._of_training_cards(bins.astype(np.uint32))[0], minlength=feature.width)
                )
            return np.stack(counts), can_judge and _gives_label_away(
                counts[0], _rows_by_bin(feature, _sorted_keys(values[frauds]))
            )

        counts, leaks = zip(*parallel.each(count, features), strict=True)
        for place in np.flatnonzero(leaks):
            log.warning("Column %r alone all but gives the label here", features[place].name)
        return {"counts": np.hstack(counts), "leaks": np.array([*leaks, can_judge], np.int64)}


def _sorted_keys(values: Floats) -> Keys:
    return np.sort(quantile_grid.number_keys(values))


def _rows_by_bin(feature: Feature, ordered: Keys) -> Ints:
    """Looking for each edge among sorted keys is quicker than looking for each value's bin."""
    starts = np.searchsorted(ordered, quantile_grid.number_keys(feature.bin_starts))
    return np.diff(starts, prepend=0, append=len(ordered))


def _gives_label_away(rows: Ints, frauds: Ints) -> bool:
    curve = Curve.of_counts(np.stack([rows - frauds, frauds])[:, np.argsort(frauds / np.maximum(rows, 1))])
    return (curve.average_precision or 0) > 0.85 and (curve.roc_auc or 0) > 0.995
