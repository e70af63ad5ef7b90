"""How the models, checkpoints and job notes of earlier releases become today's.

A step takes a record's fields as plain data, and gives those of the next version. Arrays keep their
names. A step says what its version meant, so it uses none of today's classes.
"""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

_ROLES_OF_1 = ("label", "positive", "id", "entity", "time", "amount", "ignore", "categorical")
_CATEGORIES_OF_1 = ("na", "<na>", "nat", "none", "-", "?", ".")
"""Gaps today, but each a category of its own in version 1."""


def _model_from_1(fields: Fields) -> Fields:
    """Version 1 held the whole job as a typed record, and knew neither its id nor its date."""
    settings = dict(fields["job"])
    model, roles = settings.pop("model"), {role: settings.pop(role) for role in _ROLES_OF_1}
    others = [name for name in settings.get("classes", ()) if name != roles["positive"]]
    released = ["local-trees"] if model.endswith("-merge") else []
    if settings.get("strategy") == "fedmedian":
        released.append("unmasked-updates")
    job = roles | {
        "model": model,
        "labelling": {
            "positive": roles["positive"],
            "names": [others[0], roles["positive"], *others[1:]] if others else [],
            "numbered": model == "agnn",
        },
        "needs_graph": model in ("graph-boost", "agnn"),
        "permissions": released,
        "alert_rate": settings["alert_rate"],
        "alert_rule": settings["alert_rule"],
        "settings": {key: value for key, value in settings.items() if value is not None},
    }
    features = fields["encoder"]["features"]
    categories = [each["column"] for each in features if _reads_a_category(each)]
    kinds = {each["column"]: "number" for each in features if _is_no_flag(each)}
    contract = {"kinds": kinds, "not_gaps": dict.fromkeys(categories, _CATEGORIES_OF_1)}
    return fields | {"job": job, "contract": contract}


def _reads_a_category(feature: Fields) -> bool:
    return feature["view"] == "category" or feature.get("around") == "share alike"


def _is_no_flag(feature: Fields) -> bool:
    """Version 1 declared no kinds, but a number's bin edges show whether it held more than 0 and 1."""
    edges = feature["edges"]
    return (
        feature["view"] == "number"
        and not feature.get("around")
        and (len(edges) > 1 or max(edges, default=1) > 1)
    )


def _checkpoint_from_1(fields: Fields) -> Fields:
    return fields | {"algorithms": 1}


def _job_note_from_1(fields: Fields) -> Fields:
    """Version 1 knew a finished job by its preparation.

    Its fingerprint and its split are of rows as that release read them, so an unfinished job starts afresh.
    """
    finished = {"result": "of version 1"} if "preparation" in fields else {}
    return {"format": 2, "roster": fields.get("roster"), **finished}


STEPS: dict[tuple[str, int], Callable[[Fields], Fields]] = {
    ("model", 1): _model_from_1,
    ("checkpoint", 1): _checkpoint_from_1,
    ("job note", 1): _job_note_from_1,
}
"""By the kind of file and the version that a step starts from."""
