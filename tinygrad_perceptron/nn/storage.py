"""Models as JSON files. docs/saving.md gives the format, which every later release must still read."""

import contextlib
import json
import math
import os
import reprlib
import stat
import uuid
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

from ..autodiff.packed import assign
from ..autodiff.value import Value
from .activations import ACTIVATIONS
from .mlp import MLP
from .module import parameters_of, paths_of
from .perceptron import Perceptron

FORMAT = "tinygrad_perceptron"
WHOLE_MODEL, PARAMETERS_ONLY = 1, 2  # the format's versions

SomeModel = TypeVar("SomeModel")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model's weights to `path`, exact to the bit. If this fails, an old file stays whole."""
    try:
        document = {"format": FORMAT, **_describe(model)}
        content = (json.dumps(document, indent=2, ensure_ascii=False, default=_not_text) + "\n").encode()
        _parse(content)  # whatever load would refuse must not be written
    except ValueError as error:
        raise ValueError(f"cannot save {path}: {error}") from None
    try:
        _write_atomically(Path(path), content)
    except OSError as error:  # name the user's file, not the temporary one
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@overload
def load(path: str | os.PathLike[str]) -> Perceptron | MLP: ...
@overload
def load(path: str | os.PathLike[str], into: SomeModel) -> SomeModel: ...
def load(path: str | os.PathLike[str], into: Any = None) -> Any:
    """Read what `save` wrote, and return the model. Nothing in the file is run as code.

    A model of your own goes `into` a new instance, which must have the same parameters.
    """
    try:
        saved = _parse(Path(path).read_bytes())
        if into is not None:
            _fill(into, saved)
        elif isinstance(saved, _Parameters):
            raise ValueError(
                f"it holds the weights of a {saved.model:.60}, but none of its code: build the model, and"
                " pass it as load(path, into=model)"
            )
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    return saved if into is None else into


class _Parameters(NamedTuple):
    model: str
    numbers: dict[str, float]


def _by_path(model: Any, caller: str) -> dict[str, Value]:
    """Frozen weights too, and those that only parameters() can reach."""
    parameters, paths = parameters_of(model, caller), paths_of(model)
    for position, parameter in enumerate(parameters):
        paths.setdefault(parameter, f"parameters()[{position}]")
    values: dict[str, Value] = {}
    for value, path in paths.items():
        if values.setdefault(path, value) is not value or " at 0x" in path:
            raise ValueError(f"{path} would not name the same weight again: use text or numbers as dict keys")
    return values


# From a model to a file


def _describe(model: Any) -> dict[str, Any]:
    values = _by_path(model, "save")
    if isinstance(model, Perceptron | MLP):
        try:
            model.require_values()
        except TypeError as error:
            raise ValueError(error) from None
    if not _is_described_by_its_neurons(model, len(values)):
        numbers = {path: value.data for path, value in values.items()}
        return {"version": PARAMETERS_ONLY, "model": type(model).__name__, "parameters": numbers}
    if type(model) is Perceptron:
        return {"version": WHOLE_MODEL, "model": "Perceptron", "neuron": _describe_neuron(model)}
    return {
        "version": WHOLE_MODEL,
        "model": "MLP",
        "sizes": model.sizes,
        "activation": model.activation,
        "softmax": model.output == "softmax",
        "layers": [[_describe_neuron(neuron) for neuron in layer] for layer in model.layers],
    }


def _is_described_by_its_neurons(model: Any, n_values: int) -> bool:
    """Not if it has code of its own, tied weights, or Values that were added."""
    if type(model) not in (Perceptron, MLP):
        return False
    neurons = model.neurons()
    weights = [p for neuron in neurons for p in (*neuron.weights, neuron.bias)]
    is_plain = all(type(neuron) is Perceptron and isinstance(neuron.activation, str) for neuron in neurons)
    return is_plain and isinstance(model.activation, str) and len(weights) == len(set(weights)) == n_values


def _describe_neuron(neuron: Perceptron) -> dict[str, Any]:
    return {
        "activation": neuron.activation,
        "weights": [weight.data for weight in neuron.weights],
        "bias": neuron.bias.data,
        "weight_labels": [weight.label for weight in neuron.weights],
        "bias_label": neuron.bias.label,
        "node_labels": neuron.labels,
    }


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


def _fill(model: Any, saved: Perceptron | MLP | _Parameters) -> None:
    values = _by_path(model, "load")
    if isinstance(saved, _Parameters):
        numbers = saved.numbers
    else:
        numbers = {path: value.data for value, path in paths_of(saved).items()}
    for what, paths in ("the file", values.keys() - numbers), ("the model", numbers.keys() - values):
        if paths:
            first = next(path for path in (*values, *numbers) if path in paths)
            others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            raise ValueError(f"it does not match {type(model).__name__}: {what} lacks {first:.200}{others}")
    if isinstance(model, Perceptron | MLP) and not isinstance(saved, _Parameters):
        pairs = [(a.activation, b.activation) for a, b in zip(saved.neurons(), model.neurons())]
        for in_file, in_model in [(saved.output, model.output), *pairs]:
            if in_file != in_model and isinstance(in_model, str):
                raise ValueError(
                    f"its weights are for the {in_file} activation, but the model has {in_model}"
                )
    assign(list(values.values()), [numbers[path] for path in values])


def _parse(content: bytes) -> Perceptron | MLP | _Parameters:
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
    if _number(version, "version") > PARAMETERS_ONLY:
        raise ValueError(f"it has format version {version:g}; this release reads 1 and 2: upgrade {FORMAT}")
    _expect(version in (WHOLE_MODEL, PARAMETERS_ONLY), "version", "1 or 2", version)
    if version == PARAMETERS_ONLY:
        _require_fields(document, "the file", "format version model parameters")
        numbers = document["parameters"]
        _expect(isinstance(kind, str), "model", "text", kind)
        _expect(isinstance(numbers, dict), "parameters", "an object", numbers)
        return _Parameters(str(kind), {path: _number(number, path[:200]) for path, number in numbers.items()})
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
