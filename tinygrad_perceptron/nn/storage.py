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
from .columns import input_names
from .mlp import MLP
from .module import Module, modules_of, parameters_of, paths_of
from .perceptron import Network, Perceptron

FORMAT = "tinygrad_perceptron"
_NOTES = "input_names", "predicts_logits"  # what fit leaves on a model, beside its weights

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
        saved, notes = _parse(Path(path).read_bytes())
        if into is not None:
            _fill(into, saved)
        elif isinstance(saved, _Parameters):
            raise ValueError(
                f"it holds the weights of a {saved.model:.60}, but none of its code: build the model, and"
                " pass it as load(path, into=model)"
            )
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    model = saved if into is None else into
    if isinstance(model, Module):  # the notes belong to the weights, so older ones go
        for name in _NOTES:
            vars(model).pop(name, None)
        vars(model).update(notes)
    return model


class _Parameters(NamedTuple):
    model: str
    numbers: dict[str, float]
    softmax: list[str]  # the paths of the MLPs whose default output has become softmax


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


def _switchable(model: Any) -> dict[str, MLP]:
    """The MLPs whose output the code that builds the model leaves open."""
    parts = modules_of(model).items()
    return {path: part for path, part in parts if isinstance(part, MLP) and part.can_switch_output()}


# From a model to a file


def _describe(model: Any) -> dict[str, Any]:
    values = _by_path(model, "save")
    if isinstance(model, Perceptron | MLP):
        try:
            model.require_values()
        except TypeError as error:
            raise ValueError(error) from None
    notes: dict[str, Any] = {}
    if isinstance(model, Module) and (names := input_names(model)):
        notes["input_names"] = names
    if isinstance(model, Network) and model.predicts_logits:
        notes["predicts_logits"] = True

    if not _is_described_by_its_neurons(model, len(values)):
        if paths := [path for path, mlp in _switchable(model).items() if mlp.output == "softmax"]:
            notes["softmax_at"] = paths
        numbers = {path: value.data for path, value in values.items()}
        return {"version": 2, "model": type(model).__name__, **notes, "parameters": numbers}
    head = {"version": 2 if notes else 1, "model": type(model).__name__, **notes}  # the oldest that holds it
    if type(model) is Perceptron:
        return {**head, "neuron": _describe_neuron(model)}
    return {
        **head,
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
    switchable = _switchable(model)
    if isinstance(saved, _Parameters):
        with_softmax, parts = saved.softmax, modules_of(model)
        for path in set(with_softmax) - switchable.keys():
            output = getattr(parts.get(path), "output", None)
            _expect(output == "softmax", f"the output of {path or 'the model':.200}", "softmax", output)
    else:
        with_softmax = [""] if saved.output == "softmax" else []
        if isinstance(model, Network):
            _require_same_activations(saved, model, "" in switchable)
    assign(list(values.values()), [numbers[path] for path in values])
    for path, mlp in switchable.items():
        mlp.switch_output(to_softmax=path in with_softmax)


def _require_same_activations(saved: Network, model: Network, can_switch: bool) -> None:
    pairs = [(a.activation, b.activation) for a, b in zip(saved.neurons(), model.neurons())]
    if saved.output == "softmax":  # it takes the place of the last layer's activations
        del pairs[-saved.n_outputs :]
    if not can_switch:
        pairs.insert(0, (saved.output, model.output))
    for in_file, in_model in pairs:
        if in_file != in_model and isinstance(in_model, str):
            raise ValueError(f"its weights are for the {in_file} activation, but the model has {in_model}")


def _parse(content: bytes) -> tuple[Perceptron | MLP | _Parameters, dict[str, Any]]:
    """What the file holds, and its notes."""
    try:
        # Other programs write 2.0 as 2 and −0.0 as -0, so every number is read as a float.
        document = json.loads(content, parse_int=float, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is damaged or is not JSON ({error})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply to be a model") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'it is not a saved model: it lacks "format": "{FORMAT}"')
    version = document.get("version")
    if _number(version, "version") > 2:
        raise ValueError(f"it has format version {version:g}; this release reads 1 and 2: upgrade {FORMAT}")
    _expect(version in (1, 2), "version", "1 or 2", version)
    notes = {name: document.pop(name) for name in _NOTES if name in document and version == 2}
    is_whole = version == 1 or not document.keys().isdisjoint(("neuron", "layers"))
    saved = _network(document) if is_whole else _parameters(document)

    if "input_names" in notes:
        names = notes["input_names"] = tuple(_texts(notes["input_names"], "input_names"))
        if isinstance(saved, Network):
            _expect(
                len(names) == saved.n_inputs, "the length of input_names", str(saved.n_inputs), len(names)
            )
    flag = notes.get("predicts_logits", False)
    _expect(isinstance(flag, bool), "predicts_logits", "true or false", flag)
    return saved, notes


def _parameters(document: dict[str, Any]) -> _Parameters:
    softmax = _texts(document.pop("softmax_at"), "softmax_at") if "softmax_at" in document else []
    _require_fields(document, "the file", "format version model parameters")
    kind, numbers = document["model"], document["parameters"]
    _expect(isinstance(kind, str), "model", "text", kind)
    _expect(isinstance(numbers, dict), "parameters", "an object", numbers)
    return _Parameters(kind, {path: _number(number, path[:200]) for path, number in numbers.items()}, softmax)


def _network(document: dict[str, Any]) -> Perceptron | MLP:
    kind = document.get("model")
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
    _expect(sizes[-1] > 1 or not fields["softmax"], "softmax", "false for one output", True)
    model = MLP(sizes, _activation(fields["activation"], "activation"), seed=0)
    model.layers = layers
    model.switch_output(to_softmax=fields["softmax"])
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


def _texts(texts: Any, place: str) -> list[str]:
    for at, text in _items(texts, place):
        _expect(isinstance(text, str), at, "text", text)
    return list(texts)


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
