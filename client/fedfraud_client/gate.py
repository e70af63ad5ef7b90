"""The one place where anything leaves a site.

Every request comes in through `Gate.answer`, and what that returns is all that goes out:

    an introduction  the site's name and public key, and whether it trusts the roster
    an offer         the listed columns' names and contract, whether there are edges, and a signed public key
    sealed parts     its part of the sites' secret, encrypted for each other site
    findings         those columns again, error codes, and the rows' last day or what `epsilon` costs
    a masked sum     int64s that mean nothing until a whole cohort's are added up
    a receipt        its signature for a finished job's model and report
    the trees        the finished model's, which every site holds alike
    sealed signals   the members' signal table, encrypted for a member that is away
    nothing          an acknowledgement
    an error         a fixed code, and perhaps the name of a listed column

Local trees and unmasked updates go out only if the policy allows them by name. A reply is in the audit
log, on disk, before it is returned. With `epsilon`, `privacy.mechanism` makes every sum.
"""

import hashlib
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

import numpy as np

from fedfraud_client import forwarding
from fedfraud_client.audit import Entry
from fedfraud_client.dry_run import inspect
from fedfraud_client.key_epoch import Epoch
from fedfraud_client.open_job import OpenJob
from fedfraud_client.policy import Policy
from fedfraud_client.site import Site
from fedfraud_client.training.private.workspace import PrivateWorkspace
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol.messages import (
    Close,
    Findings,
    Greet,
    HandOver,
    Inspect,
    Introduction,
    Link,
    Missed,
    Offer,
    Open,
    Receipt,
    Request,
    Sealed,
    Step,
    Unseal,
    receipt_statement,
)
from fedfraud_common.protocol.parcels import MissedSignals, SealSignals
from fedfraud_common.protocol.questions import LocalTrees, LocalUpdate, Question, TrainLocally
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import digest
from fedfraud_common.serialization import BytesField, MalformedError, Record


@dataclass(frozen=True)
class Reply:
    kind: Literal[
        "introduction",
        "offer",
        "sealed parts",
        "findings",
        "masked sum",
        "the trees",
        "local trees",
        "unmasked update",
        "receipt",
        "sealed signals",
        "nothing",
    ]
    body: bytes = b""
    codes: tuple[str, ...] | None = None
    """Those in the body, for the audit log."""


@dataclass(frozen=True)
class Refusal:
    code: Code
    column: str = ""


class Suspended(Record, tag="suspended"):
    """An open job between two messages, on a runtime that starts a new process for each."""

    secret: str
    last_step: int
    handshake: tuple[BytesField, ...]
    facts: tuple[BytesField, ...]
    asked: dict[str, tuple[int, str]]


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
        self._job: OpenJob | None = None
        self._job_id: str | None = None
        self._handshake: list[bytes] = []
        """The requests that set the key epoch up, as they came."""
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
        if not (isinstance(error, SiteError) and error.code is Code.BEHIND):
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
                sealed = Sealed(letters=self._current().link(head))
                self._handshake.append(request.parts[0])
                return Reply("sealed parts", sealed.pack())
            case Unseal():
                self._current().unseal(head)
                self._handshake.append(request.parts[0])
            case Step():
                return self._step(head, request)
            case HandOver():
                job = self._current()
                request.records.extend(map(job.learn, request.parts[1:]))
                trees = job.workspace.final
                if not isinstance(trees, Trees):
                    raise MalformedError("there are no finished trees to hand over")
                return Reply("the trees", trees.pack())
            case SealSignals():
                job = self._current()
                request.records.extend(map(job.learn, request.parts[1:]))
                parcel = forwarding.seal(self._site, job.opening, job.workspace.signals, head.recipient)
                return Reply("sealed signals", parcel.pack())
            case MissedSignals():
                self._job, self._job_id = None, head.parcel.job_id
                forwarding.receive(self._site, head)
            case Close():
                return self._close(head, request.digests[0], None)
            case Missed():
                return self._close(Close.unpack(request.parts[-1]), request.digests[-1], head)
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
        introduction = Introduction(name=site.name, key=identity.public_text(site.key), trusts=trusts)
        return Reply("introduction", introduction.pack())

    def _inspect(self, request: Inspect) -> Reply:
        self._policy = self._site.policy()
        columns, problems, last_day = inspect(self._site, self._policy, request.job, request.roster)
        for problem in problems:
            self._site.log.warning("Dry run: %s", problem)
        disclosed = tuple((refusal.code, refusal.column) for refusal in map(self._disclosed, problems))
        codes = tuple(f"{code.name} {column}".strip() for code, column in disclosed)
        cost = self._site.ledger.cost(request.job, self._policy.budget) if request.job.epsilon else None
        findings = Findings(columns=columns, problems=disclosed, last_day=last_day, cost=cost)
        return Reply("findings", findings.pack(), codes)

    def _open(self, opening: Open, packed: bytes) -> Reply:
        job = self._admit(opening, packed, None)
        offer = Offer(
            columns=job.columns,
            contract=job.records.contract.about(job.columns),
            has_edges=job.records.has_edges,
            key=job.epoch.key,
            facts=len(job.facts),
            spent=job.spent,
        )
        return Reply("offer", offer.pack())

    def _admit(self, opening: Open, packed: bytes, exported: tuple[str, int] | None) -> OpenJob:
        site, roster = self._site, opening.roster
        job = self._job if self._job and self._job.is_continued_by(opening) else None
        self._job, self._suspended, self._job_id, self._handshake = None, None, opening.job_id, [packed]
        self._policy = policy = site.policy()
        policy.check_opening(opening)
        if roster.keys.get(site.name) != identity.public_text(site.key):
            raise SiteError(Code.FORGED_KEY, "the roster does not hold this site's own key")
        site.admit(opening.members, pin=not opening.dry_run)
        spent = site.ledger.admit(opening.job_id, opening.job, policy.budget) if opening.job.epsilon else 0
        epoch = Epoch(site.name, site.key, roster, digest(packed), exported)
        if job is None:
            site.log.info("Job %s: %s with %d sites", opening.job_id, opening.job.model, len(roster.keys))
            job = OpenJob(site, opening, policy, epoch)
            if opening.dry_run:
                site.check_roles(opening.job, job.records)
            elif not exported:
                site.begin(opening, job.records)
        job.epoch, job.spent = epoch, spent
        self._job = job
        return job

    def _current(self) -> OpenJob:
        if self._job is None and (suspended := self._suspended):
            opening, *rest = (part.tobytes() for part in suspended.handshake)
            job = self._admit(Open.unpack(opening), opening, (suspended.secret, suspended.last_step))
            for part in rest:
                self._serve(_Request([part], []))
            for fact in suspended.facts:
                job.learn(fact.tobytes())
            job.asked.update(suspended.asked)
        if self._job is None:
            raise SiteError(Code.BEHIND, "no job is open; the coordinator will open it again")
        self._job.follow_policy()
        return self._job

    def suspend(self) -> Suspended | None:
        if (job := self._job) is None:
            return None
        secret, last_step = job.epoch.export()
        handshake, facts = (
            tuple(np.frombuffer(part, np.uint8) for part in parts) for parts in (self._handshake, job.facts)
        )
        return Suspended(
            secret=secret, last_step=last_step, handshake=handshake, facts=facts, asked=job.asked
        )

    def _step(self, step: Step, request: _Request) -> Reply:
        job = self._current()
        job.epoch.use_step(step.number)
        if step.cohort is not None:
            job.policy.check_cohort(step.cohort, job.opening.job, job.opening.roster)
        if len(request.parts) < 2 or (step.cohort is not None and self._site.name not in step.cohort):
            raise MalformedError("a step needs a question, and this site in its cohort")

        request.records.extend(map(job.learn, request.parts[1:-1]))
        question = Question.unpack(request.parts[-1])
        request.records.append(question)
        if step.cohort is not None and not isinstance(question, TrainLocally):
            raise SiteError(Code.COHORT_CUTS_GROUP, "only training may be asked of part of the roster")
        workspace, meaning = job.workspace, question.meaning()
        # Masks cancel only among sites that heard the same step, cohort, facts and question.
        occasion = digest(request.digests[0], job.history, meaning)
        if isinstance(workspace, PrivateWorkspace):
            return Reply("masked sum", job.epoch.hide(job.private_words(question, workspace), None, occasion))

        job.count(question, meaning)
        layout, answer = question.layout(workspace.scope), workspace.answer(question)
        if isinstance(answer, LocalTrees):
            job.policy.require("local-trees")
            return Reply("local trees", answer.pack())
        if isinstance(answer, LocalUpdate):
            job.policy.require("unmasked-updates")
            return Reply("unmasked update", answer.pack())
        words = job.noisy_words(layout, answer, meaning)
        return Reply("masked sum", job.epoch.hide(words, step.cohort, occasion))

    def _close(self, close: Close, result: bytes, missed: Missed | None) -> Reply:
        self._job = self._suspended = None
        if close.model is None:
            self._site.log.info("Job %s ended without a model", self._job_id)
            return Reply("nothing")
        self._job_id = close.job_id
        self._site.keep(close, result, missed)
        signature = identity.sign(self._site.key, receipt_statement(result))
        return Reply("receipt", Receipt(signature=signature).pack())

    def _record(self, request: _Request, reply: Reply | Refusal) -> None:
        head = request.records[0] if request.records else None
        step = head if isinstance(head, Step) else None
        about = head if isinstance(head, Open | Inspect) else None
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
                settings=about.job.model_dump(mode="json") if about else None,
                members=about.roster.names if about else None,
                codes=reply.codes if isinstance(reply, Reply) else None,
            )
        )
