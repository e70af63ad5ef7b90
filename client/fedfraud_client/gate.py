"""The one place where anything leaves a site.

Every request comes in through `Gate.answer`, and what that returns is all that goes out:

    an introduction  the site's name and public key, and whether it trusts the roster
    an offer         the listed columns' names and kinds, whether there are edges, and a signed public key
    findings         those columns again, and error codes
    a masked sum     int64s that mean nothing until a whole cohort's are added up
    nothing          an acknowledgement
    an error         a fixed code, and perhaps the name of a listed column

Local trees and unmasked updates go out only if the policy allows them by name. A reply is in the audit
log before it is returned.
"""

import hashlib
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

import numpy as np

from fedfraud_client.audit import Entry
from fedfraud_client.dry_run import inspect, listed_kinds
from fedfraud_client.key_epoch import Epoch
from fedfraud_client.policy import Policy
from fedfraud_client.site import Site
from fedfraud_client.training.workspace import Workspace
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.protocol.messages import (
    Close,
    Findings,
    Greet,
    Inspect,
    Introduction,
    Link,
    Offer,
    Open,
    Request,
    Step,
)
from fedfraud_common.protocol.questions import (
    Fact,
    LocalTrees,
    LocalUpdate,
    Question,
    TrainLocally,
    UseColumns,
)
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import digest
from fedfraud_common.serialization import BytesField, MalformedError, Record


@dataclass(frozen=True)
class Reply:
    kind: Literal[
        "introduction", "offer", "findings", "masked sum", "local trees", "unmasked update", "nothing"
    ]
    body: bytes = b""


@dataclass(frozen=True)
class Refusal:
    code: Code
    column: str = ""


class Suspended(Record, tag="suspended"):
    """An open job between two messages, on a runtime that starts a new process for each."""

    secret: str
    last_step: int
    heard: tuple[BytesField, ...]


@dataclass
class _Job:
    opening: Open
    policy: Policy
    epoch: Epoch
    workspace: Workspace
    heard: list[bytes]
    """The opening, the link and the facts, as they came."""
    facts: bytes = b""
    """A running digest of the facts."""


@dataclass
class _Request:
    """A request's packed parts, their digests, and as many of them as could be unpacked."""

    parts: Sequence[bytes]
    digests: list[bytes]
    records: list[Record] = field(default_factory=list)


class Gate:
    def __init__(self, site: Site, suspended: Suspended | None = None) -> None:
        self._site = site
        self._suspended = suspended
        self._job: _Job | None = None
        self._job_id: str | None = None
        self._policy = Policy(columns=())
        self._lock = threading.Lock()

    @property
    def is_idle(self) -> bool:
        return self._job is None and not self._lock.locked()

    def answer(self, parts: Sequence[bytes]) -> Reply | Refusal:
        request = _Request(parts, [digest(part) for part in parts])
        with self._lock:
            reply: Reply | Refusal
            try:
                reply = self._serve(request)
            except Exception as error:  # Library messages quote rows, so no exception's text may leave.
                reply = self._refuse(error)
            try:
                self._record(request, reply)
            except Exception as error:
                reply = self._refuse(error)
            return reply

    def _refuse(self, error: Exception) -> Refusal:
        self._job = None  # A job that was refused once goes on only from a new opening, with new keys.
        if isinstance(error, MalformedError):
            error = SiteError(Code.BAD_MESSAGE, f"malformed request: {error!a}")
        if isinstance(error, SiteError):
            self._site.log.log(
                logging.INFO if error.code is Code.BEHIND else logging.ERROR, "Refused: %s", error
            )
            return self._disclosed(error)
        self._site.log.error("Unexpected failure", exc_info=error)
        return Refusal(Code.FILE_SYSTEM if isinstance(error, OSError) else Code.INTERNAL)

    def _disclosed(self, error: SiteError) -> Refusal:
        return Refusal(error.code, self._policy.listed(error.column) or "")

    def _serve(self, request: _Request) -> Reply:
        if not request.parts:
            raise MalformedError("it is empty")
        head = Request.unpack(request.parts[0])
        request.records.append(head)
        match head:
            case Greet():
                return self._greet(head)
            case Inspect():
                return self._inspect(head)
            case Open():
                return self._open(head, request.parts[0])
            case Link():
                self._current().epoch.link(head)
                self._current().heard.append(request.parts[0])
            case Step():
                return self._step(head, request)
            case Close():
                self._hear_facts(request, slice(1, None))
                self._close(head)
            case _:
                raise MalformedError("it is of no known kind")
        return Reply("nothing")

    def _greet(self, greeting: Greet) -> Reply:
        site, trusts = self._site, True
        try:
            if greeting.roster:
                site.admit(greeting.roster, pin=False)
        except SiteError as error:
            site.log.warning("No job can run: %s", error)
            trusts = False
        return Reply(
            "introduction",
            Introduction(name=site.name, key=identity.public_text(site.key), trusts=trusts).pack(),
        )

    def _inspect(self, request: Inspect) -> Reply:
        self._policy = self._site.policy()
        columns, problems = inspect(self._site, self._policy, request.job, request.roster)
        for problem in problems:
            self._site.log.warning("Dry run: %s", problem)
        disclosed = tuple((refusal.code, refusal.column) for refusal in map(self._disclosed, problems))
        return Reply("findings", Findings(columns=columns, problems=disclosed).pack())

    def _open(self, opening: Open, packed: bytes) -> Reply:
        self._site.log.info(
            "Job %s: %s with %d sites", opening.job_id, opening.job.model, len(opening.roster.keys)
        )
        self._job = job = self._admit(opening, packed, None)
        records = job.workspace.records
        offer = Offer(
            columns=listed_kinds(job.policy, records), has_edges=records.has_edges, key=job.epoch.key
        )
        return Reply("offer", offer.pack())

    def _admit(self, opening: Open, packed: bytes, suspended: Suspended | None) -> _Job:
        site, roster = self._site, opening.roster
        self._job, self._suspended, self._job_id = None, None, opening.job_id
        self._policy = policy = site.policy()
        policy.check_job(opening.job)
        policy.check_size(len(roster.keys))
        if roster.keys.get(site.name) != identity.public_text(site.key):
            raise SiteError(Code.FORGED_KEY, "the roster does not hold this site's own key")
        site.admit(roster, pin=True)
        exported = (suspended.secret, suspended.last_step) if suspended else None
        epoch = Epoch(site.name, site.key, roster, digest(packed), exported)
        workspace = Workspace(site.name, opening.job, len(roster.keys), site.records(), site.log)
        return _Job(opening, policy, epoch, workspace, [packed])

    def _current(self) -> _Job:
        if self._job is None and (suspended := self._suspended):
            opening, *rest = (part.tobytes() for part in suspended.heard)
            self._job = job = self._admit(Open.unpack(opening), opening, suspended)
            for part in rest:
                if isinstance(record := Record.unpack(part), Link):
                    job.epoch.link(record)
                    job.heard.append(part)
                else:
                    self._learn(job, part, digest(part))
        if self._job is None:
            raise SiteError(Code.BEHIND, "no job is open; the coordinator will open it again")
        return self._job

    def suspend(self) -> Suspended | None:
        if self._job is None:
            return None
        secret, last_step = self._job.epoch.export()
        return Suspended(
            secret=secret,
            last_step=last_step,
            heard=tuple(np.frombuffer(part, np.uint8) for part in self._job.heard),
        )

    def _learn(self, job: _Job, part: bytes, part_digest: bytes) -> Fact:
        fact = Fact.unpack(part)
        if isinstance(fact, UseColumns):
            job.policy.check_columns(list(fact.kinds))
        job.workspace.learn(fact)
        if isinstance(fact, UseColumns):
            self._site.confirm_data(job.opening, job.workspace.fingerprint)
        job.heard.append(part)
        job.facts = digest(job.facts, part_digest)
        return fact

    def _hear_facts(self, request: _Request, places: slice) -> None:
        for part, part_digest in zip(request.parts[places], request.digests[places], strict=True):
            request.records.append(self._learn(self._current(), part, part_digest))

    def _step(self, step: Step, request: _Request) -> Reply:
        job = self._current()
        masks = job.epoch.use_step(step.number)
        cohort = job.opening.roster.names if step.cohort is None else step.cohort
        if step.cohort is not None:
            job.policy.check_cohort(cohort, job.opening.job, job.opening.roster)
        if self._site.name not in cohort or len(request.parts) < 2:
            raise MalformedError("a step needs a question, and this site in its cohort")

        self._hear_facts(request, slice(1, -1))
        request.records.append(question := Question.unpack(request.parts[-1]))
        if step.cohort is not None and not isinstance(question, TrainLocally):
            raise SiteError(Code.COHORT_CUTS_GROUP, "only training may be asked of part of the roster")
        answer = job.workspace.answer(question)
        if isinstance(answer, LocalTrees):
            job.policy.require("local-trees")
            return Reply("local trees", answer.pack())
        if isinstance(answer, LocalUpdate):
            job.policy.require("unmasked-updates")
            return Reply("unmasked update", answer.pack())

        # Masks cancel only among sites that heard the same step, cohort, facts and question.
        occasion = digest(request.digests[0], job.facts, request.digests[-1])
        return Reply("masked sum", masks.hide(answer, cohort, occasion))

    def _close(self, close: Close) -> None:
        if close.model is None:
            self._site.log.info("Job %s ended without a model", self._job_id)
        else:
            job = self._current()
            self._site.keep(job.opening.job_id, close.model, job.workspace.preparation)
        self._job = self._suspended = None

    def _record(self, request: _Request, reply: Reply | Refusal) -> None:
        head = request.records[0] if request.records else None
        step = head if isinstance(head, Step) else None
        everyone = self._job.opening.roster.keys if self._job else ()
        body = reply.body if isinstance(reply, Reply) else reply.column.encode()
        self._site.record(
            Entry(
                time=datetime.now(UTC).isoformat(timespec="milliseconds"),
                job=None if isinstance(head, Greet | Inspect) else self._job_id,
                asked=tuple(dict.fromkeys(type(record).__name__ for record in request.records)),
                step=step.number if step else None,
                cohort=len(step.cohort or everyone) if step else None,
                request_digest=digest(*request.digests).hex(),
                reply=reply.kind if isinstance(reply, Reply) else f"error {reply.code.name}",
                reply_bytes=len(body),
                reply_sha256=hashlib.sha256(body).hexdigest(),
            )
        )
