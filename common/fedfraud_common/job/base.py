"""The settings that every model takes, and what a job says of itself."""

from collections.abc import Mapping
from datetime import date
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fedfraud_common.features import history
from fedfraud_common.features.columns import Kind, Labelling, column_key
from fedfraud_common.features.recipe import Recipe
from fedfraud_common.features.roles import Name, Roles
from fedfraud_common.limits import MAX_DEPTH, MAX_SITES, MAX_TREES, MIN_COHORT
from fedfraud_common.secagg.gaussian import rho_within
from fedfraud_common.serialization import require

if TYPE_CHECKING:
    from fedfraud_common.job import AnyJob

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
    | {
        "label",
        "positive",
        "negative",
        "unlabelled",
        "id",
        "entity",
        "time",
        "amount",
        "ignore",
        "categorical",
    }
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
            from fedfraud_common.job import JOBS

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

    def refresh(self) -> Self:
        """The job that only shares this one's signals anew."""
        unread = {"history", "amount", "categorical", "follows_edges"}
        settings = self.model_dump(exclude_none=True, exclude=unread)
        return self.from_settings(settings | {"signals_only": True}, "job")

    @property
    def labelling(self) -> Labelling:
        return Labelling(self.positive, negative=self.negative, unlabelled=self.unlabelled)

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


class GraphJob(Job):
    """Models of a table's rows as the nodes of a graph."""

    needs_graph: ClassVar[bool] = True

    id: Name = "id"
