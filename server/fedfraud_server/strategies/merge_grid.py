"""The Grid of the two merges, whose `train` replies are each site's own trees."""

from collections.abc import Sequence

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import MergeJob
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol.layout import Sums
from fedfraud_common.protocol.questions import ErrorProducts, GrowLocalTrees, LeafErrors, LocalTrees
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run
from fedfraud_server.secagg.replies import RefusedError, check_trees
from fedfraud_server.strategies.secure_grid import SecureGrid

TREES_A_SITE = "trees"
_ARRAYS = ("bounds", "feature", "left", "right_bins", "value")


def arrays_of(trees: Trees | None) -> ArrayRecord:
    return ArrayRecord({name: Array(getattr(trees, name)) for name in _ARRAYS} if trees else {})


class MergeGrid(SecureGrid[Trees]):
    SETTINGS = frozenset({TREES_A_SITE})

    def __init__(self, job: MergeJob, training: Run) -> None:
        super().__init__(training, ArrayRecord())
        self.job = job

    def predictor(self, arrays: ArrayRecord) -> Trees:
        if arrays.keys() != set(_ARRAYS):
            raise FedfraudError("the arrays are not those of a tree model")
        return Trees(leaves="probabilities", **{name: np.array(arrays[name].numpy()) for name in _ARRAYS})

    def errors(self, kind: type[ErrorProducts | LeafErrors], trees: Trees) -> Sums:
        """The trees' errors on the federation's rows, by secure aggregation."""
        return self.training.federation.sum(kind(trees=trees, rows=self.training.judging_rows))

    def _train(
        self, arrays: ArrayRecord, config: ConfigRecord, sites: Sequence[str]
    ) -> dict[str, RecordDict]:
        if TREES_A_SITE not in config:
            raise FedfraudError(f"{self.job.model} needs a MergeStrategy: trees cannot be averaged")
        question = GrowLocalTrees.model_validate({"round": self.rounds, "count": config[TREES_A_SITE]})
        local = self.training.federation.gather(question, LocalTrees, sites)
        for site, reply in local.items():
            if reply.trees:
                self._check(site, reply.trees, question.count)
        return {site: RecordDict({"arrays": arrays_of(reply.trees)}) for site, reply in local.items()}

    def _check(self, site: str, trees: Trees, count: int) -> None:
        check_trees(site, trees, self.training.schema)
        if trees.leaves != "probabilities" or len(trees) != count or trees.depths.max() > self.job.depth:
            raise RefusedError({site: "sent other trees than it was asked for"})

    def _evaluate(self, predictor: Trees) -> Round:
        self.kept, self.kept_round = predictor, self.rounds
        return self.training.validate(predictor, self.rounds)
