import shutil

import pytest

import fedfraud
from fedfraud import FedfraudError
from fedfraud.scoring.model_name import file_hash, named
from fedfraud.scoring.serving.enrichment import Sources
from fedfraud.scoring.serving.live_model import LiveModel
from fedfraud.scoring.serving.records import RecordScorer
from fedfraud.scoring.serving.switching import Versions, switch, switch_back
from fedfraud_client.data.source import Reading
from fedfraud_common.model import Model
from support import eventually, payments


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("models"), payments(900)
    tables = {
        "live": table,
        "fewer": table.drop(columns="noise").rename(columns={"risk": "Risk"}),
        "other": table.rename(columns={"risk": "danger"}),
    }
    for name, rows in tables.items():
        fedfraud.simulate(rows, "fraud", sites=1, model="logistic").model.save(folder / name)
    return folder


@pytest.fixture
def folder(models, tmp_path):
    return shutil.copytree(models, tmp_path / "models")


def test_a_model_that_needs_other_fields_is_refused_unless_forced(folder):
    live = LiveModel(folder / "live")
    first = live.current.version
    with pytest.raises(FedfraudError, match=r"'danger'.*--force"):
        switch(folder / "live", folder / "other")
    live.follow()
    assert live.current.version == first
    switch(folder / "live", folder / "fewer")
    with pytest.raises(FedfraudError, match="'noise'"):
        switch(folder / "live", folder / "live")
    forced = switch(folder / "live", folder / "other", force=True)
    live.follow()
    assert live.current.version == forced != first


def test_a_model_that_cannot_score_a_row_is_not_ordered(folder, monkeypatch):
    monkeypatch.setattr(RecordScorer, "score", lambda *_, **__: [{"score": float("nan")}])
    with pytest.raises(FedfraudError, match="trial row"):
        switch(folder / "live", folder / "fewer", force=True)
    assert not Versions(folder / "live").ordered()


@pytest.mark.parametrize("damage", ["a flipped bit", "another model"])
def test_a_damaged_stored_version_is_never_served(folder, damage):
    live = LiveModel(folder / "live")
    first, second = live.current.version, switch(folder / "live", folder / "fewer")
    stored = Versions(folder / "live").folder / f"{second}.fedfraud"
    content = stored.read_bytes()
    flipped = content[:-1] + bytes([content[-1] ^ 1])
    stored.write_bytes(flipped if damage == "a flipped bit" else (folder / "other").read_bytes())

    live.follow()
    assert live.current.version == first and "damaged" in live.troubles["order"]
    with pytest.raises(FedfraudError, match="damaged"):
        LiveModel(folder / "live")

    switch(folder / "live", folder / "fewer")
    eventually(lambda: live.follow() or live.current.version == second)
    assert not live.troubles
    stored.with_stem(first).write_bytes(content)
    with pytest.raises(FedfraudError, match="damaged"):
        switch_back(folder / "live")


def test_no_failure_ends_the_following_of_orders(folder, monkeypatch, caplog):
    live = LiveModel(folder / "live")
    first, second = live.current.version, switch(folder / "live", folder / "fewer")
    with monkeypatch.context() as patch:
        patch.setattr(RecordScorer, "score", lambda *_, **__: 1 / 0)
        live.follow()
        live.follow()
    assert live.current.version == first and caplog.text.count("ZeroDivisionError") == 1
    eventually(lambda: live.follow() or live.current.version == second)


def test_what_was_declared_of_records_holds_for_each_model_in_turn(folder):
    live = LiveModel(folder / "live", Sources(reading=Reading(zone="Asia/Tokyo", gaps=("-999",))))
    local = {"time": "2026-03-15T05:30:00", "amount": 9, "risk": None, "noise": 0, "channel": "chip"}
    sent = local | {"time": "2026-03-14T20:30:00Z", "risk": -999}
    for name in ("live", "fewer"):
        switch(folder / "live", folder / name)
        live.follow()
        plain = RecordScorer(fedfraud.load(folder / name).model)
        assert (
            live.current.scorer.score([sent]) == plain.score([local]) != plain.score([sent | {"risk": None}])
        )


def test_a_model_that_is_replaced_as_it_loads_keeps_its_own_version_and_is_not_ordered(folder, monkeypatch):
    version, unpack = file_hash((folder / "fewer").read_bytes()), Model.unpack
    shutil.copy(folder / "fewer", folder / "new")

    def replaced_meanwhile(packed):
        shutil.copy(folder / "other", folder / "new")
        return unpack(packed)

    monkeypatch.setattr(Model, "unpack", replaced_meanwhile)
    assert named(folder / "new").name.hash == version
    shutil.copy(folder / "fewer", folder / "new")
    with pytest.raises(FedfraudError, match="replaced while"):
        switch(folder / "live", folder / "new")
    assert not Versions(folder / "live").ordered()
