"""The columns that raised each score most, as a score file shows them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fedfraud_client.data.batches import as_text
from fedfraud_common import attribution
from fedfraud_common.arrays import Doubles, Floats, Ints, Values
from fedfraud_common.features.schema import Input
from fedfraud_common.model import Model
from fedfraud_common.parallel import chunks

_EFFECTS_AT_ONCE = 2**22
_LEAST_EFFECT = 1e-4
_DAMPED = ("mean", "min", "max", "2-hop mean")


def score_effects(model: Model, values: Values) -> Doubles:
    """`attribution.column_effects` in the log-odds of the score that users see, which is calibrated."""
    effects = attribution.column_effects(model.encoder, model.predictor, values)
    return effects * model.calibration.slope if model.calibration else effects


def strongest(effects: Doubles, count: int) -> Ints:
    """For each record, the places of up to `count` columns that raised it most, and -1 for the rest."""
    order = np.argsort(-effects, axis=0, kind="stable")[:count]
    chosen = np.where(np.take_along_axis(effects, order, axis=0) > _LEAST_EFFECT, order, -1)
    return np.pad(chosen, ((0, count - len(chosen)), (0, 0)), constant_values=-1)


def reason_columns(
    model: Model, values: Values, cells: Mapping[str, pa.Array], count: int
) -> dict[str, pa.Array]:
    """`count` reasons for each row: a column's name and value, and lastly the size of each one's effect.

    `cells` are the table's own columns, as they were written. Derived ones are shown from `values`.
    """
    schema, rows = model.encoder, len(values[0])
    words = model.recipe.columns if model.recipe else {}
    names = pa.array([words.get(name, name) for name in schema.sources])
    places, sizes = np.empty((count, rows), np.int64), np.empty((count, rows))
    for some in chunks(rows, _EFFECTS_AT_ONCE // len(names)):
        effects = score_effects(model, [feature[some] for feature in values])
        places[:, some] = strongest(effects, count)
        sizes[:, some] = np.take_along_axis(effects, places[:, some], axis=0)

    # Only the cells that are shown are spelt out, each column's together.
    derived = {feature.source: (feature, own) for feature, own in zip(schema.features, values, strict=True)}
    order = np.argsort(places, axis=None)
    unused, *shown = np.split(order % max(rows, 1), np.searchsorted(places.ravel()[order], range(len(names))))
    texts = [
        as_text(cells[name].take(own) if name in cells else _shown(derived[name][0], derived[name][1][own]))
        for name, own in zip(schema.sources, shown, strict=True)
    ]
    spelt = pa.concat_arrays([pa.nulls(len(unused), pa.string()), *texts]).take(np.argsort(order))
    columns = {}
    for rank, own in enumerate(places):
        columns[f"reason_{rank + 1}"] = names.take(pa.array(own, mask=own < 0))
        columns[f"value_{rank + 1}"] = spelt.slice(rank * rows, rows)
    return columns | {
        f"effect_{rank + 1}": pa.array(sizes[rank], mask=places[rank] < 0) for rank in range(count)
    }


def _shown(source: Input, values: Floats) -> pa.Array:
    """Neighbours' numbers are summed up on a logarithmic scale, and shown in the column's own units."""
    if not source.around:
        return pa.array(values, from_pandas=True)
    exact = values.astype(np.float64)
    return pa.array((np.sinh(exact) if source.around in _DAMPED else exact).round(3), from_pandas=True)
