"""Warnings, in the site's own log, where a column differs grossly from the federation's."""

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_common.arrays import Floats
from fedfraud_common.features.schema import Feature

_GROSS_FACTOR = 20
_SAMPLE_ROWS = 5000


def warn_of_other_units(material: Material) -> None:
    stride = max(1, len(material.training) // _SAMPLE_ROWS)
    for feature, values in zip(material.schema.features, material.training.values, strict=True):
        if difference := _gross_difference(feature, values[::stride]):
            material.log.warning("Column %r differs from the other sites': %s", feature.column, difference)


def _gross_difference(feature: Feature, values: Floats) -> str | None:
    present = values[~np.isnan(values)]
    if len(present) < 50:
        return None
    if feature.view == "category":
        rare = bool(feature.buckets) and len(feature.buckets) < 20 and (present == 0).mean() > 0.9
        return (
            "nearly all of its categories are rare in the federation. Are they spelt alike?" if rare else None
        )
    low, median, high = np.quantile(present, [0.25, 0.5, 0.75])
    own, pooled = max(abs(low), abs(high)), abs(feature.center) + feature.scale
    if feature.view == "number" and high > low and not 1 / _GROSS_FACTOR < own / pooled < _GROSS_FACTOR:
        return f"its median is {median:.4g} here and {feature.center:.4g} overall. Is the unit the same?"
    return None
