"""Shared signals: all members' confirmed frauds by key and day, and the features that a payment draws
from them.

The table holds the secret that its keys are hashed with, so it stays with the members, and the model
file holds none of it. Days are counted from 1970 in UTC.
"""

import hashlib
import threading
from datetime import date, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from pydantic import AwareDatetime, Field, model_validator

from fedfraud_common import parallel, storage
from fedfraud_common.arrays import Doubles, Floats, Hashes, Ints
from fedfraud_common.features.columns import column_key
from fedfraud_common.features.roles import Names
from fedfraud_common.features.schema import DAY
from fedfraud_common.serialization import BytesField, IntsField, Record, require

SIGNALS_FILE = "signals.fedfraud"
FORMAT_VERSION = 2
"""The first: a stored file of format 1 is one without a checksum."""

KEY_BITS = 56
DAY_BITS = 16
MEMORY_DAYS = 30

FEATURES = {
    "frauds_1_day": "frauds at this {} on the last day with known labels",
    "frauds_7_days": "frauds at this {} in the last 7 days with known labels",
    "frauds_30_days": "frauds at this {} in the last 30 days with known labels",
    "days_since_first_fraud": "days since the first recent fraud at this {}",
    "days_since_last_fraud": "days since the last known fraud at this {}",
}
"""Each one's name, which follows its column's, and what it says; in the kernel's order."""

_ROWS_AT_ONCE = 2**16


@lru_cache(maxsize=64)
def _encryptor(secret: bytes, thread: int) -> CipherContext:
    """Making one takes longer than hashing a payment's keys, and no two threads may share one."""
    return Cipher(algorithms.AES(secret), modes.ECB()).encryptor()


class KeyHasher:
    """A keyed hash of one column's keys: AES of the key's plain hash and the column's name, cut short."""

    def __init__(self, secret: bytes, column: str) -> None:
        self._secret = secret
        self._column = int.from_bytes(hashlib.sha256(column_key(column).encode()).digest()[:8])

    def __call__(self, keys: Hashes) -> Ints:
        blocks = np.empty((len(keys), 2), "<u8")
        blocks[:, 0], blocks[:, 1] = keys, self._column
        words = np.frombuffer(_encryptor(self._secret, threading.get_ident()).update(blocks.tobytes()), "<u8")
        hashes: Ints = (words[::2] >> np.uint64(64 - KEY_BITS)).astype(np.int64)
        return hashes


def as_date(day: int) -> date:
    return date(1970, 1, 1) + timedelta(day)


def as_day(when: date) -> int:
    return (when - as_date(0)).days


def last_known_day(instants: Doubles, label_delay: float) -> Doubles:
    """The last day that had ended `label_delay` days before each instant."""
    return np.floor((np.floor(instants) - label_delay * DAY) / DAY) - 1


class SignalTable(Record, tag="signals"):
    columns: Names
    secret: BytesField
    made: AwareDatetime
    first_day: int = Field(ge=0, lt=2**DAY_BITS)
    """Earlier frauds were not shared. It is 0 if the job has no window."""
    last_day: int = Field(ge=0, lt=2**DAY_BITS)
    """Of the latest fraud, or 0 if there is none."""
    keys: IntsField
    days: IntsField
    frauds: IntsField
    """The three have an entry for each key and day with a fraud, in order of key and then of day."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.secret.shape == (32,), "the secret is not 32 bytes")
        require(self.keys.ndim == 1, "the keys are not a list")
        require(self.keys.shape == self.days.shape == self.frauds.shape, "the entries do not match")
        steps = np.diff(self.keys)
        require(((steps > 0) | (steps == 0) & (np.diff(self.days) > 0)).all(), "the entries are out of order")
        return self

    @cached_property
    def _hashers(self) -> dict[str, KeyHasher]:
        return {name: KeyHasher(self.secret.tobytes(), name) for name in map(column_key, self.columns)}

    def has(self, column: str) -> bool:
        return column_key(column) in self._hashers

    def features(self, column: str, keys: Hashes, instants: Doubles, label_delay: float) -> Floats:
        """A row of `FEATURES` for each payment. One without a key or a time gets only gaps."""
        from fedfraud_common.features.signals_kernel import look_up

        hashed, features = self._hashers[column_key(column)], np.empty((len(keys), len(FEATURES)), np.float32)

        def fill(rows: slice) -> None:
            known = np.where(keys[rows], last_known_day(instants[rows], label_delay), np.nan)
            today = instants[rows] // DAY
            look_up(self.keys, self.days, self.frauds, hashed(keys[rows]), known, today, features[rows])

        parallel.each(fill, parallel.chunks(len(keys), _ROWS_AT_ONCE))
        return features

    def save(self, path: Path) -> None:
        storage.save(self, path, FORMAT_VERSION, private=True)

    @classmethod
    def load(cls, path: Path) -> Self:
        return storage.load(cls, path, FORMAT_VERSION)
