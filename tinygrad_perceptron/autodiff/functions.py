"""Functions of several numbers. Floats in, a float out; any Value in, a Value out."""

from collections.abc import Iterable
from typing import Any

from . import ops
from .arrays import is_array
from .floats import Constant, to_float
from .forms import is_sequence
from .op import Node, Number
from .scan import Steps
from .value import Value


def dot(ws: Iterable[Number], xs: Iterable[Number]) -> Number:
    """Σ wᵢ·xᵢ, as one node."""
    ws, xs = tuple(ws), tuple(xs)
    if len(ws) != len(xs):
        raise ValueError(f"dot needs two lists of the same length, got {len(ws)} and {len(xs)} numbers")
    return ops.DOT(*ws, *xs)


def total(xs: Iterable[Number]) -> Number:
    """Σ xᵢ, as one node."""
    if isinstance(xs, Steps) and isinstance(xs.form, Node):
        return xs.sum()
    return ops.TOTAL(*xs)


def mean(xs: Iterable[Number]) -> Number:
    """Σ xᵢ / n."""
    xs = xs if isinstance(xs, Steps) else _not_empty(xs, "mean")
    return total(xs) / len(xs)


def logsumexp(xs: Iterable[Number]) -> Number:
    """log Σ exp(xᵢ), as one node, without overflow."""
    return ops.LOGSUMEXP(*_not_empty(xs, "logsumexp"))


def softmax(xs: Iterable[Number]) -> list[Number]:
    """exp(xᵢ) / Σ exp(xⱼ) for each i, without overflow."""
    weights = [ops.exp(gap) for gap in _gaps(_not_empty(xs, "softmax"))[0]]
    norm = total(weights)
    return [weight / norm for weight in weights]


def log_softmax(xs: Iterable[Number]) -> list[Number]:
    """The logarithms of softmax(xs), exact even where that is 0 or 1 to rounding."""
    return [-surprise for surprise in surprises(xs)]


def surprises(xs: Iterable[Number]) -> list[Number]:
    """−log softmax(xs)"""
    gaps, is_largest = _gaps(_not_empty(xs, "log_softmax"))
    log_norm = ops.log1p(ops.exp_of_others(gaps, is_largest))
    return [log_norm - gap for gap in gaps]


def _gaps(xs: list[Number]) -> tuple[list[Number], list[Any]]:
    """Each number less the largest, and which one that is.

    Its own gap is a plain 0. As x − x, its two slopes would cancel, and swallow the others' small shares.
    """
    if len(xs) == 1:  # it stays a node, and a NaN stays a NaN
        return [ops.where(xs[0] != xs[0], xs[0], 0.0)], [True]
    largest, is_largest = ops.largest_of(xs)
    return [ops.select(is_it, 0.0, x - largest) for x, is_it in zip(xs, is_largest)], is_largest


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
