"""A site's part in growing trees. It applies to its rows no tree that it has not grown itself."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from fedfraud_client.training.rows import Material
from fedfraud_client.training.smote import synthetic_frauds
from fedfraud_client.training.trainers.base import Answer, Trainer
from fedfraud_client.training.trainers.gradient_sampling import Sample, enlist
from fedfraud_client.training.trainers.grove import Grove, describe_features
from fedfraud_common.arrays import Doubles, Floats
from fedfraud_common.features import row_hashes
from fedfraud_common.job import GrownJob
from fedfraud_common.limits import MIN_ROWS
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol.candidates import (
    HASH_CELLS,
    CountHashes,
    KeepTrees,
    Plan,
    StartGrowing,
    SumCandidates,
    Verdicts,
)
from fedfraud_common.protocol.questions import Fact, Question
from fedfraud_common.serialization import MalformedError

EVERY_ROW = np.ones(1)


class GrownTrainer(Trainer, ABC):
    base = 0.0
    """What the leaves are added to."""

    def __init__(self, job: GrownJob, material: Material) -> None:
        super().__init__(material)
        real, synthetic = material.training, synthetic_frauds(material, job.smote_ratio)
        self.bins, self.labels, self.keys = material.schema.bins(real.values), real.labels, real.keys
        if len(synthetic):
            self.bins = np.hstack([self.bins, material.schema.bins(synthetic.values)])
            self.labels, self.keys = np.r_[real.labels, synthetic.labels], np.r_[real.keys, synthetic.keys]
        self.counted = np.zeros(len(self.labels), bool)
        """The rows that count towards `min_leaf`: none that is synthetic."""
        self.counted[: len(real)] = row_hashes.uniform(row_hashes.mix(real.keys, 2)) * job.min_leaf < MIN_ROWS
        self.grown: list[Trees] = []
        self.count = 0
        """How many trees those are."""
        self.grove: Grove | None = None
        self._grown_job = job
        self._plan = Plan.of(job, material.schema, material.sites)
        self._features = describe_features(material.schema, self._plan)
        self._secrets = material.secrets
        self._sampled: bool | None = None

    @abstractmethod
    def sample(self, sampled: bool) -> tuple[Sample, Doubles]:
        """The rows for the next trees, and the odds that a tree takes a row once, twice, ..."""

    @abstractmethod
    def bounded(self, values: Doubles) -> Floats:
        """The coordinator's leaf values, within the job's bounds and rounded."""

    def add(self, trees: Trees) -> None:
        self.grown.append(trees)
        self.count += len(trees)

    def learn(self, fact: Fact) -> None:
        match fact:
            case StartGrowing() if self._sampled is None:
                self._sampled = fact.sampled
                self._secrets = replace(
                    self._secrets, shared=self._secrets.shared.derive("start", fact.meaning())
                )
            case Verdicts():
                grove = self._growing()
                grove.apply(fact, self.bounded(fact.values))
                if grove.is_grown:
                    self.grove, self._secrets = None, replace(self._secrets, shared=grove.secret)
                    self.add(grove.trees())
            case KeepTrees() if fact.count <= self.count:
                self.final = Trees.join(self.grown, self.base).take(range(fact.count))
            case _:
                raise MalformedError(f"{type(fact).__name__} is out of turn, or no fact of this model")

    def answer(self, question: Question) -> Answer:
        match question:
            case CountHashes():
                cells = (self.material.training.keys % HASH_CELLS).astype(np.int64)
                return {"rows": np.bincount(cells, minlength=HASH_CELLS)}
            case SumCandidates():
                return self._growing().sum_candidates()
        raise MalformedError(f"{type(question).__name__} is out of turn, or no question of this model")

    def _growing(self) -> Grove:
        job = self._grown_job
        if self._sampled is None or self.count == job.trees:
            raise MalformedError("no trees are to grow now")
        if self.grove is None:
            sample, odds = self.sample(self._sampled)
            trees = min(job.trees_together(self.material.federation_rows), job.trees - self.count)
            members = enlist(sample.keys, self.count, trees, odds)
            self.grove = Grove(job, self._plan, self._features, sample, members, self._secrets)
        return self.grove
