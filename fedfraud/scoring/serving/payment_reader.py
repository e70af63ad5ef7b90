"""Reading from JSON records what a recipe derives its columns from."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from fedfraud.scoring.serving.fields import (
    BadRecordError,
    JsonRecord,
    optional_cell,
    read_column,
    required_cells,
)
from fedfraud.scoring.serving.json_values import key_of, moment_of, number_of
from fedfraud.scoring.serving.timeline import LAST_SECOND
from fedfraud_client.data.key_hashes import hash_texts
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.history import Payments
from fedfraud_common.features.recipe import Recipe


class PaymentReader:
    def __init__(self, recipe: Recipe, contract: Contract) -> None:
        self.recipe = recipe
        self._contract = contract
        self.fields = dict.fromkeys(recipe.signals, Kind.IDENTITY) | {recipe.time: Kind.TIME}
        if recipe.entity and recipe.amount:
            self.fields |= {recipe.entity: Kind.IDENTITY, recipe.amount: Kind.NUMBER}
        self._names = list(self.fields)

    @property
    def blank(self) -> Payments:
        """One payment that is all gaps."""
        return self.read([dict.fromkeys(self.fields)], None)

    def read(self, records: Sequence[JsonRecord], id: str | None) -> Payments:
        recipe, contract, count = self.recipe, self._contract, len(records)
        rows = [required_cells(place, record, self._names) for place, record in enumerate(records)]
        cells = dict(zip(self._names, zip(*rows, strict=True), strict=True))
        instants = [
            moment.instant for moment in read_column(recipe.time, cells[recipe.time], moment_of, contract)
        ]
        keys = [read_column(name, cells[name], key_of, contract) for name in recipe.signals]
        cards: list[str | None] = [None] * count
        ids, amounts = cards, [math.nan] * count
        if recipe.entity and recipe.amount:
            cards = read_column(recipe.entity, cells[recipe.entity], key_of, contract)
            amounts = read_column(recipe.amount, cells[recipe.amount], number_of, recipe.amount, contract)
            if id:
                ids = read_column(id, [optional_cell(record, id) for record in records], key_of, contract)
            for place, instant in enumerate(instants):
                if instant < 0 or instant > LAST_SECOND:
                    raise BadRecordError(place, recipe.time, "is not between 1970 and 2106")
        hashes = hash_texts(chain(cards, ids, *keys)).reshape(-1, count)
        return Payments(hashes[0], np.array(instants), np.array(amounts, np.float32), hashes[2:], hashes[1])

    def read_leniently(self, records: Sequence[JsonRecord], id: str | None) -> Payments:
        """For a model other than the one that answers: what is missing or unreadable is a gap."""
        names = [*self._names, id] if id else self._names
        mended = [{name: optional_cell(record, name) for name in names} for record in records]
        with suppress(BadRecordError):
            return self.read(mended, id)
        for record in mended:
            while field := self._bad_field(record, id):
                record[field] = None
        return self.read(mended, id)

    def _bad_field(self, record: JsonRecord, id: str | None) -> str | None:
        try:
            self.read([record], id)
        except BadRecordError as error:
            return error.field
        return None

    def count_gaps(self, field: str, batches: Sequence[Payments]) -> int:
        recipe = self.recipe
        if field in (recipe.time, recipe.amount):
            numbers = [each.instants if field == recipe.time else each.amounts for each in batches]
            return int(np.isnan(np.concatenate(numbers)).sum())
        keys = [
            each.cards if field == recipe.entity else each.keys[recipe.signals.index(field)]
            for each in batches
        ]
        return int((np.concatenate(keys) == 0).sum())
