"""The private keys of the stored folders. They follow from each party's name, so none is kept."""

import hashlib

from cryptography.hazmat.primitives.asymmetric import ec


def key_of(party):
    return ec.derive_private_key(int.from_bytes(hashlib.sha256(party.encode()).digest()[:31]), ec.SECP256R1())
