"""The model being served, kept in step with the orders of `fedfraud switch`."""

import logging
from collections.abc import Callable
from pathlib import Path

from fedfraud.scoring.serving.switching import Loaded, Versions
from fedfraud_common.errors import FedfraudError

log = logging.getLogger("fedfraud.service")


class LiveModel:
    """A request takes `current` once, so a switch never changes the model under it."""

    def __init__(self, served: Path) -> None:
        self._versions = Versions(served)
        self._ordered = self._versions.ordered()[-1:]
        self.current = self._load(self._ordered)
        self.troubles: dict[str, str] = {}

    def _load(self, ordered: tuple[str, ...]) -> Loaded:
        return self._versions.load(ordered[0]) if ordered else Loaded.of(self._versions.served)

    def follow(self) -> None:
        """Take up whatever has changed. What fails is tried again next time, and the rest goes on."""
        self._attempt("order", self._follow_order)

    def _follow_order(self) -> None:
        if (ordered := self._versions.ordered()[-1:]) != self._ordered:
            self.current, self._ordered = self._load(ordered), ordered
            log.info("Serving model %s", self.current.version)

    def _attempt(self, what: str, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            text = str(error) if isinstance(error, FedfraudError | OSError) else repr(error)
            if self.troubles.get(what) != text:
                log.error("Still serving model %s: %s", self.current.version, text)
            self.troubles = self.troubles | {what: text}
        else:
            self.troubles = {other: text for other, text in self.troubles.items() if other != what}
