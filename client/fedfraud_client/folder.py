"""A site's folder: its settings, its key, the roster that it trusts, its log and its models."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from pydantic import Field

from fedfraud_client.audit import AuditLog, Entry
from fedfraud_client.data.pii_screening import Verdict, screen
from fedfraud_client.data.source import Reading, SiteData
from fedfraud_client.policy import Policy
from fedfraud_client.site import Preparation
from fedfraud_common import files
from fedfraud_common.errors import Code, FedfraudError, SiteError
from fedfraud_common.model import Model
from fedfraud_common.protocol.messages import Open
from fedfraud_common.protocol.transport import Address, Kit
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.roster import Roster, SiteName
from fedfraud_common.secagg.secret import Secret
from fedfraud_common.serialization import Record

SETTINGS, KEY, REQUEST, KIT = "site.toml", "site.key", "request.pem", "kit.toml"
ROSTER, PROPOSED_ROSTER = "roster.toml", "roster.proposed.toml"
AUDIT_LOG, LOG = "audit.jsonl", "site.log"
MODELS, JOBS = "models", "jobs"

_SETTINGS_HEADING = """\
# This site's data and policy. It is read afresh for every job.
#   columns     the only columns whose names and masked sums may leave
#   keys        columns that a job may use here as its `entity` or `id`; they never leave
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
    address: Address | None = None
    """Another of the coordinator's names than the one in the kit."""
    proxy: str | None = Field(None, pattern=r"^http://([^\s/@]+@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?/?$")
    benefit_report: bool = True


class JobNote(Record):
    """What the site remembers of a job, in jobs/<job>.toml."""

    format: Literal[1] = 1
    roster: Roster
    fingerprint: str
    preparation: Preparation | None = None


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
        self.on_model: Callable[[str], None] = lambda job_id: None

    @classmethod
    def create(
        cls, path: Path, name: str, data: str, edges: str | None, chosen: Mapping[str, object]
    ) -> tuple["SiteFolder", list[Verdict]]:
        """A new site that lists every column that does not look personal, and the verdict on each."""
        if (path / SETTINGS).exists():
            raise FedfraudError(f"{path} is a site's folder already; edit its {SETTINGS}, or choose another")
        places = {
            key: str(Path(place).expanduser().absolute())
            for key, place in (("data", data), ("edges", edges))
            if place
        }
        settings = SiteSettings.from_settings({"name": name, "columns": (), **places, **chosen}, "options")
        verdicts = screen(SiteData(data, edges, settings).table)
        listed = {
            "columns": [verdict.name for verdict in verdicts if not verdict.withheld_as],
            "keys": [verdict.name for verdict in verdicts if verdict.is_key],
        }
        settings = SiteSettings.from_settings(settings.model_dump() | listed, data)
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = identity.new_key()
        request = x509.CertificateSigningRequestBuilder().subject_name(identity.subject(settings.name))
        files.write(path / KEY, identity.key_to_pem(key), private=True)
        files.write(path / REQUEST, request.sign(key, hashes.SHA256()).public_bytes(identity.PEM))
        written = settings.model_dump(exclude_none=True)
        ordered = {name: written.pop(name) for name in ("format", "name", "data")} | written
        files.write(path / SETTINGS, _SETTINGS_HEADING + tomli_w.dumps(ordered))
        return cls(path), verdicts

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

    def admit(self, roster: Roster, *, pin: bool) -> None:
        pinned = self.roster()
        if pinned is None and pin:
            roster.save_toml(self.path / ROSTER)
            self.log.info("Pinned the roster: %s", ", ".join(roster.names))
        elif pinned == roster:
            (self.path / PROPOSED_ROSTER).unlink(missing_ok=True)
        elif pinned:
            roster.save_toml(self.path / PROPOSED_ROSTER)
            raise SiteError(
                Code.ROSTER_CHANGED,
                f"the roster has changed ({'; '.join(roster.changes_from(pinned))}). "
                f"If that is right, run `fedfraud client trust {self.path}`",
            )

    def roster_stamp(self) -> int | None:
        """It changes whenever another roster is pinned."""
        return (self.path / ROSTER).stat().st_mtime_ns if (self.path / ROSTER).exists() else None

    def proposed_changes(self) -> list[str]:
        proposed, pinned = self.roster(PROPOSED_ROSTER), self.roster()
        return proposed.changes_from(pinned) if proposed and pinned else []

    def trust(self) -> list[str]:
        """Accept the roster that the coordinator last showed, and say what that changes."""
        if changes := self.proposed_changes():
            (self.path / PROPOSED_ROSTER).replace(self.path / ROSTER)
        return changes

    def seed(self, context: bytes) -> Secret:
        return Secret(digest(b"fedfraud seed", identity.key_to_pem(self.key))).derive("job", context)

    def noise_share(self, roster: Roster) -> float:
        return 1 / len(roster.keys)

    def record(self, entry: Entry) -> None:
        self.audit.append(entry)

    def job_note(self, job_id: str) -> JobNote | None:
        path = self.path / JOBS / f"{job_id}.toml"
        return JobNote.load_toml(path) if path.exists() else None

    def confirm_data(self, opening: Open, fingerprint: str) -> None:
        note = self.job_note(opening.job_id)
        if note is None or note.roster != opening.roster:  # On a new roster a job starts afresh.
            JobNote(roster=opening.roster, fingerprint=fingerprint).save_toml(
                self.path / JOBS / f"{opening.job_id}.toml"
            )
        elif note.fingerprint != fingerprint:
            raise SiteError(Code.DATA_CHANGED, f"the data has changed since job {opening.job_id} began")

    def model_path(self, job_id: str) -> Path:
        return self.path / MODELS / f"{job_id}.fedfraud"

    def keep(self, job_id: str, model: Model, preparation: Preparation) -> None:
        model.save(self.model_path(job_id))
        self.log.info("Job %s is done; the model is %s", job_id, self.model_path(job_id))
        if preparation.kinds and (note := self.job_note(job_id)):
            note.model_copy(update={"preparation": preparation}).save_toml(
                self.path / JOBS / f"{job_id}.toml"
            )
            self.on_model(job_id)
