"""A job: which model to train, on which columns, with which settings."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from fedfraud_common.errors import FedfraudError
from fedfraud_common.features import history
from fedfraud_common.features.columns import Kind, Labelling, column_key, plain_text
from fedfraud_common.features.recipe import Recipe
from fedfraud_common.features.roles import Name, Names, Roles
from fedfraud_common.limits import (
    MAX_CLASSES,
    MAX_DEPTH,
    MAX_HIDDEN,
    MAX_LAYERS,
    MAX_SITES,
    MAX_TREES,
    MIN_COHORT,
    MIN_ROWS,
)
from fedfraud_common.secagg.gaussian import rho_within
from fedfraud_common.serialization import require

MAX_ROUNDS = 100_000
DEFAULT_DELTA = 1e-6


Permission = Literal["local-trees", "unmasked-updates", "signals"]
"""What may leave a site besides masked sums, if the site allows it by name."""

StrategyName = Literal["fedavg", "fedprox", "fedadam", "fedmedian", "fedtrimmedavg", "krum"]
Count = Annotated[int, Field(ge=1, le=MAX_ROUNDS)]
Share = Annotated[float, Field(gt=0, le=1)]
Rate = Annotated[float, Field(gt=0)]
Bins = Annotated[int, Field(ge=4, le=256)]
Depth = Annotated[int, Field(ge=1, le=MAX_DEPTH // 2)]
TreeCount = Annotated[int, Field(ge=1, le=MAX_TREES)]
SmoteRatio = Annotated[float, Field(ge=0, le=1)]
ValidationShare = Annotated[
    float, Field(ge=0, le=0.9), AfterValidator(lambda share: share and max(round(share, 2), 0.01))
]
"""In whole percents. Two shares that set all but one row aside alike would show that row."""

Epsilon = Annotated[float, Field(ge=0.01, le=100)]

PRIVATE_KEYS = frozenset(
    {"model", "seed", "validation", "alert_rate", "alert_rule", "group_size", "deadline", "quorum"}
    | {"epsilon", "delta", "colluders", "trees", "depth", "rounds", "learning_rate", "follows_edges"}
    | {"history", "train_from", "train_until"}
    | {"label", "positive", "id", "entity", "time", "amount", "ignore", "categorical"}
)
"""The keys that a job with `epsilon` may set."""
_MOST_PRIVATE_STEPS, _MOST_PRIVATE_DEPTH = 5000, 8


class Job(Roles):
    """What every model takes. docs/jobs.md explains each key.

    Its class variables and properties say what a model is and needs, so that no other code has to tell
    models apart.
    """

    PAPER: ClassVar[Mapping[str, object]] = {}
    """What `preset = "paper"` changes."""
    PRIVATE: ClassVar[Mapping[str, object] | None] = None
    """What `epsilon` changes, or None if the model cannot be private."""
    description: ClassVar[str]
    needs_graph: ClassVar[bool] = False
    neighbourhood_features: ClassVar[bool] = False
    """Whether summaries of each node's neighbours join the table's own columns."""
    passes_messages: ClassVar[bool] = False
    """Whether the trainer needs every node of the graph, and not only the labelled rows."""

    model: str
    preset: Literal["default", "paper"] = "default"
    seed: int = Field(0, ge=0, lt=2**32)
    validation: ValidationShare = 0.15
    label_delay: float = Field(0, ge=0)
    history: bool = False
    train_from: date | None = None
    train_until: date | None = None
    train_days: int | None = Field(None, ge=1, le=100_000)
    signals_only: bool = False
    """Set by `server signals`: the job ends once the sites hold the signal table."""
    alert_rate: Share | None = None
    alert_rule: Literal["best-f1", "majority"] = "best-f1"
    smote_ratio: SmoteRatio = 0
    bins: Bins = 32
    group_size: int = Field(MIN_COHORT, ge=MIN_COHORT, le=MAX_SITES)
    deadline: float = Field(900, gt=0, le=7 * 86400)
    quorum: int | None = Field(None, ge=1, le=MAX_SITES)
    epsilon: Epsilon | None = None
    delta: float = Field(DEFAULT_DELTA, ge=1e-12, le=1e-3)
    colluders: int = Field(1, ge=1, lt=MAX_SITES)

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.time or not self.label_delay, "`label_delay` needs `time`")
        require(self.PAPER or self.preset != "paper", f"{self.model} comes from no paper, so has no preset")
        if self.epsilon:
            self._check_private()
        else:
            require(
                (self.delta, self.colluders) == (DEFAULT_DELTA, 1), "`delta` and `colluders` need `epsilon`"
            )
        return self

    def _check_private(self) -> None:
        """Any setting that is not known to be covered is refused, a later release's included."""
        if self.PRIVATE is None:
            private = ", ".join(name for name, job in JOBS.items() if job.PRIVATE is not None)
            raise ValueError(f"`epsilon` cannot cover the model {self.model}; choose from {private}")
        for key, field in type(self).model_fields.items():
            if key not in PRIVATE_KEYS and getattr(self, key) != self.PRIVATE.get(key, field.default):
                raise ValueError(f"`epsilon` cannot cover `{key}`, or has no use for it; leave it out")
        steps = getattr(self, "rounds", 0) or getattr(self, "trees", 0)
        require(
            steps <= _MOST_PRIVATE_STEPS, f"with `epsilon`, at most {_MOST_PRIVATE_STEPS} rounds or trees"
        )
        require(
            getattr(self, "depth", 0) <= _MOST_PRIVATE_DEPTH,
            f"with `epsilon`, `depth` is at most {_MOST_PRIVATE_DEPTH}",
        )

    @property
    def rho(self) -> float:
        """A private job's budget, in zero-concentrated differential privacy."""
        return rho_within(self.epsilon or 0, self.delta)

    @property
    def privacy_unit(self) -> str:
        return "card" if self.entity else "row"

    @model_validator(mode="after")
    def _check_derived(self) -> Self:
        if self.history:
            roles = {column_key(name) for name in (self.entity, self.time, self.amount) if name}
            require(
                len(roles) == 3, "`history` needs `entity`, `time` and `amount`, each a column of its own"
            )
        require(self.time or not self.signals, "`signals` needs `time`")
        require(self.signals or not self.signals_only, "the job names no `signals` to share")
        require(not (self.needs_graph and self.recipe), "`history` and `signals` are for table models")
        require(self.time or not self.has_window, "`train_from`, `train_until` and `train_days` need `time`")
        require(not (self.train_from and self.train_days), "give `train_from` or `train_days`, and not both")
        if self.train_from and self.train_until:
            require(self.train_from <= self.train_until, "`train_from` is after `train_until`")
        return self

    @property
    def has_window(self) -> bool:
        return bool(self.train_from or self.train_until or self.train_days)

    @property
    def recipe(self) -> Recipe | None:
        """What the sites derive from their raw payments, if anything."""
        if not (self.time and (self.history or self.signals)):
            return None
        card = {"entity": self.entity, "amount": self.amount} if self.history else {}
        return Recipe(time=self.time, signals=self.signals, label_delay=self.label_delay, **card)

    def resolve(self, columns: Mapping[str, Kind]) -> dict[str, Kind]:
        """A stored column with a derived one's name is not read, so that a model takes raw payments."""
        kinds, recipe = super().resolve(columns), self.recipe
        if self.signals_only:
            return {name: kind for name, kind in kinds.items() if name in (self.label, self.time)}
        derived = {*(recipe.columns if recipe else ()), *(history.FEATURES if self.history else ())}
        return {name: kind for name, kind in kinds.items() if column_key(name) not in derived}

    def refresh(self) -> "AnyJob":
        """The job that only shares this one's signals anew."""
        unread = {"history", "amount", "categorical", "follows_edges"}
        return make_job(self.model_dump(exclude_none=True, exclude=unread) | {"signals_only": True})

    @property
    def labelling(self) -> Labelling:
        return self.label_values

    @property
    def permissions(self) -> tuple[Permission, ...]:
        """What each site must allow."""
        return ("signals",) if self.signals else ()

    @property
    def takes_strategy(self) -> bool:
        """Whether a researcher's own Flower strategy can run it."""
        return False

    @property
    def key_columns(self) -> tuple[str, ...]:
        """Columns that a site reads to group rows, to join edges or for signals, and not as features."""
        return (*filter(None, (self.entity, self.id if self.needs_graph else None)), *self.signals)

    def with_edges(self) -> "AnyJob | None":
        """The job that this one becomes if every site has edges."""
        return None


class AveragingJob(Job):
    """Models that sites train locally and the coordinator averages."""

    rounds: Count
    fraction: Share = 1
    learning_rate: Rate
    weighting: Literal["performance", "rows"]
    strategy: StrategyName = "fedavg"
    proximal_mu: Rate = 0.01
    server_learning_rate: Rate = 0.01
    smoothing: float = Field(0, ge=0, lt=1)
    validate_every: Count | None = None
    patience: int = Field(0, ge=0)

    @property
    def permissions(self) -> tuple[Permission, ...]:
        unmasked: tuple[Permission, ...] = (
            ("unmasked-updates",) if self.strategy in ("fedmedian", "fedtrimmedavg", "krum") else ()
        )
        return unmasked + super().permissions

    @property
    def takes_strategy(self) -> bool:
        return True


class NeuralJob(AveragingJob):
    epochs: Count = 1
    optimizer: Literal["adam", "sgd"]
    weight_decay: float = Field(0, ge=0)
    max_gradient: float = Field(0, ge=0)
    weighting: Literal["performance", "rows"] = "performance"


class CnnJob(NeuralJob):
    """From "FFD: A Federated Learning Based Method for Credit Card Fraud Detection"."""

    PAPER: ClassVar[Mapping[str, object]] = {
        "rounds": 30,
        "fraction": 0.1,
        "epochs": 5,
        "batch_size": 80,
        "learning_rate": 0.01,
        "strategy": "fedavg",
        "legitimate_per_fraud": 0,
        "noise": 0,
        "max_gradient": 0,
        "patience": 0,
        "smoothing": 0,
    }

    PRIVATE: ClassVar[Mapping[str, object] | None] = {
        "validation": 0,
        "rounds": 40,
        "learning_rate": 2,
        "smote_ratio": 0,
        "weighting": "rows",
        "strategy": "fedavg",
    }

    description: ClassVar[str] = "A convolutional network, averaged over the sites"

    model: Literal["cnn"] = "cnn"
    smote_ratio: SmoteRatio = 0.01
    rounds: Count = 40
    batch_size: Count | None = None
    learning_rate: Rate = 0.2
    optimizer: Literal["adam", "sgd"] = "sgd"
    strategy: StrategyName = "fedadam"
    max_gradient: float = Field(2, ge=0)
    legitimate_per_fraud: float = Field(10, ge=0)
    legitimate_weight: Rate = 6
    noise: float | None = Field(None, ge=0)
    patience: int = Field(12, ge=0)
    smoothing: float = Field(0.5, ge=0, lt=1)
    module: Name | None = None
    """Set by `simulate` when it is given a torch module."""


class GraphJob(Job):
    """Models of a table's rows as the nodes of a graph."""

    needs_graph: ClassVar[bool] = True

    id: Name = "id"


class AgnnJob(NeuralJob, GraphJob):
    """From "Mining Mobile Network Fraudsters with Augmented Graph Neural Networks".

    A site's one plain step is its gradient, and FedAdam then takes the step that Adam would on one graph.
    """

    PAPER: ClassVar[Mapping[str, object]] = {
        "rounds": 30,
        "aggregate": "mean",
        "dropout": 0,
        "weight_decay": 0,
        "smoothing": 0,
        "patience": 0,
    }

    description: ClassVar[str] = "An augmented graph neural network, averaged over the sites"
    passes_messages: ClassVar[bool] = True

    model: Literal["agnn"] = "agnn"
    id: Name = "id"
    classes: Names = Field((), max_length=MAX_CLASSES)
    smote_ratio: Literal[0] = 0
    rounds: Count = 100
    optimizer: Literal["adam", "sgd"] = "sgd"
    learning_rate: Rate = 1
    strategy: StrategyName = "fedadam"
    hidden: int = Field(64, ge=1, le=MAX_HIDDEN)
    layers: int = Field(2, ge=1, le=MAX_LAYERS)
    transform: bool = True
    neighbour_share: Share = 0.5
    bandit_step: float = Field(0.02, ge=0, lt=1)
    aggregate: Literal["mean", "concatenate", "none"] = "concatenate"
    ensemble: bool = True
    reweight: bool = True
    gamma: float = Field(2, ge=0)
    beta: float = Field(0.999, ge=0, lt=1)
    dropout: float = Field(0.2, ge=0, lt=1)
    smoothing: float = Field(0.9, ge=0, lt=1)
    patience: int = Field(30, ge=0)

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        distinct = len(set(map(plain_text, self.classes)))
        require(distinct == len(self.classes) != 1, "`classes` needs two or more different labels")
        require(not self.classes or self.positive in self.classes, "`positive` must be one of `classes`")
        return self

    @property
    def labelling(self) -> Labelling:
        others = [name for name in self.classes if name != self.positive]
        names = (others[0], str(self.positive), *others[1:]) if others else ()
        return Labelling(self.positive, names, True, self.negative, self.unlabelled)


class LogisticJob(AveragingJob):
    """From "Exploring the Impact of Data Heterogeneity in Federated Learning for Fraud Detection"."""

    PAPER: ClassVar[Mapping[str, object]] = {"solver": "average", "rounds": 10, "alert_rule": "majority"}

    PRIVATE: ClassVar[Mapping[str, object] | None] = {"validation": 0, "rounds": 40, "learning_rate": 2}

    description: ClassVar[str] = "Logistic regression"

    model: Literal["logistic"] = "logistic"
    solver: Literal["newton", "average"] = "newton"
    l2: Rate = 1
    rounds: Count = 50
    steps: Count = 8
    learning_rate: Rate = 0.01
    weighting: Literal["performance", "rows"] = "rows"

    @property
    def takes_strategy(self) -> bool:
        return self.solver == "average"


class GrownJob(Job):
    """Trees that the sites grow together, from noisy sums over shuffled candidate splits."""

    leaves: ClassVar[Literal["log-odds", "probabilities"]] = "probabilities"
    columns_by_tree: ClassVar[bool] = False
    """Whether a tree draws its columns once, and not afresh at each node."""

    bins: Bins = 64
    trees: TreeCount
    depth: Depth
    column_share: Share | None = None
    cuts: int = Field(8, ge=1, le=255)
    min_leaf: int = Field(MIN_ROWS, ge=MIN_ROWS)

    def columns_considered(self, features: int) -> int:
        return math.ceil(features * self.column_share if self.column_share else math.sqrt(features))

    def trees_together(self, rows: int) -> int:
        """How many trees grow side by side. Each holds a list of its rows, which bounds a site's memory."""
        return min(100, max(1, 2**26 // rows))


class BoostJob(GrownJob):
    PRIVATE: ClassVar[Mapping[str, object] | None] = {
        "validation": 0,
        "trees": 160,
        "depth": 5,
        "learning_rate": 0.2,
    }

    leaves: ClassVar[Literal["log-odds", "probabilities"]] = "log-odds"
    columns_by_tree: ClassVar[bool] = True
    description: ClassVar[str] = "Gradient-boosted trees, grown from shuffled, noisy sums"

    model: Literal["boost"] = "boost"
    trees: TreeCount = 1000
    depth: Depth = 5
    cuts: int = Field(4, ge=1, le=255)
    learning_rate: Share = 0.05
    validation: ValidationShare = 0.1
    row_share: Share = 0.8
    small_gradient: float = Field(0.02, ge=0, le=0.25)
    l2: float = Field(5, ge=0)
    max_step: Rate = 1
    min_weight: float = Field(1, ge=0)
    patience: int = Field(150, ge=0)
    side_by_side: int | None = Field(None, ge=1, le=64)
    follows_edges: bool = False
    """Set when no model was named: the job becomes `graph-boost` if every site has edges."""

    def columns_considered(self, features: int) -> int:
        """A wide table needs a smaller share."""
        return math.ceil(features * (self.column_share or min(0.7, 4 / math.sqrt(features))))

    def trees_together(self, rows: int) -> int:
        """Each takes a small step, so several can start from the same gradients, in the same round trips."""
        return self.side_by_side or min(8, max(1, int(0.8 / self.learning_rate + 1e-9)))

    def with_edges(self) -> "AnyJob | None":
        if not self.follows_edges or self.recipe or self.epsilon:
            return None
        return make_job(self.model_dump(exclude_none=True) | {"model": "graph-boost", "follows_edges": False})


class GraphBoostJob(BoostJob, GraphJob):
    PRIVATE: ClassVar[Mapping[str, object] | None] = None

    description: ClassVar[str] = "Gradient-boosted trees on each node and its neighbourhood"
    neighbourhood_features: ClassVar[bool] = True

    model: Literal["graph-boost"] = "graph-boost"  # type: ignore[assignment]
    id: Name = "id"


class ForestJob(GrownJob):
    description: ClassVar[str] = "A random forest, grown from shuffled, noisy sums"

    model: Literal["forest"] = "forest"
    trees: TreeCount = 100
    depth: Depth = 12


class TreeJob(GrownJob):
    description: ClassVar[str] = "One decision tree, grown from shuffled, noisy sums"

    model: Literal["tree"] = "tree"
    trees: Literal[1] = 1
    depth: Depth = 8
    column_share: Share = 1
    cuts: int = Field(255, ge=1, le=255)


class MergeJob(Job):
    """From "Exploring the Impact of Data Heterogeneity in Federated Learning for Fraud Detection".

    Local trees leave the sites, and the coordinator merges them.
    """

    PAPER: ClassVar[Mapping[str, object]] = {"selection": "blind", "rounds": 10, "alert_rule": "majority"}

    bagged: ClassVar[bool] = False
    """Whether each local tree takes a bootstrap of the rows, and each node a few of the columns."""

    bins: Bins = 64
    rounds: Count = 3
    depth: Depth
    min_leaf: int = Field(MIN_ROWS, ge=MIN_ROWS)
    selection: Literal["validation", "blind"] = "validation"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return ("local-trees", *super().permissions)

    @property
    def takes_strategy(self) -> bool:
        return True


class ForestMergeJob(MergeJob):
    bagged: ClassVar[bool] = True
    PAPER: ClassVar[Mapping[str, object]] = {**MergeJob.PAPER, "trees": 100, "vote": True}

    description: ClassVar[str] = "A forest chosen from the sites' own trees"

    model: Literal["forest-merge"] = "forest-merge"
    trees: int = Field(50, ge=1, le=1000)
    depth: Depth = 12
    vote: bool = False


class TreeMergeJob(MergeJob):
    description: ClassVar[str] = "One decision tree, grafted from the sites' own trees"

    model: Literal["tree-merge"] = "tree-merge"
    depth: Depth = 8


AnyJob = Annotated[
    BoostJob
    | ForestJob
    | TreeJob
    | CnnJob
    | LogisticJob
    | ForestMergeJob
    | TreeMergeJob
    | GraphBoostJob
    | AgnnJob,
    Field(discriminator="model"),
]
JOBS: dict[str, type[AnyJob]] = {
    job.model_fields["model"].default: job for job in get_args(get_args(AnyJob)[0])
}
DEFAULT_MODEL = "boost"


def make_job(settings: Mapping[str, object]) -> AnyJob:
    """Check a flat table of settings, and fill in the model's defaults or its paper's."""
    model = str(settings.get("model", DEFAULT_MODEL))
    if model not in JOBS:
        raise FedfraudError(f"unknown model {model!r}; choose from {', '.join(JOBS)}")
    for key in sorted(settings.keys() - JOBS[model].model_fields.keys()):
        if owners := [name for name, job in JOBS.items() if key in job.model_fields]:
            raise FedfraudError(f"job: {key!r} is a setting of {', '.join(owners)}, not of {model}")
    if "model" not in settings:
        settings = {**settings, "follows_edges": True}
    preset = JOBS[model].PAPER if settings.get("preset") == "paper" else {}
    if settings.get("epsilon") is not None:
        preset = JOBS[model].PRIVATE or {}
    return JOBS[model].from_settings({**preset, **settings}, "job")


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    """Read `KEY=VALUE` pairs. A value is TOML, or else plain text."""
    settings: dict[str, object] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise FedfraudError(f"--set takes KEY=VALUE, not {assignment!r}")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key.strip()] = value.strip()
    return settings
