"""The two stories that the demo tells: the sites' files, the job, and next month's rows to test on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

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
    past: Path | None = None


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
    derived: Mapping[str, object] = field(default_factory=dict)
    """The job keys that add history and signals."""
    new_payments: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """To send to the first site's service, by where they are made."""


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


def write_raw_payments(folder: Path, seed: int, bank: int | None) -> tuple[Files, Array]:
    """A bank's three months with no derived column, and each row's scheme."""
    payments = _raw_payments(seed, bank)
    return Files(_write(payments, folder)), payments["scheme"].to_numpy()


def _raw_payments(seed: int, bank: int | None) -> pa.Table:
    payments = cards.with_skimming(cards.card_payments(30_000, seed, bank, next_month=True), seed)
    return payments.set_column(0, "payment_id", pc.add(payments["payment_id"], 100_000 * (bank or 0)))


def _write(payments: pa.Table, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with overwriting.listed(folder, "payments.csv"):
        pyarrow.csv.write_csv(payments.drop_columns("scheme"), folder / "payments.csv")
    return folder / "payments.csv"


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
    tables = [_raw_payments(0, bank) for bank in range(len(_MEMBERS))]
    everyone = pa.concat_tables(tables).sort_by("time")
    is_later = everyone["time"].to_numpy() >= cards.NEXT_MONTH
    later = everyone.filter(is_later)
    return Scenario(
        story="Three banks hold 30,000 raw card payments each. Each sees mostly two kinds of fraud, "
        "and part of the skimming at a compromised shop.",
        sites={
            f"bank-{name}": Files(_write(table, folder / name))
            for name, table in zip(_MEMBERS, tables, strict=True)
        },
        test=Files(
            _write(later, folder / "next-month"), past=_write(everyone.filter(~is_later), folder / "past")
        ),
        schemes=later["scheme"].to_numpy(),
        job={
            "label": "is_fraud",
            "id": "payment_id",
            "entity": "card_number",
            "time": "time",
            "amount": "amount",
            "label_delay": 1,
            "train_until": str(cards.NEXT_MONTH.astype("datetime64[D]") - 1),
            "alert_rate": 0.01,
        },
        models={
            "boost": {"trees": 120, "learning_rate": 0.15, "side_by_side": 6},
            "cnn": {"rounds": 25, "legitimate_per_fraud": 5},
        },
        derived={"history": True, "signals": ["merchant_id"]},
        new_payments=_two_payments(tables[0], later),
    )


def _two_payments(own: pa.Table, later: pa.Table) -> dict[str, dict[str, object]]:
    """Alike but for their shop and their card, just as the exports end."""
    skimmed = later.filter(pc.field("scheme") == cards.SKIMMING).to_pylist()[-1]
    alike = own.filter((pc.field("scheme") == "") & (pc.field("category") == skimmed["category"]))
    first, second = alike.drop_columns(["scheme", "is_fraud"]).to_pylist()[-2:]
    when = pc.max(later["time"]).as_py().isoformat()
    second |= {"payment_id": "new-1", "time": when}
    return {
        "an ordinary shop": second,
        "the compromised shop": second
        | {"payment_id": "new-2", "card_number": first["card_number"], "merchant_id": skimmed["merchant_id"]},
    }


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
