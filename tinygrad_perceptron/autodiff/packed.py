"""How a Value is stored and compared. Most eager time goes here, so this is written for speed."""

from __future__ import annotations

import itertools
import opcode
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

from .floats import is_number, to_float, to_operand
from .labels import for_stdout
from .op import Node, Number, Op, Operator, current_trace

# Leaves are numbered as they are made, so a transform can tell which ones are older than its call.
clock = itertools.count()
_allocate: Callable[[Any], Any] = object.__new__


def operators(op: Op) -> tuple[Operator, Operator]:
    """The methods for `a op b` and `b op a`. They do what Value.record does, with no tuple and no helper."""
    return _operator(op, reflected=False), _operator(op, reflected=True)


def _operator(op: Op, reflected: bool) -> Any:
    forward = op.forward

    def method(self: Packed, other: Number) -> Any:
        kind = type(self)
        if type(other) is kind:
            other_data = other._number
        elif type(other) is float:
            other, other_data = None, other
        elif type(other) is int and -1000000 < other < 1000000:
            other, other_data = None, other + 0.0
        elif isinstance(other, Node) or not is_number(other):
            return NotImplemented  # an array or a traced number gets its turn
        else:
            other, other_data = None, to_operand(other)
        node = _allocate(kind)
        if reflected:
            node._left, node._right = other, self
            node._left_data = a = other_data
            node._right_data = b = self._number
        else:
            node._left, node._right = self, other
            node._left_data = a = self._number
            node._right_data = b = other_data
        node._number = forward(a, b)
        node.rule = op
        node.grad = 0.0
        node.label = node._many = node._mark = None
        return node

    return method


def _comparison(compare: Callable[[float, float], bool]) -> Callable[[Packed, object], bool]:
    def method(self: Packed, other: object) -> Any:
        if isinstance(other, Packed):
            return compare(self.data, other.data)
        return compare(self.data, to_float(other)) if is_number(other) else NotImplemented

    return method


_ORDERINGS = {"sorted", "sort", "min", "max", "heappush", "heappop"}
_SEARCHES = {"index", "remove", "count"}
_has_same_data = _comparison(operator.eq)


class Packed(Node):
    # An op with one or two operands keeps them in _left and _right (None for a constant), and the numbers
    # that it saw in _left_data and _right_data. A larger op keeps the same two things in _many.
    # _mark and _adjoint are the backward pass's scratch space. No slot may be called _data, which NumPy's
    # masked arrays would read.
    __slots__ = (
        "_adjoint",
        "_left",
        "_left_data",
        "_many",
        "_mark",
        "_number",
        "_right",
        "_right_data",
        "born",
        "grad",
        "label",
        "rule",
    )  # fmt: skip

    _left: Any
    _right: Any
    _left_data: Any
    _right_data: Any
    _many: tuple[Sequence[Number], Sequence[float]] | None
    _mark: object
    _adjoint: float
    grad: float
    label: str | None

    def __init__(self, data: float, label: str | None = None) -> None:
        if label is not None and not isinstance(label, str):
            raise TypeError(f"a Value's second argument is its label, which is text; got {label!r:.60}")
        self.grad, self.label, self.born = 0.0, label, next(clock)
        self.rule = self._left = self._right = self._many = self._mark = None
        if type(data) is not float:
            trace = current_trace.get()
            data = to_float(data) if trace is None else trace.initial_data(self, data)
        self._number: float = data

    def apply(self, op: Op) -> Self:
        node: Self = _allocate(type(self))
        node._left = self
        node._left_data = x = self._number
        node._number = op.forward(x)
        node.rule = op
        node.grad = 0.0
        node.label = node._right = node._right_data = node._many = node._mark = None
        return node

    @classmethod
    def computed(cls, op: Op, operands: Sequence[Number], inputs: Sequence[float], data: float) -> Self:
        """The node for an op whose result is known."""
        node: Self = _allocate(cls)
        node._many = operands, inputs
        node._number = data
        node.rule = op
        node.grad = 0.0
        node.label = node._left = node._right = node._mark = None
        return node

    # Compiled code must not freeze a number that can change, so a trace sees each read and write.

    @property
    def data(self) -> float:
        trace = current_trace.get()
        return self._number if trace is None else trace.data_of(self)

    @data.setter
    def data(self, data: float) -> None:
        if trace := current_trace.get():
            trace.before_assignment(self)
        self._number = data if type(data) is float else to_float(data)

    @property
    def op(self) -> str | None:
        """The name of the op that made this node, or None for a leaf."""
        return self.rule.name if self.rule else None

    @property
    def inputs(self) -> tuple[float, ...]:
        """The operands' numbers when this node was made. Later changes to their .data do not show here."""
        if self.rule is None:
            return ()
        if self._many:
            return tuple(self._many[1])
        return (self._left_data,) if self._right_data is None else (self._left_data, self._right_data)

    @property
    def operands(self) -> tuple[Number, ...]:
        if self._many:
            return tuple([node if isinstance(node, Packed) else x for node, x in zip(*self._many)])
        if self.rule is None:
            return ()
        left = self._left_data if self._left is None else self._left
        right = self._right_data if self._right is None else self._right
        return (left,) if right is None else (left, right)

    @property
    def slopes(self) -> tuple[float, ...]:
        """The local derivative by each operand. Only those by Values have a meaning."""
        return tuple(self.rule.slopes_at(self.inputs)) if self.rule else ()

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __ne__ = _comparison(operator.ne)
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        """`==` reads the data. Python's searches call this too, and must not mistake a leaf for its like."""
        equal = _has_same_data(self, other)
        if equal is not True or other is self or not isinstance(other, Packed) or (self.rule and other.rule):
            return equal
        caller = sys._getframe(1)
        asked_by = opcode.opname[caller.f_code.co_code[caller.f_lasti]]
        if asked_by in ("COMPARE_OP", "CONTAINS_OP"):  # `a == b`, or `a in values`
            return asked_by == "COMPARE_OP"
        names, package = set(caller.f_code.co_names), caller.f_globals.get("__name__", "").partition(".")[0]
        if package in ("numpy", "pandas") or (names & _ORDERINGS and not names & _SEARCHES):
            return True  # arrays are compared, or tuples that hold Values are put in order
        raise TypeError(
            f"{self!r} and {other!r} are two Values with one number, so a search could pick either. Choose by"
            " identity, as in [p for p in parameters if p is not bias], or compare their .data"
        )

    def __bool__(self) -> bool:
        return bool(self.data)

    def __format__(self, spec: str) -> str:
        return format(self._number, spec) if spec else repr(self)

    def __repr__(self) -> str:
        label = "" if self.label is None else f", label={self.label!r}"
        op = "" if self.rule is None else f", op={self.op!r}"
        return for_stdout(f"Value({self._number!r}, grad={self.grad!r}{label}{op})")

    def __reduce__(self) -> tuple[Any, ...]:
        if self.rule is not None:
            raise TypeError(f"cannot copy or pickle {self!r}, which holds a graph: use its .detach()")
        return type(self), (self.data, self.label), (None, {"grad": self.grad})


def data_of(values: Sequence[Packed]) -> list[float]:
    """Each one's .data, for many weights at once."""
    return [value._number for value in values]


def assign(values: Sequence[Packed], numbers: Sequence[float]) -> None:
    """Set each one's .data: all of them, even if Ctrl-C comes halfway."""
    for value in values if (trace := current_trace.get()) else ():
        trace.before_assignment(value)
    try:
        for value, number in zip(values, numbers):
            value._number = number
    except KeyboardInterrupt:
        assign(values, numbers)
        raise
