"""Switching a running service to another model, or back.

An order is a small file beside the served model, so only someone who may write there can give one, and
it outlives a restart. Overwriting the model file itself orders nothing.
"""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fedfraud.scoring.serving.records import RecordScorer
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.model import Model
from fedfraud_common.serialization import Record

log = logging.getLogger("fedfraud.service")

_ORDER_FILE = "order.toml"


class Order(Record):
    format: Literal[1] = 1
    versions: tuple[Annotated[str, Field(pattern="^[0-9a-f]{16}$")], ...] = Field(min_length=1)
    """The last is to be served; going back drops it."""


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _folder(served: Path) -> Path:
    return served.with_name(f"{served.name}.versions")


def _order(served: Path) -> Order | None:
    path = _folder(served) / _ORDER_FILE
    return Order.load_toml(path) if path.exists() else None


def _store(served: Path, model: Path) -> str:
    RecordScorer(Model.load(model))
    content = model.read_bytes()
    files.write(_folder(served) / f"{version_of(content)}.fedfraud", content)
    return version_of(content)


def switch(served: Path, new: Path | None) -> str:
    """Order the service of `served` to use `new`, or without one its previous model. Return that version."""
    order = _order(served)
    if new is not None:
        versions = (*(order.versions if order else [_store(served, served)]), _store(served, new))
    elif order is None or len(versions := order.versions[:-1]) == 0:
        raise FedfraudError(f"{served} has no earlier model to go back to")
    Order(versions=versions).save_toml(_folder(served) / _ORDER_FILE)
    return versions[-1]


@dataclass(frozen=True)
class Loaded:
    scorer: RecordScorer
    version: str


class LiveModel:
    """A request takes `current` once, so a switch never changes the model under it."""

    def __init__(self, served: Path) -> None:
        self._served = served
        self._order = _order(served)
        self.current = self._load()

    def _load(self) -> Loaded:
        path = _folder(self._served) / f"{self._order.versions[-1]}.fedfraud" if self._order else self._served
        version = version_of(path.read_bytes())
        if self._order and version != self._order.versions[-1]:
            raise FedfraudError(f"{path} is damaged: its checksum does not match. Switch to the model again")
        scorer = RecordScorer(Model.load(path))
        scorer.score([dict.fromkeys(scorer.model.encoder.kinds)], reasons=1)  # Loads kernels and libraries.
        return Loaded(scorer, version)

    def follow_orders(self) -> None:
        try:
            if (order := _order(self._served)) != self._order:
                self._order = order
                self.current = self._load()
                log.info("Serving model %s", self.current.version)
        except (FedfraudError, OSError) as error:
            log.error("Still serving model %s: %s", self.current.version, error)
