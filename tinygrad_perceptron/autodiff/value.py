"""The whole idea: numbers that remember how they were made, and the chain rule that walks back through them.

>>> w, b = Value(0.5), Value(-1.0)
>>> y = sigmoid(w * 2 + b)
>>> y.backward()
>>> y.data, w.grad, b.grad
(0.5, 0.5, 0.25)
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, Self

from . import backward as tuned
from .errors import bad_gradient, bad_result
from .floats import divide, ieee, times, to_operand
from .limits import slopes_at, unsettled
from .op import NATIVE, Node, Number, Op, UnaryOp, current_trace, function, select
from .packed import Packed, operators

# 1. Rules
#
# An op is a name, a formula, and the formula's slope by each operand. The slopes are written with ops too,
# so one rule gives a number on floats, a higher derivative on Values, and machine code in the compiler.
# NATIVE tells the compiler that the processor has this op. ops.py holds the other rules.

ADD = Op("add", operator.add, lambda a, b: (1.0, 1.0), NATIVE)
SUB = Op("sub", operator.sub, lambda a, b: (1.0, -1.0), NATIVE)
MUL = Op("mul", operator.mul, lambda a, b: (b, a), NATIVE)
DIV = Op("div", divide, lambda a, b: (divide(1.0, b), -divide(divide(a, b), b)), NATIVE)


def _sigmoid(x: Number) -> Number:
    """σ(x) = 1 / (1 + e⁻ˣ) = eˣ / (1 + eˣ), in whichever form cannot overflow."""
    small = exp(-abs(x))
    return select(x < 0.0, small, 1.0) / (1.0 + small)


exp: UnaryOp = function("exp", ieee(math.exp), lambda x: exp(x), NATIVE)

# The slope is σ(x)(1 − σ(x)). Written with σ(−x) for 1 − σ(x), it does not cancel to 0 for a large x.
sigmoid: UnaryOp = function("sigmoid", _sigmoid, lambda x: sigmoid(x) * sigmoid(-x), also="expit")


# 2. Values


class Value(Packed):
    """A float64 in a computation graph. Value(3.0) is a leaf, and each op on Values makes one more node.

    data      the number
    grad      the derivative of a result by this number, once that result's backward() has run
    label     a name for pictures and messages
    rule      the op that made this node, or None for a leaf
    operands  what the op was applied to: Values, and plain floats
    inputs    their numbers at that moment

    Packed only stores these compactly. There is no __float__: math.exp(w) would cut the graph without a word.
    """

    __slots__ = ()

    @classmethod
    def record(cls, op: Op, operands: Sequence[Number]) -> Value:
        """The forward pass, one op at a time: compute the result, and remember where it came from."""
        inputs = [
            x._number if type(x) is Value else x if type(x) is float else to_operand(x) for x in operands
        ]
        return Value.computed(op, operands, inputs, data=op.forward(*inputs))

    # a + b is Value.record(ADD, (a, b)), by a shorter road.
    __add__, __radd__ = operators(ADD)
    __sub__, __rsub__ = operators(SUB)
    __mul__, __rmul__ = operators(MUL)
    __truediv__, __rtruediv__ = operators(DIV)

    def backward(self) -> None:
        """Add ∂self/∂leaf to each leaf's .grad, and set .grad in the nodes between."""
        if trace := current_trace.get():
            trace.before_backward(self)
        with tuned.lock():
            if tuned.backward(self):  # chain_rule, below, made fast. It gives up at inf or NaN
                return
            adjoints = _careful_gradients(self)
            if any(map(math.isnan, adjoints.values())):
                raise bad_gradient(adjoints)
            for node, adjoint in adjoints.items():
                node.grad = adjoint if node.rule else node.grad + adjoint

    def named(self, label: str) -> Self:
        """Set the label that pictures and messages use, and return this same node."""
        self.label = label
        return self

    def detach(self) -> Value:
        """A new leaf with the same number: no gradient flows from it back to here."""
        return Value(self.data, self.label)

    def __init_subclass__(cls) -> None:
        raise TypeError("Value cannot be subclassed: add an op with primitive(name, forward, derivative)")


# 3. The chain rule


def chain_rule(result: Value) -> dict[Value, float]:
    """Each node's adjoint, ∂result/∂node.

    A node hands its adjoint on to its operands, times the slope of its op. One that is used twice gets both
    shares, so it must wait for all its users: the nodes go in the reverse of an order that computes them.
    """
    order = graph_order([result])
    adjoints = dict.fromkeys(order, 0.0)
    adjoints[result] = 1.0
    for node in reversed(order):
        for operand, slope in zip(node.operands, slopes_at(node, node.inputs)):
            if isinstance(operand, Value):
                adjoints[operand] += times(adjoints[node], slope)
    return adjoints


def graph_order(results: Iterable[Number], stops_at: Callable[[Any], bool] | None = None) -> list[Any]:
    """The nodes under `results`, each after its operands.

    It keeps its own stack, because a graph can be far deeper than Python lets a recursion go.
    """
    order: list[Node] = []
    seen: set[int] = set()
    stack: list[tuple[Number, Iterable[Number]]] = [(None, iter(results))]
    while stack:
        for operand in stack[-1][1]:
            if (key := id(operand)) not in seen and isinstance(operand, Node):
                seen.add(key)
                if operand.rule is not None and not (stops_at and stops_at(operand)):
                    stack.append((operand, iter(operand.operands)))
                    break
                order.append(operand)
        else:
            order.append(stack.pop()[0])
    return order[:-1]


# That is all of backpropagation. What follows serves other files, and guards against infinities.


def among(ids: Container[int]) -> Callable[[Node], bool]:
    return lambda node: id(node) in ids


def gradients(result: Value, inputs: Sequence[Value] | None = None) -> dict[Value, float]:
    """chain_rule, with NaN where it cannot be trusted for one of the inputs, which default to the leaves."""
    with tuned.lock():
        return tuned.adjoints(result) or _careful_gradients(result, inputs)


def _careful_gradients(result: Value, inputs: Sequence[Value] | None = None) -> dict[Value, float]:
    if not math.isfinite(result._number):
        raise bad_result(result)
    adjoints = chain_rule(result)
    return adjoints | dict.fromkeys(unsettled(adjoints, inputs), math.nan)
