"""A site's counts by value, from which the federation's bins and category codes come.

A card counts once in a cell, however many of its rows lie there. A row without a card stands for itself.
"""

import logging
from collections.abc import Callable

import numpy as np

from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.training.rows import Secrets
from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Ints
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


class ValueCounts:
    def __init__(self, table: LabelledColumns, secrets: Secrets, sites: int) -> None:
        self._table = table
        self._secrets = secrets
        self._sites = sites
        self._common: dict[str, Ints] = {}
        self._proven: dict[str, Ints] | None = None

    def _counter(self, of_cards: bool = True) -> Callable[[Array, int], Ints]:
        """From each row's cell and the number of cells, it counts the training cards or rows in each."""
        from fedfraud_common.features.grid_kernels import count_cards

        table = self._table
        rows = table.by_card(table.training).astype(np.uint32)
        cards = table.cards[rows].astype(np.uint32) if of_cards and table.cards is not None else rows
        return lambda cells, size: count_cards(cells, size, rows, cards)

    def count_cells(self, question: CountCells) -> Ints:
        from fedfraud_common.features.grid_kernels import find_subcells, number_keys

        self._table.require(question.inputs)
        count_cards, parts = self._counter(), quantile_grid.parts(question.level)

        def count(asked: tuple[Input, Ints]) -> Ints:
            source, starts = asked
            cells = find_subcells(number_keys(self._table.values(source)), starts, question.level)
            return count_cards(cells, len(starts) * parts).reshape(-1, parts)

        return np.concatenate(parallel.each(count, zip(question.inputs, question.starts, strict=True)))

    def _buckets(self, column: str) -> Array:
        source = Input(column=column, view="category")
        self._table.require([source])
        return self._table.values(source)

    def _commonest(self, column: str) -> Ints:
        held = self._buckets(column)
        if self._table.cards is not None:
            pairs = np.sort(self._table.cards << np.uint64(32) | held)
            held = pairs[np.r_[True, pairs[1:] != pairs[:-1]]].astype(np.uint32)
        buckets, cards = np.unique(held, return_counts=True)
        return buckets[np.argsort(-cards, kind="stable")[: category_votes.VALUES_A_SITE]].astype(np.int64)

    def vote(self, question: VoteOnCategories) -> Ints:
        """On all rows, whatever their split, so that the secret factors never meet two different votes."""
        shift, ballots = CATEGORY_BITS - category_votes.LEVELS[question.level], []
        for column, shorter in zip(question.columns, question.prefixes, strict=True):
            if column not in self._common:
                self._common[column] = self._commonest(column)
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
        counts, count_cards = [], self._counter()
        for column, buckets in self._proven.items():
            own = self._buckets(column)
            places = np.searchsorted(buckets, own)
            places[np.append(buckets, -1)[places] != own] = len(buckets)
            counts.append(count_cards(places.astype(np.int32), len(buckets) + 1))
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
        counters = [self._counter(of_cards=False), *([] if table.cards is None else [self._counter()])]

        def count(feature: Feature) -> tuple[Ints, bool]:
            (bins,) = Schema(features=(feature,)).bins([feature.coded(table.values(feature))])
            counts = [counter(bins, feature.width) for counter in counters]
            return np.stack(counts), can_judge and _gives_label_away(
                counts[0], np.bincount(bins[frauds], minlength=feature.width)
            )

        counts, leaks = zip(*parallel.each(count, features), strict=True)
        for place in np.flatnonzero(leaks):
            log.warning("Column %r alone all but gives the label here", features[place].name)
        return {"counts": np.hstack(counts), "leaks": np.array([*leaks, can_judge], np.int64)}


def _gives_label_away(rows: Ints, frauds: Ints) -> bool:
    curve = Curve.of_counts(np.stack([rows - frauds, frauds])[:, np.argsort(frauds / np.maximum(rows, 1))])
    return (curve.average_precision or 0) > 0.85 and (curve.roc_auc or 0) > 0.995
