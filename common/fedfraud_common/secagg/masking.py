"""Pairwise masks that hide each site's vector and cancel in the cohort's total.

Each pair of sites agrees a key by X25519 and HKDF, and expands it with AES-256 in counter mode. The
site whose name sorts first adds the stream and the other subtracts it, modulo 2^64. This is the
pairwise part of "Practical Secure Aggregation for Privacy-Preserving Machine Learning", without its
recovery from dropouts: a sum that lacks a site stays masked.

The stream is AES-GCM's encryption of zeros, with the tag thrown away. That is counter mode, by the
path that OpenSSL runs fastest.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedfraud_common.arrays import Ints

WORD = np.dtype("<i8")
_CHUNK_WORDS = 32768  # Small enough to stay in the processor's cache.
_TAG_BYTES = 16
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
        self._ciphers: dict[str, AESGCM] = {}
        for peer, public in peers.items():
            secret = key.exchange(X25519PublicKey.from_public_bytes(public))
            pair = digest(b"fedfraud mask", *(site.encode() for site in sorted((name, peer))))
            pair_key = HKDF(hashes.SHA256(), length=32, salt=epoch, info=pair).derive(secret)
            self._ciphers[peer] = AESGCM(pair_key)

    def hide(self, vector: Ints, cohort: Iterable[str], occasion: bytes) -> bytes:
        """Mask `vector`. `occasion` is a digest that the cohort shares, and must never be used again."""
        masked, buffer = vector.astype(WORD).ravel(), memoryview(bytearray(len(_ZEROS) + _TAG_BYTES))
        peers = [(self._ciphers[peer], self._name < peer) for peer in cohort if peer != self._name]
        for start in range(0, len(masked), _CHUNK_WORDS):
            piece, nonce = masked[start : start + _CHUNK_WORDS], digest(occasion, start.to_bytes(8))[:12]
            zeros, sealed = _ZEROS[: piece.nbytes], buffer[: piece.nbytes + _TAG_BYTES]
            stream = np.frombuffer(sealed, WORD, len(piece))
            for cipher, adds in peers:
                cipher.encrypt_into(nonce, zeros, None, sealed)
                (np.add if adds else np.subtract)(piece, stream, out=piece)
        return masked.tobytes()
