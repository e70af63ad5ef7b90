"""The coordinator's folder: its settings, its keys and its members."""

import re
from pathlib import Path
from typing import Literal

from cryptography import x509

from fedfraud_common import files, identity
from fedfraud_common.errors import FedfraudError
from fedfraud_common.limits import MAX_SITES
from fedfraud_common.records import Record
from fedfraud_common.roster import SITE_NAME, Roster
from fedfraud_common.transport import Address, Kit, split_address
from fedfraud_server.authority import Authority

SETTINGS = "server.toml"
AUTHORITY_KEY, AUTHORITY = "authority.key", "authority.pem"
KEY, CERTIFICATE = "server.key", "server.pem"
MEMBERS = "members"

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class CoordinatorSettings(Record):
    """server.toml."""

    format: Literal[1] = 1
    address: Address
    """Where sites dial."""
    listen: Address


class CoordinatorFolder:
    def __init__(self, path: Path) -> None:
        if not (path / SETTINGS).is_file():
            raise FedfraudError(f"{path} is not a coordinator's folder; make one with `fedfraud server init`")
        self.path = path
        self.settings = CoordinatorSettings.load_toml(path / SETTINGS)

    @classmethod
    def create(cls, path: Path, address: str, listen: str | None = None) -> "CoordinatorFolder":
        if (path / SETTINGS).exists():
            raise FedfraudError(f"{path} is a coordinator's folder already")
        host, port = split_address(address)
        settings = CoordinatorSettings(
            address=address, listen=listen or (address if host in _LOOPBACK else f"[::]:{port}")
        )
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        authority, key = Authority.create(), identity.new_key()
        files.write(path / AUTHORITY_KEY, identity.key_to_pem(authority.key), private=True)
        files.write(path / AUTHORITY, authority.certificate.public_bytes(identity.PEM))
        files.write(path / KEY, identity.key_to_pem(key), private=True)
        files.write(
            path / CERTIFICATE,
            authority.certify_coordinator([host], key.public_key()).public_bytes(identity.PEM),
        )
        settings.save_toml(path / SETTINGS)
        return cls(path)

    def authority(self) -> Authority:
        key = identity.key_from_pem((self.path / AUTHORITY_KEY).read_bytes())
        return Authority(key, _load_certificate(self.path / AUTHORITY))

    def tls_files(self) -> tuple[bytes, bytes, bytes]:
        key, certificate, authority = (
            (self.path / name).read_bytes() for name in (KEY, CERTIFICATE, AUTHORITY)
        )
        return key, certificate, authority

    def members(self) -> dict[str, x509.Certificate]:
        return {path.stem: _load_certificate(path) for path in sorted((self.path / MEMBERS).glob("*.pem"))}

    def roster(self) -> Roster:
        if not (members := self.members()):
            raise FedfraudError("no site is approved yet; see `fedfraud server approve`")
        return Roster(keys={name: identity.public_text(certificate) for name, certificate in members.items()})

    def _member_path(self, name: str) -> Path:
        if not re.fullmatch(SITE_NAME, name):
            raise FedfraudError(f"{name!r} is not a site's name")
        return self.path / MEMBERS / f"{name}.pem"

    def is_member(self, certificate: x509.Certificate) -> bool:
        try:
            approved = _load_certificate(self._member_path(identity.common_name(certificate)))
        except (FileNotFoundError, FedfraudError):
            return False
        return approved.public_key() == certificate.public_key()

    def approve(self, request_path: Path, kit_path: Path) -> x509.Certificate:
        """Certify a site's key. Approving the same request again renews its certificate."""
        try:
            request = x509.load_pem_x509_csr(request_path.read_bytes())
            name, key = identity.common_name(request), identity.public_text(request)
        except ValueError as error:
            raise FedfraudError(f"{request_path} is not a request from `fedfraud client init`") from error
        if not request.is_signature_valid:
            raise FedfraudError(f"{request_path} is not signed by the key that it holds")
        path, members = self._member_path(name), self.members()
        for other, held in members.items():
            if (other.lower() == name.lower() or identity.public_text(held) == key) and (
                (other, identity.public_text(held)) != (name, key)
            ):
                raise FedfraudError(f"the member {other} has this name or this key; revoke it first")
        if name not in members and len(members) >= MAX_SITES:
            raise FedfraudError(f"a federation has at most {MAX_SITES} sites")
        authority = self.authority()
        certificate = authority.certify_site(name, request.public_key())
        pem = certificate.public_bytes(identity.PEM).decode()
        trusted = authority.certificate.public_bytes(identity.PEM).decode()
        Kit(address=self.settings.address, authority=trusted, certificate=pem).save_toml(kit_path)
        files.write(path, pem)
        return certificate


def _load_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError as error:
        raise FedfraudError(f"{path} is damaged") from error
