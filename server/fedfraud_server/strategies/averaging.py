"""Running a Flower strategy on masked sums, and keeping its best round. This replaces `Strategy.start`."""

from collections.abc import Callable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAdam, FedMedian

from fedfraud_common.arrays import Array, Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AveragingJob
from fedfraud_common.metrics.curves import skill
from fedfraud_common.predictors import Averaged
from fedfraud_common.protocol.questions import LocalUpdate, TrainLocally
from fedfraud_common.serialization import DoublesField
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run, State, Trained
from fedfraud_server.secagg.replies import RefusedError
from fedfraud_server.strategies.weighted_fedavg import (
    WEIGH_BY_PERFORMANCE,
    PerformanceWeightedFedAvg,
    choose_cohort,
    stock_strategy,
)

Adjust = Callable[[Averaged, Doubles], Averaged]
"""Changes a model's settings after a round, given a row of summed tallies for each round so far."""

_SKILL_BEFORE_ANY_ROUND = 0.5


class AveragingState(State, tag="averaging-state"):
    latest: Averaged
    smoothed: Averaged
    """A moving average of the rounds' models. It is what is validated and kept."""
    best: Averaged
    best_round: int = 0
    tallies: DoublesField
    moments: tuple[DoublesField, ...] = ()
    """FedAdam's."""


def _with(predictor: Averaged, parameters: Array) -> Averaged:
    with np.errstate(over="ignore"):
        parameters = parameters.astype(predictor.parameters.dtype)
    if not np.isfinite(parameters).all():
        raise FedfraudError("the global model diverged; lower `learning_rate`")
    return predictor.model_copy(update={"parameters": parameters})


def _reply(parameters: Array, request: Message) -> Message:
    """What Flower's strategies expect of a site."""
    content = RecordDict({"arrays": ArrayRecord([parameters]), "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=request)


class _Averaging:
    def __init__(self, job: AveragingJob, run: Run, adjust: Adjust | None) -> None:
        self._job = job
        self._run = run
        self._adjust = adjust
        # Validation asks every site, so it must not cost more than the rounds of a few of them.
        share = len(choose_cohort(job, run.federation.roster, 1)) / len(run.federation.nodes)
        self._validate_every = job.validate_every or max(1, round(0.9 / share))
        federation, wrapped = run.federation, run.strategy or stock_strategy(job)
        self._strategy = PerformanceWeightedFedAvg(job, federation.roster, federation.nodes, wrapped)

    def advance(self, state: AveragingState) -> AveragingState:
        number, strategy, latest = state.rounds + 1, self._strategy, state.latest
        adam = strategy.wrapped if isinstance(strategy.wrapped, FedAdam) else None
        if adam and state.moments:
            adam.m_t, adam.v_t = ({"0": moment} for moment in state.moments)
        arrays = ArrayRecord([latest.parameters.astype(np.float64)])
        messages = list(strategy.configure_train(number, arrays, ConfigRecord(), self._run.federation.grid))
        changes, tally = self._ask(state, messages)
        replies = [_reply(latest.parameters + change, messages[n]) for n, change in enumerate(changes)]
        aggregate, _ = strategy.aggregate_train(number, replies)
        latest = _with(latest, (aggregate or arrays).to_numpy_ndarrays()[0])
        tallies = np.vstack([state.tallies, tally])
        if self._adjust:
            latest = self._adjust(latest, tallies)

        memory = min(self._job.smoothing, 1 - 1 / number)
        smoothed = _with(latest, memory * state.smoothed.parameters + (1 - memory) * latest.parameters)
        is_measured = number % self._validate_every == 0 or number == self._job.rounds
        point = Round.of(number, self._run.validate(smoothed) if is_measured else None)
        is_best = not state.history or point.merit >= state.history[state.best_round - 1].merit
        best_round = number if is_best else state.best_round
        return AveragingState(
            history=(*state.history, point),
            finished=0 < self._job.patience * self._validate_every <= number - best_round,
            latest=latest,
            smoothed=smoothed,
            best=smoothed if is_best else state.best,
            best_round=best_round,
            tallies=tallies,
            moments=(adam.m_t["0"], adam.v_t["0"]) if adam and adam.m_t and adam.v_t else (),
        )

    def _ask(self, state: AveragingState, messages: list[Message]) -> tuple[list[Doubles], Doubles]:
        """The weighted mean change, or for a median each site's own, and the summed tallies."""
        federation, size = self._run.federation, len(state.latest.parameters)
        (config,) = messages[0].content.config_records.values()
        last_auc = next((point.roc_auc for point in reversed(state.history) if point.roc_auc), None)
        neutral = _SKILL_BEFORE_ANY_ROUND if last_auc is None else skill(last_auc)
        question = TrainLocally.model_validate(
            {
                "round": state.rounds + 1,
                "predictor": state.latest,
                "neutral_skill": neutral if config.get(WEIGH_BY_PERFORMANCE) else None,
                "proximal": config.get("proximal-mu", 0),
                "masked": self._job.strategy != "fedmedian"
                and not isinstance(self._strategy.wrapped, FedMedian),
            }
        )
        cohort = [federation.names[message.metadata.dst_node_id] for message in messages]
        if not question.masked:
            updates = federation.gather(question, LocalUpdate, cohort)
            if wrong := [name for name, update in updates.items() if update.change.shape != (size,)]:
                raise RefusedError(dict.fromkeys(wrong, "sent an update of the wrong shape"))
            changes = [update.change.astype(np.float64) for update in updates.values()]
            return changes, np.zeros(state.tallies.shape[1])
        total = federation.sum(question, cohort)
        return [total["change"] / (total["weight"] or 1)], total["tallies"]


def train_by_averaging(
    job: AveragingJob, run: Run, initial: Averaged, tallies: int = 0, adjust: Adjust | None = None
) -> Trained:
    start = AveragingState(latest=initial, smoothed=initial, best=initial, tallies=np.empty((0, tallies)))
    state = run.repeat(_Averaging(job, run, adjust).advance, run.resumed(start), job.rounds)
    return Trained(state.best, state.history, state.best_round)
