"""What counts as a number, and IEEE 754 results where Python would raise or go complex."""

import math
import sys
from collections.abc import Callable
from math import inf, nan
from numbers import Real
from typing import Any, Self


class Constant(float):
    """A plain number with a name. It has no gradient, and pictures show it as data."""

    __slots__ = ("label",)
    label: str

    def __new__(cls, data: float, label: str = "") -> Self:
        self = super().__new__(cls, to_float(data))
        self.label = label
        return self


def is_number(x: object) -> bool:
    if isinstance(x, (float, int, Real)):
        return True
    # NumPy is never imported here: if nobody has loaded it, x is not one of its bools.
    return isinstance(x, getattr(sys.modules.get("numpy"), "bool_", ()))


def to_float(x: Any) -> float:
    if type(x) is not int and not is_number(x):
        raise TypeError(f"expected a real number, got {type(x).__name__}: {x!r:.60}")
    try:
        return float(x)
    except OverflowError:
        return inf if x > 0 else -inf


def to_operand(x: Any) -> float:
    """Like to_float, but a Constant keeps its name."""
    return x if type(x) is Constant else to_float(x)


def times(a: float, b: float) -> float:
    """a · b, where an exact 0 wins over inf and NaN: a branch that was not taken must add nothing."""
    return a * b if a and b else 0.0


def divide(a: Any, b: Any) -> Any:
    """a / b, for floats and graph numbers alike."""
    try:
        return a / b
    except ZeroDivisionError:
        return a * math.copysign(inf, b)


def power(a: Any, b: Any) -> Any:
    """a ** b, for floats and graph numbers alike."""
    try:
        result = a**b
    except (ZeroDivisionError, OverflowError):
        if a < 0 and b % 1:
            return nan
        return math.copysign(inf, a) if b % 2 == 1 else inf
    return nan if type(result) is complex else result


def ieee(function: Callable[[float], float], pole: float = nan) -> Callable[[float], float]:
    """Make a `math` function give inf on overflow, -inf at its pole and NaN outside its domain."""

    def total_function(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.copysign(inf, function(math.copysign(1.0, x)))
        except ValueError:
            return -inf if x == pole else nan

    return total_function
