"""A site's folder of version 1 becomes one of version 2."""

import shutil
from pathlib import Path

import pytest

from fedfraud_client.folder import SiteFolder
from fedfraud_common.errors import FedfraudError, SiteError
from fedfraud_common.job import make_job
from fedfraud_common.model import Model
from fedfraud_common.protocol.messages import Open
from fedfraud_common.secagg import identity
from stored.keys import key_of

STORED = Path(__file__).parent / "1" / "bank-a"
FINISHED, UNFINISHED = "20270102-120747-aaf019", "20270102-120754-d09792"


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(STORED, folder := tmp_path / "site")
    (folder / "site.key").write_bytes(identity.key_to_pem(key_of("bank-a")))
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    return folder


def test_it_becomes_private_and_gains_its_latest_model_and_loses_nothing(folder):
    site = SiteFolder(folder)
    assert [path.name for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077] == [
        "payments.csv"
    ]
    assert Model.load(folder / "models" / "latest.fedfraud").members == site.enrolment.roster().names
    for stored in filter(Path.is_file, STORED.rglob("*")):
        expected = stored.read_bytes()
        if stored.name == "site.toml":
            expected = expected.replace(b"format = 1", b"format = 2")
        assert (folder / stored.relative_to(STORED)).read_bytes() == expected


def test_its_finished_jobs_stay_finished_and_the_others_start_afresh_on_any_data(folder):
    site, zeros = SiteFolder(folder), "0" * 64
    job, roster = make_job({"label": "fraud"}), site.enrolment.roster()
    finished, unfinished = (
        Open(job_id=job_id, job=job, roster=roster, session=zeros, nonce=zeros)
        for job_id in (FINISHED, UNFINISHED)
    )
    with pytest.raises(SiteError, match="finished job"):
        site.begin(finished, site.records())
    site.begin(unfinished, site.records())
    site.confirm_data(unfinished, "as today's readers see it")
    with pytest.raises(SiteError, match="data has changed"):
        site.confirm_data(unfinished, "other data")


def test_a_folder_of_a_later_version_is_refused(folder):
    (settings := folder / "site.toml").write_text(settings.read_text().replace("format = 1", "format = 3"))
    with pytest.raises(FedfraudError, match="format"):
        SiteFolder(folder)
