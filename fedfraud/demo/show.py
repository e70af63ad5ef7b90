"""Running a scenario through real processes, and showing what each site catches alone and together."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedfraud import overwriting, submission
from fedfraud.cli import display
from fedfraud.cluster import Cluster
from fedfraud.demo import scenarios
from fedfraud.demo.scenarios import Scenario
from fedfraud.demo.served import Service
from fedfraud.scoring.detector import Detector
from fedfraud.simulation.simulate import simulate
from fedfraud.simulation.warm_up import warm_up
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.signals import SIGNALS_FILE, SignalTable
from fedfraud_common.job import AnyJob, make_job
from fedfraud_common.metrics.curves import Curve, shown

_WITH_SIGNALS = "with-signals"


@dataclass(frozen=True)
class _Training:
    title: str
    job: AnyJob
    out: Path


def _trainings(scenario: Scenario, models: Sequence[str], out: Path) -> list[_Training]:
    """The first is the one that each site also tries alone."""

    def job(model: str, more: Mapping[str, object]) -> AnyJob:
        return make_job({**scenario.job, "model": model, **scenario.models.get(model, {}), **more})

    first, *others = models
    plain = " without history or signals" if scenario.derived else ""
    trainings = [_Training(f"together{plain}, {first}", job(first, {}), out)]
    trainings += [_Training(f"together, {name}{plain}", job(name, {}), out / name) for name in others]
    if scenario.derived:
        trainings.insert(
            0, _Training(f"together, {first}", job(first, scenario.derived), out / _WITH_SIGNALS)
        )
    return trainings


def run(model: str | None, out: Path, *, telecom: bool) -> None:
    if model:
        telecom |= (is_graph := make_job({"label": "label", "model": model}).needs_graph)
        if telecom and not is_graph:
            raise FedfraudError("the telecom demo trains graph-boost or agnn")
    overwriting.check_folder(out, overwriting.JOB_RESULTS)
    overwriting.check(out / _WITH_SIGNALS / SIGNALS_FILE, overwriting.SIGNALS)
    out = out.absolute()
    scenario = (scenarios.operators if telecom else scenarios.banks)(out / "data")
    print(
        f"All of this data is generated: the figures show the idea, and no real accuracy.\n{scenario.story}"
    )
    trainings = _trainings(scenario, [model] if model else list(scenario.models), out)
    job, first, service, rows = trainings[0].job, next(iter(scenario.sites)), None, []
    warm_up()  # Once here, and not in each of four processes.
    with tempfile.TemporaryDirectory(prefix="fedfraud-") as root, Cluster(Path(root)) as cluster:
        for name, site in scenario.sites.items():
            cluster.add_site(name, site.data, site.edges, allow=job.permissions, benefit_report=False)
        cluster.start()
        print(f"A coordinator and {len(cluster.sites)} site processes talk over mutual TLS on loopback.")
        for name, site in scenario.sites.items():
            alone = simulate(site.data, sites=1, edges=site.edges, **job.model_dump(exclude_none=True))
            rows.append([f"{name} alone, {job.model}", *_catches(alone.model, alone.signals, scenario, job)])
        for training in trainings:
            print(f"\nTraining {training.title}", flush=True)
            with display.live_progress() as show:
                together = Detector(
                    submission.train(cluster.folder.path, training.job, training.out, show).model
                )
            signals = None
            if training.job.signals:
                signals = SignalTable.load(cluster.sites[first].path / SIGNALS_FILE)
                signals.save(training.out / SIGNALS_FILE)
                service = Service(cluster, training.out, scenario.sites[first].data)
            rows.append([training.title, *_catches(together, signals, scenario, job)])
        decisions = service.decisions(scenario.new_payments) if service else []

    budget = job.alert_rate
    print(f"\nFrauds caught next month, when every kind turns up and the top {budget:.0%} are reviewed:\n")
    display.show_table(["", *np.unique(scenario.schemes)[1:], "All", "Average precision"], rows)
    if decisions:
        print(f"\nTwo new raw payments, decided by the scoring service of {first}:\n", *decisions, sep="\n")
    for training in trainings:
        display.show_paths(training.out)


def _catches(detector: Detector, signals: SignalTable | None, scenario: Scenario, job: AnyJob) -> list[str]:
    test = scenario.test
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Left out .* edges")  # Calls to other operators, as the job says.
        scored = detector.score(test.data, edges=test.edges, past=test.past, signals=signals)
    scores, schemes = scored["score"].to_numpy(), scenario.schemes
    reviewed = np.argsort(np.argsort(-scores, kind="stable")) < (job.alert_rate or 0) * len(scores)
    groups = [*(schemes == scheme for scheme in np.unique(schemes)[1:]), schemes != ""]
    return [
        *(f"{reviewed[group].mean():.0%}" for group in groups),
        shown(Curve.of_scores(scores, schemes != "").average_precision),
    ]
