"""Ordering a running service to use another model, or to go back.

An order is a small file beside the served model, so only someone who may write there can give one, and
it outlives a restart. Overwriting the model file itself orders nothing.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from fedfraud.scoring.serving.records import RecordScorer
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import column_key
from fedfraud_common.model import Model
from fedfraud_common.serialization import Record
from fedfraud_common.storage import DamagedError


class Order(Record):
    format: Literal[1] = 1
    versions: tuple[Annotated[str, Field(pattern="^[0-9a-f]{16}$")], ...] = Field(min_length=1)
    """The last is to be served; going back drops it."""


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@dataclass(frozen=True)
class Loaded:
    scorer: RecordScorer
    version: str

    @classmethod
    def of(cls, path: Path) -> Self:
        """A model that has scored a row, which also loads its kernels and libraries."""
        version, scorer = version_of(path.read_bytes()), RecordScorer(Model.load(path))
        (result,) = scorer.score([dict.fromkeys(scorer.model.encoder.kinds)], reasons=1)
        if not 0 <= result["score"] <= 1:
            raise FedfraudError(f"{path} gave a trial row the score {result['score']}")
        return cls(scorer, version)


class Versions:
    """The folder beside a served model: the orders, and a copy of each model that they name."""

    def __init__(self, served: Path) -> None:
        self.served = served
        self.folder = served.with_name(f"{served.name}.versions")
        self._order = self.folder / "order.toml"

    def ordered(self) -> tuple[str, ...]:
        return Order.load_toml(self._order).versions if self._order.exists() else ()

    def order(self, *versions: str) -> None:
        Order(versions=versions).save_toml(self._order)

    def load(self, version: str) -> Loaded:
        path = self.folder / f"{version}.fedfraud"
        if version_of(path.read_bytes()) != version:
            raise DamagedError(f"{path} is damaged: its checksum does not match. Switch to the model again")
        return Loaded.of(path)

    def keep(self, model: Path) -> str:
        content = model.read_bytes()
        files.write(self.folder / f"{version_of(content)}.fedfraud", content)
        return version_of(content)


def switch(served: Path, new: Path, *, force: bool = False) -> str:
    """Order the service of `served` to use `new`, and return that version."""
    store, candidate = Versions(served), Loaded.of(new)
    earlier = store.ordered()
    if not (force or candidate.version in earlier[-1:]):
        _require_same_fields(new, candidate, store.load(earlier[-1]) if earlier else Loaded.of(served))
    earlier, version = earlier or (store.keep(served),), store.keep(new)
    store.order(*earlier, *([] if version == earlier[-1] else [version]))
    return version


def switch_back(served: Path) -> str:
    """Order the service of `served` to use its previous model, and return that version."""
    store = Versions(served)
    if not (earlier := store.ordered()[:-1]):
        raise FedfraudError(f"{served} has no earlier model to go back to")
    store.load(earlier[-1])
    store.order(*earlier)
    return earlier[-1]


def _require_same_fields(new: Path, candidate: Loaded, current: Loaded) -> None:
    sent = {column_key(name): kind for name, kind in current.scorer.model.encoder.kinds.items()}
    if others := [
        f"{name!r} ({kind})"
        for name, kind in candidate.scorer.model.encoder.kinds.items()
        if sent.get(column_key(name)) != kind
    ]:
        raise FedfraudError(
            f"{new} needs fields that the served model does not: {', '.join(others)}. "
            "Once every caller sends them, add --force"
        )
