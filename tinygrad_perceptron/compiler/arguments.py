"""Arguments and results as a fixed form, which is compiled in, and numbers, which each call reads."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..autodiff.errors import TraceError
from ..autodiff.floats import is_number, to_float
from ..autodiff.forms import flatten, is_sequence, sequence_of
from ..autodiff.op import Node

# A kind, how many numbers it holds, and what else it takes to build one.
Form: TypeAlias = tuple[str, int, Any]
# What becomes of ints. Unless they are floats, bools, strings and None are constants.
Ints: TypeAlias = Literal["floats", "traced", "constant"]

_NUMBER: Form = "number", 1, None
_LARGEST_INT = 2**53  # that a float holds exactly


def split(x: Any, pieces: list[Any], ints: Ints = "floats") -> Form:
    """The form of x. Its numbers are appended to `pieces`, as floats, nodes, lists and flat arrays."""
    if type(x) is np.ndarray:
        return _split_array(x, pieces, ints)
    if type(x) is float or isinstance(x, Node):
        pieces.append(x)
        return _NUMBER
    if type(x) is list and set(map(type, x)) == {float}:
        pieces.append(x)
        return "floats", len(x), None
    if ints != "floats" and isinstance(x, (int, np.integer, np.bool_, str, bytes, type(None))):
        if ints == "traced" and (type(x) is int or isinstance(x, np.integer)) and abs(int(x)) <= _LARGEST_INT:
            pieces.append(float(x))
            return "int", 1, None
        return "constant", 0, (x, type(x))  # with the type, since True == 1
    if is_number(x):
        return split(to_float(x), pieces)
    if isinstance(x, Mapping) or is_sequence(x):
        is_dict = isinstance(x, Mapping)
        parts = tuple([split(part, pieces, ints) for part in (x.values() if is_dict else x)])
        size = sum([part[1] for part in parts])
        return ("dict", size, (parts, tuple(x))) if is_dict else ("sequence", size, (parts, type(x)))
    if hasattr(x, "to_numpy") or isinstance(x, np.matrix):
        way_out = "np.asarray of it" if isinstance(x, np.matrix) else "its .to_numpy()"
        raise TraceError(f"a {type(x).__name__} computes differently from an array: pass {way_out}")
    if hasattr(x, "__array__") and not np.ma.is_masked(x):
        return _split_array(np.asarray(x), pieces, ints)
    raise TypeError(f"compiled code takes numbers, and sequences, arrays or dicts of them; got {x!r:.60}")


def _split_array(x: NDArray[Any], pieces: list[Any], ints: Ints) -> Form:
    kind = x.dtype.kind
    if kind == "f" or (kind in "biu" and ints == "floats"):
        pieces.append(x if x.ndim == 1 else x.ravel())
    elif kind in "iu" and ints == "traced" and (abs(numbers := x.ravel().astype(float)) < _LARGEST_INT).all():
        pieces.append(numbers)
        return "ints", x.size, x.shape
    elif kind in "biu":
        return "constant array", 0, (x.tobytes(), x.dtype, x.shape)
    elif kind == "O":
        pieces += [item if isinstance(item, Node) else to_float(item) for item in x.flat]
    else:
        raise TypeError(f"compiled code takes arrays of real numbers, not of {x.dtype}")
    return "array", x.size, x.shape


def int_flags(form: Form) -> list[bool]:
    """For each number of the form, whether it is a traced int."""
    kind, size, details = form
    if kind in ("dict", "sequence"):
        return [flag for part in details[0] for flag in int_flags(part)]
    return [kind in ("int", "ints")] * size


def assemble(form: Form, numbers: NDArray[Any], start: int = 0) -> Any:
    """The reverse of split: the form, filled from a flat array of floats or nodes. It shares its memory."""
    kind, size, details = form
    if kind == "number" or kind == "int":
        return numbers.item(start)
    if kind == "array" or kind == "ints":
        flat = numbers[start : start + size]
        return flat if len(details) == 1 else flat.reshape(details)
    if kind == "floats":
        return numbers[start : start + size].tolist()
    if kind == "constant":
        return details[0]
    if kind == "constant array":
        return np.frombuffer(details[0], details[1]).reshape(details[2])
    parts = []
    for part in details[0]:
        parts.append(assemble(part, numbers, start))
        start += part[1]
    return dict(zip(details[1], parts)) if kind == "dict" else sequence_of(details[1], parts)


def numbers_at(form: Form, x: Any) -> list[Any]:
    """What x holds in the places where the form has numbers, even if it is an int or a bool."""
    kind, size, details = form
    if kind not in ("dict", "sequence"):
        return flatten(x) if size else []
    parts = zip(details[0], x.values() if kind == "dict" else x)
    return [number for part_form, part in parts for number in numbers_at(part_form, part)]


def numbers_in(pieces: list[Any]) -> list[float]:
    return [number for piece in pieces for number in np.asarray(piece, float).ravel().tolist()]


def objects(nodes: list[Any]) -> NDArray[np.object_]:
    return np.fromiter(nodes, object, len(nodes))
