"""Functions of several numbers. Floats in, a float out; any Value in, a Value out."""

import functools
import math
from collections.abc import Iterable
from typing import Any

from . import ops
from .floats import Constant, to_float
from .forms import is_array, is_sequence
from .op import Node, Number
from .value import Value


def dot(ws: Iterable[Number], xs: Iterable[Number]) -> Number:
    """Σ wᵢ·xᵢ, as one node."""
    ws, xs = tuple(ws), tuple(xs)
    if len(ws) != len(xs):
        raise ValueError(f"dot needs two lists of the same length, got {len(ws)} and {len(xs)} numbers")
    return ops.DOT(*ws, *xs)


def total(xs: Iterable[Number]) -> Number:
    """Σ xᵢ, as one node."""
    return ops.TOTAL(*xs)


def mean(xs: Iterable[Number]) -> Number:
    """Σ xᵢ / n."""
    xs = _not_empty(xs, "mean")
    return total(xs) / len(xs)


def logsumexp(xs: Iterable[Number]) -> Number:
    """log Σ exp(xᵢ), without overflow."""
    xs = _not_empty(xs, "logsumexp")
    shift = _shift(xs)
    return shift + ops.log(total([ops.exp(x - shift) for x in xs]))


def softmax(xs: Iterable[Number]) -> list[Number]:
    """exp(xᵢ) / Σ exp(xⱼ) for each i, without overflow."""
    xs = _not_empty(xs, "softmax")
    shift = _shift(xs)
    weights = [ops.exp(x - shift) for x in xs]
    norm = total(weights)
    return [weight / norm for weight in weights]


def take(table: Any, index: Number) -> Any:
    """table[index], a number or a row, in a form that compiles when the index is data."""
    if not (is_sequence(table) or is_array(table)):
        raise TypeError(f"take(table, index) needs a list or an array as its table, got {table!r:.60}")
    position = without_gradient(index)
    if isinstance(position, Node):
        return position.trace.take(table, position)  # type: ignore[attr-defined]
    if not (0 <= position < len(table) and position % 1 == 0):
        raise IndexError(f"take needs a whole index from 0 to {len(table) - 1}, but got {position:.17g}")
    return table[int(position)]


def _shift(xs: list[Number]) -> Number:
    """The largest number, if it is finite. The shift cancels out, so it needs no gradient."""
    largest = functools.reduce(lambda a, b: ops.select(a > b, a, b), map(without_gradient, xs))
    return as_data(ops.select(abs(largest) < math.inf, largest, 0.0), "max")


def as_data(number: Number, label: str) -> Number:
    """A plain number with a name for pictures. A node stays as it is."""
    return number if isinstance(number, Node) else Constant(number, label)


def without_gradient(x: Number) -> Number:
    """The same number as a constant."""
    if isinstance(x, Value):
        return x.data
    return x.detach() if isinstance(x, Node) else to_float(x)  # type: ignore[attr-defined]


def _not_empty(xs: Iterable[Number], name: str) -> list[Number]:
    numbers = [x if isinstance(x, Node) else to_float(x) for x in xs]
    if not numbers:
        raise ValueError(f"{name} needs at least one number")
    return numbers
