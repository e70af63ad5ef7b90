"""A simulated federation as a scikit-learn classifier."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from fedfraud.scoring.detector import Detector
from fedfraud.simulation.dealing import DEFAULT_SITES
from fedfraud.simulation.simulate import simulate
from fedfraud_common.arrays import Array, Doubles
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import column_key
from fedfraud_common.secagg.roster import SITE_NAME
from fedfraud_server.runtime.outcome import Summary

_LABEL = "(label)"
_FEWEST_ROWS = 50
"""Below this no column fills two bins, so nothing can be split, as in scikit-learn's own boosting."""
_JOB_KEYS = ("trees", "depth", "rounds", "learning_rate", "validation")


class InvalidInputError(FedfraudError, ValueError):
    """scikit-learn's callers expect a ValueError."""


class FederatedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Trains a table model as `simulate` does. Of the two classes in `y`, the greater is fraud.

    A parameter that is None takes the model's default. `settings` holds any other job key, or key of the
    data contract. After `fit`, `detector_` is the model, and `metrics_` what metrics.json would hold.
    """

    def __init__(
        self,
        model: str = "boost",
        *,
        n_sites: int = DEFAULT_SITES,
        partition: str = "iid",
        trees: int | None = None,
        depth: int | None = None,
        rounds: int | None = None,
        learning_rate: float | None = None,
        validation: float | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.n_sites = n_sites
        self.partition = partition
        self.trees = trees
        self.depth = depth
        self.rounds = rounds
        self.learning_rate = learning_rate
        self.validation = validation
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: ArrayLike, sites: ArrayLike | None = None) -> Self:  # noqa: N803
        """`sites` names each row's site. Without it, rows are dealt out to `n_sites` by `partition`."""
        table, labels = self._table(X, reset=True), self._labels(y)
        check_consistent_length(table, labels, sites)
        job = {"model": self.model, "seed": self._seed(), **(self.settings or {})}
        job |= {key: value for key in _JOB_KEYS if (value := getattr(self, key)) is not None}
        if not _is_frame(X):  # An array's columns have no names to screen, and are all numbers.
            job["kinds"] = dict.fromkeys(table.column_names, "number") | job.get("kinds", {})
        self.detector_: Detector | None = None
        self.metrics_: Summary | None = None
        self.base_rate_, self.threshold_ = float(labels.mean()), 1.0
        if len(labels) < _FEWEST_ROWS:
            warnings.warn(
                f"{len(labels)} rows are too few to learn from: each scores the base rate", stacklevel=2
            )
            return self
        label = _label_name(y, table)
        table = table.append_column(label, pa.array(labels))
        try:
            if sites is None:
                result = simulate(table, label, sites=self.n_sites, partition=self.partition, **job)
            else:
                result = simulate(_by_site(table, sites), label, **job)
        except FedfraudError as error:
            raise InvalidInputError(str(error)) from error
        self.detector_, self.metrics_ = result.model, result.metrics
        self.threshold_ = result.model.model.threshold
        return self

    def predict_proba(self, X: Any) -> Doubles:  # noqa: N803
        """Each row's probability of being legitimate, and of fraud."""
        check_is_fitted(self, "detector_")
        table, detector = self._table(X, reset=False), self.detector_
        scores = (
            detector.score(table)["score"].to_numpy() if detector else np.full(len(table), self.base_rate_)
        )
        return np.column_stack([1 - scores, scores])

    def predict(self, X: Any) -> Array:  # noqa: N803
        """The likelier class. The model's own alerts start at `threshold_` instead."""
        likelier = self.predict_proba(X).argmax(axis=1)
        classes: Array = self.classes_[likelier]
        return classes

    def _table(self, rows: Any, *, reset: bool) -> pa.Table:
        """A data frame keeps its text and its times."""
        if _is_frame(rows):
            validate_data(self, rows, reset=reset, skip_check_array=True)
            columns = pa.table(rows).columns[: self.n_features_in_]  # A pandas index comes after them.
        else:
            columns = list(
                validate_data(self, rows, reset=reset, dtype=float, ensure_all_finite="allow-nan").T
            )
        names = getattr(self, "feature_names_in_", [f"x{number}" for number in range(self.n_features_in_)])
        return pa.table(columns, names=list(names))

    def _labels(self, y: ArrayLike) -> Array:
        if y is None:
            raise InvalidInputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        y = column_or_1d(y, warn=True)
        if (kind := type_of_target(y, input_name="y", raise_unknown=True)) != "binary":
            raise InvalidInputError(
                f"Only binary classification is supported. The type of the target is {kind}."
            )
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InvalidInputError("y holds one class, and training needs both frauds and legitimate rows")
        return labels

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))


def _is_frame(rows: object) -> bool:
    return hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns")


def _label_name(y: object, table: pa.Table) -> str:
    """A series keeps its name, so that `evaluate` finds the label in the user's own tables."""
    name = getattr(y, "name", None)
    is_free = isinstance(name, str) and column_key(name) not in ("", *map(column_key, table.column_names))
    return str(name) if is_free else _LABEL


def _by_site(table: pa.Table, sites: ArrayLike) -> dict[str, pa.Table]:
    """A site keeps its own name, unless any is unfit to be one."""
    found, owners = np.unique(column_or_1d(sites).astype(str), return_inverse=True)
    names = found.tolist()
    if not all(re.fullmatch(SITE_NAME, name) for name in names):
        names = [f"site-{number}" for number in range(1, len(names) + 1)]
    return {name: table.filter(owners == number) for number, name in enumerate(names)}
