"""A site's working memory for one job. It hears facts, and computes the vectors that the gate masks.

It is a cache: the site's data and the coordinator's facts are enough to build it again. A job has two
stages: before the features are agreed it counts values, and afterwards it trains.
"""

import logging
from dataclasses import replace

import numpy as np

from fedfraud_client.site import Preparation, model_digest
from fedfraud_client.training import measures
from fedfraud_client.training.evidence import Evidence
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_client.training.rows import Material, Secrets
from fedfraud_client.training.scale_check import ScaleCheck, warn_of_other_spellings
from fedfraud_client.training.signal_exchange import SignalExchange
from fedfraud_client.training.trainers import trainer_for
from fedfraud_client.training.trainers.base import Answer, Trainer
from fedfraud_client.training.value_counts import ValueCounts
from fedfraud_common.features.signals import SignalTable, as_date
from fedfraud_common.job import AnyJob
from fedfraud_common.predictors.base import Predictor
from fedfraud_common.protocol.bins import CountBins
from fedfraud_common.protocol.category_votes import CountCategories, UseCategories, VoteOnCategories
from fedfraud_common.protocol.comparisons import CompareScales, PlaceScales
from fedfraud_common.protocol.layout import Scope
from fedfraud_common.protocol.questions import (
    EARLY_END_DAYS,
    CountCells,
    CountEarlyEnds,
    CountEdges,
    CountHolders,
    CountRows,
    CountScores,
    Fact,
    Question,
    SplitRows,
    SumEffects,
    UseSchema,
)
from fedfraud_common.protocol.signal_sums import ConfirmSignals, CountSignals, SignalTotal, SumSignals
from fedfraud_common.serialization import MalformedError


class Workspace:
    def __init__(
        self,
        site: str,
        job: AnyJob,
        sites: int,
        table: LabelledColumns,
        secrets: Secrets,
        log: logging.Logger,
        approved: bool = True,
    ) -> None:
        """A site that has yet to approve the job adds nothing of its own to a dry run's sums."""
        self._site = site
        self._job = job
        self._log = log
        self.secrets = secrets
        self.scope = Scope(job, sites)
        self._salt = secrets.own.derive("split").salt
        self.preparation = Preparation(kinds=table.kinds, salt=f"{self._salt:x}")
        self.evidence = Evidence(SplitRows())
        self._table = table
        self._scales = ScaleCheck(table, secrets, log, approved)
        self._exchange = SignalExchange(table.frauds, secrets) if table.frauds else None
        self._stage: ValueCounts | Trainer | None = None
        """It stays None in a job that only shares signals."""
        if not job.signals_only:
            self._stage = ValueCounts(table, secrets, sites)

    @property
    def signals(self) -> SignalTable | None:
        """The members' table, once it has been summed."""
        return self._exchange.table if self._exchange else None

    @property
    def final(self) -> Predictor | None:
        """The job's predictor, once training has ended."""
        return self._stage.final if isinstance(self._stage, Trainer) else None

    def learn(self, fact: Fact, history: bytes) -> None:
        """`history` is a digest of all that the site has been told, with this fact."""
        match self._stage, fact:
            case ValueCounts() | None, SignalTotal() if self._exchange:
                self._exchange.learn(fact)
                if self.signals and not self._job.signals_only:
                    self._table.use_signals(self.signals)
            case ValueCounts(), SplitRows():
                self._table.split(fact, self._salt)
                self.evidence = self.evidence if fact == self.evidence.split else Evidence(fact)
                self.preparation = self.preparation.model_copy(update={"split": fact})
            case ValueCounts() as counts, UseCategories():
                counts.use_categories(fact)
            case ValueCounts(), UseSchema():
                self.evidence.require_for(fact, self.scope.sites)
                self.scope = replace(self.scope, schema=fact.agreed)
                self._stage = trainer_for(self._job, self._material(fact, history))
            case Trainer(final=None) as trainer, _:
                trainer.learn(fact)
                if (final := self.final) is not None:
                    trained = model_digest(self.scope.agreed, final)
                    self.preparation = self.preparation.model_copy(update={"model": trained})
            case _:
                raise MalformedError(f"{type(fact).__name__} is out of turn")

    def _material(self, fact: UseSchema, history: bytes) -> Material:
        training, validation, nodes = self._table.encode(fact.agreed, self.secrets.own.derive("rows").salt)
        material = Material(
            site=self._site,
            sites=self.scope.sites,
            schema=fact.agreed,
            training=training,
            validation=validation,
            nodes=nodes,
            seed=self._job.seed,
            # Or two runs with different bins would shuffle alike, and their difference would name a column.
            secrets=replace(self.secrets, shared=self.secrets.shared.derive("training", history)),
            federation_rows=fact.rows,
            federation_frauds=fact.frauds,
            log=self._log,
        )
        warn_of_other_spellings(material)
        return material

    def _ends_early(self, needed: int) -> bool:
        if (last := self._table.last_day) is None or last >= needed - EARLY_END_DAYS:
            return False
        self._log.warning(
            "This site's rows end on %s, %d days before the job's", as_date(last), needed - last
        )
        return True

    def answer(self, question: Question) -> Answer:
        judged = "validation" if self.evidence.split.validates else "training"
        match self._stage, question:
            case _, CountSignals() | SumSignals() | ConfirmSignals() if self._exchange:
                return self._exchange.answer(question)
            case ValueCounts(), PlaceScales():
                return self._scales.place(question)
            case ValueCounts(), CompareScales():
                return self._scales.compare(question, self.scope.sites)
            case ValueCounts(), CountRows():
                return {"rows": self._table.count_rows()}
            case ValueCounts(), CountHolders():
                return {"sites": self._table.count_holders()}
            case ValueCounts(), CountEarlyEnds():
                return {"sites": np.array(self._ends_early(question.day), np.int64)}
            case ValueCounts(), CountEdges():
                return {"graph": self._table.count_edges()}
            case ValueCounts() as counts, CountCells():
                return {"cards": counts.count_cells(question)}
            case ValueCounts() as counts, VoteOnCategories():
                return {"ballots": counts.vote(question)}
            case ValueCounts() as counts, CountCategories():
                return {"cards": counts.count_categories()}
            case ValueCounts() as counts, CountBins():
                return counts.count_bins(question.proposed, self._log)
            case Trainer() as trainer, CountScores() if question.rows == judged:
                return measures.count_final_scores(trainer, question.rows)
            case Trainer() as trainer, SumEffects() if question.rows == judged:
                return measures.sum_effects(trainer, question.rows, self._job.validation)
            case Trainer(final=None) as trainer, _:
                return trainer.answer(question)
        raise MalformedError(f"{type(question).__name__} is out of turn")
