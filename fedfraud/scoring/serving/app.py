"""The service's routes. No record, and no part of one, is ever logged."""

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect

from fedfraud.scoring.serving import openapi
from fedfraud.scoring.serving.records import BadRecordError, JsonRecord
from fedfraud.scoring.serving.switching import LiveModel, Loaded
from fedfraud_common.limits import MAX_BODY_BYTES, MAX_REASONS, MAX_RECORDS

log = logging.getLogger("fedfraud.service")

_ORDER_SECONDS = 0.25
_RECORDS_WITHOUT_A_THREAD = 8
_LATENCY_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1)


class _RejectedError(Exception):
    def __init__(self, status: int, problem: str) -> None:
        super().__init__(problem)
        self.status = status


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


class _Service:
    def __init__(self, live: LiveModel, token: str | None) -> None:
        self._live = live
        self._authorization = f"Bearer {token}".encode() if token else None
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._requests = prometheus.Counter(
            "fedfraud_requests", "Requests to /score.", ["status"], registry=registry
        )
        self._records = prometheus.Counter("fedfraud_records", "Records scored.", registry=registry)
        self._alerts = prometheus.Counter("fedfraud_alerts", "Records that alerted.", registry=registry)
        self._model = prometheus.Info("fedfraud_model", "The model being served.", registry=registry)
        self._seconds = prometheus.Histogram(
            "fedfraud_request_seconds", "Time to answer /score.", buckets=_LATENCY_BUCKETS, registry=registry
        )

    def _refusal(self, request: Request) -> Response | None:
        given = request.headers.get("authorization", "").encode("latin-1") if self._authorization else b""
        if self._authorization is None or hmac.compare_digest(given, self._authorization):
            return None
        response = _json({"error": "send the service's token as `Authorization: Bearer TOKEN`"}, 401)
        response.headers["www-authenticate"] = "Bearer"
        return response

    async def score(self, request: Request) -> Response:
        started = time.perf_counter()
        response = self._refusal(request) or await self._score(request, self._live.current)
        self._requests.labels(response.status_code).inc()
        self._seconds.observe(time.perf_counter() - started)
        return response

    async def _score(self, request: Request, loaded: Loaded) -> Response:
        try:
            records, reasons = _parse(await _body(request))
            if len(records) <= _RECORDS_WITHOUT_A_THREAD:
                results = loaded.scorer.score(records, reasons)
            else:  # So that a large batch does not hold up single payments.
                results = await asyncio.to_thread(loaded.scorer.score, records, reasons)
        except _RejectedError as error:
            return _json({"error": str(error)}, error.status)
        except BadRecordError as error:
            return _json(
                {"error": str(error), "record": error.record}
                | ({"field": error.field} if error.field else {}),
                422,
            )
        except Exception as error:  # Its text might quote a record.
            log.error("Scoring failed with %s", type(error).__name__)
            return _json({"error": "scoring failed"}, 500)
        self._records.inc(len(results))
        self._alerts.inc(sum(result["alert"] for result in results))
        response = _json({"results": results})
        response.raw_headers.append((b"fedfraud-model", loaded.version.encode()))
        return response

    async def health(self, request: Request) -> Response:
        return _json({"status": "ok", "model": self._live.current.version})

    async def metrics(self, request: Request) -> Response:
        self._model.info({"version": self._live.current.version})
        return self._refusal(request) or Response(
            prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    async def description(self, request: Request) -> Response:
        loaded = self._live.current
        return self._refusal(request) or _json(
            openapi.describe(loaded.scorer.model, loaded.version, bool(self._authorization))
        )


async def _body(request: Request) -> bytearray:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise _RejectedError(413, f"a body holds at most {MAX_BODY_BYTES:,} bytes")
    except ClientDisconnect as error:
        raise _RejectedError(400, "the body was cut short") from error
    return body


def _parse(body: bytearray) -> tuple[list[Any], int]:
    try:
        content: JsonRecord = from_json(body, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise _RejectedError(400, f"the body is not JSON: {error}") from error
    if not isinstance(content, dict) or not isinstance(records := content.get("records"), list):
        raise _RejectedError(422, "the body needs the field 'records', a list of objects")
    if len(records) > MAX_RECORDS:
        raise _RejectedError(413, f"the field 'records' holds at most {MAX_RECORDS:,}")
    if type(reasons := content.get("reasons", 0)) is not int or not 0 <= reasons <= MAX_REASONS:
        raise _RejectedError(422, f"the field 'reasons' is a whole number from 0 to {MAX_REASONS}")
    return records, reasons


def create_app(live: LiveModel, token: str | None) -> FastAPI:
    async def follow_orders() -> None:
        while True:
            await asyncio.sleep(_ORDER_SECONDS)
            await asyncio.to_thread(live.follow_orders)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        follower = asyncio.create_task(follow_orders())
        yield
        follower.cancel()

    # FastAPI's own documentation pages load scripts from the internet, and its schema cannot change.
    app, service = FastAPI(lifespan=lifespan, openapi_url=None), _Service(live, token)
    app.add_route("/score", service.score, ["POST"])
    app.add_route("/health", service.health)
    app.add_route("/metrics", service.metrics)
    app.add_route("/openapi.json", service.description)
    return app
