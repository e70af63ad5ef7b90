"""The federation's own certificate authority."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID

from fedfraud_common.secagg import identity

AUTHORITY_DAYS = 20 * 365
CERTIFICATE_DAYS = 2 * 365
_CLOCK_SLACK = timedelta(hours=1)
AUTHORITY_NAME = "fedfraud authority"


@dataclass(frozen=True)
class Authority:
    key: identity.PrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls, key: identity.PrivateKey) -> Self:
        draft = _draft(AUTHORITY_NAME, key.public_key(), AUTHORITY_DAYS)
        draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        return cls(key, draft.sign(key, hashes.SHA256()))

    def certify_site(
        self, name: str, key: CertificatePublicKeyTypes, days: int = CERTIFICATE_DAYS
    ) -> x509.Certificate:
        return self._sign(_draft(name, key, days), ExtendedKeyUsageOID.CLIENT_AUTH)

    def certify_coordinator(self, hosts: Iterable[str], key: CertificatePublicKeyTypes) -> x509.Certificate:
        names = x509.SubjectAlternativeName(map(_general_name, dict.fromkeys(hosts)))
        draft = _draft("fedfraud coordinator", key, CERTIFICATE_DAYS).add_extension(names, critical=False)
        return self._sign(draft, ExtendedKeyUsageOID.SERVER_AUTH)

    def _sign(self, draft: x509.CertificateBuilder, purpose: x509.ObjectIdentifier) -> x509.Certificate:
        """Each certificate has one purpose, so that a site cannot pose as the coordinator."""
        draft = draft.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        return draft.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False).sign(
            self.key, hashes.SHA256()
        )


def _draft(name: str, key: CertificatePublicKeyTypes, days: int) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    end = now + timedelta(days=days)
    return x509.CertificateBuilder(
        issuer_name=identity.subject(AUTHORITY_NAME),
        subject_name=identity.subject(name),
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=min(now, end) - _CLOCK_SLACK,
        not_valid_after=end,
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
