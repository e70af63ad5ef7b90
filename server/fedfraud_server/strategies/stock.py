"""Flower's own strategies: which a job can name, which work on a secure sum, and which cannot work here."""

from collections.abc import Iterator

from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AveragingJob

_OF_THE_MEAN = (flower.FedAvg, flower.FedAvgM, flower.FedAdam, flower.FedAdagrad, flower.FedYogi)
"""Their `aggregate_train` first takes the replies' weighted mean, and then looks at nothing else."""

_NO_CLIPPING = "sites run no Flower mod that would clip their updates. `epsilon` gives differential privacy"
_UNWORKABLE: dict[type[Strategy], str] = {
    flower.DifferentialPrivacyClientSideFixedClipping: _NO_CLIPPING,
    flower.DifferentialPrivacyClientSideAdaptiveClipping: _NO_CLIPPING,
    flower.QFedAvg: "it needs each site's own loss, which never leaves the site",
    flower.FedXgbBagging: "sites train no XGBoost models",
    flower.FedXgbCyclic: "sites train no XGBoost models",
}


def named_strategy(job: AveragingJob, sites: int) -> Strategy:
    """The job's `strategy`, for rounds of this many sites."""
    match job.strategy:
        case "fedavg":
            return flower.FedAvg()
        case "fedprox":
            return flower.FedProx(proximal_mu=job.proximal_mu)
        case "fedadam":
            return flower.FedAdam(eta=job.server_learning_rate, beta_1=0.9, beta_2=0.999, tau=1e-8)
        case "fedmedian":
            return flower.FedMedian()
        case "fedtrimmedavg":  # A fifth of the sites from each end, and one even if they are three or four.
            return flower.FedTrimmedAvg(beta=max(0.2, 1.01 / sites) if sites > 2 else 0)
        case "krum":  # The most faulty sites that Krum's guarantee allows.
            return flower.Krum(num_malicious_nodes=max(0, (sites - 3) // 2))


def layers_of(strategy: Strategy) -> Iterator[Strategy]:
    """The strategy, and those that it wraps."""
    yield strategy
    for value in vars(strategy).values():
        if isinstance(value, Strategy):
            yield from layers_of(value)


def needs_only_the_mean(strategy: Strategy) -> bool:
    """False for any `aggregate_train` that is not known to need no more, a subclass's included."""
    aggregate = getattr(strategy.aggregate_train, "__func__", None)
    return any(aggregate is known.aggregate_train for known in _OF_THE_MEAN)


def require_workable(strategy: Strategy) -> None:
    for layer in layers_of(strategy):
        for kind, reason in _UNWORKABLE.items():
            if isinstance(layer, kind):
                raise FedfraudError(f"{kind.__name__} cannot work here: {reason}")
