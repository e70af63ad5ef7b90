"""What a site sums about the finished model, whichever kind that is."""

from fedfraud_client.training.trainers.base import Trainer
from fedfraud_common.attribution import column_effects
from fedfraud_common.metrics.curves import COARSE_CELLS, Curve, count_scores, shown
from fedfraud_common.predictors.base import RowPredictor
from fedfraud_common.protocol.layout import Terms
from fedfraud_common.protocol.questions import LARGEST_EFFECT, TALLY_BITS, RowSet
from fedfraud_common.secagg import fixed_point
from fedfraud_common.serialization import MalformedError

_SCORES_FOR_EXPLAINING = 10_000
_LEAST_FRAUDS_EXPLAINED = 40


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
