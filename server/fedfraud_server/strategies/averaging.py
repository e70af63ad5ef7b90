"""Running a Flower strategy on masked sums, and keeping its best round. This replaces `Strategy.start`."""

from collections.abc import Callable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedfraud_common import fixed_point
from fedfraud_common.arrays import Floats
from fedfraud_common.job import AveragingJob
from fedfraud_common.metrics import skill
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.questions import UPDATE_BITS, TrainLocally
from fedfraud_common.records import FloatsField
from fedfraud_server.outcome import Round
from fedfraud_server.run import Run, State, Trained
from fedfraud_server.strategies.weighted_fedavg import WEIGH_BY_PERFORMANCE, PerformanceWeightedFedAvg

_SKILL_BEFORE_ANY_ROUND = 0.5


class AveragingState(State):
    parameters: FloatsField
    best: FloatsField


def best_round(history: tuple[Round, ...]) -> int:
    """By validation, and the latest of equals. With few frauds, AP and ROC-AUC together are steadier."""
    return max(history, key=lambda r: ((r.average_precision or 0) + (r.roc_auc or 0), r.number)).number


def train_by_averaging(
    job: AveragingJob, run: Run, initial: Floats, predictor: Callable[[Floats], AnyPredictor]
) -> Trained:
    strategy = PerformanceWeightedFedAvg(job, run.federation.roster)
    names = {node: name for name, node in run.federation.nodes.items()}

    def advance(state: AveragingState) -> AveragingState:
        number = state.rounds + 1
        messages = list(
            strategy.configure_train(
                number, ArrayRecord([state.parameters]), ConfigRecord(), run.federation.grid
            )
        )
        config = messages[0].content.config_records[strategy.configrecord_key]
        last_auc = state.history[-1].roc_auc if state.history else None
        neutral = _SKILL_BEFORE_ANY_ROUND if last_auc is None else skill(last_auc)
        question = TrainLocally(
            round=number,
            parameters=state.parameters,
            neutral_skill=neutral if config.get(WEIGH_BY_PERFORMANCE) else None,
        )
        cohort = [names[message.metadata.dst_node_id] for message in messages]
        total = fixed_point.restore(run.federation.sum(question, 1 + len(initial), cohort), UPDATE_BITS)
        mean = (state.parameters + total[1:] / (total[0] or 1)).astype(np.float32)

        content = RecordDict(
            {
                strategy.arrayrecord_key: ArrayRecord([mean]),
                "metrics": MetricRecord({strategy.weighted_by_key: 1}),
            }
        )
        arrays, _ = strategy.aggregate_train(number, [Message(content, reply_to=messages[0])])
        parameters = arrays.to_numpy_ndarrays()[0].astype(np.float32) if arrays else state.parameters
        history = (*state.history, Round.of(number, run.validate(predictor(parameters))))
        best = parameters if best_round(history) == number else state.best
        return AveragingState(history=history, parameters=parameters, best=best)

    state = run.repeat(advance, AveragingState(parameters=initial, best=initial), job.rounds)
    return Trained(predictor(state.best), state.history, best_round(state.history))
