"""Module: a model whose weights are found in its attributes."""

import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

from ..autodiff.arrays import is_array
from ..autodiff.forms import slots_of
from ..autodiff.value import Value

if TYPE_CHECKING:
    from ..compiler import Floats

_PLAIN = {type(None), bool, int, float, str}


class Module:
    """A base for models. Keep the weights in attributes, and compute one row's output in __call__.

    >>> class Line(Module):
    ...     def __init__(self):
    ...         self.slope, self.intercept = Value(2), Value(1)
    ...
    ...     def __call__(self, x):
    ...         return self.slope * x + self.intercept
    >>> Line().predict([0, 1, 2])
    array([1., 3., 5.])
    """

    __slots__ = ("__dict__", "__weakref__", "_compiled")  # machine code lives and dies with its model

    input_names: Sequence[str] | None = None  # the columns of the frame that fit was given

    def parameters(self) -> list[Value]:
        """The leaf Values in the attributes, however nested, each once, in the order that they were set."""
        found: list[Value] = []
        for _, held in _values_in(self):
            found += held if isinstance(held, list) else (held,)
        return [value for value in dict.fromkeys(found) if value.rule is None]

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = 0.0

    def predict(self, X: Any) -> "Floats":
        """The outputs for many rows, from compiled code: shape (rows,) or, with several, (rows, outputs)."""
        from .data import predict  # loads NumPy and LLVM

        return predict(self, X)

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if not isinstance(state, tuple):
            return state
        slots = {name: part for name, part in state[1].items() if name != "_compiled"}
        return (state[0], slots) if slots else state[0]


def parameters_of(model: Any, caller: str) -> list[Value]:
    """What model.parameters() gives, checked."""
    if isinstance(model, type) or not callable(getattr(model, "parameters", None)):
        raise TypeError(f"{caller} needs a model with parameters(), such as a Module, but got {model!r:.60}")
    parameters = list(model.parameters())
    for position, parameter in enumerate(parameters):
        if type(parameter) is not Value or parameter.rule:
            raise TypeError(f"parameters() must give leaf Values, but item {position} is {parameter!r:.60}")
    if not parameters:
        raise ValueError(
            f"{type(model).__name__} has no parameters: keep its weights as Values in its attributes, such as"
            " self.w = [Value(0.1), Value(0.2)]"
        )
    return parameters


def paths_of(model: Any) -> dict[Value, str]:
    """The first attribute path to each leaf Value, such as `layers[0].weights[2]`."""
    paths: dict[Value, str] = {}
    for path, held in _values_in(model):
        places = (
            [(f"[{i}]", value) for i, value in enumerate(held)] if isinstance(held, list) else [("", held)]
        )
        for index, value in places:
            if value.rule is None:
                paths.setdefault(value, path.removeprefix(".") + index)
    return paths


def modules_of(model: Any) -> dict[str, Any]:
    """The model, whose path is empty, and each Module inside it."""
    return {"": model} | {path[1:]: held for path, held in _contents(model) if isinstance(held, Module)}


def _values_in(model: Any) -> Iterator[tuple[str, Value | list[Value]]]:
    return ((path, held) for path, held in _contents(model) if not isinstance(held, Module))


def _contents(model: Any) -> Iterator[tuple[str, Value | list[Value] | Module]]:
    """Each Value, whole list of Values, and Module, after its path."""
    waiting, seen = _attributes(model, "")[::-1], {id(model): model}
    while waiting:
        path, x = waiting.pop()
        if type(x) is Value:
            yield path, x
        elif type(x) not in _PLAIN and id(x) not in seen:
            seen[id(x)] = x
            if isinstance(x, Module):
                yield path, x
            x = x.tolist() if is_array(x) and x.dtype == object else x
            kinds = set(map(type, x)) if isinstance(x, list | tuple | set | frozenset) else {object}
            if isinstance(x, set | frozenset) and any(issubclass(kind, Value | Module) for kind in kinds):
                raise TypeError(f"{path[1:]} is a set, which has no order: keep weights in a list")
            if kinds == {Value} or type(x) is Value:
                yield path, x if type(x) is Value else list(x)
            elif not kinds <= _PLAIN:
                waiting += reversed(_parts(x, path))


def _parts(x: Any, path: str) -> Sequence[tuple[str, Any]]:
    items: Iterable[tuple[Any, Any]] = ()
    if isinstance(x, Mapping):
        items = [(key.item() if hasattr(key, "item") else key, part) for key, part in x.items()]
    elif isinstance(x, list | tuple | deque):
        items = enumerate(x)
    parts = [(f"{path}[{key!r}]", part) for key, part in items]
    is_layer = callable(x) or hasattr(x, "parameters") or hasattr(x, "__dataclass_fields__")
    if (is_layer and not isinstance(x, type | types.ModuleType)) or isinstance(x, types.SimpleNamespace):
        parts += _attributes(x, path)
    return parts


def _attributes(x: Any, path: str) -> list[tuple[str, Any]]:
    slots = {name: getattr(x, name, None) for name in slots_of(type(x)) if name != "_compiled"}
    parts = slots | dict(getattr(x, "__dict__", {}))
    return [(f"{path}.{name}", part) for name, part in parts.items()]


def count(name: str, number: Any, at_least: int = 1) -> int:
    """Check an argument that counts something."""
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < at_least:
        raise ValueError(f"{name} must be a whole number, at least {at_least}; got {number!r}")
    return int(number)
