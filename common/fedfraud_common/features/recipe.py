"""What a model derives from raw payments before it encodes them. The model file carries the recipe."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedfraud_common.arrays import Array, Floats, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features import history, signals
from fedfraud_common.features.columns import column_key
from fedfraud_common.features.history import Payments
from fedfraud_common.features.roles import Name, Names
from fedfraud_common.features.signals import SignalTable
from fedfraud_common.serialization import Record, require

_LARGEST = float(np.finfo(np.float32).max)


class Recipe(Record):
    """The raw columns that it reads, by role. Every derived column is a number."""

    time: Name
    entity: Name | None = None
    amount: Name | None = None
    """Both are None without history."""
    signals: Names = ()
    label_delay: float = Field(0, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        require((self.entity is None) == (self.amount is None), "history needs a card and an amount")
        return self

    @property
    def has_history(self) -> bool:
        return self.entity is not None

    @property
    def raw_columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.entity, self.time, self.amount, *self.signals) if name)

    @cached_property
    def _history_columns(self) -> dict[str, str]:
        """All that the kernel gives, in its order."""
        first_uses = {
            f"{column_key(key)}_first_use": f"the card's first use of this {key} in 30 days"
            for key in self.signals
        }
        return history.FEATURES | first_uses if self.has_history else {}

    @cached_property
    def _signal_columns(self) -> dict[str, dict[str, str]]:
        return {
            key: {f"{column_key(key)}_{name}": words.format(key) for name, words in signals.FEATURES.items()}
            for key in self.signals
        }

    @cached_property
    def columns(self) -> dict[str, str]:
        """Each derived column's name, and what it says in plain words."""
        own = {name: words for name, words in self._history_columns.items() if name not in history.UNBOUNDED}
        return own | {name: words for each in self._signal_columns.values() for name, words in each.items()}

    def check(self, table: SignalTable) -> None:
        if lacking := [key for key in self.signals if not table.has(key)]:
            raise FedfraudError(
                f"the signal table is of {', '.join(table.columns)}, and the model needs {', '.join(lacking)}"
            )

    def history_of(self, payments: Payments, rows: Ints | None = None) -> dict[str, Floats]:
        """The history columns of all payments; or of some `rows`, as `history.of_ordered` takes them."""
        if not self.has_history:
            return {}
        # Some readers give single precision and some double, and both must give the same features.
        payments = replace(payments, amounts=payments.amounts.astype(np.float32, copy=False))
        found: Array = history.of_table(payments) if rows is None else history.of_ordered(payments, rows)
        features = found.clip(-_LARGEST, _LARGEST, out=found).astype(np.float32, copy=False)
        named = zip(self._history_columns, features.T, strict=True)
        return {name: column for name, column in named if name in self.columns}

    def signals_of(self, payments: Payments, table: SignalTable) -> dict[str, Floats]:
        """The signal columns. The payments' keys are their plain hashes, as `Kind.IDENTITY` reads them."""
        columns: dict[str, Floats] = {}
        for key, hashes in zip(self.signals, payments.keys, strict=True):
            features = table.features(key, hashes, payments.instants, self.label_delay)
            columns |= zip(self._signal_columns[key], features.T, strict=True)
        return columns
