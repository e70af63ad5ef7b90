"""Whatever bytes arrive, as a message or a model file, the result is a checked record or a plain refusal."""

import numpy as np
import pytest
from flwr.app import Error, Message
from hypothesis import given
from hypothesis import strategies as st

import fedfraud
from fedfraud.cli.options import parse_assignments
from fedfraud_common.errors import FedfraudError
from fedfraud_common.job import make_job
from fedfraud_common.model import Model
from fedfraud_common.predictors.trees import Trees
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.messages import Close, Request, Step
from fedfraud_common.protocol.questions import CountRows
from fedfraud_common.serialization import MalformedError, Record, split_packed
from support import payments


@pytest.fixture(scope="module")
def model():
    return fedfraud.simulate(payments(600), "fraud", sites=1, trees=3, depth=3).model.model


@given(st.binary(max_size=200))
def test_random_bytes_are_refused(data):
    with pytest.raises(MalformedError):
        Record.unpack(data)
    with pytest.raises(MalformedError):
        flower.parts_of(flower.from_wire(data))


def outcomes(data, read, tries=300):
    """What `read` makes of the bytes with a few of them changed; None where it refuses them."""
    random, found = np.random.default_rng(0), []
    for _ in range(tries):
        changed = np.frombuffer(data, np.uint8).copy()
        changed[random.integers(len(data), size=random.integers(1, 4))] ^= np.uint8(random.integers(1, 256))
        try:
            found.append(read(changed.tobytes()))
        except FedfraudError:
            found.append(None)
    return found


def test_an_edited_model_in_a_message_is_refused_or_still_scores(model):
    found = outcomes(
        model.pack(), lambda data: fedfraud.Detector(Model.unpack(data)).score(payments(40)).score
    )
    accepted = [scores for scores in found if scores is not None]
    assert 10 < len(accepted) < len(found) - 10
    assert all(scores.between(0, 1).all() for scores in accepted)


def test_an_edited_message_is_refused_or_still_a_request():
    wire = flower.to_wire(flower.new_message(flower.content_of([Step(number=1, cohort=("a",)).pack()]), 5))
    found = outcomes(
        wire, lambda data: [Request.unpack(part) for part in flower.parts_of(flower.from_wire(data))]
    )
    accepted = [requests for requests in found if requests is not None]
    assert 5 < len(accepted) < len(found) - 10
    assert all(isinstance(request, Step) for requests in accepted for request in requests)


def test_every_edited_model_file_is_refused(model, tmp_path):
    def load(data):
        path.write_bytes(data)
        return Model.load(path)

    model.save(path := tmp_path / "model")
    whole = path.read_bytes()
    assert load(whole).pack() == model.pack()
    assert outcomes(whole, load) == [None] * 300


def test_two_records_cannot_share_a_tag():
    with pytest.raises(TypeError, match="both have the tag 'step'"):

        class Another(Record, tag="step"):
            pass


def test_each_array_is_packed_once(model):
    arrays = [getattr(model.predictor, name) for name in ("bounds", "feature", "left", "right_bins", "value")]
    for record in (model, Close(model=model)):
        assert sum(array.nbytes for array in split_packed(record.pack())[2].values()) == sum(
            array.nbytes for array in arrays
        )


def test_a_job_key_of_a_later_release_does_not_spoil_a_model(model, tmp_path):
    later = model.job.model_copy(update={"settings": model.job.settings | {"not yet invented": [1, "a"]}})
    model.model_copy(update={"job": later}).save(tmp_path / "model")
    rows = payments(40)
    assert fedfraud.load(tmp_path / "model").score(rows).equals(fedfraud.Detector(model).score(rows))


def test_a_record_of_another_type_is_refused():
    with pytest.raises(MalformedError, match="expected Request"):
        Request.unpack(CountRows().pack())


@pytest.mark.parametrize(
    ("field", "place", "value", "problem"),
    [
        ("left", 1, 0, "cycle"),
        ("left", 1, 1, "cycle"),
        ("left", 0, 10**6, "out of range"),
        ("left", 0, 2**63 - 1, "out of range"),
        ("left", 0, 2, "no parent, or two"),
        ("feature", 0, -2, "out of range"),
        ("feature", 0, 99, "feature is out of range"),
        ("bounds", 1, 0, "out of range"),
        ("value", 0, np.nan, "not finite"),
    ],
)
def test_a_malformed_tree_in_a_model_file_is_refused(model, tmp_path, field, place, value, problem):
    array = getattr(model.predictor, field).copy()
    array[place] = value
    trees = Trees.model_construct(
        **{name: getattr(model.predictor, name) for name in Trees.model_fields} | {field: array}
    )
    model.model_copy(update={"predictor": trees}).save(tmp_path / "model")
    with pytest.raises(FedfraudError, match=f"is damaged.*{problem}"):
        fedfraud.load(tmp_path / "model")


def test_a_model_file_says_what_is_wrong_with_it(model, tmp_path):
    model.save(path := tmp_path / "model")
    whole = path.read_bytes()
    assert whole.startswith(b"fedfraud model 2\n")
    for content, problem in (
        (whole[:-9], "damaged"),
        (b"a,b\n", "not a fedfraud model"),
        (whole.replace(b"l 2", b"l 3", 1), "format 3"),
    ):
        path.write_bytes(content)
        with pytest.raises(FedfraudError, match=problem):
            fedfraud.load(path)


def test_flowers_private_parts_behave_as_we_assume():
    request = flower.from_wire(
        flower.to_wire(flower.new_message(flower.content_of([b"a", b""]), 7, message_id="3"))
    )
    assert flower.parts_of(request) == [b"a", b""]
    refusal = flower.from_wire(flower.to_wire(Message(Error(30, "amount"), reply_to=request)))
    assert (refusal.metadata.src_node_id, refusal.metadata.reply_to_message_id) == (7, "3")
    assert (refusal.error.code, refusal.error.reason) == (30, "amount")
    flower.allow_plain_messages()
    assert Message(request.content, 9, "train").metadata.dst_node_id == 9
    assert flower.Run.create_empty(4).run_id == 4


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"tress": 5}, "unknown key 'tress'; the nearest known one is 'trees'"),
        ({"model": "cnn", "trees": 5}, "not of cnn"),
        ({"model": "xgboost"}, "choose from boost"),
        ({"trees": 10_001}, "trees: .* 10000"),
        ({"depth": 21}, "depth: .* 20"),
        ({"min_leaf": 9}, "min_leaf: .* 10"),
        ({"label_delay": 3}, "needs `time`"),
        ({"preset": "paper"}, "no paper"),
        ({"id": " Y "}, "second role"),
    ],
)
def test_a_job_with_a_mistake_is_refused_in_words(settings, problem):
    with pytest.raises(FedfraudError, match=problem):
        make_job({"label": "y", **settings})


def test_a_preset_yields_to_settings_that_are_given():
    job = make_job(
        {"label": "y", "model": "cnn", **parse_assignments(["preset=paper", "epochs=2", "ignore=a, b"])}
    )
    assert (job.epochs, job.batch_size, job.learning_rate, job.ignore) == (2, 80, 0.01, ("a", "b"))
