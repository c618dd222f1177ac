"""Models as JSON files. docs/saving.md gives the format, which every later release must still read."""

import contextlib
import json
import math
import os
import reprlib
import stat
import uuid
from pathlib import Path
from typing import Any

from ..autodiff.value import Value
from .activations import ACTIVATIONS, Activation
from .mlp import MLP
from .model import Model
from .perceptron import Perceptron

FORMAT, VERSION = "tinygrad_perceptron", 1


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a Perceptron or an MLP to `path`, exact to the bit. If this fails, an old file stays whole."""
    if not isinstance(model, Model):
        raise TypeError(f"save needs a Perceptron or an MLP as its first argument, got {model!r:.60}")
    try:
        document = {"format": FORMAT, "version": VERSION, **_describe(model)}
        content = (json.dumps(document, indent=2, ensure_ascii=False, default=_not_text) + "\n").encode()
        _parse(content)  # whatever load would refuse must not be written
    except ValueError as error:
        raise ValueError(f"cannot save {path}: {error}") from None
    try:
        _write_atomically(Path(path), content)
    except OSError as error:  # name the user's file, not the temporary one
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def load(path: str | os.PathLike[str]) -> Perceptron | MLP:
    """Read a model that `save` wrote. Nothing in the file is run as code."""
    try:
        return _parse(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


# From a model to a file


def _describe(model: Model) -> dict[str, Any]:
    if type(model) is MLP:
        fields = {
            "model": "MLP",
            "sizes": model.sizes,
            "activation": _name_of(model.activation),
            "softmax": model.output == "softmax",
            "layers": [[_describe_neuron(neuron) for neuron in layer] for layer in model.layers],
        }
    else:
        fields = {"model": "Perceptron", "neuron": _describe_neuron(model)}
    if len(set(model.parameters())) < len(model.parameters()):
        raise ValueError("the model uses one Value as two weights, and they would come back as two")
    return fields


def _describe_neuron(neuron: Model) -> dict[str, Any]:
    if type(neuron) is not Perceptron:
        raise ValueError(f"{type(neuron).__name__} is a subclass, and a file holds no code: use pickle")
    if not all(isinstance(p, Value) and p.op is None for p in neuron.parameters()):
        raise ValueError("weights and biases must be leaf Values: to set one, assign to its .data")
    return {
        "activation": _name_of(neuron.activation),
        "weights": [weight.data for weight in neuron.weights],
        "bias": neuron.bias.data,
        "weight_labels": [weight.label for weight in neuron.weights],
        "bias_label": neuron.bias.label,
        "node_labels": neuron.labels,
    }


def _name_of(activation: Activation) -> str:
    if not isinstance(activation, str):
        raise ValueError(
            f"the activation {activation!r} is your own function, and a file holds no code: use a built-in"
            " activation, or pickle"
        )
    return activation


def _not_text(label: object) -> None:
    raise ValueError(f"the label {label!r:.60} is not text")


def _write_atomically(path: Path, content: bytes) -> None:
    """Like path.write_bytes, but at every moment the file is either the old one or the new one."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(content)
        return
    target, old = Path(os.path.realpath(path)), None
    with contextlib.suppress(FileNotFoundError):
        old = target.stat()
        target.open("ab").close()  # a rename would not notice that the file is read-only
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if old:
                with contextlib.suppress(AttributeError, OSError):  # not on Windows, nor for every user
                    os.chown(draft, -1, old.st_gid)
                    os.chown(draft, old.st_uid, -1)
                draft.chmod(stat.S_IMODE(old.st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


# From a file to a model


def _parse(content: bytes) -> Perceptron | MLP:
    try:
        # Other programs write 2.0 as 2 and −0.0 as -0, so every number is read as a float.
        document = json.loads(content, parse_int=float, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is damaged or is not JSON ({error})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply to be a model") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'it is not a saved model: it lacks "format": "{FORMAT}"')
    version, kind = document.get("version"), document.get("model")
    if _number(version, "version") > VERSION:
        raise ValueError(f"it has format version {version:g}; this release reads {VERSION}: upgrade {FORMAT}")
    _expect(version == VERSION, "version", str(VERSION), version)
    _expect(kind in ("Perceptron", "MLP"), "model", "'Perceptron' or 'MLP'", kind)
    if kind == "MLP":
        _require_fields(document, "the file", "format version model sizes activation softmax layers")
        return _mlp(document)
    _require_fields(document, "the file", "format version model neuron")
    return _neuron(document["neuron"], "neuron")


def _mlp(fields: dict[str, Any]) -> MLP:
    layers = [
        [_neuron(neuron, place) for place, neuron in _items(layer, layer_place)]
        for layer_place, layer in _items(fields["layers"], "layers")
    ]
    # The sizes come from the weights that are there, so a small file cannot ask for a huge model.
    sizes = [layers[0][0].n_inputs, *map(len, layers)]
    for depth, layer in enumerate(layers):
        for position, neuron in enumerate(layer):
            place = f"the length of layers[{depth}][{position}].weights"
            _expect(neuron.n_inputs == sizes[depth], place, str(sizes[depth]), neuron.n_inputs)
    _expect(fields["sizes"] == sizes, "sizes", f"{sizes}, as in the layers", fields["sizes"])
    _expect(isinstance(fields["softmax"], bool), "softmax", "true or false", fields["softmax"])
    output = "softmax" if fields["softmax"] else "identity"
    model = MLP(sizes, _activation(fields["activation"], "activation"), output, seed=0)
    model.layers = layers
    return model


def _neuron(fields: Any, place: str) -> Perceptron:
    _require_fields(fields, place, "activation weights bias weight_labels bias_label node_labels")
    weights = [_number(weight, at) for at, weight in _items(fields["weights"], f"{place}.weights")]
    activation = _activation(fields["activation"], f"{place}.activation")
    bias = _number(fields["bias"], f"{place}.bias")
    neuron = Perceptron(len(weights), activation, seed=0, weights=weights, bias=bias)
    labels = _labels(fields["weight_labels"], f"{place}.weight_labels", len(weights))
    for weight, label in zip(neuron.weights, labels):
        weight.label = label
    neuron.bias.label = _label(fields["bias_label"], f"{place}.bias_label")
    neuron.labels = _labels(fields["node_labels"], f"{place}.node_labels", 2)
    return neuron


def _activation(name: Any, place: str) -> str:
    _expect(isinstance(name, str) and name in ACTIVATIONS, place, f"one of {', '.join(ACTIVATIONS)}", name)
    return str(name)


def _number(number: Any, place: str) -> float:
    _expect(isinstance(number, float) and math.isfinite(number), place, "a finite number", number)
    return float(number)


def _labels(labels: Any, place: str, length: int) -> tuple[Any, ...]:
    items = _items(labels, place)
    _expect(len(items) == length, f"the length of {place}", str(length), len(items))
    return tuple(_label(label, at) for at, label in items)


def _label(label: Any, place: str) -> Any:
    _expect(isinstance(label, str | None), place, "text or null", label)
    return label


def _items(items: Any, place: str) -> list[tuple[str, Any]]:
    """Each item of a list, after its place in the file."""
    _expect(isinstance(items, list) and len(items) > 0, place, "a list that is not empty", items)
    return [(f"{place}[{index}]", item) for index, item in enumerate(items)]


def _require_fields(fields: Any, place: str, names: str) -> None:
    _expect(isinstance(fields, dict), place, "an object", fields)
    if missing := [name for name in names.split() if name not in fields]:
        raise ValueError(f"{place} lacks the field {missing[0]!r}")
    if unknown := [name for name in fields if name not in names.split()]:
        raise ValueError(f"{place} has the unknown field {unknown[0]!r:.60}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for name, value in pairs:
        if name in fields:  # json would keep the last one without a word
            raise ValueError(f"the field {name!r:.60} appears twice in one object")
        fields[name] = value
    return fields


def _expect(holds: bool, place: str, wanted: str, found: Any) -> None:
    if not holds:
        raise ValueError(f"{place} must be {wanted}, but is {reprlib.repr(found)}")
