"""What the gate holds while a job is open: the site's rows, its secrets, and what it has heard so far.

It outlives a key epoch, so one site's reconnect costs the others new keys and nothing else.
"""

import numpy as np

from fedfraud_client.dry_run import listed_kinds, records_for
from fedfraud_client.key_epoch import Epoch
from fedfraud_client.mandate import check_kinds
from fedfraud_client.policy import Policy
from fedfraud_client.site import Site
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.training.private.workspace import PrivateWorkspace
from fedfraud_client.training.rows import Secrets
from fedfraud_client.training.workspace import Workspace
from fedfraud_common.arrays import Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.columns import column_key
from fedfraud_common.protocol.comparisons import CompareScales, PlaceScales
from fedfraud_common.protocol.layout import Layout, Sums, Terms
from fedfraud_common.protocol.messages import Link, Open, Unseal
from fedfraud_common.protocol.questions import Fact, Question, UseSchema, Vouch
from fedfraud_common.protocol.signal_sums import SignalTotal
from fedfraud_common.secagg.masking import digest
from fedfraud_common.secagg.secret import Secret
from fedfraud_common.serialization import MalformedError


class OpenJob:
    def __init__(self, site: Site, opening: Open, policy: Policy, epoch: Epoch) -> None:
        self._site = site
        self.opening = opening
        self.policy = policy
        self.epoch = epoch
        self.records = records_for(site, policy, opening.job)
        self.columns = listed_kinds(policy, self.records)
        self.facts: list[bytes] = []
        """As they came."""
        self.history = b""
        """A running digest of the columns and the facts."""
        self.asked: dict[str, tuple[int, str]] = {}
        """By tag and topic: how many different questions were asked, and the last one's digest."""
        self.spent = 0.0
        """The share of the job's `epsilon` that was used up when it was last opened."""
        self._cards: Ints | None = None
        """With `epsilon` and `entity`, each row's card: the gate's own record of what it clips together."""
        self._read: tuple[LabelledColumns, Secret] | None = None
        self._workspace: Workspace | PrivateWorkspace | None = None

    def is_continued_by(self, opening: Open) -> bool:
        """Whether `opening` only asks for new keys."""
        return opening.model_copy(update={"nonce": self.opening.nonce}) == self.opening

    def follow_policy(self) -> None:
        """Raise if site.toml has changed since the last request, and no longer allows this job."""
        if (policy := self._site.policy()) is not self.policy:
            policy.check_opening(self.opening)
            policy.check_columns(list(self._read[0].kinds) if self._read else [])
            self.policy = policy

    def link(self, link: Link) -> dict[str, str]:
        """Read the agreed columns, unless that is done, and give this site's sealed parts of the secret."""
        self.policy.check_columns(list(link.kinds))
        if self._read is None:
            job = self.opening.job
            check_kinds(job, self.columns, link.kinds)
            columns = digest(*(f"{kind} {column_key(name)}".encode() for name, kind in link.kinds.items()))
            table = LabelledColumns(self.records, job, link.kinds)
            if not self.opening.dry_run:
                self._site.confirm_data(self.opening, table.fingerprint)
            # Fresh noise on the same sums could be averaged away, so a rerun must get the same secrets.
            settings = job.model_dump_json(exclude={"deadline", "quorum"}).encode()
            members = (f"{name} {key}".encode() for name, key in sorted(self.opening.roster.keys.items()))
            # With `epsilon` the noise is fresh, and not even a member may learn that the rows have changed.
            rows = b"" if job.epsilon else table.fingerprint.encode()
            # A site adds nothing to a dry run that it must approve, so the same pad must not serve both.
            trial = self.policy.approve.encode() if self.opening.dry_run else b""
            self._read = table, self._site.seed(digest(settings, columns, rows, trial, *members))
            self.history = columns
        table, own = self._read
        if link.kinds != table.kinds:
            raise MalformedError("the columns are not those that this job began with")
        return self.epoch.link(link, own.derive("part of the sites' secret"))

    def unseal(self, unseal: Unseal) -> None:
        shared = self.epoch.unseal(unseal.letters)
        assert self._read is not None  # The epoch is linked.
        table, own = self._read
        secrets = Secrets(own, shared, leads=self._site.name == self.opening.roster.names[0])
        sites = len(self.opening.roster.keys)
        if self._workspace is None and self.opening.job.epsilon:
            self._cards = None if table.cards is None else table.cards.astype(np.int64)
            self._workspace = PrivateWorkspace(self.opening.job, sites, table, secrets)
        elif self._workspace is None:
            approved = not self.opening.dry_run or self.policy.approve == "all"
            self._workspace = Workspace(
                self._site.name, self.opening.job, sites, table, secrets, self._site.log, approved
            )
        elif secrets != self._workspace.secrets:
            raise SiteError(Code.FORGED_KEY, "the sites' secret is not the one that this job began with")

    @property
    def workspace(self) -> Workspace | PrivateWorkspace:
        if self._workspace is None:
            raise SiteError(Code.BEHIND, "the job has not begun; the coordinator will open it again")
        return self._workspace

    def learn(self, packed: bytes) -> Fact:
        if self.opening.dry_run:
            raise MalformedError("a dry run has no facts")
        fact = Fact.unpack(packed)
        history, workspace = digest(self.history, fact.meaning()), self.workspace
        if isinstance(fact, Vouch) and isinstance(workspace, Workspace):
            workspace.evidence.add(*self._vouched(fact))
        else:
            workspace.learn(fact, history)
        if isinstance(fact, SignalTotal) and workspace.signals:
            self._site.prepared(self.opening, workspace.preparation)
            self._site.keep_signals(workspace.signals, is_refresh=self.opening.job.signals_only)
        if isinstance(fact, UseSchema) or workspace.final is not None:
            self._site.prepared(self.opening, workspace.preparation)
        self.facts.append(packed)
        self.history = history
        return fact

    def _vouching_key(self, meaning: bytes) -> Secret:
        return self.workspace.secrets.shared.derive("vouching", digest(self.history, meaning))

    def _vouched(self, fact: Vouch) -> tuple[Question, Sums]:
        question, scope = Question.unpack(fact.question.tobytes()), self.workspace.scope
        layout = question.layout(scope)
        if not layout.is_true(fact.total, self._vouching_key(question.meaning())):
            raise MalformedError(f"that is not the total of {type(question).__name__}")
        return question, layout.decode(fact.total, scope.sites)

    def count(self, question: Question, meaning: bytes) -> None:
        """Refuse a question of a kind that has been asked as often as the job needs. A repeat is free."""
        if self.opening.dry_run and not isinstance(question, PlaceScales | CompareScales):
            raise MalformedError(f"a dry run has no {type(question).__name__}")
        this, most = digest(self.history, meaning).hex(), question.most_asked(self.workspace.scope)
        for topic in question.topics():
            key = f"{question.tag} {topic}"
            times, last = self.asked.get(key, (0, ""))
            self.asked[key] = times + (this != last), this
            if self.asked[key][0] > most:
                raise SiteError(Code.STEP_REUSED, f"the job has no need of another {type(question).__name__}")

    def private_words(self, question: Question, workspace: PrivateWorkspace) -> Ints:
        from fedfraud_client.privacy.mechanism import private_words

        if self.opening.dry_run:
            raise MalformedError("the dry run of a private job has no questions")
        return private_words(
            self.opening, question, workspace, self._cards, self._site.ledger, self.policy.budget
        )

    def noisy_words(self, layout: Layout, terms: Terms, meaning: bytes) -> Ints:
        """The answer with this site's share of the noise. The same question gets the same noise."""
        secrets, share, noise = self.workspace.secrets, self._site.noise_share(self.opening.roster), None
        if layout.noisy_size and share:  # With the sites' secret, it all changes if any site's rows do.
            source = secrets.own.derive("noise", digest(secrets.shared.key, self.history, meaning))
            noise = source.normal(layout.noisy_size, share**0.5)
        words = layout.encode(terms, noise)
        if layout.vouched:
            words[-2:-1] = layout.code(words, self._vouching_key(meaning), padded=secrets.leads)
        return words
