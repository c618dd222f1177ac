"""value.py's chain_rule, tuned. It is tested against that one, and leaves every inf and NaN to it.

It keeps its adjoints and marks in the nodes, since dicts and tuples would take most of the time.
"""

import math
from typing import Any, TypeVar

from .collector import process_lock
from .errors import DomainError
from .packed import Packed

SomeValue = TypeVar("SomeValue", bound=Packed)

lock = process_lock()  # threads may share nodes


def backward(root: Packed) -> bool:
    """Whether it could set the gradients. If not, it has changed none."""
    order, leaves = _backpropagate(root)
    for leaf in leaves:
        leaf._adjoint += leaf.grad
    for node in order:
        node.grad = node._adjoint
    return bool(order)


def adjoints(root: SomeValue) -> dict[SomeValue, float]:
    return {node: node._adjoint for node in _backpropagate(root)[0]}


def topological_order(*roots: SomeValue) -> list[SomeValue]:
    """Every node under the roots, each after its operands. The backward pass takes them in reverse."""
    with lock():
        done = object()  # a new mark each time, so an interrupted pass leaves nothing to clean up
        order: list[SomeValue] = []
        waiting = list(roots)
        while waiting:
            node = waiting.pop()
            while True:  # go down until a node has no unfinished operand
                left, right = node._left, node._right
                if left is not None and left._mark is not done:
                    waiting.append(node)
                    node = left
                elif right is not None and right._mark is not done:
                    waiting.append(node)
                    node = right
                elif node._many is not None and (operands := _unfinished_operands(node, done, order)):
                    waiting += node, *reversed(operands)
                    break
                else:
                    if node._mark is not done:
                        node._mark = done
                        node._adjoint = 0.0
                        order.append(node)
                    break
        return order


def _unfinished_operands(node: Packed, done: object, order: list[Any]) -> list[Any]:
    """Leaves at the front, such as a neuron's weights, go straight into the order."""
    kind = type(node)
    unfinished: list[Packed] = []
    for x in node._many[0]:  # type: ignore[index]
        if type(x) is kind and x._mark is not done:
            if x.rule is not None or unfinished:
                unfinished.append(x)
            else:
                x._mark = done
                x._adjoint = 0.0
                order.append(x)
    return unfinished


def _backpropagate(root: SomeValue) -> tuple[list[SomeValue], list[SomeValue]]:
    """Leave ∂root/∂node in each _adjoint. Returns the nodes and the leaves, or none if there is trouble."""
    if not math.isfinite(root._number):
        return [], []
    order, leaves = topological_order(root), []
    root._adjoint, kind = 1.0, type(root)
    try:
        for node in reversed(order):
            op, adjoint = node.rule, node._adjoint
            if op is None:
                if adjoint - adjoint != 0.0:  # inf or NaN, which end up in a leaf wherever they arise
                    return [], []
                leaves.append(node)
            elif adjoint == 0.0 and op.is_gentle:  # as behind a silent ReLU
                continue
            elif node._many is not None:
                operands, inputs = node._many
                for operand, slope in zip(operands, op.slopes(*inputs)):
                    if type(operand) is kind:
                        operand._adjoint += adjoint * slope
            elif node._right_data is None:
                slopes = op.slopes
                node._left._adjoint += adjoint * slopes(node._left_data)
            else:
                slopes = op.slopes
                left_slope, right_slope = op.fixed_slopes or slopes(node._left_data, node._right_data)
                if node._left is not None:
                    node._left._adjoint += adjoint * left_slope
                if node._right is not None:
                    node._right._adjoint += adjoint * right_slope
    except DomainError:  # from the slopes of compiled code
        return [], []
    return order, leaves
