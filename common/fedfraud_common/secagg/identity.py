"""A party's P-256 key, which serves its TLS certificate and signs its masking keys."""

import re
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.limits import MAX_SITES

PrivateKey = ec.EllipticCurvePrivateKey
PEM = serialization.Encoding.PEM
_ECDSA = ec.ECDSA(hashes.SHA256())


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_to_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def load_key(path: Path) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError) as error:
        raise FedfraudError(f"{path} is damaged, or is not a key of fedfraud's") from error
    if not isinstance(key, PrivateKey) or not isinstance(key.curve, ec.SECP256R1):
        raise FedfraudError(f"{path} is not a P-256 key")
    return key


def kept_key(path: Path) -> PrivateKey:
    """The key in that file, made first if there is none. No key is ever replaced."""
    if not path.exists():
        files.write(path, key_to_pem(new_key()), private=True)
    return load_key(path)


def public_text(holder: PrivateKey | x509.Certificate | x509.CertificateSigningRequest) -> str:
    """The public key as it stands in a roster."""
    key = holder.public_key()
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise ValueError("not a P-256 key")
    return key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint).hex()


def public_key(public: str) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), bytes.fromhex(public))


def fingerprint(public: str) -> str:
    """Short enough for two people to compare by telephone."""
    digest = hashes.Hash(hashes.SHA256())
    digest.update(bytes.fromhex(public))
    return digest.finalize()[:16].hex("-", 2)


def fingerprint_of(holder: PrivateKey | x509.Certificate) -> str:
    return fingerprint(public_text(holder))


def read_fingerprint(text: str) -> str:
    """A fingerprint as someone typed it, in the form that `fingerprint` gives."""
    digits = re.sub(r"[\s:-]", "", text)
    if not re.fullmatch(r"[0-9a-fA-F]{32}", digits):
        raise FedfraudError(f"{text!r} is not a fingerprint, which has eight groups of four characters")
    return bytes.fromhex(digits).hex("-", 2)


def sign(key: PrivateKey, statement: bytes) -> str:
    return key.sign(statement, _ECDSA).hex()


@lru_cache(MAX_SITES)  # Every simulated site checks the same signatures.
def is_signed(public: str, statement: bytes, signature: str) -> bool:
    try:
        public_key(public).verify(bytes.fromhex(signature), statement, _ECDSA)
    except (InvalidSignature, ValueError):
        return False
    return True


def subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def common_name(holder: x509.Certificate | x509.CertificateSigningRequest) -> str:
    (attribute,) = holder.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(attribute.value)
