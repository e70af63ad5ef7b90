"""A Grid whose nodes are threads of this process, one at work on each core."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedfraud_common.errors import Code
from fedfraud_common.parallel import CORES
from fedfraud_server.grids.base import QueueGrid


class InProcessGrid(QueueGrid):
    def __init__(self, app: ClientApp, nodes: Iterable[int]) -> None:
        super().__init__()
        self._app = app
        self._contexts = {node: Context(0, node, {}, RecordDict(), {}) for node in nodes}
        self._pool = ThreadPoolExecutor(CORES, thread_name_prefix="fedfraud-site")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def _dispatch(self, message: Message) -> None:
        self._pool.submit(self._serve, message)

    def _serve(self, message: Message) -> None:
        try:
            reply = self._app(message, self._contexts[message.metadata.dst_node_id])
        except Exception:  # Or the caller would wait out its deadline.
            reply = Message(Error(int(Code.INTERNAL)), reply_to=message)
        self._replies.put(reply)
