"""Stand-in numbers that write down what a function does to them."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ..autodiff import ops
from ..autodiff.arithmetic import Arithmetic, operator_for
from ..autodiff.errors import TraceError, describe
from ..autodiff.floats import to_float
from ..autodiff.op import Number, Op, UnaryOp
from ..autodiff.sweep import graph_order
from ..autodiff.transforms import CHECKED
from ..autodiff.value import Value, clock
from .program import TESTS, Program

_TESTS = {name: Op(name, NotImplemented, lambda a, b: (0.0, 0.0)) for name in TESTS}
_DETACH = UnaryOp("detach", lambda x: x, lambda x: 0.0)

# The ops that the machine, or its maths library, has. Any other op is replaced by its forward formula.
_NATIVE = {
    ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.POW, ops.DOT, ops.CHAIN, ops.where, ops.exp,
    ops.expm1, ops.log, ops.log1p, ops.sqrt, ops.sin, ops.cos, ops.tan, ops.atan, ops.erf, *_TESTS.values(),
}  # fmt: skip


class Trace:
    """One run of a function on Traced numbers."""

    def __init__(self, limit: int, way_out: str) -> None:
        self.program = Program()
        self._started = next(clock)
        self._own_values: set[Value] = set()
        self._limit, self._way_out, self._size = limit, way_out, 0

    def arguments(self, count: int) -> list[Traced]:
        self._grow(count)
        return [Traced(self, self.program.argument()) for _ in range(count)]

    def columns(self, count: int) -> list[Traced]:
        self._grow(count)
        return [Traced(self, self.program.column()) for _ in range(count)]

    def index_of(self, number: Number) -> int:
        if type(number) is Traced:
            if number.trace is not self:
                _refuse("a traced number from another compiled function is used here", "Pass it in")
            return number.index
        if isinstance(number, Value):
            self._require_own(number)
            number = number.data
        return self.program.constant(to_float(number))

    def lower(self, op: Op, operands: Sequence[Number]) -> int:
        """Add op(*operands) to the program."""
        indices = tuple([self.index_of(x) for x in operands])
        if op in _NATIVE:
            self._grow((len(indices) + 1) // 2)
            return self.program.apply(op.name, indices)
        if op is CHECKED:
            self.program.checked_slopes.add(indices[0])
            self.program.checked_values.add(indices[1])
            return indices[0]
        formula = _BETTER_FORMULAS.get(op, op.forward)
        return self.index_of(formula(*[x.data if isinstance(x, Value) else x for x in operands]))

    def _grow(self, operations: int) -> None:
        self._size += operations
        if self._size > self._limit:
            raise TraceError(f"too large to compile: over {self._limit:,} operations. {self._way_out}")

    def _require_own(self, value: Value) -> None:
        """A Value made during the trace is a constant. An older one may change, and the code would not."""
        for node in graph_order([value], self._own_values):
            assert isinstance(node, Value)
            if node.rule is None and node.born < self._started:
                _refuse(
                    f"a Value from outside the compiled function ({describe(node)}) is used in it",
                    "Pass it in as an argument",
                )
            self._own_values.add(node)


class Traced(Arithmetic):
    """A number whose value will be known only when the compiled code runs."""

    __slots__ = ("index", "label", "operands", "rule", "trace")
    rank = 1
    operands: tuple[Number, ...]

    def __init__(self, trace: Trace, index: int, rule: Op | None = None, operands: Sequence[Number] = ()):
        self.trace, self.index, self.rule, self.operands = trace, index, rule, tuple(operands)
        self.label: str | None = None

    @classmethod
    def record(cls, op: Op, operands: Sequence[Number]) -> Traced:
        trace = next(x.trace for x in operands if type(x) is Traced)
        operands = [x if isinstance(x, (Traced, Value)) else to_float(x) for x in operands]
        return Traced(trace, trace.lower(op, operands), op, operands)

    __lt__, __gt__ = operator_for(_TESTS["lt"]), operator_for(_TESTS["lt"], reflected=True)
    __le__, __ge__ = operator_for(_TESTS["le"]), operator_for(_TESTS["le"], reflected=True)
    __eq__, __ne__ = operator_for(_TESTS["eq"]), operator_for(_TESTS["ne"])  # type: ignore[assignment]
    __and__ = __rand__ = operator_for(_TESTS["and"])
    __or__ = __ror__ = operator_for(_TESTS["or"])
    __hash__ = object.__hash__

    def named(self, label: str) -> Traced:
        return self

    def detach(self) -> Traced:
        return self.apply(_DETACH)

    def __bool__(self) -> NoReturn:
        _refuse(
            "`if`, `and`, `or`, `not`, max() and min() cannot decide on a traced number",
            "Use where(test, a, b), maximum or minimum, and join tests with & and |",
        )

    def __float__(self) -> NoReturn:
        _refuse("float() and math.* cannot read a traced number", "Use tinygrad_perceptron's functions")

    def __index__(self) -> NoReturn:
        _refuse("a traced number cannot count or index", "Pass an int, or choose with where(test, a, b)")

    @property
    def data(self) -> NoReturn:
        _refuse("a traced number has no .data", "Compute with the number itself, or use .detach()")

    def backward(self) -> NoReturn:
        _refuse("a traced number has no backward()", "Use grad(f)")

    def __repr__(self) -> str:
        return "<traced number>"


def _refuse(problem: str, way_out: str) -> NoReturn:
    package = Path(__file__).parents[1]
    frames = [f for f in traceback.extract_stack() if package not in Path(f.filename).parents]
    line = f'\n  File "{frames[-1].filename}", line {frames[-1].lineno}\n    {frames[-1].line}'
    raise TraceError(f"{problem}. {way_out}.{line}")


def _tanh(x: Number) -> Number:
    grown = ops.expm1(2.0 * abs(x))
    size = ops.where(grown == math.inf, 1.0, grown / (grown + 2.0))
    return ops.where(x < 0.0, -size, ops.where(x > 0.0, size, x))


def _constant_power(x: Number, n: float) -> Number:
    """Small whole and half powers from products and a square root, many times faster than pow."""
    if abs(n) > 16 or 2 * n % 1:
        return ops.POW(x, n)
    if n < 0:
        return 1.0 / _constant_power(x, -n)
    if n % 1:
        root = abs(ops.sqrt(ops.where(x == -math.inf, math.inf, x)))  # pow's results at -inf and -0.0
        return root if n == 0.5 else abs(_constant_power(x, n - 0.5)) * root
    return x if n == 1 else _constant_power(x, n // 2) * _constant_power(x, n - n // 2)


_BETTER_FORMULAS: dict[Op, Callable[..., Any]] = {
    ops.TOTAL: lambda *xs: ops.DOT(*xs, *[1.0] * len(xs)),
    ops.tanh: _tanh,
    ops.CONSTANT_POW: _constant_power,
}
