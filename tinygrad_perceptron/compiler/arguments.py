"""Arguments and results as a fixed form, which is compiled in, and numbers, which each call reads."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Mapping, Reversible, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..autodiff.arrays import node_array
from ..autodiff.errors import TraceError
from ..autodiff.floats import is_number, to_float
from ..autodiff.forms import flatten, is_sequence, sequence_of
from ..autodiff.op import Node
from .watch import Unwatched

T = TypeVar("T")

# A kind, how many numbers it holds, and what else it takes to build one.
Form: TypeAlias = tuple[str, int, Any]
Forms: TypeAlias = tuple[Form, ...]  # of a call's arguments
# What becomes of ints. Unless they are floats, bools, strings and None are constants.
Ints: TypeAlias = Literal["floats", "traced", "constant"]

_NUMBER: Form = "number", 1, None
_FLOAT64 = np.dtype(float)
_LARGEST_INT = 2**53  # that a float holds exactly


def split(x: Any, pieces: list[Any], ints: Ints = "floats") -> Form:
    """The form of x. Its numbers are appended to `pieces`, as floats, nodes, lists and flat arrays."""
    if type(x) is np.ndarray:
        if x.dtype is _FLOAT64 and x.ndim == 1:  # as SciPy calls
            pieces.append(x)
            return "array", len(x), x.shape
        return _split_array(x, pieces, ints)
    if type(x) is float or isinstance(x, Node):
        pieces.append(x)
        return _NUMBER
    if type(x) is list and (kinds := set(map(type, x))) == {float}:
        pieces.append(x)
        return "floats", len(x), None
    if type(x) is list and all(issubclass(kind, float | Node) for kind in kinds) and x:
        pieces += [number if isinstance(number, Node) else float(number) for number in x]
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
        pieces.append(x.ravel())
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


def assembler(form: Form, start: int = 0) -> Callable[[NDArray[Any]], Any]:
    """The reverse of split: a function that fills the form from a flat array, whose memory it shares."""
    kind, size, details = form
    span = slice(start, start + size)
    if kind in ("number", "int"):
        return operator.methodcaller("item", start)
    if kind in ("array", "ints"):
        return operator.itemgetter(span) if len(details) == 1 else lambda flat: flat[span].reshape(details)
    if kind == "floats":
        return lambda flat: flat[span].tolist()
    if kind == "constant":
        return lambda flat: details[0]
    if kind == "constant array":
        return lambda flat: np.frombuffer(details[0], details[1]).reshape(details[2])
    starts = itertools.accumulate([part[1] for part in details[0]], initial=start)
    parts = list(map(assembler, details[0], starts))
    if kind == "dict":
        return lambda flat: {key: part(flat) for key, part in zip(details[1], parts)}
    if details[1] is tuple and len(parts) == 2:  # a value and its gradient
        first, second = parts
        return lambda flat: (first(flat), second(flat))
    return lambda flat: sequence_of(details[1], [part(flat) for part in parts])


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
    return np.fromiter(nodes, object, len(nodes)).view(node_array())  # type: ignore[no-any-return]


def together(forms: Forms) -> Form:
    return "sequence", sum(form[1] for form in forms), (forms, tuple)


class Signature(Unwatched):
    """How a function takes the ints in its extra arguments: as traced numbers, unless it must know them."""

    def __init__(self) -> None:
        self._counting: set[int] = set()

    def split(
        self, x: Any, args: Sequence[Any], pieces: list[Any], counting: set[int] | None = None
    ) -> Forms:
        counting, forms = self._counting if counting is None else counting, [split(x, pieces)]
        for arg in args:
            forms.append(split(arg, pieces, "constant" if len(forms) in counting else "traced"))
        return tuple(forms)

    def trace(self, attempt: Callable[[Forms], T], x: Any, args: Sequence[Any]) -> T:
        """Try with all ints traced. If that fails, find the arguments that are counted or indexed with."""
        forms = self.split(x, args, [])
        with_ints = {position for position, form in enumerate(forms) if any(int_flags(form))}
        with contextlib.suppress(*[Exception] if with_ints else []):
            return attempt(forms)
        counting = self._counting | with_ints
        result = attempt(self.split(x, args, [], counting))
        for position in sorted(with_ints) if len(with_ints) > 1 else ():
            with contextlib.suppress(Exception):
                result = attempt(self.split(x, args, [], counting - {position}))
                counting.remove(position)
        self._counting.update(counting)
        return result

    @staticmethod
    def difference(forms: Forms, earlier: Reversible[Any]) -> str:
        """Why these arguments need other code than the last ones did."""
        for position, (form, other) in enumerate(zip(forms, next(reversed(earlier), ()))):
            if form != other and form[1] == other[1]:
                return (
                    f"argument {position} keeps changing, and its ints, bools or strings steer the code. Look"
                    " up with take(table, i), and choose with where(test, a, b)"
                )
            if form != other:
                return (
                    f"argument {position} keeps changing its shape. Pad it to a few sizes, and mask with"
                    " where"
                )
        return ""
