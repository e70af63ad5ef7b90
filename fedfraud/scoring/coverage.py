"""Noticing a column that tells a model nothing: wholly blank, or with no value that it was trained on."""

from typing import Self

import numpy as np

from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Values
from fedfraud_common.features.columns import category_bucket
from fedfraud_common.model import Model

_BY_CHANCE = 0.001
_LEAST_SHARE = 0.01


class Coverage:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._rows = 0
        derived = model.encoder.kinds.keys() - model.given_kinds.keys()
        features = enumerate(model.encoder.features)
        self._silent = {
            place: each for place, each in features if not each.around and each.column not in derived
        }
        self._blank = set(self._silent)

    def add(self, values: Values) -> Self:
        self._rows += len(values[0])
        for place, feature in list(self._silent.items()):
            column = values[place]
            if feature.view == "category":
                gap = feature.coded(np.array([category_bucket(None)], np.uint32))[0]
                silent, blank = (column == 0) | (column == gap), bool(gap and (column == gap).all())
            else:
                silent, blank = np.isnan(column), True
            if not silent.all():
                del self._silent[place]
            elif not blank:
                self._blank.discard(place)
        return self

    def report(self, table: Table) -> None:
        for warning in self.warnings():
            table.warn(warning)

    def warnings(self) -> list[str]:
        """Of columns where so many rows like those in training would hardly all be so."""
        found = {}
        for place, feature in self._silent.items():
            usual = self._usual_share(place)
            if max(usual, _LEAST_SHARE) ** self._rows < _BY_CHANCE:
                what = "is blank" if place in self._blank else "is blank or has a category unseen in training"
                found[feature.column] = (
                    f"Column {feature.column!r} {what} in all {self._rows:,} rows, so the scores ignore it. "
                    "Is it spelt as it was in training?"
                )
        return list(found.values())

    def _usual_share(self, place: int) -> float:
        """At most this share of the training rows was blank or rare."""
        shares, feature = self._model.profile.features[place], self._silent[place]
        gap = category_bucket(None)
        if gap not in feature.buckets:
            return shares.shares[0]
        run = np.searchsorted(shares.starts, feature.buckets.index(gap) + 1, side="right")
        return shares.shares[0] + shares.shares[run]
