"""What a running job tells the person who is waiting for it."""

from collections.abc import Callable
from typing import Literal

from fedfraud_common.serialization import Record


class Event(Record):
    kind: Literal["note", "warning", "round"]
    text: str
    done: int = 0
    total: int = 0


class Progress:
    """Passes events on, and remembers the warnings for the job's report."""

    def __init__(self, listener: Callable[[Event], None] = lambda event: None) -> None:
        self._listener = listener
        self.warnings: list[str] = []

    def note(self, text: str) -> None:
        self._listener(Event(kind="note", text=text))

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self._listener(Event(kind="warning", text=text))

    def round(self, done: int, total: int, text: str) -> None:
        self._listener(Event(kind="round", text=text, done=done, total=total))
