"""A site's folder: its settings, its key, the roster that it trusts, its log and its models."""

import logging
from pathlib import Path
from typing import Literal

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from fedfraud_client.audit import AuditLog, Entry
from fedfraud_client.data.source import Reading, SiteData
from fedfraud_client.policy import Policy
from fedfraud_common import files, identity
from fedfraud_common.errors import Code, FedfraudError, SiteError
from fedfraud_common.model import Model
from fedfraud_common.roster import Roster, SiteName
from fedfraud_common.transport import Kit

SETTINGS, KEY, REQUEST, KIT = "site.toml", "site.key", "request.pem", "kit.toml"
ROSTER, PROPOSED_ROSTER = "roster.toml", "roster.proposed.toml"
AUDIT_LOG, LOG, MODELS = "audit.jsonl", "site.log", "models"

_SETTINGS_HEADING = """\
# This site's data and policy. It is read afresh for every job.
#   columns     the only columns whose names and masked sums may leave
#   min_cohort  the fewest sites that a sum may cover
#   models      the models that this site will train
#   allow       what else may leave: "local-trees", "unmasked-updates"

"""


class SiteSettings(Policy, Reading):
    """site.toml."""

    format: Literal[1] = 1
    name: SiteName
    data: str
    """A file, a folder or a pattern. A relative one starts at the site's folder."""
    edges: str | None = None


class SiteFolder:
    def __init__(self, path: Path) -> None:
        if not (path / SETTINGS).is_file():
            raise FedfraudError(f"{path} is not a site's folder; make one with `fedfraud client init`")
        self.path = path
        self.name = self.policy().name
        try:
            self.key = identity.key_from_pem((path / KEY).read_bytes())
        except ValueError as error:
            raise FedfraudError(f"{path / KEY} is damaged") from error
        self.log = logging.getLogger(f"fedfraud.site.{self.name}")
        self.audit = AuditLog(path / AUDIT_LOG)

    @classmethod
    def create(cls, path: Path, settings: SiteSettings) -> "SiteFolder":
        if (path / SETTINGS).exists():
            raise FedfraudError(f"{path} is a site's folder already; edit its {SETTINGS}, or choose another")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = identity.new_key()
        request = x509.CertificateSigningRequestBuilder().subject_name(identity.subject(settings.name))
        files.write(path / KEY, identity.key_to_pem(key), private=True)
        files.write(path / REQUEST, request.sign(key, hashes.SHA256()).public_bytes(identity.PEM))
        written = settings.model_dump(exclude_none=True)
        ordered = {name: written.pop(name) for name in ("format", "name", "data")} | written
        files.write(path / SETTINGS, _SETTINGS_HEADING + tomli_w.dumps(ordered))
        return cls(path)

    def policy(self) -> SiteSettings:
        try:
            return SiteSettings.load_toml(self.path / SETTINGS)
        except FedfraudError as error:
            raise SiteError(Code.BAD_SETTINGS, str(error)) from error

    def records(self) -> SiteData:
        settings = self.policy()
        edges = self.path / Path(settings.edges).expanduser() if settings.edges else None
        return SiteData(self.path / Path(settings.data).expanduser(), edges, settings)

    def join(self, kit_path: Path) -> Kit:
        kit = Kit.load_toml(kit_path)
        try:
            certificate = x509.load_pem_x509_certificate(kit.certificate.encode())
            certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(kit.authority.encode()))
        except Exception as error:  # `cryptography` raises three unrelated types here.
            raise FedfraudError(f"{kit_path} is damaged; ask the coordinator for a new kit") from error
        holder = identity.common_name(certificate)
        if holder != self.name or identity.public_text(certificate) != identity.public_text(self.key):
            raise FedfraudError(f"{kit_path} was made for {holder!r} and another key, not for this site")
        kit.save_toml(self.path / KIT)
        return kit

    def kit(self) -> Kit:
        if not (self.path / KIT).exists():
            raise FedfraudError(f"{self.name} has not joined a coordinator; run `fedfraud client join`")
        return Kit.load_toml(self.path / KIT)

    def roster(self, name: str = ROSTER) -> Roster | None:
        return Roster.load_toml(self.path / name) if (self.path / name).exists() else None

    def admit(self, roster: Roster) -> None:
        pinned = self.roster()
        if pinned is None:
            roster.save_toml(self.path / ROSTER)
            self.log.info("Pinned the roster: %s", ", ".join(roster.names))
        elif pinned != roster:
            roster.save_toml(self.path / PROPOSED_ROSTER)
            raise SiteError(
                Code.ROSTER_CHANGED,
                f"the roster has changed ({'; '.join(roster.changes_from(pinned))}). "
                f"If that is right, run `fedfraud client trust {self.path}`",
            )

    def trust(self) -> list[str]:
        """Accept the roster that was last refused, and say what that changes."""
        proposed, pinned = self.roster(PROPOSED_ROSTER), self.roster()
        if proposed is None:
            return []
        (self.path / PROPOSED_ROSTER).replace(self.path / ROSTER)
        return proposed.changes_from(pinned or proposed)

    def record(self, entry: Entry) -> None:
        self.audit.append(entry)

    def keep(self, job_id: str, model: Model) -> None:
        path = self.path / MODELS / f"{job_id}.fedfraud"
        model.save(path)
        self.log.info("Job %s is done; the model is %s", job_id, path)
