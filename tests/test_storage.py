import json
import math
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_perceptron as tp
from tinygrad_perceptron.nn.activations import ACTIVATIONS

# Never regenerate these: they stand for the files that users already have.
PERCEPTRON_V1 = Path(__file__).parent / "cases" / "model_v1_perceptron.json"
MLP_V1 = PERCEPTRON_V1.with_name("model_v1_mlp.json")
OWN_V2 = PERCEPTRON_V1.with_name("model_v2_own.json")
NAMED_V2 = PERCEPTRON_V1.with_name("model_v2_named.json")

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def state(model):
    """Everything that a model holds, with its numbers as their bits."""
    if isinstance(model, tp.MLP):
        return {
            **vars(model),
            "_output_is_default": None,
            "layers": [list(map(state, layer)) for layer in model.layers],
        }
    *weights, bias = [(p.data.hex(), p.label) for p in model.parameters()]
    return {**vars(model), "weights": weights, "bias": bias}


@st.composite
def models(draw):
    activations = st.sampled_from(list(ACTIVATIONS))
    sizes = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    if len(sizes) == 1:
        model = tp.Perceptron(sizes[0])
    else:
        model = tp.MLP(
            sizes, draw(activations), "softmax" if sizes[-1] > 1 and draw(st.booleans()) else "elu"
        )
    for layer in getattr(model, "layers", [[model]]):
        for neuron in layer:
            neuron.activation, neuron.labels = draw(activations), draw(st.tuples(st.text(), st.text()))
    for parameter in model.parameters():
        parameter.data = draw(st.floats(allow_nan=False, allow_infinity=False))
        parameter.label = draw(st.none() | st.text(max_size=5))
    return model


@given(models())
def test_a_model_comes_back_whole(tmp_path_factory, model):
    path = tmp_path_factory.getbasetemp() / "any.json"
    tp.save(model, path)
    loaded = tp.load(path)
    assert type(loaded) is type(model)
    assert state(loaded) == state(model)


def test_a_loaded_model_trains_on_as_the_original_does(path):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = tp.MLP([2, 4, 1], "tanh", seed=0)
    tp.save(model, str(path))
    assert tp.fit(tp.load(str(path)), X, y, lr=1).costs == tp.fit(model, X, y, lr=1).costs


def test_a_version_1_perceptron_loads():
    model = tp.load(PERCEPTRON_V1)
    assert [(p.data, p.label) for p in model.parameters()] == [
        (0.1, "height"),
        (-2.5, "权重"),
        (0.1 + 0.2, "b"),
    ]
    assert model([2, 1]).data == pytest.approx(1 / (1 + math.exp(2)), rel=1e-14)


def test_a_version_1_mlp_loads():
    model = tp.load(MLP_V1)
    a1, a2 = max(0.5 * 1 - 1 * 0.5 + 0.25, 0), math.tanh(2 * 1 + 0.125 * 0.5 - 0.5)
    odds = math.exp(a1 - 2 * a2 + 0.1), math.exp(-0.75 * a1 + 3 * a2)
    assert [y.data for y in model([1, 0.5])] == pytest.approx([o / sum(odds) for o in odds], rel=1e-14)
    assert repr(model) == "MLP([2, 2, 2], activation='relu', output='softmax')"
    assert [p.label for p in model.layers[0][0].parameters()] == ["height", "w¹₁,₂", "b¹₁"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_again_by_a_windows_editor_loads(path, encoding):
    path.write_text(MLP_V1.read_text("utf-8"), encoding, newline="\r\n")
    assert state(tp.load(path)) == state(tp.load(MLP_V1))


def test_whole_numbers_may_lose_their_point(path):
    path.write_bytes(MLP_V1.read_bytes().replace(b".0,", b","))
    assert b'"bias": -0,' in path.read_bytes()
    assert state(tp.load(path)) == state(tp.load(MLP_V1))


def test_saving_and_loading_need_only_the_standard_library(path):
    code = (
        "import sys, tinygrad_perceptron as tp; tp.save(tp.MLP([2, 2]), sys.argv[1]); tp.load(sys.argv[1]);"
        " print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "False"


def edited(old, new):
    content = json.dumps(json.loads(MLP_V1.read_bytes()))
    assert old in content
    return content.replace(old, new, 1).encode()


BAD_FILES = {
    "damaged or is not JSON .*line 1": b"",
    "damaged or is not JSON .*line 12": b"\n".join(MLP_V1.read_bytes().splitlines()[:12]),
    "damaged or is not JSON .*decode": b"\x80\x04\x95 a pickle",
    "nested too deeply": b"[" * 1_000_000,
    "not a saved model": b'{"weights": [1, 2]}',
    'lacks "format"': b"[1, 2]",
    "version 3; this release reads 1 and 2: upgrade": edited('"version": 1', '"version": 3, "new": 0'),
    "version must be 1": edited('"version": 1', '"version": 0'),
    "version must be a finite number, but is True": edited('"version": 1', '"version": true'),
    "model must be 'Perceptron' or 'MLP'": edited('"MLP"', '"os.system"'),
    r"sizes must be \[2, 2, 2\]": edited("[2, 2, 2]", "[1000000000, 1000000000, 2]"),
    "softmax must be true or false": edited("true", '"false"'),
    r"layers\[0\]\[1\].activation must be one of": edited('"tanh"', '"swish"'),
    r"layers\[0\]\[1\].weights\[1\] must be a finite number, but is nan": edited("0.125", "NaN"),
    "finite number, but is inf": edited("0.125", "9" * 5000),
    "finite number, but is '0.125'": edited("0.125", '"0.125"'),
    r"length of layers\[0\]\[1\].weight_labels must be 3": edited("0.125", "0,125"),
    r"layers\[0\]\[0\] lacks the field 'bias'": edited('"bias"', '"bais"'),
    "unknown field 'gain'": edited('"bias"', '"gain": 2, "bias"'),
    "'bias' appears twice": edited('"bias"', '"bias": 2, "bias"'),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(path, cause):
    path.write_bytes(BAD_FILES[cause])
    with pytest.raises(ValueError, match=f"cannot load .*model.json: .*{cause}"):
        tp.load(path)


def damaged(part):
    """Each copy of a JSON document that has one part missing, or replaced with something of a wrong shape."""
    yield from ([], {}, [[[]]])
    if isinstance(part, list):
        for i, item in enumerate(part):
            yield part[:i] + part[i + 1 :]
            yield from ([*part[:i], bad, *part[i + 1 :]] for bad in damaged(item))
    if isinstance(part, dict):
        for name, item in part.items():
            yield {other: part[other] for other in part if other != name}
            yield from ({**part, name: bad} for bad in damaged(item))


@pytest.mark.parametrize("source", [PERCEPTRON_V1, MLP_V1], ids=["Perceptron", "MLP"])
def test_damage_anywhere_is_noticed(path, source):
    for document in damaged(json.loads(source.read_bytes())):
        path.write_text(json.dumps(document))
        with pytest.raises(ValueError, match="cannot load"):
            tp.load(path)


def test_a_neuron_must_fit_the_layer_before_it(path):
    document = json.loads(MLP_V1.read_bytes())
    document["layers"][1][0].update(weights=[1], weight_labels=["w"])
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"layers\[1\]\[0\].weights must be 2, but is 1"):
        tp.load(path)


class Neuron(tp.Perceptron):
    pass


class Network(tp.MLP):
    pass


def changed(**attributes):
    model = tp.MLP([2, 2, 1], seed=0)
    for name, value in attributes.items():
        setattr(model.layers[0][1], name, value)
    return model


UNSAVABLE = {
    r"neuron.weights\[1\] must be a finite number": tp.Perceptron(2, weights=[0, math.inf]),
    r"layers\[0\]\[1\].bias must be a finite number": changed(bias=tp.Value(math.nan)),
    "must be leaf Values": changed(bias=tp.Value(1) * 2),
    "assign to its .data": changed(bias=0.5),
    "bias_label must be text": changed(bias=tp.Value(1).named(7)),
    "b'raw' is not text": changed(bias=tp.Value(1).named(b"raw")),
}


@pytest.mark.parametrize("cause", UNSAVABLE)
def test_a_model_that_cannot_be_saved_whole_leaves_the_file_alone(path, cause):
    path.write_text("old")
    with pytest.raises(ValueError, match=f"cannot save .*model.json: .*{cause}"):
        tp.save(UNSAVABLE[cause], path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "build",
    [
        lambda: tp.Perceptron(2, tp.sin),
        lambda: changed(activation=lambda z: z),
        lambda: changed(weights=[tp.Value(1)] * 2),
        lambda: changed(gain=tp.Value(1)),
        lambda: Neuron(2),
        lambda: Network([2, 1]),
    ],
)
def test_a_network_that_version_1_cannot_describe_loads_into_a_new_one(path, build):
    model = build()
    for position, parameter in enumerate(model.parameters()):
        parameter.data = position / 7
    tp.save(model, path)
    with pytest.raises(ValueError, match=r"none of its code.*into=model"):
        tp.load(path)
    loaded = tp.load(path, into=build())
    assert [p.data for p in loaded.parameters()] == [p.data for p in model.parameters()]


class Own(tp.Module):
    def __init__(self, rows=2):
        self.table = [[tp.Value(0), tp.Value(0)] for _ in range(rows)]
        self.head, self.gains = self.table, {"first": tp.Value(0), 2: tp.Value(0)}
        self.neuron = tp.Perceptron(1, weights=[0], bias=0)


def numbers(model):
    return [p.data.hex() for p in model.parameters()]


def test_version_2_opens_and_is_what_save_writes(path):
    model = tp.load(OWN_V2, into=Own())
    assert numbers(model) == [x.hex() for x in (0.1, -2.5, 5e-324, -0.0, 1e300, 3.0, 0.5, 0.1 + 0.2)]
    tp.save(model, path)
    assert path.read_text("utf-8") == OWN_V2.read_text("utf-8")


def test_version_2_holds_a_whole_network_with_its_column_names(path):
    model = tp.load(NAMED_V2)
    assert (model.input_names, model.predicts_logits) == (("height", "权重"), True)
    assert model([2, 1]).data == pytest.approx(-2)
    tp.save(model, path)
    assert json.loads(path.read_bytes()) == json.loads(NAMED_V2.read_bytes())
    model.activation = "sigmoid"
    assert tp.load(PERCEPTRON_V1, into=model).input_names is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input_names": ["height"]}, "length of input_names must be 2"),
        ({"input_names": ["height", 2]}, r"input_names\[1\] must be text"),
        ({"input_names": "ab"}, "input_names must be a list"),
        ({"predicts_logits": 1}, "predicts_logits must be true or false"),
        ({"version": 1}, "unknown field 'input_names'"),
        ({"softmax_at": [""]}, "unknown field 'softmax_at'"),
    ],
)
def test_damaged_notes_are_refused(path, change, cause):
    path.write_text(json.dumps(json.loads(NAMED_V2.read_bytes()) | change))
    with pytest.raises(ValueError, match=cause):
        tp.load(path)


def test_frozen_weights_and_those_in_a_closure_are_saved(path):
    def build(start):
        model, hidden = Own(), tp.Value(start)
        model.parameters, model.table[0][0].data = lambda: [hidden], start
        return model

    tp.save(build(7), path)
    loaded = tp.load(path, into=build(0))
    assert (loaded.parameters()[0].data, loaded.table[0][0].data) == (7, 7)


def test_version_1_loads_into_a_model():
    saved = tp.load(PERCEPTRON_V1)
    model = Neuron(saved.n_inputs, saved.activation)
    assert tp.load(PERCEPTRON_V1, into=model) is model
    assert numbers(model) == numbers(saved)


@pytest.mark.parametrize(
    ("file", "model", "cause"),
    [
        (OWN_V2, Own(3), r"the file lacks table\[2\]\[0\] and 1 more"),
        (OWN_V2, Own(1), r"the model lacks table\[1\]\[0\] and 1 more"),
        (MLP_V1, tp.MLP([3, 2, 2]), r"the file lacks layers\[0\]\[0\].weights\[2\]"),
        (
            MLP_V1,
            tp.MLP([2, 2, 2], output="sigmoid"),
            "for the softmax activation, but the model has sigmoid",
        ),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(file, model, cause):
    before = numbers(model)
    with pytest.raises(ValueError, match=f"cannot load .*{file.name}: .*{cause}"):
        tp.load(file, into=model)
    assert numbers(model) == before


def test_a_damaged_version_2_file_or_a_key_that_would_not_come_back(path):
    path.write_text(OWN_V2.read_text("utf-8").replace("-2.5", "null"))
    with pytest.raises(ValueError, match=r"table\[0\]\[1\] must be a finite number"):
        tp.load(path, into=Own())
    model = Own()
    model.gains[object()] = tp.Value(1)
    with pytest.raises(ValueError, match="use text or numbers as dict keys"):
        tp.save(model, path)


def test_swapped_arguments_are_refused(path):
    with pytest.raises(TypeError, match=r"needs a model.*but got .*Path"):
        tp.save(path, tp.Perceptron(1))


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_keeps_the_old_file(path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        tp.save(tp.Perceptron(1), path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_folder_or_file_is_named(tmp_path):
    path = tmp_path / "nowhere" / "model.json"
    with pytest.raises(FileNotFoundError, match=r"nowhere.+model\.json"):
        tp.save(tp.Perceptron(1), path)
    with pytest.raises(FileNotFoundError, match=r"nowhere.+model\.json"):
        tp.load(path)


@posix_only
def test_permissions_are_those_of_a_plain_write(path):
    plain = path.with_name("plain")
    plain.touch()
    tp.save(tp.Perceptron(1), path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    tp.save(tp.Perceptron(2), path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_read_only_file_is_not_replaced(path):
    path.write_text("old")
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write to any file")
    with pytest.raises(PermissionError):
        tp.save(tp.Perceptron(1), path)
    assert path.read_text() == "old"


@posix_only
def test_a_symlink_is_followed(path):
    link = path.with_name("latest.json")
    link.symlink_to(path.name)
    for n_inputs in (1, 2):  # first the link dangles, then it does not
        tp.save(tp.Perceptron(n_inputs), link)
        assert link.is_symlink()
        assert tp.load(path).n_inputs == n_inputs


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(path):
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        tp.save(tp.Perceptron(1, bias=0.5), path)
        assert json.load(pipe)["neuron"]["bias"] == 0.5
    assert path.is_fifo()
