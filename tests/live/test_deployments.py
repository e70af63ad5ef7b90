"""The documented ways to run a federation, with real processes."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import fedfraud
from fedfraud.cli import app
from fedfraud.cluster import free_port
from fedfraud.demo import scenarios, show
from fedfraud_common.files import read_toml
from fedfraud_common.job import make_job
from redis_server import RedisServer
from serving import as_records, serving
from support import ForkedCluster, cold, eventually, forked, payments, run

ROOT = Path(__file__).parents[2]
FINGERPRINT = re.compile(r"(?:[0-9a-f]{4}-){7}[0-9a-f]{4}")


def with_program(folder, name, line):
    """An environment in which the program `name` is a line of shell."""
    (program := folder / "bin" / name).parent.mkdir()
    program.write_text(f"#!/usr/bin/env bash\n{line}\n")
    program.chmod(0o700)
    return os.environ | {"PATH": f"{program.parent}:{os.environ['PATH']}"}


@contextmanager
def background(arguments, log, **options):
    with log.open("wb") as output:
        process = subprocess.Popen(arguments, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(30)


def without_benefit_report(settings):
    settings.write_text(settings.read_text().replace("benefit_report = true", "benefit_report = false"))


def test_the_commands_of_the_guides(tmp_path):
    def do(line, **options):
        return run(*line.split(), cwd=tmp_path, **options)

    (tmp_path / "job.toml").write_text('label = "fraud"\nmodel = "cnn"\nrounds = 4\n')
    (tmp_path / "bad.toml").write_text('label = "channel"\n')
    authority = FINGERPRINT.search(do(f"server init hub --address 127.0.0.1:{free_port()} --name localhost"))[
        0
    ]
    for seed, name in enumerate("abc"):
        payments(2000, seed).assign(card_number=4111111111111111).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
        assert re.search("card_number +left out", do(f"client init {name} --name {name} --data {name}.csv"))
        *_, roster = FINGERPRINT.findall(do(f"server approve hub {name}/request.pem --out kit"))
        assert authority in do(f"client join {name} kit --fingerprint {authority}")
    assert "will be pinned" in do(f"client trust b --fingerprint {roster}")
    assert "can take part" in do("client check a --job job.toml")
    assert "Set `positive`" in do("client check a --job bad.toml", ok=False)
    assert "is closed" in do("client check a", ok=False)

    for name in "bc":
        without_benefit_report(tmp_path / name / "site.toml")
    # At its own low priority, the benefit report would wait for as long as other tests fill the cores.
    eager = with_program(tmp_path, "nice", f'exec {shutil.which("nice")} "$1" 0 "${{@:3}}"')
    with ExitStack() as stack:
        for side, name in (("server", "hub"), *(("client", name) for name in "abc")):
            words = [
                *(cold() if name in ("hub", "a") else forked()),
                side,
                "run",
                name,
                "--log-format",
                "json",
            ]
            stack.enter_context(background(words, tmp_path / f"{name}.log", cwd=tmp_path, env=eager))
        assert "Average precision" in do("server train hub job.toml --out out --set rounds=5")
        assert "can take part" in do("server train hub job.toml --dry-run")
        assert "already running" in do("server run hub", ok=False)
        assert "ok: the clocks agree" in do("client check a")
        assert do("server health hub") == do("client health a") == "healthy\n"
        status = json.loads(do("server status hub --json"))
        assert [(site["connected"], site["trusts_roster"]) for site in status["sites"]] == [(True, True)] * 3
        job_id = status["jobs"][0]["id"]
        assert re.search(f"{job_id} +cnn +done", do("server jobs hub")) and "Trusts the roster" in do(
            "server status hub"
        )
        assert "done already" in do(f"server cancel hub {job_id}", ok=False)
        eventually((tmp_path / "a" / "benefits" / f"{job_id}.json").exists, 240)
    assert (tmp_path / "a" / "models" / f"{job_id}.fedfraud").read_bytes() == (
        tmp_path / "out" / "model.fedfraud"
    ).read_bytes()
    assert "TrainLocally  ->  masked sum" in do(f"client audit a --job {job_id}")
    head = re.search(r"audit log's head is (\w+)", (tmp_path / "a.log").read_text())[1]
    assert "holds the head" in do(f"client audit a --head {head}")
    assert all(
        "message" in json.loads(line)
        for name in ("hub", "a")
        for line in (tmp_path / f"{name}.log").read_text().splitlines()
    )


@pytest.mark.parametrize(
    ("options", "margin"),
    [([], 20), pytest.param(["--telecom"], 4, marks=pytest.mark.slow)],
    ids=["cards", "telecom"],
)
@pytest.mark.filterwarnings("error::UserWarning", "ignore:Sparse CSR")  # pytest drops our own filter.
def test_the_demo_shows_that_together_beats_alone(tmp_path, monkeypatch, options, margin):
    """`check_install.sh` runs it from cold."""

    def banks(folder, whole=scenarios.banks):
        scenario = whole(folder)
        scenario.models["cnn"]["rounds"] = 2  # It would take most of the time, and need only finish.
        return scenario

    monkeypatch.setattr(scenarios, "banks", banks)
    monkeypatch.setattr(show, "Cluster", ForkedCluster)
    done = CliRunner().invoke(app, ["demo", "--out", str(tmp_path), *options], catch_exceptions=False)
    printed = done.output
    assert done.exit_code == 0 and "Traceback" not in printed
    lines = re.findall(r"^(?:\S+ alone|together), .*", printed, re.MULTILINE)
    *alone, together, _ = ([int(share) for share in re.findall(r"(\d+)%", line)] for line in lines)
    assert "generated" in printed and len(alone) == 3
    for *by_kind, overall in alone:
        assert together[-1] > overall and min(together) > min(by_kind) + margin
    assert fedfraud.load(tmp_path / "model.fedfraud") and (tmp_path / "report.html").exists()
    if not options:
        assert re.search(r"ordinary shop: .* no alert\n.*compromised shop: .*, alert", printed)


def test_the_compose_files_own_commands_provision_and_train(tmp_path):
    services, port = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"], free_port()
    environment = with_program(tmp_path, "fedfraud", f'exec {shlex.join(forked())} "$@"')

    def local(name, words):
        """The same command, with each mount turned into a folder here."""
        mounts = {
            target: ROOT / source if source.startswith(".") else tmp_path / source
            for source, target, *_ in (v.split(":") for v in services[name]["volumes"])
        }
        words = [
            re.sub(r"\$\{\w+:-(\w+)\}", r"\1", word).replace("coordinator:9443", f"127.0.0.1:{port}")
            for word in words
        ]
        return [
            next(
                (
                    str(source) + word.removeprefix(target)
                    for target, source in mounts.items()
                    if word.startswith(target)
                ),
                word,
            )
            for word in words
        ]

    def start(name):
        return local(name, [*services[name].get("entrypoint", ["fedfraud"]), *services[name]["command"]])

    def is_healthy(name):
        return not subprocess.run(
            local(name, services[name]["healthcheck"]["test"][1:]), env=environment, capture_output=True
        ).returncode

    banks = list(services["train"]["depends_on"])
    assert [services[bank]["volumes"] for bank in banks] == [[f"{bank}:/state"] for bank in banks]
    for _ in ("first start", "second start"):
        subprocess.run(start("provision"), env=environment, check=True, capture_output=True)
    with ExitStack() as stack:
        for name in ("coordinator", *banks):
            settings = tmp_path / name / "site" / "site.toml"
            if name in banks:
                assert str(tmp_path) not in settings.read_text()
                without_benefit_report(settings)
            stack.enter_context(background(start(name), tmp_path / f"{name}.log", env=environment))
        eventually(lambda: all(map(is_healthy, ("coordinator", *banks))))
        subprocess.run(start("train"), env=environment, check=True, capture_output=True)
        (signals := tmp_path / banks[0] / "site" / "signals.fedfraud").unlink()
        subprocess.run(start("refresh"), env=environment, check=True, capture_output=True)
        assert signals.exists()

        (tmp_path / "store").mkdir()
        store = stack.enter_context(RedisServer(tmp_path, local("store", services["store"]["command"])))
        nearby = {"0.0.0.0": "127.0.0.1", "redis://store:6379": store.url}
        _, model, *options = (
            nearby.get(word, word) for word in local("scoring", services["scoring"]["command"])
        )
        secret = "a-secret-of-sufficient-length"
        with serving(Path(model), *options, FEDFRAUD_TOKEN=secret, FEDFRAUD_STATE_KEY=secret) as client:
            export = tmp_path / banks[0] / "data" / "payments.csv"
            last = {"records": as_records(pd.read_csv(export, dtype=str)[-1:])}
            (result,) = client.post(
                "/score", json=last, headers={"Authorization": f"Bearer {secret}"}
            ).json()["results"]
        scores = fedfraud.load(model).score(export, past=False, signals=signals)["score"]
        assert result["score"] == pytest.approx(scores[-1].as_py())

        for job in ("cnn", "forest-merge", "tree-merge"):
            run(
                "server",
                "train",
                tmp_path / "coordinator" / "coordinator",
                ROOT / "deploy" / "jobs" / f"{job}.toml",
                "--dry-run",
            )
    assert (
        json.loads((tmp_path / "coordinator" / "run" / "metrics.json").read_text())["validation"][
            "average_precision"
        ]
        > 0.8
    )


def test_every_example_job_is_valid():
    jobs = sorted((ROOT / "deploy" / "jobs").glob("*.toml"))
    assert [make_job(read_toml(path)).model for path in jobs] == [
        "agnn",
        "boost",
        "cnn",
        "forest-merge",
        "tree-merge",
    ]
