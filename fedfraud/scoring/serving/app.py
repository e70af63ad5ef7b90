"""The service's routes. No record, and no part of one, is ever logged."""

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import from_json
from uvicorn._types import ASGIReceiveCallable, ASGISendCallable, HTTPScope

from fedfraud.scoring.serving import openapi
from fedfraud.scoring.serving.access import Access
from fedfraud.scoring.serving.asgi import (
    SMALL_BODY_BYTES,
    TRY_AGAIN,
    BodyBudget,
    Headers,
    RejectedError,
    Reply,
    json_reply,
)
from fedfraud.scoring.serving.batching import Batcher, Scored
from fedfraud.scoring.serving.enrichment import signal_columns
from fedfraud.scoring.serving.fields import BadRecordError, JsonRecord
from fedfraud.scoring.serving.live_model import LiveModel
from fedfraud.scoring.serving.metrics import Metrics
from fedfraud.scoring.serving.stores import StoreError
from fedfraud_common.features.signals import as_date
from fedfraud_common.limits import MAX_REASONS, MAX_RECORDS

log = logging.getLogger("fedfraud.service")

_RECORDS_WITHOUT_A_THREAD = 8
_SECONDS_BETWEEN_COMPLAINTS = 10

_strict_json = partial(from_json, allow_inf_nan=False, cache_strings="keys")


class App:
    """The ASGI application."""

    def __init__(self, live: LiveModel, access: Access) -> None:
        self._live = live
        self._access = access
        self._metrics = Metrics(live)
        self._budget = BodyBudget()
        self._batcher = Batcher(self._decide)
        # Large requests take turns on one thread, so that they do not hold up single payments.
        self._bulk = ThreadPoolExecutor(1, thread_name_prefix="fedfraud-bulk")
        self._quiet_until = 0.0
        self._pages = {"/health": self._health, "/metrics": self._counts, "/openapi.json": self._description}

    async def __call__(self, scope: HTTPScope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        started, path = time.perf_counter(), scope["path"].removesuffix("/")
        try:
            reply = await self._route(scope["method"], path, dict(scope["headers"]), receive)
        except RejectedError as error:
            reply = error.reply
        except BadRecordError as error:
            field = {"field": error.field} if error.field else {}
            reply = json_reply({"error": str(error), "record": error.record} | field, 422)
        except StoreError as error:
            if started > self._quiet_until:
                log.error("Answering 503: %s", error)
                self._quiet_until = started + _SECONDS_BETWEEN_COMPLAINTS
            reply = json_reply({"error": "the cards' history is unavailable; try again"}, 503, TRY_AGAIN)
        except Exception as error:  # Its text might quote a record.
            log.error("Scoring failed with %s", type(error).__name__)
            reply = json_reply({"error": "scoring failed"}, 500)
        if path == "/score":
            self._metrics.answered(reply.status, time.perf_counter() - started)
        await reply.send(send)

    async def _route(self, method: str, path: str, headers: Headers, receive: ASGIReceiveCallable) -> Reply:
        self._access.check(headers, public=path == "/health")
        if path == "/score":
            _require_method(method, "POST")
            async with self._budget.read(headers, receive) as body:
                return await self._score(body)
        if path not in self._pages:
            raise RejectedError(404, f"the routes are /score, {', '.join(self._pages)}")
        _require_method(method, "GET", "HEAD")
        return self._pages[path]()

    async def _score(self, body: bytearray) -> Reply:
        if len(body) <= SMALL_BODY_BYTES:
            records, reasons = _parse(body)
            if len(records) <= _RECORDS_WITHOUT_A_THREAD:
                return _results(
                    self._decide(records, reasons) if reasons else await self._batcher.submit(records)
                )
        return await asyncio.wrap_future(self._bulk.submit(lambda: _results(self._decide(*_parse(body)))))

    def _decide(self, records: Sequence[object], reasons: int = 0) -> Scored:
        live, loaded = self._live, self._live.current
        if not records:
            return Scored(loaded.version, [])
        scorer = loaded.scorer
        parsed = scorer.read(records)
        history = live.enrichment.record(scorer, parsed)
        verdicts = scorer.judge(parsed, history | signal_columns(scorer, parsed, live.enrichment.signals))
        results = scorer.results(parsed, verdicts, reasons)
        self._metrics.scored(loaded, parsed, verdicts)
        if live.decisions:
            live.decisions.write(
                scorer.ids(results), verdicts.scores.tolist(), scorer.model.threshold, loaded.version
            )
        if (shadow := live.shadow) and shadow.against == loaded.version:
            shadow.offer(parsed.records, history, results)
        return Scored(loaded.version, results)

    def _health(self) -> Reply:
        live = self._live
        health: JsonRecord = {"status": "ok", "model": live.current.version}
        if shadow := live.shadow:
            health["shadow"] = shadow.version
        if feed := live.enrichment.signals:
            health["signals"] = {
                "made": feed.table.made,
                "last_day": as_date(feed.table.last_day),
                "age_seconds": round(feed.age_seconds),
            }
        if live.troubles:
            health["failing"] = list(live.troubles)
        try:
            live.enrichment.check(live.current.scorer)
        except StoreError:
            return json_reply(health | {"status": "unavailable"}, 503, TRY_AGAIN)
        return json_reply(health)

    def _counts(self) -> Reply:
        return Reply(self._metrics.text(), content_type=CONTENT_TYPE_LATEST.encode())

    def _description(self) -> Reply:
        loaded = self._live.current
        return json_reply(openapi.describe(loaded.scorer, loaded.version, bool(self._access.token)))


def _require_method(method: str, *allowed: str) -> None:
    if method not in allowed:
        raise RejectedError(405, f"this route takes {allowed[0]}", (b"allow", ", ".join(allowed).encode()))


def _results(scored: Scored) -> Reply:
    return json_reply({"results": scored.results}, 200, (b"fedfraud-model", scored.version.encode()))


def _loads(body: bytearray) -> object:
    if len(body) <= SMALL_BODY_BYTES:
        return _strict_json(body)
    # A parser holds the interpreter lock, and so the event loop, except while it calls back into Python.
    return json.loads(body.decode(), object_hook=lambda record: record, parse_constant=_strict_json)


def _parse(body: bytearray) -> tuple[list[Any], int]:
    try:
        content = _loads(body)
    except (ValueError, RecursionError) as error:
        raise RejectedError(400, f"the body is not JSON: {error}") from error
    if not isinstance(content, dict) or not isinstance(content.get("records"), list):
        raise RejectedError(422, "the body needs the field 'records', a list of objects")
    records, reasons = content["records"], content.get("reasons", 0)
    if len(records) > MAX_RECORDS:
        raise RejectedError(413, f"the field 'records' holds at most {MAX_RECORDS:,}")
    if type(reasons) is not int or not 0 <= reasons <= MAX_REASONS:
        raise RejectedError(422, f"the field 'reasons' is a whole number from 0 to {MAX_REASONS}")
    return records, reasons
