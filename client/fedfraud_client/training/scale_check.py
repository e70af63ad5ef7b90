"""Whether a site's columns are in the other sites' units, signs and spellings. Its own log says which."""

import logging

import numpy as np

from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.training.rows import Material, Secrets
from fedfraud_common.arrays import Floats, Ints
from fedfraud_common.features.columns import Kind
from fedfraud_common.protocol.comparisons import MAGNITUDES, PLACES, CompareScales, PlaceScales
from fedfraud_common.protocol.layout import Terms
from fedfraud_common.serialization import MalformedError

_SAMPLE_ROWS = 5000
_ENOUGH_ROWS = 50
_FAR = 3
"""Magnitudes apart: always more than 10 times, and 100 times is always that far."""
_ADVICE = ("its size is 10 times theirs or a tenth. Is the unit the same?", "its sign is the opposite")


class ScaleCheck:
    def __init__(
        self, table: LabelledColumns, secrets: Secrets, log: logging.Logger, takes_part: bool
    ) -> None:
        self._names = [name for name, kind in table.kinds.items() if kind is Kind.NUMBER]
        self._log = log
        self._leads = secrets.leads
        self._too_recent = takes_part and table.is_too_recent
        self._own = np.zeros((len(self._names), PLACES), np.int64)
        sample = table.sample(_SAMPLE_ROWS)
        for row, name in zip(self._own, self._names if takes_part else (), strict=False):
            row[_places(table.columns[name][sample])] = 1
        words = secrets.shared.derive("pad of the scales").words_at(np.arange(self._own.size))
        self._pad = words.view(np.int64).reshape(self._own.shape)
        # Counts are multiples of a secret odd number, so that a changed total decodes to nonsense.
        one = secrets.shared.derive("unit of the scales").salt | 1
        self._one, self._inverse = np.array([one, pow(one, -1, 2**64)], np.uint64).view(np.int64)

    def place(self, question: PlaceScales) -> Terms:
        if question.columns != len(self._names):
            raise MalformedError("the job has another number of number columns")
        return {"places": self._own * self._one + self._pad * self._leads}

    def compare(self, question: CompareScales, sites: int) -> Terms:
        if question.places.shape != self._own.shape:
            raise MalformedError("the job has another number of number columns")
        others = (question.places - self._pad) * self._inverse - self._own
        differs = np.zeros((len(others), 2), np.int64)
        # A total that was tampered with gets the same reply as any other, since a refusal would tell too.
        if ((others >= 0) & (others < sites)).all():
            steps = (np.arange(MAGNITUDES) - self._own[:, :MAGNITUDES].argmax(axis=1)[:, None]) % MAGNITUDES
            far = (others[:, :MAGNITUDES] * ((steps >= _FAR) & (steps <= MAGNITUDES - _FAR))).sum(axis=1)
            opposite = (others[:, MAGNITUDES:] * self._own[:, : MAGNITUDES - 1 : -1]).sum(axis=1)
            voters = others[:, :MAGNITUDES].sum(axis=1, keepdims=True)
            differs[:] = (2 * np.c_[far, opposite] > voters) & self._own.any(axis=1, keepdims=True)
        for place, how in np.argwhere(differs):
            self._log.warning("Column %r differs from the other sites': %s", self._names[place], _ADVICE[how])
        if self._too_recent:
            self._log.warning("The job's `label_delay` leaves this site no rows to train on")
        return {"differs": differs, "too recent": np.array(self._too_recent, np.int64)}


def _places(sample: Floats) -> Ints:
    values = sample[np.abs(sample) > 0]
    if len(values) < _ENOUGH_ROWS:
        return np.array([], np.int64)
    magnitude, negative = int(np.floor(2 * np.log10(np.median(np.abs(values))))), (values < 0).mean()
    sign = [MAGNITUDES] if negative < 0.1 else [MAGNITUDES + 1] if negative > 0.9 else []
    return np.array([magnitude % MAGNITUDES, *sign])


def warn_of_other_spellings(material: Material) -> None:
    stride = max(1, len(material.training) // _SAMPLE_ROWS)
    for feature, values in zip(material.schema.features, material.training.values, strict=True):
        codes = values[::stride]
        if 0 < len(feature.buckets) < 20 and len(codes) >= _ENOUGH_ROWS and (codes == 0).mean() > 0.9:
            material.log.warning(
                "Column %r differs from the other sites': nearly all of its categories are rare in the "
                "federation. Are they spelt alike?",
                feature.column,
            )
