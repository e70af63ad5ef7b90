"""The Flower ClientApp: it hands each message to the gate, and the gate's answer back."""

import logging
from collections.abc import Callable

from flwr.app import ConfigRecord, Context, Error, Message
from flwr.clientapp import ClientApp

from fedfraud_client.gate import Gate, Refusal, Suspended
from fedfraud_client.site import Site
from fedfraud_common.errors import Code
from fedfraud_common.protocol import flower
from fedfraud_common.serialization import MalformedError

_STATE = "fedfraud"


def _answer(gate: Gate, message: Message) -> Message:
    try:
        parts = flower.parts_of(message)
    except MalformedError:
        parts = []  # The gate refuses it, and records that.
    reply = gate.answer(parts)
    if isinstance(reply, Refusal):
        return Message(Error(int(reply.code), reply.column), reply_to=message)
    return Message(flower.content_of([reply.body]), reply_to=message)


def client_app(find_gate: Callable[[Context], Gate]) -> ClientApp:
    """For gates that outlive a message."""
    app = ClientApp()
    app.query()(lambda message, context: _answer(find_gate(context), message))
    return app


def forgetful_client_app(open_site: Callable[[Context], Site]) -> ClientApp:
    """For Flower's own runtime, where only `context.state`, which stays in the node, outlives a message."""
    app = ClientApp()

    @app.query()
    def answer(message: Message, context: Context) -> Message:
        try:
            kept = context.state.config_records.get(_STATE, ConfigRecord()).get("job")
            context.state[_STATE] = ConfigRecord()
            gate = Gate(open_site(context), Suspended.unpack(kept) if isinstance(kept, bytes) else None)
        except Exception:  # Flower would send the exception's text to the coordinator.
            logging.getLogger("fedfraud").exception("Cannot open the site")
            return Message(Error(int(Code.BAD_SETTINGS), ""), reply_to=message)
        reply = _answer(gate, message)
        if suspended := gate.suspend():
            context.state[_STATE] = ConfigRecord({"job": suspended.pack()})
        return reply

    return app
