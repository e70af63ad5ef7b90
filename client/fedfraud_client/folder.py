"""A site's folder: its settings, its key, whom it trusts, its log, and its jobs with their results."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from fedfraud_client import enrolment, mandate, results
from fedfraud_client.audit import AuditLog, Entry
from fedfraud_client.data.guessing import settle
from fedfraud_client.data.pii_screening import Verdict
from fedfraud_client.data.source import SiteData
from fedfraud_client.job_notes import JobNote, JobNotes
from fedfraud_client.mandate import Mandate
from fedfraud_client.privacy.ledger import Ledger, LedgerFile
from fedfraud_client.settings import FORMAT_VERSION, SiteSettings
from fedfraud_client.site import Preparation, Records
from fedfraud_common import files
from fedfraud_common.errors import Code, FedfraudError, SiteError
from fedfraud_common.features.columns import Labelling
from fedfraud_common.features.signals import SIGNALS_FILE, SignalTable
from fedfraud_common.job import Job
from fedfraud_common.protocol.messages import Close, Missed, Open
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.secagg.secret import Secret
from fedfraud_common.storage import DamagedError

SETTINGS, KEY, REQUEST, PINNED = "site.toml", "site.key", "request.pem", "pinned.toml"
AUDIT_LOG, LOG, JOBS, LAST_DECISION = "audit.jsonl", "site.log", "jobs", "last-decision"
LEDGER = "ledger.jsonl"

_FORMAT_LINE = re.compile(r"^[ \t\"']*format[ \t\"']*=[ \t]*1\b", re.MULTILINE)
_OWN_FILES = (
    *(SETTINGS, KEY, REQUEST, AUDIT_LOG, f"{LOG}*", enrolment.KIT, "roster*.toml"),
    *(pattern for folder in (JOBS, results.MODELS, "benefits") for pattern in (folder, f"{folder}/*")),
)
"""All that fedfraud 0.1.0 wrote. A user's own files here, such as the data, are left as they are."""


class SiteFolder:
    def __init__(self, path: Path) -> None:
        if not (path / SETTINGS).is_file():
            raise FedfraudError(f"{path} is not a site's folder; make one with `fedfraud client init`")
        self.path = path
        self.notes = JobNotes(path / JOBS)
        self.results = results.Results(path)
        self._settings: tuple[bytes, SiteSettings] | None = None
        self.name = self.policy().name
        self.key = identity.load_key(path / KEY)
        self.log = logging.getLogger(f"fedfraud.site.{self.name}")
        self.audit = AuditLog(path / AUDIT_LOG)
        self.ledger: Ledger = LedgerFile(path / LEDGER)
        self.enrolment = enrolment.Enrolment(path, self.name, self.key, self.log)
        self.on_model: Callable[[str], None] = lambda job_id: None
        if self.policy().format < FORMAT_VERSION and os.access(path, os.W_OK):
            self._migrate()

    @classmethod
    def create(
        cls, path: Path, name: str, data: str, edges: str | None, chosen: Mapping[str, object]
    ) -> tuple["SiteFolder", list[Verdict]]:
        """A new site that lists every column that does not look personal, and the verdict on each.

        A key that is there already is kept, so a site that has lost only its site.toml stays a member.
        """
        if (path / SETTINGS).exists():
            raise FedfraudError(f"{path} is a site's folder already; edit its {SETTINGS}, or choose another")
        places = {
            key: str(Path(place).expanduser().absolute())
            for key, place in (("data", data), ("edges", edges))
            if place
        }
        given = {"format": FORMAT_VERSION, "name": name, "columns": (), **places, **chosen}
        settings = SiteSettings.from_settings(given, "options")
        records = SiteData(data, edges, settings, path)
        if settings.label:
            mandate.check_label(records.table.require(settings.label), records)
        required = [name for name in (settings.label, settings.time, settings.amount) if name]
        contract, verdicts = settle(records.table, required, settings.time, settings.label)
        listed = {
            "columns": [verdict.name for verdict in verdicts if not verdict.withheld_as],
            "keys": [verdict.name for verdict in verdicts if verdict.is_key],
        }
        if settings.label and settings.positive and not (settings.negative or settings.classes):
            labelling = records.table.labelling(settings.label, Labelling(settings.positive))
            listed["negative"] = list(labelling.negative)
        settings = SiteSettings.from_settings(settings.model_dump() | contract.model_dump() | listed, data)
        _make_identity(path, settings.name)
        files.write(path / SETTINGS, settings.text(), private=True)
        _make_private(path)
        return cls(path), verdicts

    def _migrate(self) -> None:
        """From version 1: the folder becomes private and gains its latest model. Notes migrate when read."""
        try:
            _make_private(self.path)
        except PermissionError:
            self.log.warning("%s is another user's, who should make it private: chmod go= it", self.path)
        if jobs := self.results.jobs():
            self.results.make_latest(jobs[-1])
        settings = (self.path / SETTINGS).resolve()
        if os.access(settings, os.W_OK):  # Else it is managed elsewhere, and version 1 goes on being read.
            line = f"format = {FORMAT_VERSION}"
            text, found = re.subn(_FORMAT_LINE, line, settings.read_text("utf-8-sig"), count=1)
            files.write(settings, text if found else f"{line}\n{text}", private=True)

    def policy(self) -> SiteSettings:
        """The same object for as long as the file is the same."""
        content = (self.path / SETTINGS).read_bytes()
        if self._settings is None or self._settings[0] != content:
            try:
                self._settings = content, SiteSettings.load_toml(self.path / SETTINGS)
            except FedfraudError as error:
                raise SiteError(Code.BAD_SETTINGS, str(error)) from error
        return self._settings[1]

    def records(self) -> SiteData:
        settings = self.policy()
        edges = self.path / Path(settings.edges).expanduser() if settings.edges else None
        records = SiteData(self.path / Path(settings.data).expanduser(), edges, settings, self.path)
        records.own_labels = settings.own_labels
        return records

    def admit(self, roster: Roster, *, pin: bool) -> None:
        self.enrolment.admit(roster, pin=pin)

    def trust(self, fingerprint: str) -> Roster | None:
        trusted = self.enrolment.trust(fingerprint)
        self._note_decision(f"trusted the roster {fingerprint}")
        return trusted

    def approve(self, job_id: str) -> None:
        self.notes.approve(job_id)
        self._note_decision(f"approved job {job_id}")

    def _note_decision(self, text: str) -> None:
        files.write(self.path / LAST_DECISION, f"{datetime.now(UTC).isoformat()} {text}\n", private=True)

    def last_decision(self) -> str:
        """A running site watches this."""
        path = self.path / LAST_DECISION
        return path.read_text() if path.exists() else ""

    def pinned(self) -> Mandate | None:
        """What earlier jobs have pinned, unless site.toml has turned to another label since."""
        if not (self.path / PINNED).exists():
            return None
        pinned = Mandate.load_toml(self.path / PINNED)
        return pinned if pinned.has_label(self.policy().label) else None

    def check_roles(self, job: Job, records: Records) -> None:
        mandate.check_job(job, self.policy(), self.pinned(), records, self.policy().keys)

    def begin(self, opening: Open, records: Records) -> None:
        self.check_roles(opening.job, records)
        self.notes.begin(opening, needs_approval=self.policy().approve == "each")

    def confirm_data(self, opening: Open, fingerprint: str) -> None:
        self.notes.confirm_data(opening, fingerprint)

    def prepared(self, opening: Open, preparation: Preparation) -> None:
        self.notes.note_preparation(opening.job_id, preparation)
        pinned = self.pinned()
        if (wider := Mandate.of(pinned, opening.job)) != pinned:
            wider.save_toml(self.path / PINNED, private=True)
            self.log.info("Pinned for later jobs: %s", wider.model_dump(exclude_none=True))

    def seed(self, context: bytes) -> Secret:
        return Secret(digest(b"fedfraud seed", identity.key_to_pem(self.key))).derive("job", context)

    def noise_share(self, roster: Roster) -> float:
        return 1 / len(roster.keys)

    def record(self, entry: Entry) -> None:
        self.audit.append(entry)

    def keep_signals(self, table: SignalTable, *, is_refresh: bool, was_missed: bool = False) -> None:
        """A job that tries other signals out must not take the table away from the model in use."""
        path = self.path / SIGNALS_FILE
        with suppress(FileNotFoundError, DamagedError):
            if was_missed and table.made < SignalTable.load(path).made:
                return
            if not is_refresh and not all(map(table.has, SignalTable.load(path).columns)):
                self.log.warning("%s has other columns, and stays; `server signals` replaces it", path)
                return
        table.save(path)
        self.log.info("The members' frauds at %s keys and days are in %s", f"{len(table.keys):,}", path)

    def keep(self, close: Close, result: bytes, missed: Missed | None) -> None:
        job_id, model = close.job_id, close.model
        assert model is not None
        note = self.notes.get(job_id)
        if note and note.result == result.hex():
            return  # The receipt was lost on its way.
        self.notes.check_unused(job_id)
        if missed:
            self.admit(missed.roster, pin=True)
            note = JobNote(roster=results.vouching(missed, result, model.members))
        elif note is None or not note.is_closed_by(model):
            raise SiteError(Code.OTHER_MODEL, f"the model is not one of job {job_id}, as it was opened here")
        self.results.store(job_id, self.policy().as_read_here(model), close.report)
        if not missed or job_id == self.results.jobs()[-1]:
            self.results.make_latest(job_id)
        self.notes.save(job_id, note.model_copy(update={"result": result.hex()}))
        self.log.info("Job %s is done; the model is %s", job_id, self.results.model_path(job_id))
        self.log.info("The audit log's head is %s", self.audit.head)
        self.on_model(job_id)


def _make_identity(path: Path, name: str) -> None:
    if (path / REQUEST).exists() and not _is_request_of(path / KEY, path / REQUEST):
        raise FedfraudError(f"{path / REQUEST} is not a request for a {KEY} beside it; choose a new folder")
    files.make_folder(path.parent)
    files.make_folder(path, private=True)
    key = identity.kept_key(path / KEY)
    request = x509.CertificateSigningRequestBuilder().subject_name(identity.subject(name))
    files.write(path / REQUEST, request.sign(key, hashes.SHA256()).public_bytes(identity.PEM), private=True)


def _is_request_of(key: Path, request: Path) -> bool:
    try:
        requested = identity.public_text(x509.load_pem_x509_csr(request.read_bytes()))
    except ValueError:
        return False
    return key.exists() and requested == identity.public_text(identity.load_key(key))


def _make_private(path: Path) -> None:
    for own in (path, *(found for pattern in _OWN_FILES for found in path.glob(pattern))):
        if own.stat().st_uid == os.geteuid() or own == path:
            files.make_private(own)
