"""The Grid of the models that sites train locally: `cnn`, `agnn` and averaged `logistic`."""

from collections.abc import Callable, Sequence

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from fedfraud_common.arrays import Array, Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AveragingJob
from fedfraud_common.predictors import Averaged
from fedfraud_common.protocol.questions import LocalUpdate, TrainLocally
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run
from fedfraud_server.secagg.replies import RefusedError
from fedfraud_server.strategies.secure_grid import WEIGHT, SecureGrid

Adjust = Callable[[Averaged, Doubles], Averaged]
"""Changes a model's settings after a round, given a row of summed tallies for each round so far."""

SECURE_AGGREGATION = "secure-aggregation"
NEUTRAL_SKILL = "neutral-skill"
_PROXIMAL = "proximal-mu"


def arrays_of(parameters: Array) -> ArrayRecord:
    return ArrayRecord([parameters.astype(np.float64)])


def choose_cohort(job: AveragingJob, roster: Roster, round_number: int) -> list[str]:
    """Whole groups, about `fraction` of them. Every group has a turn before any has a second."""
    groups = roster.groups(job.group_size)
    count = max(1, round(job.fraction * len(groups)))
    cycle, turn = divmod(round_number - 1, -(-len(groups) // count))
    order = np.random.default_rng([job.seed, cycle]).permutation(len(groups))
    chosen = order.take(range(turn * count, (turn + 1) * count), mode="wrap")
    return [name for index in chosen for name in groups[index]]


def _require_convergence(diverged: int) -> None:
    if diverged:
        raise FedfraudError(f"local training diverged at {diverged} of the sites; lower `learning_rate`")


class AveragingGrid(SecureGrid[Averaged]):
    """A `train` message with `secure-aggregation` set gets one reply, the sites' weighted mean.

    Any other gets each site's own model, which sites refuse unless they allow unmasked updates. So a
    strategy that knows nothing of this Grid is never handed a mean in place of the updates that it expects.
    """

    SETTINGS = frozenset({SECURE_AGGREGATION, NEUTRAL_SKILL, _PROXIMAL})

    def __init__(
        self, job: AveragingJob, training: Run, initial: Averaged, tallies: int, adjust: Adjust | None
    ) -> None:
        super().__init__(training, arrays_of(initial.parameters))
        self.job = job
        self.shape = initial
        """All of the model but its parameters."""
        self.tallies: Doubles = np.empty((0, tallies))
        self._adjust = adjust
        self.sites_a_round = len(choose_cohort(job, training.federation.roster, 1))
        # Validation asks every site, so it must not cost more than the rounds of a few of them.
        share = self.sites_a_round / len(training.federation.nodes)
        self._validate_every = job.validate_every or max(1, round(0.9 / share))

    @property
    def is_out_of_patience(self) -> bool:
        return 0 < self.job.patience * self._validate_every <= len(self.history) - self.kept_round

    def predictor(self, arrays: ArrayRecord) -> Averaged:
        found, expected = arrays.to_numpy_ndarrays(), self.shape.parameters
        if [array.shape for array in found] != [expected.shape]:
            raise FedfraudError(
                f"the model is one array of {expected.size:,} parameters, as `initial_arrays` is"
            )
        with np.errstate(over="ignore"):
            parameters = found[0].astype(expected.dtype)
        if not np.isfinite(parameters).all():
            raise FedfraudError("the global model diverged; lower `learning_rate`")
        return self.shape.model_copy(update={"parameters": parameters})

    def _train(
        self, arrays: ArrayRecord, config: ConfigRecord, sites: Sequence[str]
    ) -> dict[str, RecordDict]:
        federation, predictor = self.training.federation, self.predictor(arrays)
        question = TrainLocally.model_validate(
            {
                "round": self.rounds,
                "predictor": predictor,
                "neutral_skill": config.get(NEUTRAL_SKILL),
                "proximal": config.get(_PROXIMAL, 0),
                "masked": config.get(SECURE_AGGREGATION, False),
            }
        )
        if question.masked:
            total = federation.sum(question, sites)
            _require_convergence(int(total["diverged"]))
            self._note(total["tallies"])
            mean = total["change"] / (total["weight"] or 1)
            return {sites[0]: self._reply(predictor.parameters + mean, float(total["weight"]) or 1)}
        updates = federation.gather(question, LocalUpdate, sites)
        if wrong := [
            name for name, each in updates.items() if each.change.shape != predictor.parameters.shape
        ]:
            raise RefusedError(dict.fromkeys(wrong, "sent an update of the wrong shape"))
        _require_convergence(sum(update.diverged for update in updates.values()))
        self._note(np.zeros(self.tallies.shape[1]))
        return {
            name: self._reply(predictor.parameters + update.change.astype(np.float64), update.weight)
            for name, update in updates.items()
            if update.weight
        }

    def _reply(self, parameters: Array, share: float) -> RecordDict:
        weight = MetricRecord({WEIGHT: share * self.training.totals.rows})
        return RecordDict({"arrays": arrays_of(parameters), "metrics": weight})

    def _note(self, tally: Doubles) -> None:
        self.tallies = np.vstack([self.tallies, tally])
        if self._adjust:
            self.shape = self._adjust(self.shape, self.tallies)

    def _evaluate(self, predictor: Averaged) -> Round:
        is_measured = self.rounds % self._validate_every == 0 or self.rounds == self.job.rounds
        point = self.training.validate(predictor, self.rounds) if is_measured else Round(number=self.rounds)
        if all(point.merit >= earlier.merit for earlier in self.history):
            self.kept, self.kept_round = predictor, self.rounds
        return point
