"""What training has found, before it is made into a model and a report."""

from typing import NamedTuple

from fedfraud_common.arrays import Ints
from fedfraud_common.metrics.drift import Shares
from fedfraud_server.preparation.prepare import Prepared
from fedfraud_server.runtime.run import Trained


class Fitted(NamedTuple):
    prepared: Prepared
    trained: Trained
    counts: Ints
    """As `curves.count_scores`: of the validation rows if there are enough, and else of the training rows."""
    score_shares: Shares
    calibrates: bool
    """Whether those counts are fit to calibrate on."""
    useful_columns: dict[str, float]
