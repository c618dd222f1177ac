"""Taking an argument apart into its numbers, and putting other numbers back in the same form."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

from .arrays import array_of, is_array
from .floats import is_number, to_float
from .op import Node, Number

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def is_sequence(x: object) -> bool:
    return isinstance(x, Sequence) and not isinstance(x, str | bytes)


def slots_of(kind: type) -> list[str]:
    """The attributes that a class and its bases keep outside __dict__."""
    spaces = [vars(base) for base in reversed(kind.__mro__) if "__slots__" in vars(base)]
    return [
        name for space in spaces for name, member in space.items() if type(member) is MemberDescriptorType
    ]


def flatten(x: Any, name: str = "x") -> list[Number]:
    """The floats and nodes in a number, sequence, array or dict, in order."""
    if isinstance(x, Node):
        return [x]
    if is_number(x):
        return [to_float(x)]
    items: Iterable[tuple[object, Any]]
    if isinstance(x, Mapping):
        items = x.items()
    elif is_array(x) or is_sequence(x):
        items = enumerate(x.ravel().tolist() if is_array(x) else x)
    else:
        raise TypeError(
            f"{name} must be a number, or a sequence, array or dict of numbers;"
            f" got {type(x).__name__}: {x!r:.60}"
        )
    numbers: list[Number] = []
    for key, item in items:
        if type(item) is float or isinstance(item, Node):
            numbers.append(item)
        else:
            numbers += flatten(item, f"{name}[{key!r}]")
    return numbers


def rebuild(form: Any, items: Iterable[Any]) -> Any:
    """The reverse of flatten: `form`, with each of its numbers replaced by the next item."""
    return _rebuild(form, iter(items))


def _rebuild(form: Any, items: Iterator[Any]) -> Any:
    if isinstance(form, Node) or is_number(form):
        return next(items)
    if isinstance(form, Mapping):
        return {key: _rebuild(part, items) for key, part in form.items()}
    if is_array(form):
        array = array_of([next(items) for _ in range(form.size)])
        return array.reshape(form.shape + array.shape[1:])
    return sequence_of(type(form), [_rebuild(part, items) for part in form])


def sequence_of(kind: Any, parts: list[Any]) -> Sequence[Any]:
    """A tuple or named tuple stays one; any other sequence becomes a list."""
    if kind is tuple:
        return tuple(parts)
    return kind._make(parts) if hasattr(kind, "_make") else parts


def as_floats(numbers: Sequence[float]) -> "NDArray[np.float64]":
    """Several times as fast as np.array, which must find the type of each number."""
    import numpy as np

    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))
