"""Reading the raw columns that a recipe derives its features from."""

import numpy as np

from fedfraud_common.arrays import Columns
from fedfraud_common.features.columns import Kind, column_key, instant_of
from fedfraud_common.features.history import Payments
from fedfraud_common.features.recipe import Recipe


def payment_kinds(recipe: Recipe, id: str | None = None) -> dict[str, Kind]:
    """What to read for `payments_in`. Give the job's `id` only if the table has it."""
    kinds = dict.fromkeys(recipe.signals, Kind.IDENTITY) | {instant_of(recipe.time): Kind.INSTANT}
    if recipe.entity and recipe.amount:
        kinds |= {recipe.entity: Kind.IDENTITY, recipe.amount: Kind.NUMBER}
    return kinds | ({id: Kind.IDENTITY} if id and _tells_repeats(recipe, id) else {})


def _tells_repeats(recipe: Recipe, id: str) -> bool:
    return recipe.has_history and column_key(id) not in map(column_key, recipe.raw_columns)


def payments_in(columns: Columns, recipe: Recipe, id: str | None = None) -> Payments:
    instants = columns[instant_of(recipe.time)]
    return Payments(
        cards=columns[recipe.entity] if recipe.entity else np.zeros(len(instants), np.uint64),
        instants=instants,
        amounts=columns[recipe.amount] if recipe.amount else np.zeros(len(instants), np.float32),
        keys=[columns[key] for key in recipe.signals],
        ids=columns.get(id) if id and _tells_repeats(recipe, id) else None,
    )
