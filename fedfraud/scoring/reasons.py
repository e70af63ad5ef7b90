"""The columns that raised each score most, as a score file shows them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fedfraud_client.data.batches import as_text
from fedfraud_common import attribution
from fedfraud_common.arrays import Doubles, Floats, Values
from fedfraud_common.features.schema import Input
from fedfraud_common.model import Model

_DAMPED = ("mean", "min", "max", "2-hop mean")


def score_effects(model: Model, values: Values) -> Doubles:
    """`attribution.column_effects` in the log-odds of the score that users see, which is calibrated."""
    effects = attribution.column_effects(model.encoder, model.predictor, values)
    return effects * model.calibration.slope if model.calibration else effects


def reason_columns(
    model: Model, values: Values, cells: Mapping[str, pa.Array], count: int
) -> dict[str, pa.Array]:
    """`count` reasons for each row: a column's name and value, and lastly the size of each one's effect.

    `cells` are the table's own columns, as they were written. Derived ones are shown from `values`.
    """
    schema, rows = model.encoder, np.arange(len(values[0]))
    words = model.recipe.columns if model.recipe else {}
    names = pa.array([words.get(name, name) for name in schema.sources])
    derived = {feature.source: (feature, own) for feature, own in zip(schema.features, values, strict=True)}
    texts = pa.chunked_array(
        as_text(cells[name] if name in cells else _shown(*derived[name])) for name in schema.sources
    )
    effects = score_effects(model, values)
    reasons, sizes = {}, {}
    for rank, places in enumerate(attribution.strongest(effects, count), 1):
        reasons[f"reason_{rank}"] = names.take(pa.array(places, mask=places < 0))
        reasons[f"value_{rank}"] = texts.take(
            pa.array(places * len(rows) + rows, mask=places < 0)
        ).combine_chunks()
        sizes[f"effect_{rank}"] = pa.array(effects[places, rows], mask=places < 0)
    return reasons | sizes


def _shown(source: Input, values: Floats) -> pa.Array:
    """Neighbours' numbers are summed up on a logarithmic scale, and shown in the column's own units."""
    if not source.around:
        return pa.array(values, from_pandas=True)
    exact = values.astype(np.float64)
    return pa.array((np.sinh(exact) if source.around in _DAMPED else exact).round(3), from_pandas=True)
