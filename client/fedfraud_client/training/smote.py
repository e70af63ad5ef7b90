"""Synthetic frauds, by "SMOTE: Synthetic Minority Over-sampling Technique" in imbalanced-learn.

Numbers are interpolated on their scaled axis. Categories and gaps enter one-hot and leave by the
largest weight, so a synthetic row takes them whole from the nearer of its two parents.
"""

import math

import numpy as np

from fedfraud_client.training.rows import Material, Rows
from fedfraud_common.arrays import Floats
from fedfraud_common.features.row_hashes import content_keys
from fedfraud_common.features.schema import Feature

_NEIGHBOURS = 5
_ONE_HOT = np.float32(math.sqrt(0.5))  # Two categories are then one unit apart.


def synthetic_frauds(material: Material, ratio: float) -> Rows:
    """Enough to bring the site's training frauds up to `ratio` times its legitimate rows."""
    training, log = material.training, material.log
    places = np.flatnonzero(training.labels == 1)
    missing = int(ratio * (len(training) - len(places))) - len(places)
    if missing <= 0:
        return training.take(slice(0))
    if len(places) < 2:
        log.info("SMOTE is skipped: it needs two frauds, and this site trains on %d", len(places))
        return training.take(slice(0))
    neighbours = min(_NEIGHBOURS, len(places) - 1)
    if neighbours < _NEIGHBOURS:
        log.info(
            "SMOTE's neighbourhood shrinks to %d: this site trains on %d frauds", neighbours, len(places)
        )

    from imblearn.over_sampling import SMOTE

    frauds = training.take(places[np.argsort(training.keys[places])])
    features = list(zip(material.schema.features, frauds.values, strict=True))
    blocks = [_coordinates(feature, values) for feature, values in features]
    points = np.hstack(blocks)
    sampler = SMOTE(
        sampling_strategy={1: len(frauds) + missing},
        k_neighbors=neighbours,
        random_state=int(material.random(0).integers(2**32)),
    )
    # SMOTE never looks at the other class, so one row stands in for it and the table is not copied.
    resampled, _ = sampler.fit_resample(np.vstack([points[:1], points]), np.r_[0, frauds.labels])
    made = np.hsplit(resampled[-missing:], np.cumsum([block.shape[1] for block in blocks])[:-1])
    values = [_values(feature, real, block) for (feature, real), block in zip(features, made, strict=True)]
    log.info("SMOTE made %d synthetic frauds from %d", missing, len(frauds))
    return Rows(values, np.ones(missing, np.int8), content_keys(values, missing, material.seed))


def _coordinates(feature: Feature, values: Floats) -> Floats:
    if feature.view == "number":
        return np.column_stack([feature.scaled(values), np.isnan(values)])
    distinct, codes = np.unique(values, return_inverse=True)
    return np.eye(len(distinct), dtype=np.float32)[codes] * _ONE_HOT


def _values(feature: Feature, real: Floats, coordinates: Floats) -> Floats:
    if feature.view == "number":
        return np.where(coordinates[:, 1] > 0.5, np.float32(np.nan), feature.unscaled(coordinates[:, 0]))
    nearest: Floats = np.unique(real)[coordinates.argmax(axis=1)]
    return nearest
