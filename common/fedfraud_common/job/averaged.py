"""The settings of the models that sites train locally: the networks and logistic regression."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from fedfraud_common.features.columns import Labelling, plain_text
from fedfraud_common.features.roles import Name, Names
from fedfraud_common.job.base import Count, GraphJob, Job, Permission, Rate, Share, SmoteRatio, StrategyName
from fedfraud_common.limits import MAX_CLASSES, MAX_HIDDEN, MAX_LAYERS
from fedfraud_common.serialization import require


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
