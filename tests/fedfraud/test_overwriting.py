"""No command replaces an input, or a file that fedfraud did not write; each replaces its own results."""

import os
import shlex
import shutil

import pytest
from typer.testing import CliRunner

from fedfraud import overwriting
from fedfraud.cli import app
from fedfraud.generators.call_records import call_records
from fedfraud_common.errors import FedfraudError
from support import payments

FEATURES = "features rows --entity channel --time time --amount amount"
COMMANDS = {
    "score run/model.fedfraud rows --out out/s.csv": ["s.csv"],
    "score run/model.fedfraud rows --out out/s.parquet": ["s.parquet"],
    f"{FEATURES} --out out/f.csv": ["f.csv"],
    "calibrate run/model.fedfraud rows --out out/m": ["m"],
    "export run/model.fedfraud --out out/m": ["m"],
    "export run/model.fedfraud --format xgboost --out out/m": ["m"],
    "evaluate run/model.fedfraud rows --out out": ["evaluation.json", "report.html"],
    "simulate rows --label fraud --model logistic --sites 1 --out out": list(overwriting.JOB_RESULTS),
    "calls calls.parquet --out out": ["nodes.parquet", "edges.parquet"],
    "generate cards --out out": ["payments.csv"],
    "server approve hub site/request.pem --out out/kit": ["kit"],
    "server renew hub a --out out/kit": ["kit"],
}


def do(line):
    umask = os.umask(0o022)  # `client` changes it.
    try:
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    finally:
        os.umask(umask)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("outputs") / "rows").mkdir()
    payments(1500).to_csv(folder / "january.csv", index=False)
    call_records(60, 600, 0)[0].to_pandas().to_parquet(folder.parent / "calls.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder.parent)
        do("simulate rows --label fraud --sites 3 --set trees=4 --out run")
        do("server init hub --address 127.0.0.1:1")
        do("client init site --name a --data rows")
        do("server approve hub site/request.pem --out kit")
    return folder.parent


@pytest.fixture
def out(prepared, monkeypatch):
    monkeypatch.chdir(prepared)
    shutil.rmtree(prepared / "out", ignore_errors=True)
    (prepared / "out").mkdir()
    return prepared / "out"


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_replaces_its_own_results_and_no_other_file(out, line):
    for name in COMMANDS[line]:
        payments(5).to_parquet(out / name) if name.endswith("parquet") else payments(5).to_csv(out / name)
        theirs = (out / name).read_bytes()
        with pytest.raises(FedfraudError, match=f"{name} exists, and is not an earlier result"):
            do(line)
        assert (out / name).read_bytes() == theirs
        (out / name).write_text("")
    do(line)
    do(line)
    assert all((out / name).stat().st_size for name in COMMANDS[line])


@pytest.mark.parametrize("given", ["out", "out/*.csv", "out/**", "link.csv"])
def test_a_result_that_has_become_an_input_is_kept(out, given):
    do(f"{FEATURES} --out out/f.csv")
    (link := out.parent / "link.csv").unlink(missing_ok=True)
    link.symlink_to(out / "f.csv")
    for line in ("score run/model.fedfraud", "calibrate run/model.fedfraud", FEATURES.replace(" rows", "")):
        with pytest.raises(FedfraudError, match="also an input"):
            do(f"{line} {given} --out out/f.csv")


def test_scores_replace_scores_with_other_columns_but_not_a_file_that_was_worked_on(out):
    for reasons in (2, 0):
        do(f"score run/model.fedfraud rows --reasons {reasons} --out out/s.csv")
    (out / "s.csv").write_text((out / "s.csv").read_text().replace('"alert"', '"alert","checked"'))
    with pytest.raises(FedfraudError, match="not an earlier result"):
        do("score run/model.fedfraud rows --out out/s.csv")


def test_a_listed_file_is_ours_only_as_we_left_it(tmp_path):
    for text in ("first", "second"):
        with overwriting.listed(tmp_path, "made.csv"):
            (tmp_path / "made.csv").write_text(text)
    (tmp_path / "made.csv").write_text("real")
    with pytest.raises(FedfraudError, match="not an earlier result"):
        overwriting.check_listed(tmp_path, "made.csv")


def test_the_results_of_the_first_release_are_known_as_ours(request):
    stored = request.config.rootpath / "tests" / "stored" / "1"
    overwriting.check_folder(
        stored / "coordinator" / "jobs" / "20270102-120747-aaf019", overwriting.JOB_RESULTS
    )
    overwriting.check(stored / "bank-a" / "kit.toml", overwriting.KIT)
    with pytest.raises(FedfraudError, match="not an earlier result"):
        overwriting.check(stored / "coordinator" / "server.toml", overwriting.KIT)
