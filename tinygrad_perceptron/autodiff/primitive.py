"""Ops of your own."""

import math
from collections.abc import Callable
from typing import Any

from .errors import TraceError
from .floats import to_float
from .functions import without_gradient
from .op import Node, Number, Op
from .value import Value


def primitive(name: str, forward: Callable[..., Number], derivative: Callable[..., Number]) -> Op:
    """Make an op from a formula and its derivative. With several operands, `derivative` returns a tuple.

    >>> cube = primitive("cube", lambda x: x**3, lambda x: 3 * x * x)

    Written with this library's functions, it works everywhere. Written with `math` or SciPy, it has
    first derivatives only and cannot be compiled.
    """
    return Primitive(name, forward, derivative)


class Primitive(Op):
    __slots__ = ("_derivative", "_formula")

    def __init__(self, name: str, forward: Callable[..., Number], derivative: Callable[..., Number]) -> None:
        if not (isinstance(name, str) and callable(forward) and callable(derivative)):
            raise TypeError("primitive takes a name and two functions: primitive(name, forward, derivative)")
        self._formula, self._derivative = forward, derivative
        super().__init__(name, self._result, self._slopes)

    def _result(self, *operands: Number) -> Number:
        return self._call(self._formula, operands)[0]

    def _slopes(self, *operands: Number) -> list[Number]:
        slopes = self._call(self._derivative, operands)
        if len(slopes) != len(operands):
            raise ValueError(
                f"the derivative of {self.name!r} must give one slope per operand:"
                f" expected {len(operands)}, got {len(slopes)}"
            )
        return slopes

    def _call(self, formula: Callable[..., Number], operands: tuple[Number, ...]) -> list[Number]:
        if not any(isinstance(x, Node) for x in operands):
            return _on_floats(formula, operands)
        try:
            return _as_list(formula(*operands))
        except TypeError as error:
            raise TraceError(
                f"the primitive {self.name!r} works on plain floats only, so it cannot be compiled or"
                f" differentiated twice. Write it with tinygrad_perceptron's functions. ({error})"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Primitive, (self.name, self._formula, self._derivative)


def _on_floats(formula: Callable[..., Number], operands: tuple[float, ...]) -> list[float]:
    """Run a user's formula with IEEE 754 results, as the built-in ops have."""
    try:
        results = _as_list(formula(*operands))
        if not any(isinstance(result, complex) for result in results):
            return [to_float(result) for result in results]
    except (ArithmeticError, ValueError):
        pass
    try:  # Python's floats raised or went complex; Values do neither
        return [without_gradient(result) for result in _as_list(formula(*map(Value, operands)))]
    except TypeError:  # a `math` function, outside its domain
        return [math.nan] * len(operands)


def _as_list(result: Number) -> list[Number]:
    return list(result) if isinstance(result, tuple | list) else [result]
