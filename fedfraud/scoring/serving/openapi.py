"""The service's OpenAPI description, made from the served model's own schema."""

from typing import Any

from fedfraud.scoring.serving.records import RecordScorer
from fedfraud_common.features.columns import Kind
from fedfraud_common.limits import MAX_REASONS, MAX_RECORDS

Json = dict[str, Any]

_FIELDS: dict[Kind, Json] = {
    Kind.NUMBER: {"type": ["number", "null"]},
    Kind.CATEGORY: {"type": ["string", "null"]},
    Kind.TIME: {"type": ["string", "null"], "format": "date-time"},
    Kind.IDENTITY: {"type": ["string", "integer", "null"]},
}


def _object(properties: Json, *optional: str) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name in properties if name not in optional],
    }


def _array(items: Json, **limits: int) -> Json:
    return {"type": "array", "items": items, **limits}


def _json(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def describe(scorer: RecordScorer, version: str, needs_token: bool) -> Json:
    id = {scorer.id: _FIELDS[Kind.IDENTITY]} if scorer.id and scorer.id not in scorer.fields else {}
    record = _object(id | {name: _FIELDS[kind] for name, kind in scorer.fields.items()}, *id)
    reasons = {"type": "integer", "minimum": 0, "maximum": MAX_REASONS, "default": 0}
    request = _object({"records": _array(record, maxItems=MAX_RECORDS), "reasons": reasons}, "reasons")
    reason = _object({"column": {"type": "string"}, "value": {}, "effect": {"type": "number"}})
    verdict = {
        "id": _FIELDS[Kind.IDENTITY],
        "score": {"type": "number", "minimum": 0, "maximum": 1},
        "alert": {"type": "integer", "enum": [0, 1]},
    }
    results = _array(_object(verdict | {"reasons": _array(reason)}, "id", "reasons"))
    problem = _object(
        {"error": {"type": "string"}, "record": {"type": "integer"}, "field": {"type": "string"}},
        "record",
        "field",
    )
    score = {
        "summary": "Score records",
        "requestBody": _json("A gap is null.", request) | {"required": True},
        "responses": {
            "200": _json("A result for each record, in order.", _object({"results": results})),
            "4XX": _json("Nothing was scored.", problem),
            "503": _json("The history is unavailable, or the service is busy. Try again.", problem),
        },
        "security": [{"token": []}] if needs_token else [],
    }
    health = _json("The service is up.", _object({"status": {"type": "string"}, "model": {"type": "string"}}))
    return {
        "openapi": "3.1.0",
        "info": {"title": f"fedfraud {scorer.model.job.model}", "version": version},
        "paths": {"/score": {"post": score}, "/health": {"get": {"responses": {"200": health}}}},
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
