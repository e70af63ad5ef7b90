"""The two stories that the demo tells: the sites' files, the job, and next month's rows to test on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fedfraud.calls import EDGES_FILE, NODES_FILE, Layout, convert_calls
from fedfraud.generators import call_records, cards
from fedfraud.history import write_history
from fedfraud_client.data.source import open_table
from fedfraud_common.arrays import Array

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


def banks(folder: Path) -> Scenario:
    def write(name: str, payments: pa.Table) -> Files:
        write_history(
            open_table(payments.drop_columns("scheme")),
            "card_number",
            "time",
            "amount",
            folder / f"{name}.csv",
        )
        return Files(folder / f"{name}.csv")

    test = cards.card_payments(30_000, seed=1)
    return Scenario(
        story="Three banks hold 30,000 card payments each, and each sees mostly two kinds of fraud.",
        sites={
            f"bank-{name}": write(f"bank-{name}", cards.card_payments(30_000, 0, bank))
            for bank, name in enumerate(_MEMBERS)
        },
        test=write("next-month", test),
        schemes=test["scheme"].to_numpy(),
        job={
            "label": "is_fraud",
            "id": "payment_id",
            "entity": "card_number",
            "time": "time",
            "amount": "amount",
            "alert_rate": 0.01,
        },
        models={"boost": {}, "cnn": {"rounds": 12, "legitimate_per_fraud": 5}},
    )


def operators(folder: Path) -> Scenario:
    def write(name: str, records: pa.Table, subscribers: pa.Table) -> Files:
        (folder / name).mkdir(parents=True, exist_ok=True)
        pyarrow.csv.write_csv(records, folder / name / "calls.csv")
        pyarrow.csv.write_csv(subscribers.drop_columns("scheme"), folder / name / "subscribers.csv")
        convert_calls(
            open_table(folder / name / "calls.csv"),
            open_table(folder / name / "subscribers.csv"),
            Layout({}),
            folder / name,
        )
        return Files(folder / name / NODES_FILE, folder / name / EDGES_FILE)

    test = call_records.call_records(3000, 90_000, seed=1)
    return Scenario(
        story="Three operators have 3,000 subscribers each, and each sees mostly one kind of fraud.",
        sites={
            f"operator-{name}": write(
                f"operator-{name}", *call_records.call_records(3000, 90_000, 0, operator)
            )
            for operator, name in enumerate(_MEMBERS)
        },
        test=write("next-month", *test),
        schemes=test[1]["scheme"].to_numpy(),
        job={"label": "label", "id": "id", "alert_rate": 0.06},
        models={"graph-boost": {}, "agnn": {"rounds": 40}},
    )
