"""What turns a raw payment into a model's columns: its card's history, and the shared signals."""

import logging
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedfraud.scoring.derived import read_payments
from fedfraud.scoring.serving.card_history import CardHistory
from fedfraud.scoring.serving.payment_reader import PaymentReader
from fedfraud.scoring.serving.records import Parsed, RecordScorer
from fedfraud.scoring.serving.signal_feed import SignalFeed
from fedfraud.scoring.serving.stores import StoreError, is_redis, open_store
from fedfraud_client.data.source import Reading, open_table
from fedfraud_common import files
from fedfraud_common.arrays import Floats
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.history import Payments

log = logging.getLogger("fedfraud.service")

_SHORTEST_KEY = 16


@dataclass(frozen=True)
class Sources:
    """As given to `serve`."""

    past: str | None = None
    no_past: bool = False
    reading: Reading = field(default_factory=Reading)
    """Of `past`; and its zone, units and gaps, of records too."""
    signals: Path | None = None
    state: str | None = None
    state_key: str | None = None


class _Kept(NamedTuple):
    """The history, and how the first model that needed it reads a payment."""

    history: CardHistory
    reader: PaymentReader
    id: str | None


class Enrichment:
    def __init__(self, served: Path, sources: Sources) -> None:
        if sources.past and sources.no_past:
            raise FedfraudError("give --past or --no-past, not both")
        self._sources = sources
        self._state = sources.state or f"{served}.state"
        self._key_file = Path(f"{served}.state" if is_redis(self._state) else self._state, "key")
        self._kept: _Kept | None = None
        self.signals = SignalFeed(sources.signals) if sources.signals else None

    def prepare(self, scorer: RecordScorer) -> None:
        """Be ready to derive this model's columns, or refuse it."""
        if (reader := scorer.payment_reader) is None:
            return
        if reader.recipe.signals:
            if self.signals is None:
                raise FedfraudError("this model needs the members' shared signals; serve it with --signals")
            reader.recipe.check(self.signals.table)
            reader.recipe.signals_of(reader.blank, self.signals.table)  # Loads the kernel.
        if reader.recipe.has_history:
            self._kept = self._kept or _Kept(self._open(scorer, reader), reader, scorer.id)
            self._kept.history.require(reader.recipe)
            self._kept.history.record(self._kept.reader.blank)  # Likewise.

    def _open(self, scorer: RecordScorer, reader: PaymentReader) -> CardHistory:
        sources = self._sources
        history = CardHistory(open_store(self._state), reader.recipe, self._key())
        if not (history.is_warm() or sources.past or sources.no_past):
            raise FedfraudError(
                "this model needs each card's earlier payments, and none are stored; "
                "serve it with --past FILE, or with --no-past to start without"
            )
        history.warm(self._past(sources.past, scorer, reader) if sources.past else None)
        return history

    def _past(self, data: str, scorer: RecordScorer, reader: PaymentReader) -> Payments:
        table = open_table(data, self._sources.reading).under(scorer.model.contract)
        past = read_payments(table, reader.recipe, scorer.id)
        for warning in table.warnings:
            log.warning("%s", warning)
        log.info("Read %s past payments", f"{len(past.cards):,}")
        return past

    def _key(self) -> str:
        if (key := self._sources.state_key) is None:
            try:
                key = _own_key(self._key_file)
            except OSError as error:
                raise FedfraudError(
                    f"cannot keep a key in {self._key_file}: {error.strerror}; "
                    "give --state-key-file or FEDFRAUD_STATE_KEY"
                ) from error
        if len(key) < _SHORTEST_KEY:
            raise FedfraudError(f"the state's key must be at least {_SHORTEST_KEY} characters")
        return key

    def record(self, scorer: RecordScorer, parsed: Parsed) -> dict[str, Floats]:
        """Add the payments to their cards' history, and return its columns.

        Once begun, history is kept whichever model answers, so that switching back finds no hole in it.
        """
        if (kept := self._kept) is None:
            return {}
        recipe, payments = scorer.model.recipe, parsed.payments
        needed = recipe is not None and recipe.has_history
        if not (payments and recipe and needed and recipe.signals == kept.reader.recipe.signals):
            payments = kept.reader.read_leniently(parsed.records, kept.id)
        try:
            return kept.history.record(payments)
        except StoreError:
            if needed:
                raise
            return {}

    def check(self, scorer: RecordScorer) -> None:
        """Raise StoreError if this model could not score now."""
        if self._kept and scorer.model.recipe and scorer.model.recipe.has_history:
            self._kept.history.check()

    def forget(self) -> None:
        if self._kept:
            self._kept.history.forget()


def _own_key(path: Path) -> str:
    """Processes that start together must end up with the same one."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with files.in_turn(path.with_suffix(".lock")):
        if not path.exists():
            files.write(path, secrets.token_hex(32), private=True)
    return path.read_text().strip()


def signal_columns(scorer: RecordScorer, parsed: Parsed, feed: SignalFeed | None) -> dict[str, Floats]:
    recipe = scorer.model.recipe
    return recipe.signals_of(parsed.payments, feed.table) if recipe and parsed.payments and feed else {}
