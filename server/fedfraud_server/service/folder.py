"""The coordinator's folder: its settings, its keys and its members."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.contract import Contract
from fedfraud_common.limits import MAX_SITES
from fedfraud_common.model import MODEL_FILE, Model
from fedfraud_common.protocol.transport import Address, Agreed, Kit, split_address
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.roster import SITE_NAME, Roster
from fedfraud_common.serialization import Record
from fedfraud_server.service.certificate_authority import AUTHORITY_NAME, Authority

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
    names: tuple[str, ...] = ()
    """Other host names or addresses by which sites may reach it."""


class CoordinatorFolder:
    def __init__(self, path: Path) -> None:
        if not (path / SETTINGS).is_file():
            raise FedfraudError(f"{path} is not a coordinator's folder; make one with `fedfraud server init`")
        self.path = path
        self.settings = CoordinatorSettings.load_toml(path / SETTINGS)

    @classmethod
    def create(
        cls, path: Path, address: str, listen: str | None = None, names: Sequence[str] = ()
    ) -> "CoordinatorFolder":
        """Keys that are there already are kept, so a lost server.toml costs no member anything."""
        if (path / SETTINGS).exists():
            raise FedfraudError(f"{path} is a coordinator's folder already")
        host, port = split_address(address)
        settings = CoordinatorSettings(
            address=address,
            listen=listen or (address if host in _LOOPBACK else f"[::]:{port}"),
            names=tuple(names),
        )
        _refuse_foreign_files(path)
        files.make_folder(path.parent)
        files.make_folder(path, private=True)
        if not (path / AUTHORITY).exists():
            authority = Authority.create(identity.kept_key(path / AUTHORITY_KEY))
            files.write(path / AUTHORITY, authority.certificate.public_bytes(identity.PEM))
        _certify_coordinator(path, _load_authority(path), settings)
        return cls(path)

    def renew_own(self, names: Sequence[str] = ()) -> None:
        """A new certificate for the same key, which also holds `names`."""
        self.settings = self.settings.model_copy(
            update={"names": tuple(dict.fromkeys([*self.settings.names, *names]))}
        )
        _certify_coordinator(self.path, self.authority(), self.settings)

    def certificate(self) -> x509.Certificate:
        return _load_certificate(self.path / CERTIFICATE)

    def authority(self) -> Authority:
        return _load_authority(self.path)

    def fingerprint(self) -> str:
        """The authority's, which `client join` shows."""
        return identity.fingerprint_of(_load_certificate(self.path / AUTHORITY))

    def tls_files(self) -> tuple[bytes, bytes, bytes]:
        key, certificate, authority = (
            (self.path / name).read_bytes() for name in (KEY, CERTIFICATE, AUTHORITY)
        )
        return key, certificate, authority

    def members(self) -> dict[str, x509.Certificate]:
        return {path.stem: _load_certificate(path) for path in sorted((self.path / MEMBERS).glob("*.pem"))}

    def current_roster(self) -> Roster | None:
        keys = {name: identity.public_text(certificate) for name, certificate in self.members().items()}
        return Roster.from_settings({"keys": keys}, str(self.path / MEMBERS)) if keys else None

    def roster(self) -> Roster:
        if roster := self.current_roster():
            return roster
        raise FedfraudError("no site is approved yet; see `fedfraud server approve`")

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
        members = self.members()
        for other, held in members.items():
            if (other.lower() == name.lower() or identity.public_text(held) == key) and (
                (other, identity.public_text(held)) != (name, key)
            ):
                raise FedfraudError(f"the member {other} has this name or this key; revoke it first")
        if name not in members and len(members) >= MAX_SITES:
            raise FedfraudError(f"a federation has at most {MAX_SITES} sites")
        return self._issue(name, request.public_key(), kit_path)

    def _member(self, name: str) -> Path:
        if not (path := self._member_path(name)).exists():
            raise FedfraudError(
                f"{name} is not a member; the members are {', '.join(self.members()) or 'none'}"
            )
        return path

    def renew(self, name: str, kit_path: Path) -> x509.Certificate:
        """A new certificate for the member's same key, so that no other site has anything to trust anew."""
        return self._issue(name, _load_certificate(self._member(name)).public_key(), kit_path)

    def revoke(self, name: str) -> None:
        self._member(name).unlink()

    def _issue(self, name: str, key: CertificatePublicKeyTypes, kit_path: Path) -> x509.Certificate:
        authority, path = self.authority(), self._member_path(name)
        certificate = authority.certify_site(name, key)
        pem = certificate.public_bytes(identity.PEM).decode()
        trusted = authority.certificate.public_bytes(identity.PEM).decode()
        kit = Kit(address=self.settings.address, authority=trusted, certificate=pem, agreed=self._agreed())
        kit.save_toml(kit_path)
        files.write(path, pem)
        return certificate

    def _agreed(self) -> Agreed | None:
        """From the latest model. A job's id starts with its date."""
        if not (latest := max(self.path.glob(f"jobs/*/{MODEL_FILE}"), default=None)):
            return None
        model = Model.load(latest)
        job, recipe = model.job, model.recipe
        keys = dict.fromkeys(filter(None, (job.entity, *(recipe.signals if recipe else ()))), "key")
        kinds = {name: kind.value for name, kind in model.given_kinds.items()} | model.contract.kinds | keys
        return Agreed(
            label=job.label, contract=Contract.model_validate(model.contract.model_dump() | {"kinds": kinds})
        )


def _certify_coordinator(path: Path, authority: Authority, settings: CoordinatorSettings) -> None:
    for name in settings.names:
        split_address(f"{name}:1")
    key = identity.kept_key(path / KEY)
    certificate = authority.certify_coordinator(
        [split_address(settings.address)[0], *settings.names], key.public_key()
    )
    files.write(path / CERTIFICATE, certificate.public_bytes(identity.PEM))
    settings.save_toml(path / SETTINGS)


def _refuse_foreign_files(path: Path) -> None:
    """Another service's files may have the same names. Ours come only after the authority's."""
    for name in (KEY, CERTIFICATE, AUTHORITY):
        if (path / name).exists() and not (path / AUTHORITY_KEY).exists():
            raise FedfraudError(f"{path} holds a {name} but no {AUTHORITY_KEY}; choose a new folder")
    for name in (AUTHORITY, CERTIFICATE):
        if (path / name).exists() and _load_certificate(path / name).issuer != identity.subject(
            AUTHORITY_NAME
        ):
            raise FedfraudError(f"{path / name} is not a certificate of fedfraud's; choose a new folder")


def _load_authority(path: Path) -> Authority:
    return Authority(identity.load_key(path / AUTHORITY_KEY), _load_certificate(path / AUTHORITY))


def _load_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError as error:
        raise FedfraudError(f"{path} is damaged") from error
