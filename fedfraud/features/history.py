"""`fedfraud features`: a table with the columns that history, or a model's recipe, derives from it."""

import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import ByteSize, TypeAdapter

from fedfraud import output
from fedfraud.scoring.derived import derived_columns
from fedfraud_client.data import sql
from fedfraud_client.data.source import SiteData
from fedfraud_client.data.table import Table
from fedfraud_common.arrays import Array
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features import history
from fedfraud_common.features.columns import Kind
from fedfraud_common.features.history import FEATURES, Payments
from fedfraud_common.model import Model

_WHOLE = ("payments_last_", "seconds_")


def write_history(
    table: Table,
    entity: str,
    time: str,
    amount: str,
    out: Path,
    memory: str = "4GB",
    names: Collection[str] = FEATURES,
) -> int:
    """Write the table in its own order with those of `FEATURES` added. They spill to disk beyond `memory`."""
    try:
        room = TypeAdapter(ByteSize).validate_python(memory)
    except ValueError as error:
        raise FedfraudError(f"--memory takes a size such as 4GB, not {memory!r}") from error
    entity, time, amount = (table.require(name) for name in (entity, time, amount))
    _refuse_taken(table, names)
    payments = _exact_payments(table, entity, time, amount)
    shape = (len(payments.cards), len(FEATURES))
    with tempfile.TemporaryFile() as spill:
        fits = 8 * shape[0] * shape[1] <= room
        features = np.empty(shape) if fits else np.memmap(spill, np.float64, "w+", shape=shape)
        history.of_table(payments, features)
        columns = {name: column for name, column in zip(FEATURES, features.T, strict=True) if name in names}
        return output.write_table(_joined(table, columns, entity, amount), out)


def write_derived(model: Model, source: SiteData, out: Path) -> int:
    """Write the table with the very columns that the model derives, which its exports take as inputs."""
    if model.recipe is None:
        raise FedfraudError("this model derives no columns: its job has neither `history` nor `signals`")
    source = source.under(model.contract)
    _refuse_taken(source.table, model.recipe.columns)
    columns = derived_columns(model, source)
    return output.write_table(_joined(source.table, columns, model.recipe.entity, model.recipe.amount), out)


def _refuse_taken(table: Table, names: Collection[str]) -> None:
    if taken := [name for name in names if table.find(name)]:
        raise FedfraudError(f"{table.origin} already has a column {taken[0]!r}")


def _exact_payments(table: Table, entity: str, time: str, amount: str) -> Payments:
    """With amounts in double precision, so that a sum is right to the cent."""
    kinds = ((entity, Kind.IDENTITY), (time, Kind.INSTANT), (amount, Kind.NUMBER))
    pieces = [[batch.exactly(*each) for each in kinds] for batch in table.batches([entity, time, amount])]
    if not sum(len(cards) for cards, *_ in pieces):
        raise FedfraudError(f"{table.origin} has a header and no rows")
    cards, instants, amounts = map(np.concatenate, zip(*pieces, strict=True))
    return Payments(cards, instants, amounts)


def _joined(
    table: Table, columns: Mapping[str, Array], entity: str | None, amount: str | None
) -> Iterator[pa.RecordBatch]:
    typings, start = sql.natural_typings(table), 0
    entity, amount = (name and table.require(name) for name in (entity, amount))
    if entity and typings[entity] != "stored":
        typings[entity] = "key"
    if amount and typings[amount] == "text":
        typings[amount] = "number"
    for batch in sql.typed_batches(table, typings):
        rows, start = slice(start, start + batch.num_rows), start + batch.num_rows
        for name, column in columns.items():
            cells = pa.array(np.ascontiguousarray(column[rows]), from_pandas=True)
            batch = batch.append_column(name, cells.cast(pa.int64()) if name.startswith(_WHOLE) else cells)
        yield batch
