"""The settings of the tree models: those grown together, and those merged."""

import math
from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import Field

from fedfraud_common.features.roles import Name
from fedfraud_common.job.base import (
    Bins,
    Count,
    Depth,
    GraphJob,
    Job,
    Permission,
    Rate,
    Share,
    TreeCount,
    ValidationShare,
)
from fedfraud_common.limits import MIN_ROWS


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
        return self.side_by_side or min(16, max(1, int(0.8 / self.learning_rate + 1e-9)))

    def with_edges(self) -> "GraphBoostJob | None":
        if not self.follows_edges or self.recipe or self.epsilon:
            return None
        settings = self.model_dump(exclude_none=True) | {"model": "graph-boost", "follows_edges": False}
        return GraphBoostJob.from_settings(settings, "job")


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
