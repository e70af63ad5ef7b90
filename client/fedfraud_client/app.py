"""The Flower ClientApp: it hands each message to the gate, and the gate's answer back."""

from collections.abc import Callable

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedfraud_client.gate import Gate, Refusal
from fedfraud_common import flower
from fedfraud_common.records import MalformedError


def client_app(find_gate: Callable[[Context], Gate]) -> ClientApp:
    app = ClientApp()

    @app.query()
    def answer(message: Message, context: Context) -> Message:
        try:
            parts = flower.parts_of(message)
        except MalformedError:
            parts = []  # The gate refuses it, and records that.
        reply = find_gate(context).answer(parts)
        if isinstance(reply, Refusal):
            return Message(Error(int(reply.code), reply.column), reply_to=message)
        return Message(flower.content_of([reply.body]), reply_to=message)

    return app
