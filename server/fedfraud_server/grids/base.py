"""The bookkeeping that our Grids share: message ids, and replies in the order they arrive."""

import itertools
import queue
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedfraud_common.errors import FedfraudError
from fedfraud_common.protocol import flower


class InterruptedJobError(FedfraudError):
    """The job was told to stop where it is."""


class PlainGrid(Grid):
    """What Flower asks of a Grid besides carrying messages."""

    def __init__(self) -> None:
        self._run = flower.Run.create_empty(0)

    @property
    def run(self) -> flower.Run:
        return self._run

    def set_run(self, run: flower.Run) -> None:
        self._run = run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return flower.new_message(content, dst_node_id, message_type)


class QueueGrid(PlainGrid):
    """A subclass takes messages in `_dispatch`, and puts one reply to each into `_replies`."""

    def __init__(self) -> None:
        super().__init__()
        self._ids = itertools.count()
        self._replies: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._uncollected: dict[str, Message | None] = {}
        self._interrupted = False

    @abstractmethod
    def _dispatch(self, message: Message) -> None: ...

    def interrupt(self) -> None:
        """From another thread: make whoever is waiting on this Grid, or next does, raise."""
        self._interrupted = True
        self._replies.put(None)

    def _raise_if_interrupted(self) -> None:
        if self._interrupted:
            self._interrupted = False
            raise InterruptedJobError

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            message_id = str(next(self._ids))
            ids.append(message_id)
            self._uncollected[message_id] = None
            metadata = message.metadata
            self._dispatch(
                flower.new_message(message.content, metadata.dst_node_id, metadata.message_type, message_id)
            )
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return list(self._collect(set(message_ids), 0))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        awaited = set(self.push_messages(messages))
        try:
            yield from self._collect(awaited, timeout)
        finally:
            for message_id in awaited:  # Their replies are dropped if they still come.
                del self._uncollected[message_id]

    def _collect(self, awaited: set[str], timeout: float | None) -> Iterator[Message]:
        give_up = None if timeout is None else time.monotonic() + timeout
        early = [reply for message_id in awaited if (reply := self._uncollected.get(message_id))]
        while awaited:
            try:
                wait = None if give_up is None else max(0, give_up - time.monotonic())
                reply = early.pop() if early else self._replies.get(timeout=wait)
            except queue.Empty:
                return
            if reply is None:
                self._raise_if_interrupted()
                continue
            message_id = reply.metadata.reply_to_message_id
            if message_id in awaited:
                awaited.remove(message_id)
                del self._uncollected[message_id]
                yield reply
            elif message_id in self._uncollected:
                self._uncollected[message_id] = reply
