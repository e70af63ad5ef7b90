"""A value means at scoring what it meant in training, however a table is written."""

import decimal
import gzip
import json
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

import fedfraud
from fedfraud.cli.kit_check import differences
from fedfraud.scoring.detector import Detector
from fedfraud.scoring.serving.fields import BadRecordError
from fedfraud.scoring.serving.records import RecordScorer
from fedfraud_client.folder import REQUEST
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.model import Model
from fedfraud_common.protocol.transport import Kit
from fedfraud_server.service.folder import CoordinatorFolder
from support import Consortium, payments, thirds


def export(rows, seed):
    """Nights, one merchant code, a missing device and a payment abroad all matter."""
    table, random = payments(rows, seed), np.random.default_rng(seed)
    table = table.assign(
        id=20260300000 + np.arange(rows),
        time=(table.time + pd.Timedelta(days=30)).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
        amount=table.amount * 20,
        mcc=random.choice([742, 5411, 5967], rows),
        device=random.choice(["iOS", "Web Browser", None], rows),
        abroad=random.random(rows) < 0.3,
    ).round({"amount": 2})
    risks = [table.time.dt.hour < 5, table.mcc == 742, table.device.isna(), table.abroad]
    return table.assign(fraud=table.fraud | (np.sum(risks, axis=0) > 2))


CLEAN = export(120, 1).drop(columns="fraud")


@pytest.fixture(scope="module")
def detector():
    table = export(4000, 0)
    written = table.assign(time=table.time.map(pd.Timestamp.isoformat))
    return fedfraud.simulate(written, "fraud", sites=1, model="logistic", id="id").model


def grouped(marks, form="{}"):
    return lambda column: [
        form.format(f"{each:,.2f}".translate(str.maketrans(",.", marks))) for each in column
    ]


def dated(form, zone="Europe/Paris"):
    return lambda column: column.dt.tz_convert(zone).dt.strftime(form)


def since_1970(unit):
    return lambda column: column.dt.as_unit(unit).astype("int64")


def gaps_as(word):
    return lambda column: column.astype(object).where(column.notna(), word).astype(str)


def same(column):
    return column


READ = {
    "id": [same, lambda ids: ids.astype(str), lambda ids: ids.astype(float)],
    "time": [
        same,
        *map(dated, ["%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%Y%m%d%H%M%S", "%y-%m-%d %H:%M:%S"]),
        dated("%Y-%m-%dT%H:%M:%S.000Z", "UTC"),
        dated("%a, %d %b %Y %H:%M:%S %z", "America/Denver"),
        *map(since_1970, ["s", "ms", "ns"]),
        lambda column: column.dt.tz_convert("UTC"),
        lambda column: column.dt.tz_localize(None),
    ],
    "amount": [
        same,
        grouped(",."),
        grouped(".,", "{} €"),
        grouped("'."),
        lambda c: c.astype(str).map(decimal.Decimal),
    ],
    "noise": [same, *map(gaps_as, [".", "<NA>", "NULL", "#N/A", "\\N"])],
    "channel": [same, lambda c: c.str.upper() + " ", lambda c: c.astype("category")],
    "mcc": [same, lambda c: c.astype(float), lambda c: c.map("{:04}".format), lambda c: c.astype("category")],
    "device": [same, *map(gaps_as, ["?", "NA", "None", "-"]), lambda c: c.str.replace(" ", "  ")],
    "abroad": [
        same,
        lambda c: c.astype(int),
        lambda c: np.where(c, "Yes", "no"),
        lambda c: np.where(c, "T", "F"),
    ],
}
UNREAD = [
    ("time", dated("%d%b%Y:%H:%M:%S")),
    ("time", dated("%Y-%m-%d %H:%M:%S %Z")),
    ("amount", grouped(",.", "{} EUR")),
    ("noise", gaps_as("missing")),
    ("abroad", lambda column: np.where(column, "ja", "nein")),
]


def as_csv(separator, **options):
    def write(table, folder):
        text = table.to_csv(index=False, sep=separator, **options)
        (path := folder / "a.csv.gz").write_bytes(gzip.compress(f"\ufeffPayments\n\n{text}".encode()))
        return path

    return write


def as_parquet(table, folder):
    table.to_parquet(path := folder / "a.parquet")
    return path


def as_folder(table, folder):
    table[:60].to_csv(folder / "1.txt", index=False, sep="|")
    table[60:].iloc[:, ::-1].rename(columns=str.upper).to_parquet(folder / "2.parquet", index=False)
    return folder


CONTAINERS = [
    *(as_csv(","), as_csv(";", decimal=","), as_csv("\t", quoting=1, lineterminator="\r\n")),
    *(as_parquet, as_folder, lambda table, _: table, lambda table, _: pl.from_pandas(table), "json"),
]


@settings(max_examples=60)
@given(
    st.fixed_dictionaries({name: st.sampled_from(spellings) for name, spellings in READ.items()}),
    st.sampled_from([None] * 20 + UNREAD),
    st.sampled_from(CONTAINERS),
    st.booleans(),
)
def test_any_spelling_gives_the_clean_scores_or_a_refusal(
    detector, tmp_path_factory, spellings, unread, container, through_a_query
):
    spellings |= [unread] if unread else []
    table = CLEAN.assign(**{name: spell(CLEAN[name]) for name, spell in spellings.items()})

    def score():
        if container == "json":
            records = json.loads(table.to_json(orient="records", date_format="iso", default_handler=str))
            return pa.Table.from_pylist(RecordScorer(detector.model).score(records))
        data, query = container(table, tmp_path_factory.mktemp("table")), "FROM data" * through_a_query
        return pa.table(detector.score(data, query=query or None))

    try:
        scores = score()
    except Exception as error:
        one_value_is_in_doubt = container == "json" and "day-first" in str(error)
        assert one_value_is_in_doubt or (unread and repr(unread[0]) in str(error).lower()), error
    else:
        assert not unread
        np.testing.assert_allclose(scores["score"], detector.score(CLEAN).score, rtol=1e-5)
        assert [int(str(each)[:11]) for each in scores.column(0).to_pylist()] == CLEAN.id.tolist()


def test_the_model_carries_its_contract(detector):
    contract = detector.model.contract
    assert (contract.zone, contract.kinds["mcc"], contract.kinds["abroad"]) == (
        "Europe/Paris",
        "category",
        "flag",
    )


def test_yes_and_no_are_numbers_only_in_a_flag(detector, tmp_path):
    old = fedfraud.load(Path(__file__).parents[1] / "stored" / "1" / "models" / "logistic.fedfraud")
    row = CLEAN[:1]
    for model, word in ((detector, "no"), (detector, False), (old, "no")):
        with pytest.raises(FedfraudError, match=r"row 1, column 'amount'.* is not a number"):
            model.score(row.assign(amount=word))
        with pytest.raises(BadRecordError, match="'amount' is not a number"):
            RecordScorer(model.model).score(
                json.loads(row.assign(amount=word).to_json(orient="records", date_format="iso"))
            )
    no, yes = (detector.score(row.assign(abroad=number)).score.item() for number in (0, 1))
    words = pd.concat([row] * 3).assign(abroad=["No", "1", "yes"])
    assert no < yes and detector.score(words).score.tolist() == [no, yes, yes]


def test_a_flag_is_known_by_its_bins_where_no_site_declares_kinds(tmp_path):
    table = export(3000, 0).assign(abroad=lambda rows: np.where(rows.abroad, "yes", "no"))
    consortium = Consortium(tmp_path, thirds(table))
    for site in consortium.sites.values():
        written = tomllib.loads((site.path / "site.toml").read_text())
        (site.path / "site.toml").write_text(tomli_w.dumps(written | {"kinds": {}}))
    kinds = consortium.train(model="logistic").model.contract.kinds
    assert (kinds["abroad"], kinds["amount"]) == ("flag", "number")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"channel": "'" + CLEAN.channel + "'"}, "'channel' is blank or has a category unseen"),
        ({"risk": None}, "'risk' is blank in all 120 rows"),
        ({"device": "null"}, "'device' is blank in all 120 rows"),
    ],
)
def test_scoring_says_when_a_column_is_wholly_unseen_or_blank(detector, change, words):
    with pytest.warns(UserWarning, match=words):
        detector.score(CLEAN.assign(**change))
    with warnings.catch_warnings(action="error", category=UserWarning):
        detector.score(CLEAN), detector.score(CLEAN.assign(**change)[:1])


def test_each_site_reads_by_its_own_contract_and_keeps_its_own_zone(tmp_path):
    a, b, c = thirds(export(3000, 0).assign(fraud=lambda t: np.where(t.fraud, "fraud", "ok")))
    consortium = Consortium(tmp_path, [a, b.assign(time=since_1970("ms")(b.time))])
    c = c.assign(time=c.time.dt.tz_localize(None), fraud=c.fraud.mask(c.index % 9 == 2, "pending"))
    consortium.add("bank-c", c, zone="Europe/Paris", unlabelled="pending")
    written = tomllib.loads((tmp_path / "bank-b" / "site.toml").read_text())
    assert (written["kinds"]["time"], written["time_unit"], written["zone"]) == (
        "time",
        "unix milliseconds",
        "UTC",
    )
    outcome = consortium.train(model="logistic", positive="fraud", validation=0, job_id="first")
    assert outcome.summary.training_rows == pytest.approx(3000 - 333, abs=15)
    kept = [Model.load(site.results.model_path("first")) for site in consortium.sites.values()]
    assert [model.contract.zone for model in (outcome.model, *kept)] == [
        None,
        "Europe/Paris",
        "UTC",
        "Europe/Paris",
    ]
    assert kept[2].job.labelling.unlabelled == ("pending",)


def test_a_site_may_lack_a_column_and_the_others_still_gain_from_it(tmp_path):
    tables, test = [payments(1000, seed) for seed in range(4)], payments(2000, 9)
    lacking = tables.pop().drop(columns="risk")
    consortium = Consortium(tmp_path, tables)
    consortium.add("bank-d", lacking)
    with pytest.raises(FedfraudError, match=r"bank-d: lacks .* 'risk'.*`lacks`"):
        consortium.train()
    without = Detector(consortium.train(ignore="risk").model)
    path = tmp_path / "bank-d" / "site.toml"
    path.write_text(path.read_text().replace("lacks = []", 'lacks = ["risk"]'))
    kept = Detector(consortium.train().model)
    precisions = [average_precision_score(test.fraud, each.score(test).score) for each in (kept, without)]
    assert precisions[0] > precisions[1] + 0.2
    with pytest.warns(UserWarning, match="'risk' is blank"):
        expected = kept.score(lacking).score
    records = json.loads(lacking[:5].to_json(orient="records", date_format="iso"))
    assert [each["score"] for each in RecordScorer(kept.model).score(records)] == pytest.approx(
        expected[:5].tolist()
    )


def test_a_kit_shows_a_new_member_what_it_lacks(tmp_path, detector):
    hub = CoordinatorFolder.create(tmp_path / "hub", "localhost:9443")
    detector.save(tmp_path / "hub" / "jobs" / "first" / "model.fedfraud")
    consortium = Consortium(tmp_path, [export(200, 2).drop(columns="risk").assign(amount="low")])
    hub.approve(tmp_path / "bank-a" / REQUEST, tmp_path / "kit.toml")
    found = differences(consortium.sites["bank-a"], Kit.load_toml(tmp_path / "kit.toml").agreed)
    assert len(found) == 2 and "'amount' is read as category here" in found[0] and "lacks" in found[1]


def test_a_model_of_version_1_keeps_its_words_and_its_clock():
    old = fedfraud.load(Path(__file__).parents[1] / "stored" / "1" / "models" / "logistic.fedfraud")
    assert old.model.contract.gaps_of("channel") == {"", "n/a", "#n/a", "null", "nan", "\\n"}
    table = payments(50)
    with_offsets = table.assign(time=table.time.dt.strftime("%Y-%m-%dT%H:%M:%S+05:00"))
    assert old.score(with_offsets).equals(old.score(table))


def test_a_simulation_can_overrule_the_screening():
    table = payments(1500).rename(columns={"risk": "zip"})
    for kinds, expected in (({}, {"amount"}), ({"zip": "number", "amount": "ignore"}, {"zip"})):
        model = fedfraud.simulate(table, "fraud", sites=1, model="logistic", kinds=kinds).model.model
        assert model.encoder.kinds.keys() & {"zip", "amount"} == expected


def test_a_sites_query_finds_files_in_its_folder(tmp_path):
    (tmp_path / "bank-a").mkdir()
    (tmp_path / "bank-a" / "chargebacks.csv").write_text("id\n20260300007\n")
    query = "SELECT *, id IN (FROM 'chargebacks.csv') AS fraud FROM data"
    records = Consortium(tmp_path, [CLEAN], query=query).sites["bank-a"].records()
    assert np.flatnonzero(records.read({"fraud": Kind.LABEL})["fraud"]).tolist() == [7]
