"""Pairwise masks that hide each site's vector and cancel in the cohort's total.

Each pair of sites agrees a key by X25519 and HKDF, and expands it with AES-256 in counter mode. The
site whose name sorts first adds the stream and the other subtracts it, modulo 2^64. This is the
pairwise part of "Practical Secure Aggregation for Privacy-Preserving Machine Learning", without its
recovery from dropouts: a sum that lacks a site stays masked.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedfraud_common.arrays import Ints

WORD = np.dtype("<i8")
_CHUNK_WORDS = 8192  # Small enough for the stream and the vector to stay in the processor's cache.
_ZEROS = memoryview(bytes(_CHUNK_WORDS * WORD.itemsize))


def digest(*parts: bytes) -> bytes:
    """SHA-256 of the parts, with lengths so that no two lists of parts share an input."""
    state = hashes.Hash(hashes.SHA256())
    for part in parts:
        state.update(len(part).to_bytes(8, "big"))
        state.update(part)
    return state.finalize()


class Masks:
    """One site's streams for one key epoch."""

    def __init__(self, name: str, key: X25519PrivateKey, peers: Mapping[str, bytes], epoch: bytes) -> None:
        self._name = name
        self._streams: dict[str, CipherContext] = {}
        for peer, public in peers.items():
            secret = key.exchange(X25519PublicKey.from_public_bytes(public))
            pair = digest(b"fedfraud mask", *(site.encode() for site in sorted((name, peer))))
            pair_key = HKDF(hashes.SHA256(), length=32, salt=epoch, info=pair).derive(secret)
            self._streams[peer] = Cipher(algorithms.AES(pair_key), modes.CTR(bytes(16))).encryptor()

    def hide(self, vector: Ints, cohort: Iterable[str], occasion: bytes) -> bytes:
        """Mask `vector`. `occasion` is a digest that the cohort shares, and must never be used again."""
        masked = vector.astype(WORD).ravel()
        buffer = bytearray(len(_ZEROS) + 16)
        stream = np.frombuffer(buffer, WORD)
        pieces = [masked[start : start + _CHUNK_WORDS] for start in range(0, len(masked), _CHUNK_WORDS)]
        for peer in cohort:
            if peer == self._name:
                continue
            cipher = self._streams[peer]
            cipher.reset_nonce(occasion[:12] + bytes(4))
            combine = np.add if self._name < peer else np.subtract
            for piece in pieces:
                cipher.update_into(_ZEROS[: piece.nbytes], buffer)
                combine(piece, stream[: len(piece)], out=piece)
        return masked.tobytes()
