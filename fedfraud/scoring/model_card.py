"""A model in words: the facts of its model card, and a single tree as rules."""

import json
from collections.abc import Iterator, Mapping

import numpy as np

from fedfraud_client.data.batches import as_text
from fedfraud_client.data.table import Table
from fedfraud_common.features.columns import category_bucket
from fedfraud_common.features.schema import Feature
from fedfraud_common.job import JOBS, PRIVATE_KEYS
from fedfraud_common.model import FORMAT_VERSION, Model
from fedfraud_common.predictors.agnn import Agnn
from fedfraud_common.predictors.tree_nodes import Leaf, Node, linked
from fedfraud_common.predictors.trees import LEAF, Trees

_LIMITS = (
    "It knows only the kinds of fraud that were labelled when it was trained, and it reflects that data. "
    "It has not been tested for fairness between groups of customers"
)
_UNSHOWN = ("deadline", "follows_edges", "signals_only")
_ROLES = ("label", "positive", "id", "entity", "time", "amount")


def model_card(model: Model) -> dict[str, str]:
    job = model.job
    settings = job.model_dump(mode="json", include={"signals", "ignore", "categorical"}) | job.settings
    # The private learners have no use for the other keys.
    used = PRIVATE_KEYS if settings.get("epsilon") else settings.keys() - {"delta", "colluders"}
    settings = {key: value for key, value in settings.items() if key in used and key not in _UNSHOWN}
    method = JOBS[job.model].description if job.model in JOBS else "A model of a later fedfraud"
    if settings.get("epsilon"):
        method = "Learnt from noisy sums of clipped gradients"
    if settings.get("module"):
        method = "A researcher's own network"
    thing = "subscriber or other node" if job.needs_graph else "record"
    return {
        "Purpose": f"Ranks each {thing} by how likely it is to be fraud, for people to review",
        "Method": f"{method} ({job.model}): {_size(model)}",
        "Training": _training(model),
        "Members": ", ".join(model.members),
        "Columns": ", ".join(model.given_kinds),
        **({"Read with": said} if (said := model.contract.describe()) else {}),
        **_derived(model),
        "Roles": ", ".join(f"{role}: {name}" for role in _ROLES if (name := getattr(job, role))),
        "Scores": _scores(model),
        "Settings": ", ".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}"
            for key, value in settings.items()
            if value != []
        ),
        "What was shared": _shared(model),
        "Differential privacy": _privacy(model),
        "Versions": f"fedfraud {model.version}, model format {FORMAT_VERSION}",
        "Limits": _LIMITS,
    }


def _derived(model: Model) -> dict[str, str]:
    if (recipe := model.recipe) is None:
        return {}
    used = [name for name in recipe.columns if name in model.encoder.kinds]
    return {"Derived columns": f"From {', '.join(recipe.raw_columns)}: {', '.join(used)}"}


def _training(model: Model) -> str:
    job = f"Job {model.job_id}, on {model.trained}" if model.job_id else "Its job was not recorded"
    return f"{job}; rows from {model.period[0]} to {model.period[1]}" if model.period else job


def _size(model: Model) -> str:
    predictor = model.predictor
    if isinstance(predictor, Trees):
        trees = f"{len(predictor)} trees" if len(predictor) > 1 else "1 tree"
        return f"{trees}, {int((predictor.feature == LEAF).sum()):,} leaves, depth {predictor.depths.max()}"
    size = f"{len(predictor.parameters):,} parameters"
    if isinstance(predictor, Agnn):
        shares = ", ".join(f"{share:g}" for share in predictor.kept_shares)
        return f"{size}, {len(predictor.classes)} classes, p = {shares}"
    return size


def _scores(model: Model) -> str:
    fitted_on = "one site's own rows" if model.refitted_locally else "the federation's rows"
    kind = "Calibrated probabilities" if model.calibration else "Uncalibrated"
    return f"{kind}; a score of {model.threshold:.4g} or more alerts, as fitted on {fitted_on}"


def _privacy(model: Model) -> str:
    settings = model.job.settings
    if not settings.get("epsilon"):
        return "None: masks and noise lower the risk to a customer, and give no formal bound"
    unit = f"card ({model.job.entity})" if model.job.entity else "row"
    return (
        f"ε = {settings['epsilon']:g}, δ = {settings['delta']:g} for each {unit} at a site, even if "
        f"{settings['colluders']} of the sites and the coordinator collude"
    )


def _shared(model: Model) -> str:
    shared = (
        "Column names and types, public keys, and masked sums of which the coordinator saw only the totals"
    )
    if "local-trees" in model.job.permissions:
        shared += "; also each site's own trees, without counts"
    if "unmasked-updates" in model.job.permissions:
        shared += "; also each site's own update, unmasked"
    if "signals" in model.job.permissions:
        shared += "; also, among the members only, their confirmed frauds by hashed key and day"
    if len(model.members) < 3:
        shared += ". With fewer than three members, a total gives each member's part away"
    return shared


def category_names(model: Model, table: Table) -> dict[int, str]:
    """A model holds only hashes of categories. Someone who has the values can put names to them."""
    columns = [feature.column for feature in model.encoder.features if feature.buckets]
    words: set[tuple[str, str]] = set()
    for batch in table.batches(columns) if columns else ():
        for column in columns:
            words.update((column, word or "") for word in as_text(batch.cells(column)).unique().to_pylist())
    names = {
        category_bucket(word, model.contract.gaps_of(column)): word.strip() for column, word in sorted(words)
    }
    return names | {category_bucket(None): "(blank)"}


def rules(model: Model, names: Mapping[int, str]) -> Iterator[str]:
    """The lines of a model that is one tree; none for any other."""
    trees = model.predictor
    if not isinstance(trees, Trees) or len(trees) > 1:
        return

    def lines(node: Node, indent: str) -> Iterator[str]:
        if isinstance(node, Leaf):
            score = float(model.probabilities(trees.log_odds(np.array([node.value])))[0])
            yield f"{indent}score {score:.3g}" + (", alert" if score >= model.threshold else "")
            return
        yield f"{indent}if {_condition(model.encoder.features[node.feature], node.right_bins, names)}:"
        yield from lines(node.right, indent + "    ")
        yield f"{indent}else:"
        yield from lines(node.left, indent + "    ")

    yield from lines(linked(trees, 0), "")


def _condition(feature: Feature, right_bins: int, names: Mapping[int, str]) -> str:
    """What sends a row to the right."""
    zero_goes_right = bool(right_bins & 1)
    if feature.view == "category":
        listed = [
            bucket
            for code, bucket in enumerate(feature.buckets, 1)
            if bool(right_bins >> code & 1) != zero_goes_right
        ]
        members = ", ".join(names.get(bucket, f"#{bucket:05x}") for bucket in listed)
        return f"{feature.name} is {'none' if zero_goes_right else 'one'} of {members}"
    least = feature.least_in(right_bins)
    if np.isinf(least):
        return f"{feature.name} is {'missing' if zero_goes_right else 'present'}"
    return f"{feature.name} >= {np.float32(least)!s}" + (
        " or is missing" if zero_goes_right and feature.has_gaps else ""
    )
