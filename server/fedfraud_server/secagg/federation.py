"""The masked sum as algorithms see it: `tell` facts, ask for a `sum`, and know nothing of the network."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np
from flwr.serverapp import Grid

from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.job import AnyJob
from fedfraud_common.limits import MAX_MESSAGE_BYTES
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.layout import Scope, Sums
from fedfraud_common.protocol.messages import (
    Close,
    HandOver,
    Link,
    Offer,
    Open,
    Receipt,
    Request,
    Sealed,
    Step,
    Unseal,
)
from fedfraud_common.protocol.parcels import Parcel, SealSignals
from fedfraud_common.protocol.questions import Fact, Question, UseSchema, Vouch
from fedfraud_common.secagg.masking import WORD
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.runtime.outcome import Traffic
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.replies import RefusedError, Reply, body_of, check_trees, unpack_reply

Result = TypeVar("Result")

_POLL_SECONDS = 0.02
_FAREWELL_SECONDS = 2
_MOST_LOSSES = 8


class DeadlineError(FedfraudError):
    """Some sites stayed away, or silent, for the job's whole `deadline`."""

    def __init__(self, sites: Collection[str], problem: str) -> None:
        super().__init__(f"{', '.join(sorted(sites))} {problem}")
        self.sites = set(sites)


class _LostError(Exception):
    """A site has dropped out of the key epoch."""


class Federation:
    def __init__(
        self,
        grid: Grid,
        job_id: str,
        job: AnyJob,
        roster: Roster,
        progress: Progress,
        nodes: dict[str, int] | None = None,
        absent: Roster | None = None,
        dry_run: bool = False,
    ) -> None:
        self.grid = grid
        self.roster = roster
        self.nodes = nodes or {name: flower.node_id(name) for name in roster.names}
        self.names = {node: name for name, node in self.nodes.items()}
        session = secrets.token_hex(32)
        self._opening = Open(
            job_id=job_id,
            job=job,
            roster=roster,
            absent=absent,
            dry_run=dry_run,
            session=session,
            nonce=session,
        )
        self.scope = Scope(job, len(roster.keys))
        self._job = job
        self._progress = progress
        self._facts: list[bytes] = []
        self._heard: dict[str, int] = {}
        self._offers: dict[str, Offer] | None = None
        self._kinds: dict[str, Kind] | None = None
        self._linked = False
        self._step = 0
        self._trips = self._sent = self._received = 0

    @property
    def traffic(self) -> Traffic:
        return Traffic(round_trips=self._trips, bytes_to_sites=self._sent, bytes_from_sites=self._received)

    def offers(self) -> dict[str, Offer]:
        """What each site says that it has."""
        return self._persist(lambda: self._offers or {})

    def use_columns(self, kinds: dict[str, Kind]) -> None:
        """Name the columns that the sites are to read, before any fact or question."""
        self._kinds = kinds

    def tell(self, fact: Fact) -> None:
        """The fact costs no round trip: each site hears it with its next question."""
        self._facts.append(fact.pack())
        if isinstance(fact, UseSchema):
            self.scope = replace(self.scope, schema=fact.agreed)

    def sum(self, question: Question, cohort: Sequence[str] | None = None) -> Sums:
        """The total of each segment of the question's layout. The cohort is everyone unless given."""
        layout, packed = question.layout(self.scope), question.pack()

        def add_up() -> Sums:
            total = np.zeros(layout.size, np.int64)
            for name, body in self._ask(packed, cohort):
                if len(body) != total.nbytes:
                    raise RefusedError({name: "sent a sum of the wrong length"})
                total += np.frombuffer(body, WORD)
            sums = layout.decode(total, len(cohort or self.nodes))
            if layout.vouched:
                self.tell(Vouch(question=np.frombuffer(packed, np.uint8), total=total))
            return sums

        return self._persist(add_up)

    def gather(
        self, question: Question, expected: type[Reply], cohort: Sequence[str] | None = None
    ) -> dict[str, Reply]:
        """Each site's own, unmasked reply, by name. Sites refuse this unless their policy allows it."""
        packed = question.pack()
        return self._persist(
            lambda: {
                name: unpack_reply(expected, name, body) for name, body in sorted(self._ask(packed, cohort))
            }
        )

    def fetch_trees(self) -> Trees:
        """The trees that the sites have grown, from one of them. Each checks the model when it gets it."""
        site, trees = self._ask_first(HandOver(), Trees)
        check_trees(site, trees, self.scope.agreed)
        return trees

    def sealed_signals(self) -> list[Parcel]:
        """The job's signal table for each absent member, sealed by one site."""
        absent = self._opening.absent.names if self._opening.absent and self._job.signals else ()
        return [self._ask_first(SealSignals(recipient=name), Parcel)[1] for name in absent]

    def _ask_first(self, request: Request, expected: type[Reply]) -> tuple[str, Reply]:
        """The first site's name and reply, for what every site holds alike."""
        site = self.roster.names[0]

        def fetch() -> list[tuple[str, bytes]]:
            unheard, self._heard[site] = self._facts[self._heard[site] :], len(self._facts)
            return list(self._exchange({site: [request.pack(), *unheard]}, self._job.deadline))

        ((_, body),) = self._persist(fetch)
        return site, unpack_reply(expected, site, body)

    def deliver(self, close: bytes, names: Collection[str] | None = None) -> Iterator[tuple[str, Receipt]]:
        """Each site's receipt for a packed `Close`. A site that is lost meanwhile simply gets it again."""
        owed = set(self.nodes if names is None else names)
        for _ in range(_MOST_LOSSES):
            with suppress(_LostError):
                here = owed.intersection(self._present()) or self._await(owed)
                for name, body in self._exchange(dict.fromkeys(here, (close,)), self._job.deadline):
                    owed.remove(name)
                    yield name, unpack_reply(Receipt, name, body)
            if not owed:
                return
        raise DeadlineError(owed, "drops out whenever the model is handed over")

    def abandon(self) -> None:
        """Let whichever sites are listening free their memory."""
        with suppress(FedfraudError, _LostError):
            list(
                self._exchange(dict.fromkeys(self._present(), (Close(model=None).pack(),)), _FAREWELL_SECONDS)
            )

    def _persist(self, attempt: Callable[[], Result]) -> Result:
        """Try until no site is lost on the way. Each retry has new keys and a new step."""
        losses: Counter[str] = Counter()
        while True:
            try:
                if self._offers is None:
                    self._open()
                if self._offers and self._kinds and not self._linked:
                    self._link(self._offers, self._kinds)
                return attempt()
            except _LostError as lost:
                self._offers = None
                losses[str(lost)] += 1
                if losses[str(lost)] == _MOST_LOSSES:
                    raise DeadlineError(
                        [str(lost)],
                        "drops out at the same step every time: it crashes there, or its reply "
                        f"is over the limit of {MAX_MESSAGE_BYTES >> 20} MB",
                    ) from None
                self._progress.note(f"Lost {lost}; the job goes on when it is back")

    def _present(self) -> list[str]:
        return [self.names[node] for node in self.grid.get_node_ids() if node in self.names]

    def _await(self, names: set[str]) -> set[str]:
        """The same names, once all of them are connected."""
        give_up = time.monotonic() + self._job.deadline
        announced: list[str] = []
        while absent := sorted(names.difference(self._present())):
            if time.monotonic() > give_up:
                raise DeadlineError(absent, f"did not connect within {self._job.deadline:g} s")
            if absent != announced:
                announced = absent
                self._progress.note(f"Waiting for {', '.join(absent)}")
            time.sleep(_POLL_SECONDS)
        return names

    def _open(self) -> None:
        self._await(set(self.nodes))
        opening = self._opening.model_copy(update={"nonce": secrets.token_hex(32)})
        replies = self._exchange(dict.fromkeys(self.nodes, (opening.pack(),)), self._job.deadline)
        self._offers = {name: unpack_reply(Offer, name, body) for name, body in sorted(replies)}
        self._heard = {name: offer.facts for name, offer in self._offers.items()}
        self._linked = False

    def _link(self, offers: Mapping[str, Offer], kinds: dict[str, Kind]) -> None:
        """Pass the masking keys round, and then the sealed parts of the sites' secret."""
        link = Link(keys={name: offer.key for name, offer in offers.items()}, kinds=kinds)
        replies = self._exchange(dict.fromkeys(self.nodes, (link.pack(),)), self._job.deadline)
        sent = {name: unpack_reply(Sealed, name, body).letters for name, body in replies}
        requests = {
            name: [Unseal(letters={peer: sent[peer][name] for peer in sent if name in sent[peer]}).pack()]
            for name in self.nodes
        }
        list(self._exchange(requests, self._job.deadline))
        self._linked = True

    def _ask(self, question: bytes, cohort: Sequence[str] | None) -> Iterator[tuple[str, bytes]]:
        self._step += 1
        names = self.roster.names if cohort is None else tuple(sorted(cohort))
        step = Step(number=self._step, cohort=None if names == self.roster.names else names).pack()
        requests = {name: [step, *self._facts[self._heard[name] :], question] for name in names}
        self._heard.update(dict.fromkeys(names, len(self._facts)))
        return self._exchange(requests, self._job.deadline)

    def _exchange(
        self, requests: Mapping[str, Sequence[bytes]], timeout: float
    ) -> Iterator[tuple[str, bytes]]:
        """Each reply as it arrives. Refusals are gathered, so that one error names them all."""
        self._trips += 1
        self._sent += sum(len(part) for parts in requests.values() for part in parts)
        content_of = cache(flower.content_of)  # Mostly every site gets the same.
        messages = [
            flower.new_message(content_of(tuple(parts)), self.nodes[name]) for name, parts in requests.items()
        ]
        silent = set(requests)
        problems: dict[str, str] = {}
        for reply in self.grid.send_and_receive(messages, timeout=timeout):
            name = self.names[reply.metadata.src_node_id]
            code = reply.error.code if reply.has_error() else None
            if code == Code.BEHIND:
                raise _LostError(name)
            if code == Code.TOO_SLOW:  # The same as silence, whichever side's clock ran out first.
                continue
            silent.discard(name)
            try:
                body = body_of(name, reply)
            except RefusedError as refusal:
                problems |= refusal.problems
            else:
                self._received += len(body)
                yield name, body
        if problems:
            raise RefusedError(problems)
        if silent:
            raise DeadlineError(silent, f"did not answer within {timeout:g} s")
