"""Pairwise masks that hide each site's vector and cancel in the cohort's total.

Each pair of sites agrees a key by X25519 and HKDF, and expands it with AES-256 in counter mode, from a secret
first block for each step. The site whose name sorts first adds the stream and the other subtracts it,
modulo 2^64. This is the pairwise part of "Practical Secure Aggregation for Privacy-Preserving Machine
Learning", without its recovery from dropouts: a sum that lacks a site stays masked.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedfraud_common.arrays import Ints
from fedfraud_common.secagg.secret import Secret

WORD = np.dtype("<i8")
NEIGHBOURS = 30
_CHUNK_WORDS = 32768  # Small enough to stay in the processor's cache.
_BLOCK_BYTES = 16
_SHA256 = hashes.SHA256()
_ZEROS = memoryview(bytes(_CHUNK_WORDS * WORD.itemsize))


def digest(*parts: bytes) -> bytes:
    """SHA-256 of the parts, with lengths so that no two lists of parts share an input."""
    return hashes.Hash.hash(_SHA256, b"".join([len(part).to_bytes(8) + part for part in parts]))


def neighbours(name: str, ring: Sequence[str]) -> list[str]:
    """The sites that `name` shares masks with: all others, or in a large ring the nearest on each side.

    This is the Harary graph of "Secure Single-Server Aggregation with (Poly)Logarithmic Overhead". The
    order of the ring must be random, and not the coordinator's choice.
    """
    place, reach = ring.index(name), NEIGHBOURS // 2
    return sorted({ring[(place + step) % len(ring)] for step in range(-reach, reach + 1)} - {name})


class Masks:
    """One site's pairwise keys for one key epoch."""

    def __init__(self, name: str, key: X25519PrivateKey, peers: Mapping[str, bytes], epoch: bytes) -> None:
        self._name = name
        self._pairs: dict[str, Secret] = {}
        self._ciphers: dict[str, CipherContext] = {}
        for peer, public in peers.items():
            shared = key.exchange(X25519PublicKey.from_public_bytes(public))
            pair = digest(b"fedfraud pair", *(site.encode() for site in sorted((name, peer))))
            self._pairs[peer] = Secret(HKDF(_SHA256, length=32, salt=epoch, info=pair).derive(shared))

    def hide(self, words: Ints, peers: Iterable[str], occasion: bytes) -> bytes:
        """Mask `words`, in place. The peers must know the same `occasion`, and never use it again."""
        buffer = np.empty(min(words.nbytes, len(_ZEROS)) + _BLOCK_BYTES, np.uint8).data
        streams = [
            (self._stream(peer, occasion), np.add if self._name < peer else np.subtract) for peer in peers
        ]
        for start in range(0, len(words), _CHUNK_WORDS):
            piece = words[start : start + _CHUNK_WORDS]
            zeros, mask = _ZEROS[: piece.nbytes], np.frombuffer(buffer, WORD, len(piece))
            for stream, combine in streams:
                stream.update_into(zeros, buffer)
                combine(piece, mask, out=piece)
        return words.astype(WORD, copy=False).tobytes()

    def _stream(self, peer: str, occasion: bytes) -> CipherContext:
        """Only the pair can tell where it starts, so nobody can search for two occasions that overlap."""
        first_block = self._pairs[peer].derive("mask's start", occasion).key[:_BLOCK_BYTES]
        if peer not in self._ciphers:
            key = algorithms.AES(self._pairs[peer].derive("mask").key)
            self._ciphers[peer] = Cipher(key, modes.CTR(first_block)).encryptor()
        self._ciphers[peer].reset_nonce(first_block)
        return self._ciphers[peer]

    def seal(self, peer: str, message: bytes) -> bytes:
        """Encrypt for one peer. Each direction of a pair has its own key, for one message."""
        return self._letters(peer, self._name).encrypt(bytes(12), message, None)

    def unseal(self, peer: str, sealed: bytes) -> bytes:
        """Raises `InvalidTag` unless the peer sealed this for this site, in this epoch."""
        return self._letters(peer, peer).decrypt(bytes(12), sealed, None)

    def _letters(self, peer: str, sender: str) -> AESGCM:
        return AESGCM(self._pairs[peer].derive("letter", sender.encode()).key)
