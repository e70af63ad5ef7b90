"""The Grid on which Flower strategies run: it turns their messages into questions for secure aggregation."""

import itertools
import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

from fedfraud_common.errors import FedfraudError
from fedfraud_common.predictors import AnyPredictor
from fedfraud_common.protocol import flower
from fedfraud_server.grids.base import PlainGrid
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run, Trained

Held = TypeVar("Held", bound=AnyPredictor)

WEIGHT = "num-examples"
_ROUND = "server-round"
_MOST_POLLS, _MOST_POLLING_SECONDS = 5, 3

logging.getLogger("flwr").setLevel(logging.WARNING)  # Its strategies narrate every round.


class SecureGrid(PlainGrid, Generic[Held]):
    """Carries a round's messages to the sites' gates as one question, so all must have the same content.

    A subclass answers `train` messages. `evaluate` messages get one reply, with the whole federation's
    validation metrics. A refusal raises: Flower would log it and go on without training.
    """

    SETTINGS: frozenset[str] = frozenset()
    """The keys of a message's configuration that sites act on."""

    def __init__(self, training: Run, initial_arrays: ArrayRecord) -> None:
        super().__init__()
        flower.allow_plain_messages()
        self.training = training
        self.initial_arrays = initial_arrays
        self.rounds = 0
        self.history: tuple[Round, ...] = ()
        self.kept: Held | None = None
        """The model that a job would keep, of those that were sent for evaluation."""
        self.kept_round = 0
        self._ids = itertools.count()
        self._replies: dict[str, Message] = {}
        self._polls: list[float] = []

    @abstractmethod
    def predictor(self, arrays: ArrayRecord) -> Held:
        """The model that the arrays stand for."""

    @abstractmethod
    def _train(
        self, arrays: ArrayRecord, config: ConfigRecord, sites: Sequence[str]
    ) -> dict[str, RecordDict]:
        """What each site replies, or one site on behalf of them all."""

    @abstractmethod
    def _evaluate(self, predictor: Held) -> Round:
        """This round's point of the training curve. It also decides what is `kept`."""

    def get_node_ids(self) -> list[int]:
        """All of the job's sites. Flower polls this for ever if a strategy wants more, so that is refused."""
        nodes = list(self.training.federation.nodes.values())
        self._polls.append(time.monotonic())
        if len(self._polls) >= _MOST_POLLS and self._polls[-1] - self._polls[0] > _MOST_POLLING_SECONDS:
            raise FedfraudError(f"the strategy waits for more than the job's {len(nodes)} sites")
        return nodes

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        self._polls.clear()
        names = self.training.federation.names
        requests = {
            names[message.metadata.dst_node_id]: flower.new_message(
                message.content,
                message.metadata.dst_node_id,
                message.metadata.message_type,
                str(next(self._ids)),
            )
            for message in messages
        }
        if requests:
            for site, content in self._answer(common_message(requests.values()), sorted(requests)).items():
                self._replies[requests[site].metadata.message_id] = Message(content, reply_to=requests[site])
        return [requests[site].metadata.message_id for site in sorted(requests)]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(each) for each in message_ids if each in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """The job's `deadline` holds, and not `timeout`: a round counts only when every site has answered."""
        return self.pull_messages(self.push_messages(messages))

    def _answer(self, message: Message, sites: Sequence[str]) -> dict[str, RecordDict]:
        content, kind = message.content, message.metadata.message_type
        if kind not in (MessageType.TRAIN, MessageType.EVALUATE) or len(content.array_records) != 1:
            raise FedfraudError("sites answer only `train` and `evaluate` messages that hold one ArrayRecord")
        (arrays,) = content.array_records.values()
        if kind == MessageType.EVALUATE:
            point = self._evaluate(self.predictor(arrays))
            self.history = (*self.history, point)
            metrics = MetricRecord(point.model_dump(exclude={"number"}, exclude_none=True) | {WEIGHT: 1})
            return {sites[0]: RecordDict({"metrics": metrics})}
        config = ConfigRecord({key: each[key] for each in content.config_records.values() for key in each})
        if unknown := sorted(config.keys() - self.SETTINGS - {_ROUND}):
            raise FedfraudError(
                f"the strategy sends the sites {', '.join(map(repr, unknown))}, which they would not act on"
            )
        self.rounds += 1
        return self._train(arrays, config, sites)

    def play_round(self, strategy: Strategy, arrays: ArrayRecord) -> ArrayRecord:
        """One turn of the loop in `Strategy.start`, so that a job can save a checkpoint between two."""
        number = self.rounds + 1
        replies = self.send_and_receive(strategy.configure_train(number, arrays, ConfigRecord(), self))
        arrays = strategy.aggregate_train(number, replies)[0] or arrays
        replies = self.send_and_receive(strategy.configure_evaluate(number, arrays, ConfigRecord(), self))
        strategy.aggregate_evaluate(number, replies)
        return arrays

    def hand_to(self, main: Callable[["SecureGrid[Held]"], object]) -> Trained:
        """The model whose arrays a researcher's function returns, or else the one that was `kept`."""
        returned = main(self)
        if isinstance(returned, ArrayRecord):
            return Trained(self.predictor(returned), self.history, self.rounds)
        if self.kept is None:
            raise FedfraudError("the strategy sent no model for evaluation, so return the arrays to keep")
        return Trained(self.kept, self.history, self.kept_round)


def common_message(messages: Iterable[Message]) -> Message:
    """One of a round's messages, which must all say the same."""
    first, *others = messages
    for other in others:
        is_alike = other.content is first.content or other.content == first.content
        if not is_alike or other.metadata.message_type != first.metadata.message_type:
            raise FedfraudError(
                "the strategy tells sites different things, and a round is one question to all"
            )
    return first


def addressed(content: RecordDict, nodes: Iterable[int], message_type: str) -> list[Message]:
    return [flower.new_message(content, node, message_type) for node in nodes]
