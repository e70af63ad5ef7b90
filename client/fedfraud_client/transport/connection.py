"""The site's end of the gRPC stream. The site dials out, and listens on no port."""

import queue
import random
import secrets
import threading
import time
from contextlib import suppress

import grpc
from flwr.app import Context, RecordDict

from fedfraud_client.folder import SiteFolder
from fedfraud_client.gate import Gate
from fedfraud_client.transport.app import client_app
from fedfraud_client.transport.diagnostics import Route, TurnedAwayError, raise_if_final
from fedfraud_common.errors import FedfraudError
from fedfraud_common.heartbeat import Heartbeat
from fedfraud_common.protocol import flower, transport

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_SECONDS_BETWEEN_REMINDERS = 60
_WATCH_SECONDS = 0.5


class Connection:
    def __init__(self, site: SiteFolder) -> None:
        self._site = site
        self._gate = Gate(site)
        self._app = client_app(lambda context: self._gate)
        self._context = Context(0, flower.node_id(site.name), {}, RecordDict(), {})
        self._instance = secrets.token_hex(8)
        self._stopping = threading.Event()
        self._stream: grpc.Call | None = None
        self._connected = False
        self._standing_by = False
        self._last_warning = ("", 0.0)

    def run(self) -> None:
        """Answer the coordinator until stopped or turned away, dialling again whenever the line drops."""
        watcher = threading.Thread(target=self._watch, name="fedfraud-watcher")
        watcher.start()
        pause = _FIRST_PAUSE
        try:
            while not self._stopping.is_set():
                route = Route.of(self._site)
                route.check_certificate()
                if self._converse(route):
                    pause = _FIRST_PAUSE
                elif not (self._stopping.is_set() or self._standing_by):
                    self._explain(route)
                self._stopping.wait(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE)
        finally:
            self.stop()
            watcher.join()

    def stop(self) -> None:
        self._stopping.set()

    def _converse(self, route: Route) -> bool:
        """Until the stream ends. Say whether the coordinator ever let this site in."""
        replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        replaced = False
        with route.channel() as channel:
            try:
                join = channel.stream_stream(f"/{transport.SERVICE}/{transport.JOIN}")
                headers = [*route.headers, (transport.INSTANCE_HEADER, self._instance)]
                self._stream = stream = join(iter(replies.get, None), metadata=headers)
                for request in stream:
                    if request == transport.WELCOME:
                        self._site.log.info("Connected to %s", route.address)
                        self._connected, self._standing_by, self._last_warning = True, False, ("", 0.0)
                    else:
                        replies.put(flower.to_wire(self._app(flower.from_wire(request), self._context)))
            except grpc.RpcError as error:
                raise_if_final(error)
                replaced = error.code() is grpc.StatusCode.ALREADY_EXISTS
            except (FedfraudError, ValueError) as error:
                self._site.log.error("The coordinator sent something that is no request: %s", error)
            finally:
                replies.put(None)
                was_connected, self._connected = self._connected, False
        if replaced and not self._standing_by:
            # If it ended instead, its supervisor would start a newer one, and the two would take turns.
            self._site.log.warning("A newer process has connected as this site; this one stands by")
        self._standing_by = replaced
        if was_connected:
            self._site.log.info("Disconnected")
        return was_connected

    def _explain(self, route: Route) -> None:
        try:
            list(route.steps())
        except TurnedAwayError:
            raise
        except FedfraudError as error:
            last, when = self._last_warning
            if str(error) != last or time.monotonic() - when > _SECONDS_BETWEEN_REMINDERS:
                self._last_warning = (str(error), time.monotonic())
                self._site.log.warning("Cannot connect, and will try again: %s", error)

    def _watch(self) -> None:
        """Keep the heartbeat, and dial again after `client trust` or `approve`, to tell the coordinator."""
        announced = self._site.last_decision()
        with Heartbeat(self._site.path) as heartbeat:
            while not self._stopping.wait(_WATCH_SECONDS):
                with suppress(OSError):
                    if self._connected or self._standing_by:
                        heartbeat.beat()
                    else:
                        heartbeat.stop()
                if (
                    (decision := self._site.last_decision()) != announced
                    and self._gate.is_idle
                    and self._stream
                ):
                    announced = decision
                    self._stream.cancel()
        if self._stream:
            self._stream.cancel()
