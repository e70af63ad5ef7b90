"""What a site sums about its encoded rows and the finished model, whichever kind that is."""

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_client.training.trainers.base import Trainer
from fedfraud_common import parallel
from fedfraud_common.arrays import Floats, Ints
from fedfraud_common.attribution import column_effects
from fedfraud_common.features.schema import Feature
from fedfraud_common.metrics.curves import COARSE_CELLS, Curve, count_scores, shown
from fedfraud_common.predictors.base import RowPredictor
from fedfraud_common.protocol.layout import Terms
from fedfraud_common.protocol.questions import LARGEST_EFFECT, TALLY_BITS, RowSet
from fedfraud_common.secagg import fixed_point
from fedfraud_common.serialization import MalformedError

_LEAST_FRAUDS_TO_JUDGE = 5
_SCORES_FOR_EXPLAINING = 10_000
_LEAST_FRAUDS_EXPLAINED = 40


def count_bins(material: Material) -> Terms:
    """Rows by bin leave without their class. The site itself tests each column for leakage of the label."""
    training, features = material.training, material.schema.features
    frauds = np.flatnonzero(training.labels)

    def by_bin(feature: Feature, values: Floats) -> Ints:
        """Sorting and then looking for each edge is quicker than looking for each value's bin."""
        ordered = np.sort(values)
        starts = np.searchsorted(ordered, np.append(feature.bin_starts, np.float32(np.nan)))
        return np.append(starts[0] + len(ordered) - starts[-1], np.diff(starts))  # Gaps sort last.

    pairs = list(zip(features, training.values, strict=True))
    rows = parallel.each(lambda pair: by_bin(*pair), pairs)
    can_judge = min(len(frauds), len(training) - len(frauds)) >= _LEAST_FRAUDS_TO_JUDGE
    leaks = [
        can_judge and _gives_label_away(counts, by_bin(feature, values[frauds]))
        for (feature, values), counts in zip(pairs, rows, strict=True)
    ]
    for place in np.flatnonzero(leaks):
        material.log.warning("Column %r alone all but gives the label here", features[place].name)
    return {"rows": np.concatenate(rows), "leaks": np.array([*leaks, can_judge], np.int64)}


def _gives_label_away(rows: Ints, frauds: Ints) -> bool:
    curve = Curve.of_counts(np.stack([rows - frauds, frauds])[:, np.argsort(frauds / np.maximum(rows, 1))])
    return (curve.average_precision or 0) > 0.85 and (curve.roc_auc or 0) > 0.995


def count_final_scores(trainer: Trainer, rows: RowSet) -> Terms:
    labels = trainer.material.rows(rows).labels
    counts = count_scores(trainer.final_margins(rows), labels, COARSE_CELLS)
    own = Curve.of_counts(counts)
    trainer.material.log.info(
        "On this site's own %s rows (%d, with %d frauds): average precision %s, ROC-AUC %s",
        *(rows, len(labels), own.frauds, shown(own.average_precision), shown(own.roc_auc)),
    )
    return {"rows": counts}


def sum_effects(trainer: Trainer, rows: RowSet, validation_share: float) -> Terms:
    if not isinstance(trainer.final, RowPredictor):
        raise MalformedError("there is no finished model that judges rows by their own values")
    material, found = trainer.material, trainer.material.rows(rows)
    expected = material.federation_frauds * (validation_share if rows == "validation" else 1)
    wanted = max(_LEAST_FRAUDS_EXPLAINED, _SCORES_FOR_EXPLAINING / len(material.schema.sources))
    frauds = found.take(found.labels == 1)
    effects = column_effects(
        material.schema, trainer.final, frauds.take(frauds.draws * expected < wanted).values
    )
    return {
        "effects": fixed_point.quantise(effects.clip(-LARGEST_EFFECT, LARGEST_EFFECT), TALLY_BITS).sum(axis=1)
    }
