"""The model being served and what it draws on, kept in step with orders and files."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from fedfraud.scoring.decision_log import DecisionLog
from fedfraud.scoring.serving.enrichment import Enrichment, Sources
from fedfraud.scoring.serving.shadow import Shadow
from fedfraud.scoring.serving.switching import Loaded, Versions, scorer_of
from fedfraud_common.errors import FedfraudError
from fedfraud_common.model import Model

log = logging.getLogger("fedfraud.service")

_SHARE_FOR_RETRIES = 0.05
"""Of the process's time. Loading a model only to refuse it again would slow payments."""


class LiveModel:
    """A request takes `current` once, so a switch never changes the model under it."""

    def __init__(
        self, served: Path, sources: Sources | None = None, decision_log: Path | None = None
    ) -> None:
        self._versions = Versions(served)
        sources = sources or Sources()
        self._declared = sources.reading.about(())
        self.enrichment = Enrichment(served, sources)
        self.decisions = DecisionLog(decision_log) if decision_log else None
        self._ordered = self._versions.ordered()[-1:]
        self.current = self._load(self._ordered)
        if (sources.past or sources.signals) and not self.current.scorer.model.recipe:
            log.warning("This model has neither history nor signals; --past and --signals await one that has")
        self.shadow: Shadow | None = None
        self.troubles: dict[str, str] = {}
        """What is failing, and why."""
        self._not_before: dict[str, float] = {}

    def _load(self, ordered: tuple[str, ...]) -> Loaded:
        loaded = self._versions.load(ordered, self._declared)
        self.enrichment.prepare(loaded.scorer)
        return loaded

    def follow(self) -> None:
        """Take up whatever has changed. What fails is tried again later, and the rest goes on."""
        self._attempt("order", self._follow_order)
        self._attempt("shadow", self._follow_shadow)
        self._attempt("history", self.enrichment.forget)
        if feed := self.enrichment.signals:
            self._attempt("signals", lambda: feed.follow(self.current.scorer.model.recipe))
        if self.decisions:
            self._attempt("decision log", self.decisions.follow)

    def _follow_order(self) -> None:
        if (ordered := self._versions.ordered()[-1:]) != self._ordered:
            self.current, self._ordered = self._load(ordered), ordered
            log.info("Serving model %s", self.current.version)

    def _follow_shadow(self) -> None:
        ordered, shadow = self._versions.ordered("shadow")[-1:], self.shadow
        if shadow and shadow.has_stopped:
            self.end_shadow()
            raise FedfraudError(f"the process of the challenger {shadow.version} has stopped")
        if shadow and (shadow.version, shadow.against) != (*ordered, self.current.version):
            self.end_shadow()
        if ordered and not self.shadow:
            path, feed = self._versions.checked_path(ordered[0]), self.enrichment.signals
            self.enrichment.prepare(scorer_of(Model.load(path), self._declared))
            self.shadow = Shadow(
                path, ordered[0], self.current.version, self._declared, feed.path if feed else None
            )
            log.info("Scoring model %s in the shadow", ordered[0])

    def end_shadow(self) -> None:
        shadow, self.shadow = self.shadow, None
        if shadow:
            shadow.stop()

    def _attempt(self, what: str, step: Callable[[], None]) -> None:
        if time.monotonic() < self._not_before.get(what, 0):
            return
        started = time.monotonic()
        try:
            step()
        except Exception as error:
            text = str(error) if isinstance(error, FedfraudError | OSError) else repr(error)
            if self.troubles.get(what) != text:
                log.error("Still serving model %s: %s", self.current.version, text)
            self.troubles = self.troubles | {what: text}
            self._not_before[what] = started + (time.monotonic() - started) / _SHARE_FOR_RETRIES
        else:
            self.troubles = {other: text for other, text in self.troubles.items() if other != what}
