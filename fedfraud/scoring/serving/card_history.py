"""Each card's recent payments, from which a live payment gets the history that a file would give it.

Cards, ids and signal keys are stored only as keyed hashes, and the store never holds the key.
"""

import hashlib
import hmac
import json
import os
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from fedfraud.scoring.serving.stores import Change, Store, StoreError
from fedfraud.scoring.serving.timeline import LAST_SECOND, Timelines
from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Bools, Floats, Ints
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import column_key
from fedfraud_common.features.history import MEMORY_SECONDS, Payments
from fedfraud_common.features.recipe import Recipe
from fedfraud_common.features.schema import DAY
from fedfraud_common.features.signals import KEY_BITS, KeyHasher

FORMAT_VERSION = 1
LATE_SECONDS = 7 * DAY
"""A payment that arrives this late still finds all of its history."""

_HEADER = 0
"""The key of what the store says of itself. It is written once the store is warm, and read every time."""
_CARDS_AT_ONCE = 128
_ROWS_AT_ONCE = 2**19
_CLOCK_PAYMENTS = 101
_ROLES = 3


class CardHistory:
    def __init__(self, store: Store, recipe: Recipe, secret: str) -> None:
        self._recipe = recipe
        self._store = store
        self._timelines = Timelines(len(recipe.signals))
        key = hashlib.sha256(secret.encode()).digest()
        self._hash = KeyHasher(key, "history")
        self._about = {
            "format": FORMAT_VERSION,
            "key": hmac.new(key, b"fingerprint", "sha256").hexdigest()[:16],
            "columns": _columns(recipe),
        }
        self._header = json.dumps(self._about).encode()
        self._latest: deque[float] = deque(maxlen=_CLOCK_PAYMENTS)
        self._forget_before = self._swept_before = 0.0
        self._cursor = 0

    def is_warm(self) -> bool:
        """Whether the store has been filled before. One that was filled in another way is refused."""
        found: list[bytes] = []

        def look(values: list[bytes]) -> list[bytes]:
            found[:] = values
            return values

        self._store.update([_HEADER], look)
        if not found[0]:
            return False
        about, name = json.loads(found[0]), self._store.name
        if about["format"] != FORMAT_VERSION:
            raise FedfraudError(f"the history in {name} has format {about['format']}; upgrade fedfraud")
        if about["key"] != self._about["key"]:
            raise FedfraudError(f"the history in {name} has another key; give it with --state-key-file")
        if about["columns"] != self._about["columns"]:
            raise self._other_columns(about["columns"])
        return True

    def require(self, recipe: Recipe) -> None:
        """Refuse a recipe whose history columns are not among those that `record` gives."""
        kept, needed = _columns(self._recipe), _columns(recipe)
        if needed[:_ROLES] != kept[:_ROLES] or not set(needed[_ROLES:]) <= set(kept[_ROLES:]):
            raise self._other_columns(kept)

    def _other_columns(self, kept: list[str]) -> FedfraudError:
        return FedfraudError(
            f"the history in {self._store.name} is of {', '.join(kept)}, and this model reads other columns; "
            "serve it with a --state of its own, and --past"
        )

    def warm(self, past: Payments | None) -> None:
        """Add an export's payments to those stored, and declare the store fit to score on."""
        if past is not None:
            storable = _storable(past)
            self._latest.extend(np.sort(past.instants[storable])[-_CLOCK_PAYMENTS:].tolist())
            self._set_clock()
            for rows in self._by_card(past, storable & (past.instants >= self._forget_before)):
                self._add_export(past.take(rows))
        self._store.update([_HEADER], lambda _: [self._header])

    def _by_card(self, past: Payments, wanted: Bools) -> Iterator[Ints]:
        """The wanted rows in pieces of whole cards, in the store's order, which it takes fastest."""
        count, pieces = len(wanted) // _ROWS_AT_ONCE + 1, np.empty(len(wanted), np.uint16)
        for rows in parallel.chunks(len(wanted), _ROWS_AT_ONCE):
            pieces[rows] = self._hash(past.cards[rows]) // (2**KEY_BITS // count + 1)
        return (np.flatnonzero(wanted & (pieces == piece)) for piece in range(count))

    def _add_export(self, past: Payments) -> None:
        cards, entries = self._encoded(past)
        order = np.lexsort((entries["tag"], entries["second"], cards))
        cards, entries = cards[order], entries[order]
        fresh = np.ones(len(cards), bool)
        fresh[1:] = np.diff(cards) | np.diff(entries["second"]) | np.diff(entries["tag"]).view(np.int64)
        keys, starts = np.unique(cards[fresh], return_index=True)
        exported = np.split(entries[fresh], starts[1:])
        for chunk in parallel.chunks(len(keys), _CARDS_AT_ONCE):
            more = [timeline.tobytes() for timeline in exported[chunk]]
            self._store.update(
                keys[chunk].tolist(),
                lambda stored, more=more: list(map(self._timelines.merged, stored, more)),  # type: ignore[misc]
            )

    def record(self, payments: Payments) -> dict[str, Floats]:
        """Store the payments, and return their history columns. One without a card or a time gets gaps."""
        count, rows = len(payments.cards), np.flatnonzero(_storable(payments))
        if len(rows) == count:
            return self._record(payments)
        known = self._record(payments.take(rows))
        columns = {name: np.full(count, np.nan, np.float32) for name in known}
        for name, column in known.items():
            columns[name][rows] = column
        return columns

    def _record(self, payments: Payments) -> dict[str, Floats]:
        hashes, array = self._encoded(payments)
        cards, entries = hashes.tolist(), self._timelines.entries(array.tobytes())
        arrivals: dict[int, list[bytes]] = {}
        for card, entry in zip(cards, entries, strict=True):
            arrivals.setdefault(card, []).append(entry)
        timelines: dict[int, bytes] = {}
        keys = list(arrivals)
        for chunk in parallel.chunks(len(keys), _CARDS_AT_ONCE):
            timelines |= self._add(keys[chunk], arrivals)
        self._latest.extend(payments.instants.tolist())

        starts, total = {}, 0
        for card, timeline in timelines.items():
            starts[card], total = total, total + len(timeline) // array.itemsize
        rows = [
            starts[card] + self._timelines.row_of(timelines[card], entry)
            for card, entry in zip(cards, entries, strict=True)
        ]
        stored = self._timelines.array(b"".join(timelines.values()))
        owners = np.repeat(list(starts), [len(timeline) // array.itemsize for timeline in timelines.values()])
        everything = Payments(owners, stored["second"], stored["amount"], stored["keys"].T)
        return self._recipe.history_of(everything, np.array(rows, np.int64))

    def _add(self, cards: list[int], arrivals: dict[int, list[bytes]]) -> dict[int, bytes]:
        timelines = {}

        def add(stored: list[bytes]) -> list[bytes]:
            for card, timeline in zip(cards, stored, strict=True):
                for entry in arrivals[card]:
                    timeline = self._timelines.with_entry(timeline, entry)
                timelines[card] = timeline
            return self._recent(list(timelines.values()))

        self._update(cards, add)
        return timelines

    def check(self) -> None:
        """Raise StoreError unless a payment could be scored now."""
        self._update([], lambda stored: stored)

    def forget(self) -> None:
        """Drop what no window needs from a few cards. Called often, it goes through them all once a day."""
        self._set_clock()
        if self._cursor or self._forget_before >= self._swept_before + DAY:
            cursor, cards = self._store.scan(self._cursor, _CARDS_AT_ONCE)
            self._update([card for card in cards if card != _HEADER], self._recent)
            if not self._cursor:
                self._swept_before = self._forget_before
            self._cursor = cursor

    def _set_clock(self) -> None:
        """The present is the median time of the latest payments, so that no stray date can wipe the store."""
        latest = list(self._latest)
        if len(latest) == _CLOCK_PAYMENTS:
            self._forget_before = min(statistics.median(latest), time.time()) - MEMORY_SECONDS - LATE_SECONDS

    def _recent(self, timelines: list[bytes]) -> list[bytes]:
        return [self._timelines.since(timeline, self._forget_before) for timeline in timelines]

    def _update(self, cards: Sequence[int], change: Change) -> None:
        def checked(values: list[bytes]) -> list[bytes]:
            if values[0] != self._header:
                raise StoreError(f"the history in {self._store.name} is gone; serve with --past to fill it")
            return [self._header, *change(values[1:])]

        self._store.update([_HEADER, *cards], checked)

    def _encoded(self, payments: Payments) -> tuple[Ints, Array]:
        """Each payment's keyed card and its entry. One without an id is unlike every other."""
        count = len(payments.cards)
        ids = np.frombuffer(os.urandom(8 * count), np.uint64)
        if payments.ids is not None:
            ids = np.where(payments.ids, payments.ids, ids)
        plain = np.array([payments.cards, ids, *payments.keys], np.uint64)
        keyed = self._hash(plain.ravel()).reshape(plain.shape) + 1  # Never the header's key.
        entries = np.empty(count, self._timelines.dtype)
        entries["second"], entries["amount"], entries["tag"] = payments.instants, payments.amounts, keyed[1]
        entries["keys"] = np.where(plain[2:], keyed[2:] % (2**32 - 1) + 1, 0).T
        return keyed[0], entries


def _columns(recipe: Recipe) -> list[str]:
    """Those of the `_ROLES`, and then the signal keys."""
    return [column_key(str(name)) for name in (recipe.entity, recipe.time, recipe.amount, *recipe.signals)]


def _storable(payments: Payments) -> Bools:
    storable: Bools = (payments.cards != 0) & (payments.instants >= 0) & (payments.instants <= LAST_SECOND)
    return storable
