"""A site's side of sharing signals: its frauds go into the padded sparse sum, and the table comes out.

It is given the frauds and nothing else, so no legitimate payment can change what it answers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np

from fedfraud_client.training.rows import Secrets
from fedfraud_common.arrays import Array, Doubles, Hashes, Ints
from fedfraud_common.features import signals
from fedfraud_common.features.schema import DAY
from fedfraud_common.features.signals import DAY_BITS, KeyHasher, SignalTable
from fedfraud_common.job import Job
from fedfraud_common.protocol.layout import Terms
from fedfraud_common.protocol.questions import Question
from fedfraud_common.protocol.signal_sums import ConfirmSignals, CountSignals, Part, SignalTotal, SumSignals
from fedfraud_common.secagg import sparse_sum
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.secret import Secret
from fedfraud_common.secagg.sparse_sum import HALF_BITS, Counts
from fedfraud_common.serialization import MalformedError

_KEY_BITS_WITH_DAY = HALF_BITS - DAY_BITS
_SPARE_DAYS = 30


@dataclass(frozen=True)
class Frauds:
    """Those that a job shares: each one's day, and its key in each of the job's `signals`."""

    job: Job
    days: Ints
    keys: Sequence[Hashes]

    @classmethod
    def among(cls, job: Job, labels: Array, instants: Doubles, keys: Iterable[Hashes]) -> Self:
        rows = np.flatnonzero((labels == 1) & (instants >= 0) & (instants < DAY << DAY_BITS))
        days = (instants[rows] // DAY).astype(np.int64)
        needed = days >= _first_day(job, days)
        return cls(job, days[needed], [column[rows[needed]] for column in keys])

    def counted(self, secret: Secret) -> Counts:
        """By hashed key and day, as the halves of a sparse sum's items."""
        hashers = (KeyHasher(secret.key, column) for column in self.job.signals)
        keys = np.concatenate(
            [hashed(keys[keys > 0]) for hashed, keys in zip(hashers, self.keys, strict=True)]
        )
        days = np.concatenate([self.days[keys > 0] for keys in self.keys])
        high, rest = np.divmod(keys, 2**_KEY_BITS_WITH_DAY)
        return Counts(high, rest << DAY_BITS | days, np.ones(len(keys), np.int64)).merged()

    @property
    def fingerprint(self) -> str:
        """The same for the same counts. It never leaves the site."""
        return digest(*(array.tobytes() for array in self.counted(Secret(bytes(32))))).hex()


def table_of(job: Job, counts: Counts, secret: Secret) -> SignalTable:
    high, low, frauds = counts.merged()
    rest, days = np.divmod(low, 2**DAY_BITS)
    kept = days >= (first_day := _first_day(job, days))
    return SignalTable(
        columns=job.signals,
        secret=np.frombuffer(secret.key, np.uint8),
        made=datetime.now(UTC).replace(microsecond=0),
        first_day=first_day,
        last_day=_latest(days),
        keys=(high << _KEY_BITS_WITH_DAY | rest)[kept],
        days=days[kept],
        frauds=frauds[kept],
    )


def _latest(days: Ints) -> int:
    """A date in the future is a mistake or a placeholder."""
    return int(days.max(initial=0, where=days <= signals.as_day(datetime.now(UTC).date())))


def _first_day(job: Job, days: Ints) -> int:
    """No row of the job's window draws on an earlier fraud, so none is shared."""
    if job.train_from:
        start = signals.as_day(job.train_from)
    elif job.train_days:
        end = _latest(days) - int(job.label_delay) - _SPARE_DAYS
        start = (min(end, signals.as_day(job.train_until)) if job.train_until else end) - job.train_days
    else:
        return 0
    return min(max(start - int(job.label_delay) - signals.MEMORY_DAYS - 2, 0), 2**DAY_BITS - 1)


class SignalExchange:
    def __init__(self, frauds: Frauds, secrets: Secrets) -> None:
        self._job = frauds.job
        self._secrets = secrets
        self._key_secret = secrets.shared.derive("signal keys")
        self._salt = secrets.shared.derive("signal cells").salt
        self._own = frauds.counted(self._key_secret)
        self._heard: list[SignalTotal] = []
        self.table: SignalTable | None = None

    def answer(self, question: Question) -> Terms:
        match question:
            case CountSignals():
                return {"entries": np.array(len(self._own.counts), np.int64)}
            case SumSignals(part=part):
                words = sparse_sum.encode(self._own, sparse_sum.words_for(part.room), self._salt)
                words = words[part.start : part.start + part.length]
                return {"padded": words + self._pad(part) if self._secrets.leads else words}
            case ConfirmSignals():
                return {"sites": np.array(self.table is not None, np.int64)}
        raise MalformedError(f"{type(question).__name__} is out of turn")

    def learn(self, total: SignalTotal) -> None:
        """The last part gives the table, unless the sum was overfull or altered."""
        self._heard.append(total)
        heard, parts = [each.part for each in self._heard], Part.all_for(total.part.room)
        if heard != parts[: len(heard)]:
            raise MalformedError("the signals' parts are out of turn")
        if heard == parts:
            words = np.concatenate([each.padded - self._pad(each.part) for each in self._heard])
            if counts := sparse_sum.decode(words, self._salt):
                self.table = table_of(self._job, counts, self._key_secret)

    def _pad(self, part: Part) -> Ints:
        """The secret changes with any site's frauds, so no pad covers two different totals."""
        pad = self._secrets.shared.derive("signal pad", f"{part.room} {part.number}".encode())
        return pad.stream(2 * part.length).view(np.int64)
