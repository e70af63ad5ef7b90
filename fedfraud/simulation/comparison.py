"""`--compare`: the same job and test rows with each site alone, all rows pooled, and no signals shared."""

import copy
from collections.abc import Iterable, Mapping

from fedfraud.simulation.holdout import Trial
from fedfraud.simulation.sites import Share, own_signals, train_in_process
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob
from fedfraud_common.metrics.curves import Metrics
from fedfraud_server.runtime.outcome import Comparison
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.runtime.run import OwnStrategy


def compare_with_others(
    job: AnyJob,
    strategy: OwnStrategy | None,
    everything: Share,
    shares: Mapping[str, Share],
    trial: Trial,
    progress: Progress,
) -> Comparison:
    def measured(job: AnyJob, sites: Mapping[str, Share], graphs: Iterable[Share], seen: Share) -> Metrics:
        """The test rows' signals are of the frauds that `seen` holds."""
        model = train_in_process(job, sites, Progress(), copy.deepcopy(strategy)).model
        return trial.measure(model, trial.scores(model, graphs, own_signals(job, seen))).metrics

    alone: dict[str, Metrics | None] = {}
    for name, share in shares.items():
        progress.note(f"Training {name} for comparison")
        try:
            alone[name] = measured(job, {name: share}, shares.values(), trial.with_own_cards(share, job))
        except FedfraudError:  # It has one class only, or too few rows.
            alone[name] = None
    progress.note("Training pooled for comparison")
    pooled = measured(job, {"pooled": everything}, [everything], trial.with_all(everything))
    if not job.signals:
        return Comparison(pooled=pooled, alone=alone)
    progress.note("Training without signals for comparison")
    unshared = measured(job.model_copy(update={"signals": ()}), shares, shares.values(), everything)
    return Comparison(pooled=pooled, alone=alone, without_signals=unshared)
