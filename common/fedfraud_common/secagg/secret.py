"""A secret, and the keys, random words and noise that follow from it by HKDF and AES-256."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from fedfraud_common.arrays import Floats, Hashes, Ints, Keys

_SHA256 = hashes.SHA256()
_NONCE = bytes(12)


@dataclass(frozen=True)
class Secret:
    """Its methods give the same result each time, so each use takes a `derive`d secret of its own."""

    key: bytes = field(repr=False)

    def derive(self, purpose: str, occasion: bytes = b"") -> "Secret":
        return Secret(HKDFExpand(_SHA256, 32, purpose.encode() + b"\0" + occasion).derive(self.key))

    @property
    def salt(self) -> int:
        """64 bits, for hashes that only sample rows."""
        return int.from_bytes(self.key[:8])

    def stream(self, count: int) -> Keys:
        """Uniform 32-bit words: the key stream of counter mode."""
        return np.frombuffer(AESGCM(self.key).encrypt(_NONCE, bytes(4 * count), None), np.uint32, count)

    def words_at(self, places: Ints) -> Hashes:
        """A uniform 64-bit word for each place, whichever other places are asked for."""
        blocks = np.zeros((places.size, 2), np.int64)
        blocks[:, 0] = places.ravel()
        return np.frombuffer(self._blocks.update(blocks.tobytes()), np.uint64)[::2].reshape(places.shape)

    @cached_property
    def _blocks(self) -> CipherContext:
        return Cipher(algorithms.AES(self.key), modes.ECB()).encryptor()

    def normal(self, count: int, deviation: float) -> Floats:
        """Gaussian draws, by the Box-Muller transform."""
        radius, angle = self.stream(count + count % 2).reshape(2, -1).astype(np.float32)
        radius = np.sqrt(np.log((radius + 1) * 2.0**-32) * np.float32(-2 * deviation**2))
        angle *= np.float32(2 * np.pi * 2.0**-32)
        return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]
