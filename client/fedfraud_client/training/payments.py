"""Reading the raw columns that a recipe derives its features from."""

import numpy as np

from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Columns
from fedfraud_common.features.columns import Kind, instant_of
from fedfraud_common.features.history import Payments
from fedfraud_common.features.recipe import Recipe


def payment_kinds(recipe: Recipe) -> dict[str, Kind]:
    """What to read for `payments_in`."""
    kinds = dict.fromkeys(recipe.signals, Kind.IDENTITY) | {instant_of(recipe.time): Kind.INSTANT}
    if recipe.entity and recipe.amount:
        kinds |= {recipe.entity: Kind.IDENTITY, recipe.amount: Kind.NUMBER}
    return kinds


def payments_in(columns: Columns, recipe: Recipe, id: str | None = None) -> Payments:
    instants = columns[instant_of(recipe.time)]
    return Payments(
        cards=columns[recipe.entity] if recipe.entity else np.zeros(len(instants), np.uint64),
        instants=instants,
        amounts=columns[recipe.amount] if recipe.amount else np.zeros(len(instants), np.float32),
        keys=[columns[key] for key in recipe.signals],
        ids=columns[id] if id else None,
    )


def read_payments(table: Table, recipe: Recipe, id: str | None = None) -> Payments:
    """With ids, if the table has that column."""
    id = id if id and table.find(id) else None
    kinds = ({id: Kind.IDENTITY} if id else {}) | payment_kinds(recipe)
    return payments_in(table.read(kinds), recipe, id if id and kinds[id] is Kind.IDENTITY else None)
