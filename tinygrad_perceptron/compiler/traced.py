"""Stand-in numbers that build the graph of a function, whatever numbers it is later given."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ..autodiff import ops
from ..autodiff.errors import TraceError
from ..autodiff.floats import is_number
from ..autodiff.functions import take
from ..autodiff.op import NATIVE, Node, Number, Op, UnaryOp, current_trace
from ..autodiff.value import Value

# How often a number changes. A result changes as often as the most changeable of its operands.
# Beyond these, BY_ROW + n is "at each step of loop n". An inner loop has the higher number.
NEVER, BY_CALL, BY_ROW = range(3)


def _test(name: str, holds: Callable[[float, float], object]) -> Op:
    return Op(name, lambda a, b: float(bool(holds(a, b))), lambda a, b: (0.0, 0.0), NATIVE)


LT, LE = _test("lt", operator.lt), _test("le", operator.le)
EQ, NE = _test("eq", operator.eq), _test("ne", operator.ne)
AND, OR = _test("and", lambda a, b: a and b), _test("or", lambda a, b: a or b)
TESTS = LT, LE, EQ, NE, AND, OR
DATA = UnaryOp("data", lambda x: x, lambda x: 0.0)  # eagerly a float
DETACH = UnaryOp("detach", lambda x: x, lambda x: 0.0)  # eagerly a Value
TAKE = Op(
    "take",
    lambda index, *column: take(column, index),
    lambda index, *column: (0.0, *[ops.select(index == k, 1.0, 0.0) for k in range(len(column))]),
)


def _operator(op: Op, *, reflected: bool = False) -> Any:
    def method(self: Traced, other: Number) -> Any:
        if type(other) not in (Traced, Value, float) and not (isinstance(other, Traced) or is_number(other)):
            return NotImplemented  # an array gets its turn
        return self.trace.apply(op, (other, self) if reflected else (self, other))

    return method


def _logic(op: Op) -> Any:
    join = _operator(op)

    def method(self: Traced, other: Number) -> Any:
        if self.trace.has_ints and self.rule not in TESTS:
            refuse("& and | join tests, and cannot work on the bits of a traced number", "Compare it first")
        return join(self, other)

    return method


class Traced(Node):
    """A number whose value will be known only when the compiled code runs."""

    __slots__ = ("changes", "index", "label", "operands", "rule", "source", "trace", "uses")
    rank = 1
    operands: tuple[Number, ...]
    source: tuple[str, int]  # where there is no rule: which argument, column, leaf or sum it is

    def __init__(self, trace: Any, changes: int, rule: Op | None = None, operands: tuple[Number, ...] = ()):
        self.trace, self.changes, self.rule, self.operands = trace, changes, rule, operands
        self.uses = 0
        self.index: int | None = None  # of its instruction, once it has one

    @classmethod
    def record(cls, op: Op, operands: Sequence[Number]) -> Traced:
        trace: Any = current_trace.get() or refuse_stale()
        return trace.apply(op, operands)  # type: ignore[no-any-return]

    __add__, __radd__ = _operator(ops.ADD), _operator(ops.ADD, reflected=True)
    __mul__, __rmul__ = _operator(ops.MUL), _operator(ops.MUL, reflected=True)
    __lt__, __gt__ = _operator(LT), _operator(LT, reflected=True)
    __le__, __ge__ = _operator(LE), _operator(LE, reflected=True)
    __eq__, __ne__ = _operator(EQ), _operator(NE)
    __and__ = __rand__ = _logic(AND)
    __or__ = __ror__ = _logic(OR)

    def named(self, label: str) -> Traced:
        return self

    def detach(self) -> Traced:
        return self.apply(DETACH)

    def __bool__(self) -> NoReturn:
        refuse(
            "`if`, `and`, `or`, `not`, max() and min() cannot decide on a traced number",
            "Use where(test, a, b), maximum or minimum, and join tests with & and |",
        )

    def __float__(self) -> NoReturn:
        refuse("float() and math.* cannot read a traced number", "Use tinygrad_perceptron's functions")

    def __index__(self) -> NoReturn:
        refuse("a traced number cannot count or index", "Use take(table, index) or where(test, a, b)")

    def __hash__(self) -> NoReturn:
        refuse("a traced number cannot be a dict key or a set member", "Use take(table, index) or where")

    @property
    def data(self) -> NoReturn:
        refuse("a traced number has no .data", "Compute with the number itself, or use .detach()")

    def backward(self) -> NoReturn:
        refuse("a traced number has no backward()", "Use grad(f), or call backward() on the compiled result")

    def __repr__(self) -> str:
        self.trace.made_text = True
        return "<traced number>"

    def __format__(self, spec: str) -> str:
        return repr(self)


@dataclass
class Table:
    cells: list[Number]  # row after row
    width: int
    changes: int


class Taken(Traced):
    """One number of the row that take() chose. Machine code reads just that cell."""

    __slots__ = ("column", "row", "table")

    def __init__(self, table: Table, row: Traced, column: int) -> None:
        self.trace, self.changes, self.rule = row.trace, max(table.changes, row.changes), TAKE
        self.table, self.row, self.column, self.uses, self.index = table, row, column, 0, None

    @property
    def operands(self) -> tuple[Number, ...]:  # type: ignore[override]
        return self.row, *self.table.cells[self.column :: self.table.width]


class Data(Traced):
    """A series with no gradient, as one node: fixed numbers, or arguments or columns at even steps."""

    __slots__ = ("cells",)

    def __init__(self, trace: Any, cells: Any) -> None:
        super().__init__(trace, NEVER if isinstance(cells, np.ndarray) else cells[0].changes)
        self.cells, self.source = cells, ("data", 0)


def changes_of(numbers: Iterable[Number]) -> int:
    return max([x.changes for x in numbers if type(x) is not float], default=NEVER)


def refuse(problem: str, way_out: str) -> NoReturn:
    package = Path(__file__).parents[1]
    frames = [f for f in traceback.extract_stack() if package not in Path(f.filename).parents]
    line = f'\n  File "{frames[-1].filename}", line {frames[-1].lineno}\n    {frames[-1].line}'
    error = TraceError(f"{problem}. {way_out}.{line}")
    if trace := current_trace.get():
        trace.refusal = error  # the function may catch it, and go on down a path that it never takes eagerly
    raise error


def refuse_stale() -> NoReturn:
    refuse(
        "a traced number is used outside the call that made it: compiled code keeps nothing between calls",
        "Pass the state in, and return the new state",
    )
