"""Ordering a running service to use another model, to go back, or to try a challenger in its shadow.

An order is a small file beside the served model, so only someone who may write there can give one, and
it outlives a restart. Overwriting the model file itself orders nothing.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from fedfraud.scoring.model_name import file_hash, named
from fedfraud.scoring.serving.records import RecordScorer
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import column_key
from fedfraud_common.features.contract import Contract
from fedfraud_common.model import Model
from fedfraud_common.serialization import Record
from fedfraud_common.storage import DamagedError

Role = Literal["order", "shadow"]


class Order(Record):
    format: Literal[1] = 1
    versions: tuple[Annotated[str, Field(pattern="^[0-9a-f]{16}$")], ...] = Field(min_length=1)
    """The last is to be served; going back drops it."""


def scorer_of(model: Model, declared: Contract | None = None) -> RecordScorer:
    """What the user has `declared` of the records overrules the model's own contract."""
    return RecordScorer(model.model_copy(update={"contract": (declared or Contract()).over(model.contract)}))


@dataclass(frozen=True)
class Loaded:
    scorer: RecordScorer
    version: str

    @classmethod
    def of(cls, path: Path, declared: Contract | None = None) -> Self:
        """A model that has scored a row, which also loads its kernels and libraries."""
        model, name = named(path)
        scorer = scorer_of(model, declared)
        (result,) = scorer.score([dict.fromkeys(scorer.fields)], reasons=1)
        if not 0 <= result["score"] <= 1:
            raise FedfraudError(f"{path} gave a trial row the score {result['score']}")
        return cls(scorer, name.hash)


class Versions:
    """The folder beside a served model: the orders, and a copy of each model that they name."""

    def __init__(self, served: Path) -> None:
        self.served = served
        self.folder = served.with_name(f"{served.name}.versions")

    def ordered(self, role: Role = "order") -> tuple[str, ...]:
        path = self.folder / f"{role}.toml"
        return Order.load_toml(path).versions if path.exists() else ()

    def order(self, versions: tuple[str, ...], role: Role = "order") -> None:
        path = self.folder / f"{role}.toml"
        if versions:
            Order(versions=versions).save_toml(path)
        else:
            path.unlink(missing_ok=True)

    def checked_path(self, version: str) -> Path:
        path = self.folder / f"{version}.fedfraud"
        if file_hash(path.read_bytes()) != version:
            raise DamagedError(f"{path} is damaged: its checksum does not match. Switch to the model again")
        return path

    def load(self, ordered: tuple[str, ...], declared: Contract | None = None) -> Loaded:
        """The last of the versions, or without any the served file itself."""
        return Loaded.of(self.checked_path(ordered[-1]) if ordered else self.served, declared)

    def keep(self, model: Path) -> str:
        content = model.read_bytes()
        files.write(self.folder / f"{file_hash(content)}.fedfraud", content)
        return file_hash(content)


def switch(served: Path, new: Path, *, force: bool = False, shadow: bool = False) -> str:
    """Order the service of `served` to use `new`, or to score it in the `shadow`. Return that version."""
    store, candidate = Versions(served), Loaded.of(new)
    earlier = store.ordered()
    if not (force or candidate.version in earlier[-1:]):
        _require_no_more(new, candidate.scorer, store.load(earlier).scorer)
    if (version := store.keep(new)) != candidate.version:
        raise FedfraudError(f"{new} was replaced while it was being checked; switch again")
    if shadow:
        store.order((version,), "shadow")
        return version
    earlier = earlier or (store.keep(served),)
    store.order(earlier if version == earlier[-1] else (*earlier, version))
    if version in store.ordered("shadow"):
        store.order((), "shadow")
    return version


def switch_back(served: Path, *, shadow: bool = False) -> str:
    """Order the previous model and return its version; or end the `shadow` and return the challenger's."""
    store = Versions(served)
    if shadow:
        if not (challengers := store.ordered("shadow")):
            raise FedfraudError(f"{served} has no model in its shadow")
        store.order((), "shadow")
        return challengers[-1]
    if not (earlier := store.ordered()[:-1]):
        raise FedfraudError(f"{served} has no earlier model to go back to")
    store.load(earlier)
    store.order(earlier)
    return earlier[-1]


def _require_no_more(new: Path, candidate: RecordScorer, current: RecordScorer) -> None:
    sent = {column_key(name): kind for name, kind in current.fields.items()}
    if others := [
        repr(name) if column_key(name) not in sent else f"{name!r} as a {kind}"
        for name, kind in candidate.fields.items()
        if sent.get(column_key(name)) != kind
    ]:
        raise FedfraudError(
            f"{new} needs fields that the served model does not: {', '.join(others)}. "
            "Once every caller sends them, add --force"
        )
    if lacking := _derived(candidate) - _derived(current):
        raise FedfraudError(
            f"{new} needs {' and '.join(sorted(lacking))}, which the served model does not. "
            "Once the service runs with --past or --signals for it, add --force"
        )


def _derived(scorer: RecordScorer) -> set[str]:
    if (recipe := scorer.model.recipe) is None:
        return set()
    signals = {f"signals of {column_key(name)}" for name in recipe.signals}
    return signals | {"card history"} if recipe.has_history else signals
