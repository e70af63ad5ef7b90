"""The site decides what a job is about, whether it runs, and which model ends it."""

import pytest

from fedfraud.cli import site_decisions
from fedfraud_client.folder import SiteFolder
from fedfraud_client.gate import Gate, Refusal
from fedfraud_common.errors import Code, FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.job import make_job
from fedfraud_common.model import Model, TrainedJob
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.messages import Close, Inspect, Link, Missed, Open, Receipt, Request, Step
from support import Consortium, RecordingGrid, payments, telephone_graph, thirds

PLANTED = "4321.09"
LOGISTIC = {"model": "logistic"}


def banks(root, **settings):
    table = payments().assign(card_number=lambda t: 4111111111111111 + t.index // 6, other=lambda t: t.fraud)
    table.loc[7, "amount"] = float(PLANTED)
    return Consortium(root, thirds(table.assign(other=table.fraud.to_numpy()[::-1])), **settings)


def edit(site, old, new):
    text = (path := site.path / "site.toml").read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def nothing_left(consortium):
    return all(reply.has_error() or flower.parts_of(reply) == [b""] for _, reply in consortium.grid.exchanges)


def say(site, *records):
    return Gate(site).answer([record.pack() for record in records])


@pytest.mark.parametrize("site_has", ["nothing", "a declared label", "had a job"])
def test_one_payments_amount_cannot_be_the_label(tmp_path, site_has):
    consortium = banks(tmp_path, **({"label": "fraud"} if site_has == "a declared label" else {}))
    if site_has == "had a job":
        consortium.train(**LOGISTIC)
    refusals = []
    for amount in (PLANTED, "4321.08"):  # Held by one bank, and by none: the answers must not tell which.
        with pytest.raises(
            FedfraudError, match=r"bank-a, bank-b, bank-c: .*(so many values|another label)"
        ) as caught:
            consortium.train(label="amount", positive=amount, **LOGISTIC)
        assert nothing_left(consortium)
        job = make_job({"label": "amount", "positive": amount, **LOGISTIC})
        dry_runs = [
            say(site, Inspect(job=job, roster=consortium.roster)) for site in consortium.sites.values()
        ]
        assert all(reply.codes for reply in dry_runs)
        refusals.append((str(caught.value), dry_runs))
    assert refusals[0] == refusals[1]


def test_init_takes_no_label_of_many_values_and_none_that_is_missing(tmp_path):
    payments(200).to_csv(data := tmp_path / "a.csv", index=False)
    for label, words in (("amount", "so it is no label"), ("fruad", "no column 'fruad'")):
        with pytest.raises(FedfraudError, match=words):
            SiteFolder.create(tmp_path / "a", "a", str(data), None, {"label": label})
    assert not (tmp_path / "a").exists()


def test_the_first_job_that_trains_pins_the_label_its_values_and_the_roles(tmp_path):
    consortium = banks(tmp_path)
    with pytest.raises(FedfraudError, match="fruad"):
        consortium.train(label="fruad", **LOGISTIC)
    roles = {"entity": "card_number", **LOGISTIC}
    consortium.train(**roles)
    for change in (
        {"label": "other"},
        {"positive": "0"},
        {"entity": None},
        {"entity": "channel"},
        {"time": "amount"},
        {"categorical": "amount"},
    ):
        with pytest.raises(FedfraudError, match="has pinned another label"):
            consortium.train(**roles | change)
        assert nothing_left(consortium)
    consortium.train(**roles, label="Fraud ", time="time", amount="amount", categorical="channel")
    with pytest.raises(FedfraudError, match="has pinned another label"):
        consortium.train(**roles, amount="risk")
    for site in consortium.sites.values():
        edit(site, "\nkeys", '\nlabel = "other"\nkeys')
    assert consortium.train(label="other", **LOGISTIC).model.job.label == "other"


def test_a_column_is_read_only_as_the_kind_that_it_has_here(tmp_path):
    consortium, zeros = banks(tmp_path), "0" * 64
    gate, job = Gate(consortium.sites["bank-a"]), make_job({"label": "fraud"})
    gate.answer([Open(job_id="one", job=job, roster=consortium.roster, session=zeros, nonce=zeros).pack()])
    link = Link(keys={}, kinds={"fraud": Kind.LABEL, "amount": Kind.CATEGORY})
    assert gate.answer([link.pack()]) == Refusal(Code.OTHER_ROLES, "amount")


def test_a_job_waits_for_approval_which_shows_its_settings_and_covers_no_others(tmp_path, capsys):
    consortium = banks(tmp_path, approve="each")
    with pytest.raises(FedfraudError, match=r"bank-a, bank-b, bank-c: .*client approve"):
        consortium.train(job_id="one", l2=2.5, **LOGISTIC)
    assert nothing_left(consortium)
    site_decisions.approve(consortium.sites["bank-a"], None)
    assert "l2 = 2.5" in capsys.readouterr().out and consortium.sites["bank-a"].notes.waiting()
    for site in consortium.sites.values():
        site_decisions.approve(site, "one")
    for job_id, l2, words in (("one", 9, "used this job's id"), ("two", 2.5, "client approve")):
        with pytest.raises(FedfraudError, match=words):
            consortium.train(job_id=job_id, l2=l2, **LOGISTIC)
    assert consortium.train(job_id="one", l2=2.5, **LOGISTIC).model.job_id == "one"
    with pytest.raises(FedfraudError, match="no job 'one' is waiting"):
        site.approve("one")


class Meddling(RecordingGrid):
    """Calls `meddle` with each request's head before sending it."""

    def send_and_receive(self, messages, *, timeout=None):
        messages = list(messages)
        self.meddle(Request.unpack(flower.parts_of(messages[0])[0]))
        return super().send_and_receive(messages, timeout=timeout)


def meddling(meddle):
    return type("Grid", (Meddling,), {"meddle": staticmethod(meddle)})


def test_an_id_is_used_once_and_only_the_jobs_own_model_closes_it(tmp_path):
    consortium = banks(tmp_path)
    site, closes = consortium.sites["bank-a"], []

    def before_closing(request):
        if isinstance(request, Close):
            closes.append(request)
            other = TrainedJob.of(make_job({"label": "other", **LOGISTIC}))
            for change in ({"job": other}, {"members": ("bank-a", "x", "y")}, {"job_id": "unknown"}):
                assert say(site, Close(model=request.model.model_copy(update=change))) == Refusal(
                    Code.OTHER_MODEL
                )
            for job_id, code in (("../site", Code.BAD_MESSAGE), ("latest", Code.JOB_ID_USED)):
                assert say(site, Close(model=request.model.model_copy(update={"job_id": job_id}))) == Refusal(
                    code
                )
            assert not site.results.jobs()

    model = consortium.train(meddling(before_closing), "one", **LOGISTIC).model
    stored = site.results.model_path("one").read_bytes()
    assert say(site, closes[0]).kind == "receipt"
    assert say(site, Close(model=model.model_copy(update={"threshold": 0.0}))) == Refusal(Code.JOB_ID_USED)
    with pytest.raises(FedfraudError, match="used this job's id"):
        consortium.train(job_id="one", **LOGISTIC)
    assert site.results.model_path("one").read_bytes() == stored
    consortium.train(job_id="another", l2=3, **LOGISTIC)
    assert Model.load(site.path / "models" / "latest.fedfraud").job_id == "another"


def test_an_unfinished_job_starts_again_only_so_often(tmp_path):
    consortium = banks(tmp_path)
    job, zeros = make_job({"label": "fraud"}), "0" * 64
    opening = Open(job_id="one", job=job, roster=consortium.roster, session=zeros, nonce=zeros)
    replies = [say(consortium.sites["bank-a"], opening) for _ in range(65)]
    assert (replies[-2].kind, replies[-1]) == ("offer", Refusal(Code.JOB_ID_USED))


def test_an_unfinished_job_that_follows_the_edges_resumes_as_graph_boost(tmp_path):
    consortium = Consortium(tmp_path, [])
    for seed, name in enumerate("abc"):
        nodes, edges = telephone_graph(200, seed)
        edges.to_csv(path := tmp_path / f"{name}-edges.csv", index=False)
        consortium.add(name, nodes, str(path))

    def cut_off(request):
        if isinstance(request, Step) and request.number == 3:
            raise FedfraudError("cut off")

    with pytest.raises(FedfraudError, match="cut off"):
        consortium.train(meddling(cut_off), "one", label="label", trees=2)
    assert consortium.train(job_id="one", label="label", trees=2).model.job.model == "graph-boost"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('    "risk",\n', "", "does not list"),
        ('"logistic",', "", "this model"),
        ("min_cohort = 3", "min_cohort = 4", "more sites"),
    ],
)
def test_a_stricter_policy_ends_an_open_job_at_its_next_request(tmp_path, old, new, words):
    consortium, steps = banks(tmp_path), []

    def tighten(request):
        if isinstance(request, Step):
            steps.append(request.number)
            if request.number == 4:
                edit(consortium.sites["bank-b"], old, new)

    with pytest.raises(FedfraudError, match=f"^bank-b: .*{words}"):
        consortium.train(meddling(tighten), **LOGISTIC)
    assert steps[-1] == 4


def test_a_missed_model_is_taken_only_on_a_members_signature(tmp_path):
    consortium = banks(tmp_path)
    consortium.train(job_id="one", **LOGISTIC)
    request, reply = consortium.grid.exchanges[-1]
    close = Close.unpack(flower.parts_of(request)[0])
    receipts = dict.fromkeys(consortium.sites, Receipt.unpack(flower.parts_of(reply)[0]))
    consortium.add("bank-d", payments(50))
    absent, missed = consortium.sites["bank-d"], Missed(roster=consortium.roster, receipts=receipts)
    forged = close.model_copy(update={"model": close.model.model_copy(update={"threshold": 0.0})})
    for records in ([close], [missed, forged], [Missed(roster=consortium.roster, receipts={}), close]):
        assert say(absent, *records) == Refusal(Code.OTHER_MODEL)
    assert say(absent, missed, close).kind == "receipt" and absent.results.jobs() == ["one"]
