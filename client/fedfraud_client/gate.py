"""The one place where anything leaves a site.

Every request comes in through `Gate.answer`, and what that returns is all that goes out:

    an offer       the names and kinds of the listed columns, whether there are edges, and a signed public key
    a masked sum   int64s that mean nothing until a whole cohort's are added up
    nothing        an acknowledgement
    an error       a fixed code, and perhaps the name of a listed column

Local trees and unmasked updates go out only if the policy allows them by name.
The reply is in the audit log before it is returned.
"""

import hashlib
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from fedfraud_client.audit import Entry
from fedfraud_client.epoch import Epoch
from fedfraud_client.policy import Policy
from fedfraud_client.site import Site
from fedfraud_client.workspace import Workspace
from fedfraud_common import identity
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.masking import digest
from fedfraud_common.protocol import Close, Link, Offer, Open, Request, Step
from fedfraud_common.questions import Fact, LocalTrees, LocalUpdate, Question, UseColumns
from fedfraud_common.records import MalformedError, Record


@dataclass(frozen=True)
class Reply:
    kind: Literal["offer", "masked sum", "local trees", "unmasked update", "nothing"]
    body: bytes = b""


@dataclass(frozen=True)
class Refusal:
    code: Code
    column: str = ""


@dataclass
class _Job:
    opening: Open
    policy: Policy
    epoch: Epoch
    workspace: Workspace
    facts: bytes = b""
    """A running digest of the facts heard."""


@dataclass
class _Request:
    """A request's packed parts, their digests, and as many of them as could be unpacked."""

    parts: Sequence[bytes]
    digests: list[bytes]
    records: list[Record] = field(default_factory=list)


class Gate:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._job: _Job | None = None
        self._job_id: str | None = None
        self._policy = Policy(columns=())
        self._lock = threading.Lock()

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
            error = SiteError(Code.BAD_MESSAGE, f"malformed request: {error}")
        if isinstance(error, SiteError):
            self._site.log.log(
                logging.INFO if error.code is Code.BEHIND else logging.ERROR, "Refused: %s", error
            )
            return Refusal(error.code, self._policy.listed(error.column) or "")
        self._site.log.error("Unexpected failure", exc_info=error)
        return Refusal(Code.INTERNAL)

    def _serve(self, request: _Request) -> Reply:
        if not request.parts:
            raise MalformedError("it is empty")
        head = Request.unpack(request.parts[0])
        request.records.append(head)
        match head:
            case Open():
                return self._open(head, request.digests[0])
            case Link():
                self._current().epoch.link(head)
            case Step():
                return self._step(head, request)
            case Close():
                self._close(head)
        return Reply("nothing")

    def _current(self) -> _Job:
        if self._job is None:
            raise SiteError(Code.BEHIND, "no job is open; the coordinator will open it again")
        return self._job

    def _open(self, opening: Open, opening_digest: bytes) -> Reply:
        site, roster = self._site, opening.roster
        self._job, self._job_id = None, opening.job_id
        site.log.info("Job %s: %s with %d sites", opening.job_id, opening.job.model, len(roster.keys))
        self._policy = policy = site.policy()
        policy.check_job(opening.job, roster)
        if roster.keys.get(site.name) != identity.public_text(site.key):
            raise SiteError(Code.FORGED_KEY, "the roster does not hold this site's own key")
        site.admit(roster)
        records = site.records()
        columns = {name: records.kind(name) for name in policy.columns if records.find(name)}
        epoch = Epoch(site.name, site.key, roster, opening_digest)
        workspace = Workspace(site.name, opening.job, len(roster.keys), records, site.log)
        self._job = _Job(opening, policy, epoch, workspace)
        return Reply("offer", Offer(columns=columns, has_edges=records.has_edges, key=epoch.key).pack())

    def _step(self, step: Step, request: _Request) -> Reply:
        job = self._current()
        masks = job.epoch.use_step(step.number)
        cohort = job.opening.roster.names if step.cohort is None else step.cohort
        if step.cohort is not None:
            job.policy.check_cohort(cohort, job.opening.job, job.opening.roster)
        if self._site.name not in cohort or len(request.parts) < 2:
            raise MalformedError("a step needs a question, and this site in its cohort")

        for part, part_digest in zip(request.parts[1:-1], request.digests[1:-1], strict=True):
            request.records.append(fact := Fact.unpack(part))
            if isinstance(fact, UseColumns):
                job.policy.check_columns(list(fact.kinds))
            job.workspace.learn(fact)
            job.facts = digest(job.facts, part_digest)
        request.records.append(question := Question.unpack(request.parts[-1]))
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
            self._site.keep(self._current().opening.job_id, close.model)
        self._job = None

    def _record(self, request: _Request, reply: Reply | Refusal) -> None:
        head = request.records[0] if request.records else None
        step = head if isinstance(head, Step) else None
        everyone = self._job.opening.roster.keys if self._job else ()
        body = reply.body if isinstance(reply, Reply) else reply.column.encode()
        self._site.record(
            Entry(
                time=datetime.now(UTC).isoformat(timespec="milliseconds"),
                job=self._job_id,
                asked=tuple(dict.fromkeys(type(record).__name__ for record in request.records)),
                step=step.number if step else None,
                cohort=len(step.cohort or everyone) if step else None,
                request_digest=digest(*request.digests).hex(),
                reply=reply.kind if isinstance(reply, Reply) else f"error {reply.code.name}",
                reply_bytes=len(body),
                reply_sha256=hashlib.sha256(body).hexdigest(),
            )
        )
