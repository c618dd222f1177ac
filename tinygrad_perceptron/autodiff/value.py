"""Value: a number that remembers the op and the operands that made it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

from . import ops
from .arithmetic import Arithmetic
from .backward import backward
from .floats import is_number, to_float, to_operand
from .op import Node, Number, Op, current_trace

# Leaves are numbered as they are made, so a transform can tell which ones are older than its call.
clock = itertools.count()
_allocate = object.__new__


def _operator(op: Op, *, reflected: bool = False) -> Callable[[Value, Number], Value]:
    """Value.record for two operands. Most time goes here, so it builds no tuple and calls no helper."""
    forward = op.forward

    def method(self: Value, other: Number) -> Any:
        if type(other) is Value:
            other_data = other._data
        elif type(other) is float:
            other, other_data = None, other
        elif type(other) is int:
            other, other_data = None, to_float(other)
        elif isinstance(other, Node) or not is_number(other):
            return NotImplemented  # an array or a traced number gets its turn
        else:
            other, other_data = None, to_operand(other)
        node = _allocate(Value)
        if reflected:
            node._left, node._right = other, self
            node._left_data = a = other_data
            node._right_data = b = self._data
        else:
            node._left, node._right = self, other
            node._left_data = a = self._data
            node._right_data = b = other_data
        node._data = forward(a, b)
        node.rule = op
        node.grad = 0.0
        node.label = node._many = node._mark = None
        return node

    return method


def _comparison(compare: Callable[[float, float], bool]) -> Callable[[Value, object], bool]:
    def method(self: Value, other: object) -> Any:
        if isinstance(other, Value):
            return compare(self.data, other.data)
        return compare(self.data, to_float(other)) if is_number(other) else NotImplemented

    return method


_POWERS = {op: _operator(op) for op in (ops.POW, ops.CONSTANT_POW, ops.SQUARE)}
_square = _POWERS[ops.SQUARE]


class Value(Arithmetic):
    """A float64 in a computation graph.

    >>> w = Value(3.0, label="w")
    >>> (w * w + 1).backward()
    >>> w.grad
    6.0

    There is no __float__: with one, math.exp(w) would cut the graph without a word.
    """

    # An op with one or two operands keeps them in _left and _right (None for a constant), and the numbers
    # that it saw in _left_data and _right_data. A larger op keeps the same two things in _many.
    # _mark and _adjoint are the backward pass's scratch space.
    __slots__ = (
        "_adjoint", "_data", "_left", "_left_data", "_many", "_mark", "_right", "_right_data",
        "born", "grad", "label", "rule",
    )  # fmt: skip

    _left: Value | None
    _right: Value | None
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
        self._data: float = data

    def apply(self, op: Op) -> Value:
        node = _allocate(Value)
        node._left = self
        node._left_data = x = self._data
        node._data = op.forward(x)
        node.rule = op
        node.grad = 0.0
        node.label = node._right = node._right_data = node._many = node._mark = None
        return node

    @classmethod
    def record(cls, op: Op, operands: Sequence[Number]) -> Value:
        inputs = [x._data if type(x) is Value else x if type(x) is float else to_operand(x) for x in operands]
        return Value.computed(op, operands, inputs, op.forward(*inputs))

    @staticmethod
    def computed(op: Op, operands: Sequence[Number], inputs: Sequence[float], data: float) -> Value:
        """The node for an op whose result is known."""
        node = _allocate(Value)
        node._many = operands, inputs
        node._data = data
        node.rule = op
        node.grad = 0.0
        node.label = node._left = node._right = node._mark = None
        return node

    __add__, __radd__ = _operator(ops.ADD), _operator(ops.ADD, reflected=True)
    __sub__, __rsub__ = _operator(ops.SUB), _operator(ops.SUB, reflected=True)
    __mul__, __rmul__ = _operator(ops.MUL), _operator(ops.MUL, reflected=True)
    __truediv__ = _operator(ops.DIV)
    __rtruediv__ = _operator(ops.DIV, reflected=True)

    def __pow__(self, exponent: Number) -> Value:
        if type(exponent) is int and exponent == 2:  # by far the most common
            return _square(self, 2.0)
        return _POWERS[ops.power_op(exponent)](self, exponent)

    def backward(self) -> None:
        """Add ∂self/∂leaf to each leaf's .grad, and set .grad in the nodes between."""
        if trace := current_trace.get():
            trace.before_backward(self)
        backward(self)

    # Compiled code must not freeze a number that can change, so a trace sees each read and write.

    @property
    def data(self) -> float:
        trace = current_trace.get()
        return self._data if trace is None else trace.data_of(self)

    @data.setter
    def data(self, data: float) -> None:
        if trace := current_trace.get():
            trace.before_assignment(self)
        self._data = data if type(data) is float else to_float(data)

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
            return tuple([node if type(node) is Value else x for node, x in zip(*self._many)])
        if self.rule is None:
            return ()
        left = self._left_data if self._left is None else self._left
        right = self._right_data if self._right is None else self._right
        return (left,) if right is None else (left, right)

    @property
    def slopes(self) -> tuple[float, ...]:
        """The local derivative by each operand. Only those by Values have a meaning."""
        return tuple(self.rule.slopes_at(self.inputs)) if self.rule else ()

    def named(self, label: str) -> Self:
        """Set the label that pictures and messages use, and return this same node."""
        self.label = label
        return self

    def detach(self) -> Value:
        """A new leaf with the same number: no gradient flows from it back to here."""
        return Value(self.data, self.label)

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return bool(self.data)

    def __format__(self, spec: str) -> str:
        return format(self._data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        label = "" if self.label is None else f", label={self.label!r}"
        op = "" if self.rule is None else f", op={self.op!r}"
        return f"Value({self._data!r}, grad={self.grad!r}{label}{op})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.rule is not None:
            raise TypeError(f"cannot copy or pickle {self!r}, which holds a graph: use its .detach()")
        return Value, (self.data, self.label), (None, {"grad": self.grad})

    def __init_subclass__(cls) -> None:
        raise TypeError("Value cannot be subclassed: add an op with primitive(name, forward, derivative)")


def data_of(values: Sequence[Value]) -> list[float]:
    """Each one's .data, for many weights at once."""
    return [value._data for value in values]


def assign(values: Sequence[Value], numbers: Sequence[float]) -> None:
    """Set each one's .data: all of them, even if Ctrl-C comes halfway."""
    for value in values if (trace := current_trace.get()) else ():
        trace.before_assignment(value)
    try:
        for value, number in zip(values, numbers):
            value._data = number
    except KeyboardInterrupt:
        assign(values, numbers)
        raise
