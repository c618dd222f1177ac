"""Functions of several numbers. Floats in, a float out; any Value in, a Value out."""

import math
from collections.abc import Iterable
from typing import Any

from . import ops
from .arrays import is_array
from .floats import Constant, to_float
from .forms import is_sequence
from .op import Node, Number
from .scan import Steps, scan
from .value import Value


def dot(ws: Iterable[Number], xs: Iterable[Number]) -> Number:
    """Σ wᵢ·xᵢ, as one node."""
    ws, xs = tuple(ws), tuple(xs)
    if len(ws) != len(xs):
        raise ValueError(f"dot needs two lists of the same length, got {len(ws)} and {len(xs)} numbers")
    return ops.DOT(*ws, *xs)


def total(xs: Iterable[Number]) -> Number:
    """Σ xᵢ, as one node."""
    if isinstance(xs, Steps):
        return scan(lambda so_far, x: (ops.ADD(so_far, x), None), 0.0, xs)[0]
    return ops.TOTAL(*xs)


def mean(xs: Iterable[Number]) -> Number:
    """Σ xᵢ / n."""
    xs = xs if isinstance(xs, Steps) else _not_empty(xs, "mean")
    return total(xs) / len(xs)


def logsumexp(xs: Iterable[Number]) -> Number:
    """log Σ exp(xᵢ), without overflow."""
    xs = _not_empty(xs, "logsumexp")
    largest, is_largest = _largest(xs)
    shift = ops.select(abs(without_gradient(largest)) < math.inf, largest, 0.0)  # inf − inf is NaN
    return largest + ops.log1p(_sum_of_others([x - shift for x in xs], is_largest))


def softmax(xs: Iterable[Number]) -> list[Number]:
    """exp(xᵢ) / Σ exp(xⱼ) for each i, without overflow."""
    weights = [ops.exp(gap) for gap in _gaps(_not_empty(xs, "softmax"))[0]]
    norm = total(weights)
    return [weight / norm for weight in weights]


def log_softmax(xs: Iterable[Number]) -> list[Number]:
    """The logarithms of softmax(xs), exact even where that is 0 or 1 to rounding."""
    gaps, is_largest = _gaps(_not_empty(xs, "log_softmax"))
    log_norm = ops.log1p(_sum_of_others(gaps, is_largest))
    return [gap - log_norm for gap in gaps]


def _largest(xs: list[Number]) -> tuple[Number, list[Any]]:
    """The largest number, and for each number whether it is the first to be that large."""
    largest, winner = xs[0], 0.0
    for position, x in enumerate(xs[1:], start=1):
        leads = x > largest
        largest, winner = ops.select(leads, x, largest), ops.select(leads, float(position), winner)
    return largest, [winner == position for position in range(len(xs))]


def _gaps(xs: list[Number]) -> tuple[list[Number], list[Any]]:
    """Each number less the largest, and which one that is.

    Its own gap is a plain 0. As x − x, its two slopes would cancel, and swallow the others' small shares.
    """
    if len(xs) == 1:  # it stays a node, and a NaN stays a NaN
        return [ops.where(xs[0] != xs[0], xs[0], 0.0)], [True]
    largest, is_largest = _largest(xs)
    return [ops.select(is_it, 0.0, x - largest) for x, is_it in zip(xs, is_largest)], is_largest


def _sum_of_others(gaps: list[Number], is_largest: list[Any]) -> Number:
    return total([ops.select(is_it, 0.0, ops.exp(gap)) for gap, is_it in zip(gaps, is_largest)])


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
