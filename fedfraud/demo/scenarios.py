"""The two stories that the demo tells: the sites' files, the job, and next month's rows to test on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

from fedfraud import overwriting
from fedfraud.features.calls import EDGES_FILE, NODES_FILE, Layout, convert_calls
from fedfraud.features.history import write_history
from fedfraud.generators import call_records, cards
from fedfraud_client.data.source import open_table
from fedfraud_common.arrays import Array
from fedfraud_common.features.history import FEATURES

_MEMBERS = ("north", "harbour", "summit")


@dataclass(frozen=True)
class Files:
    data: Path
    edges: Path | None = None


@dataclass(frozen=True)
class Scenario:
    story: str
    sites: Mapping[str, Files]
    test: Files
    schemes: Array
    """Each test row's kind of fraud, or the empty string."""
    job: Mapping[str, object]
    models: Mapping[str, Mapping[str, object]]
    """Those shown by default, and settings that keep them quick."""


def write_payments(folder: Path, seed: int, bank: int | None) -> tuple[Files, Array]:
    """A bank's export with its card history, and each row's scheme."""
    payments, path = cards.card_payments(30_000, seed, bank), folder / "payments.csv"
    with overwriting.listed(folder, path.name):
        write_history(
            open_table(payments.drop_columns("scheme")),
            "card_number",
            "time",
            "amount",
            path,
            names=list(FEATURES)[:8],
        )
    return Files(path), payments["scheme"].to_numpy()


def write_calls(folder: Path, seed: int, operator: int | None) -> tuple[Files, Array]:
    """An operator's raw records, the graph made of them, and each node's scheme."""
    records, subscribers = call_records.call_records(3000, 90_000, seed, operator)
    folder.mkdir(parents=True, exist_ok=True)
    with overwriting.listed(folder, "calls.csv", "subscribers.csv", NODES_FILE, EDGES_FILE):
        pyarrow.csv.write_csv(records, folder / "calls.csv")
        pyarrow.csv.write_csv(subscribers.drop_columns("scheme"), folder / "subscribers.csv")
        convert_calls(
            open_table(folder / "calls.csv"), open_table(folder / "subscribers.csv"), Layout({}), folder
        )
    return Files(folder / NODES_FILE, folder / EDGES_FILE), subscribers["scheme"].to_numpy()


def banks(folder: Path) -> Scenario:
    test, schemes = write_payments(folder / "next-month", 1, None)
    return Scenario(
        story="Three banks hold 30,000 card payments each, and each sees mostly two kinds of fraud.",
        sites={
            f"bank-{name}": write_payments(folder / name, 0, bank)[0] for bank, name in enumerate(_MEMBERS)
        },
        test=test,
        schemes=schemes,
        job={
            "label": "is_fraud",
            "id": "payment_id",
            "entity": "card_number",
            "time": "time",
            "amount": "amount",
            "alert_rate": 0.01,
        },
        models={"boost": {}, "cnn": {"rounds": 25, "legitimate_per_fraud": 5}},
    )


def operators(folder: Path) -> Scenario:
    test, schemes = write_calls(folder / "next-month", 1, None)
    return Scenario(
        story="Three operators have 3,000 subscribers each, and each sees mostly one kind of fraud.",
        sites={
            f"operator-{name}": write_calls(folder / name, 0, place)[0] for place, name in enumerate(_MEMBERS)
        },
        test=test,
        schemes=schemes,
        job={"label": "label", "id": "id", "alert_rate": 0.06},
        models={"graph-boost": {}, "agnn": {"rounds": 40}},
    )
