"""Running a scenario through real processes, and showing what each site catches alone and together."""

import tempfile
from pathlib import Path

import numpy as np

from fedfraud import overwriting, submission
from fedfraud.cli import display
from fedfraud.cluster import Cluster
from fedfraud.demo import scenarios
from fedfraud.demo.scenarios import Scenario
from fedfraud.scoring.detector import Detector
from fedfraud.simulation.simulate import simulate
from fedfraud.simulation.warm_up import warm_up
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import AnyJob, GraphJob, make_job
from fedfraud_common.metrics.curves import Curve, shown


def run(model: str | None, out: Path, *, telecom: bool) -> None:
    if model:
        telecom |= (is_graph := isinstance(make_job({"label": "label", "model": model}), GraphJob))
        if telecom and not is_graph:
            raise FedfraudError("the telecom demo trains graph-boost or agnn")
    overwriting.check_folder(out, overwriting.JOB_RESULTS)
    out = out.absolute()
    scenario = (scenarios.operators if telecom else scenarios.banks)(out / "data")
    print(
        f"All of this data is generated: the figures show the idea, and no real accuracy.\n{scenario.story}"
    )
    models = [model] if model else list(scenario.models)
    jobs = {
        name: make_job({**scenario.job, "model": name, **scenario.models.get(name, {})}) for name in models
    }
    folders = {name: out / name if place else out for place, name in enumerate(models)}
    allow = list(jobs[models[0]].permissions)
    rows = []
    warm_up()  # Once here, and not in each of four processes.
    with tempfile.TemporaryDirectory(prefix="fedfraud-") as root, Cluster(Path(root)) as cluster:
        for name, site in scenario.sites.items():
            cluster.add_site(name, site.data, site.edges, allow=allow, benefit_report=False)
        cluster.start()
        print(f"A coordinator and {len(cluster.sites)} site processes talk over mutual TLS on loopback.")
        for name, site in scenario.sites.items():
            settings = jobs[models[0]].model_dump(exclude_none=True)
            alone = simulate(site.data, sites=1, edges=site.edges, **settings).model
            rows.append([f"{name} alone, {models[0]}", *_catches(alone, scenario, jobs[models[0]])])
        for name, job in jobs.items():
            print(f"\nTraining {name} together", flush=True)
            with display.live_progress() as show:
                together = Detector(submission.train(cluster.folder.path, job, folders[name], show).model)
            rows.append([f"together, {name}", *_catches(together, scenario, job)])

    budget = jobs[models[0]].alert_rate
    print(f"\nFrauds caught next month, when every kind turns up and the top {budget:.0%} are reviewed:\n")
    display.show_table(["", *np.unique(scenario.schemes)[1:], "All", "Average precision"], rows)
    for folder in folders.values():
        display.show_paths(folder)


def _catches(detector: Detector, scenario: Scenario, job: AnyJob) -> list[str]:
    scores = detector.score(scenario.test.data, edges=scenario.test.edges)["score"].to_numpy()
    schemes = scenario.schemes
    reviewed = np.argsort(np.argsort(-scores, kind="stable")) < (job.alert_rate or 0) * len(scores)
    groups = [*(schemes == scheme for scheme in np.unique(schemes)[1:]), schemes != ""]
    return [
        *(f"{reviewed[group].mean():.0%}" for group in groups),
        shown(Curve.of_scores(scores, schemes != "").average_precision),
    ]
