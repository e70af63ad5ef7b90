"""Which authority and which roster a site accepts, and who may read its folder."""

import os

import pytest

from fedfraud.cli import site_decisions
from fedfraud.cluster import Cluster
from fedfraud_client.enrolment import authority_fingerprint
from fedfraud_client.folder import SiteFolder
from fedfraud_common.errors import FedfraudError, SiteError
from fedfraud_common.protocol.transport import Kit
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.roster import Roster
from fedfraud_server.service.folder import CoordinatorFolder
from support import Consortium, payments, thirds


@pytest.fixture
def cluster(tmp_path):
    payments(50).to_csv(tmp_path / "a.csv", index=False)
    (cluster := Cluster(tmp_path)).add_site("a", tmp_path / "a.csv")
    return cluster


def roster(*names):
    return Roster(keys={name: identity.public_text(identity.new_key()) for name in names})


def test_an_authority_is_checked_and_never_replaced_unasked(cluster, tmp_path):
    enrolment, ours = cluster.sites["a"].enrolment, cluster.folder.fingerprint()
    other = CoordinatorFolder.create(tmp_path / "other", "127.0.0.1:1")
    other.approve(tmp_path / "a" / "request.pem", foreign := tmp_path / "other.kit")
    assert authority_fingerprint(enrolment.join(tmp_path / "a.kit", ours.upper().replace("-", " "))) == ours
    for fingerprint, replace, words in (
        (None, False, "--replace-authority"),
        (other.fingerprint(), False, "--replace-authority"),
        (ours, True, "do not use it"),
        ("", True, "is not a fingerprint"),
    ):
        with pytest.raises(FedfraudError, match=words):
            enrolment.join(foreign, fingerprint, replace_authority=replace)
        assert authority_fingerprint(enrolment.kit()) == ours
    enrolment.join(foreign, other.fingerprint(), replace_authority=True)
    assert authority_fingerprint(enrolment.kit()) == other.fingerprint()


def test_a_second_authority_in_a_kit_is_not_trusted(cluster, tmp_path):
    kit = Kit.load_toml(path := tmp_path / "a.kit")
    second = CoordinatorFolder.create(tmp_path / "other", "127.0.0.1:1").tls_files()[2].decode()
    kit.model_copy(update={"authority": kit.authority + second}).save_toml(path)
    assert cluster.sites["a"].enrolment.join(path, cluster.folder.fingerprint()) == kit


def test_trust_shows_the_change_and_accepts_only_the_roster_that_was_shown(cluster, capsys):
    site, first = cluster.sites["a"], roster("a", "b", "c")
    shown, swapped = (Roster(keys=first.keys | roster("d").keys) for _ in range(2))
    site.admit(first, pin=True)

    def greet(changed):
        with pytest.raises(SiteError, match="client trust"):
            site.admit(changed, pin=True)

    greet(shown)
    with pytest.raises(FedfraudError, match="nothing was accepted"):
        site_decisions.trust(site, None)
    assert f"{shown.fingerprint}, in which:\n  d joins with key" in capsys.readouterr().out
    greet(swapped)
    with pytest.raises(FedfraudError, match="nothing was accepted"):
        site_decisions.trust(site, shown.fingerprint)
    assert site.enrolment.roster() == first
    greet(shown)
    site_decisions.trust(site, shown.fingerprint)
    assert (site.enrolment.roster(), site.enrolment.proposed()) == (shown, None)


@pytest.mark.parametrize("shown_first", [True, False])
def test_a_site_can_pin_the_roster_before_its_first_job(cluster, shown_first):
    site, real, invented = cluster.sites["a"], roster("a", "b", "c"), roster("a", "b", "c")
    if shown_first:
        site.admit(real, pin=False)
    assert site.trust(real.fingerprint) == (real if shown_first else None)
    with pytest.raises(SiteError, match="not the trusted one"):
        site.admit(invented, pin=True)
    site.admit(real, pin=True)
    assert site.enrolment.roster() == real


def test_trust_says_when_there_is_no_roster_yet(cluster, capsys):
    site_decisions.trust(cluster.sites["a"], None)
    assert "No roster is pinned" in capsys.readouterr().out


def test_a_sites_folder_is_private_even_if_it_existed(tmp_path):
    before = os.umask(0)
    try:
        (tmp_path / "bank-a").mkdir()
        (own := tmp_path / "bank-a" / "notes.txt").touch()
        Consortium(tmp_path, thirds(payments())).train(model="logistic")
    finally:
        os.umask(before)
    paths = [tmp_path / "bank-a", *(tmp_path / "bank-a").rglob("*")]
    assert len(paths) > 12 and [path for path in paths if path.stat().st_mode & 0o077] == [own]


def test_init_keeps_the_keys_of_a_folder_that_has_lost_its_settings(cluster, tmp_path):
    secrets = {
        path: path.read_bytes() for path in [*tmp_path.glob("*/*.key"), *tmp_path.glob("*/authority.pem")]
    }
    for settings in tmp_path.glob("*/s*.toml"):
        settings.unlink()
    hub = CoordinatorFolder.create(cluster.folder.path, "127.0.0.1:1")
    site, _ = SiteFolder.create(tmp_path / "a", "a", str(tmp_path / "a.csv"), None, {})
    assert len(secrets) == 4 and all(path.read_bytes() == content for path, content in secrets.items())
    assert hub.roster().keys == {"a": identity.public_text(site.key)}


@pytest.mark.parametrize(
    "name", ["site.key", "request.pem", "authority.key", "authority.pem", "server.key", "server.pem"]
)
def test_init_refuses_a_folder_where_another_file_has_one_of_its_names(tmp_path, name):
    payments(50).to_csv(data := tmp_path / "a.csv", index=False)
    (tmp_path / name).write_text("mine")
    with pytest.raises(FedfraudError, match=name):
        if name in ("site.key", "request.pem"):
            SiteFolder.create(tmp_path, "a", str(data), None, {})
        else:
            CoordinatorFolder.create(tmp_path, "127.0.0.1:1")
    assert (tmp_path / name).read_text() == "mine" and len(list(tmp_path.iterdir())) == 2
