"""Reading what a site sent, and putting its refusals into words."""

from collections.abc import Mapping
from typing import TypeVar

from flwr.app import Message

from fedfraud_common.errors import EXPLANATIONS, Code, FedfraudError
from fedfraud_common.features.schema import Schema
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol import flower
from fedfraud_common.serialization import MalformedError, Record

Reply = TypeVar("Reply", bound=Record)


class RefusedError(FedfraudError):
    """Some sites answered with an error code, or with something that is no answer."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        sites_by_problem: dict[str, list[str]] = {}
        for site, problem in sorted(problems.items()):
            sites_by_problem.setdefault(problem, []).append(site)
        lines = [f"{', '.join(sites)}: {problem}" for problem, sites in sites_by_problem.items()]
        super().__init__("\n".join([*lines, "Details stay in each site's own log."]))
        self.problems = dict(problems)


def explain(code: int, column: str = "") -> str:
    known = Code(code) if code in EXPLANATIONS else Code.BAD_REPLY
    return EXPLANATIONS[known] + (f" (column {column[:200]!r})" if column else "")


def body_of(site: str, reply: Message) -> bytes:
    if reply.has_error():
        raise RefusedError({site: explain(reply.error.code, reply.error.reason or "")})
    try:
        (body,) = flower.parts_of(reply)
    except (MalformedError, ValueError) as error:
        raise RefusedError({site: explain(Code.BAD_REPLY)}) from error
    return body


def check_trees(site: str, trees: Trees, schema: Schema) -> None:
    try:
        trees.require_fit(schema)
    except MalformedError as error:
        raise RefusedError({site: f"sent a malformed tree ({error})"}) from error


def unpack_reply(expected: type[Reply], site: str, reply: Message | bytes) -> Reply:
    try:
        return expected.unpack(reply if isinstance(reply, bytes) else body_of(site, reply))
    except MalformedError as error:
        raise RefusedError({site: f"sent a malformed reply ({ascii(str(error))[1:-1][:200]})"}) from error
