"""The backward pass: put the graph in order, then apply the chain rule from the result to the leaves."""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING

from .errors import bad_gradient, bad_result

if TYPE_CHECKING:
    from .value import Value

# A pass keeps scratch numbers in the nodes, and threads may share nodes.
_lock = threading.RLock()


def backward(root: Value) -> None:
    with _lock:
        order, leaves = _backpropagate(root)
        for leaf in leaves:
            if leaf._adjoint != leaf._adjoint:  # a NaN anywhere ends up in a leaf
                raise bad_gradient(gradients(root))
            leaf._adjoint += leaf.grad
        for node in order:
            node.grad = node._adjoint


def gradients(root: Value) -> dict[Value, float]:
    """∂root/∂node for every node, in topological order. It leaves .grad alone, and a NaN in place."""
    with _lock:
        return {node: node._adjoint for node in _backpropagate(root)[0]}


def topological_order(*roots: Value) -> list[Value]:
    """Every node under the roots, each after its operands. The backward pass takes them in reverse."""
    with _lock:
        done = object()  # a new mark each time, so an interrupted pass leaves nothing to clean up
        order: list[Value] = []
        waiting = list(roots)
        while waiting:
            node = waiting.pop()
            while True:  # go down until a node has no unfinished operand
                if node._left is not None and node._left._mark is not done:
                    waiting.append(node)
                    node = node._left
                elif node._right is not None and node._right._mark is not done:
                    waiting.append(node)
                    node = node._right
                elif node._many is not None and (operands := _unfinished_operands(node, done, order)):
                    waiting += node, *reversed(operands)
                    node = waiting.pop()
                else:
                    break
            if node._mark is not done:
                node._mark = done
                node._adjoint = 0.0
                order.append(node)
        return order


def _unfinished_operands(node: Value, done: object, order: list[Value]) -> list[Value]:
    """Leaves at the front, such as a neuron's weights, go straight into the order."""
    kind = type(node)
    unfinished: list[Value] = []
    for x in node._many[0]:  # type: ignore[index]
        if type(x) is kind and x._mark is not done:
            if x.rule is not None or unfinished:
                unfinished.append(x)
            else:
                x._mark = done
                x._adjoint = 0.0
                order.append(x)
    return unfinished


def _backpropagate(root: Value) -> tuple[list[Value], list[Value]]:
    """Leave ∂root/∂node in every node's _adjoint. Returns all the nodes, and the leaves among them."""
    if not math.isfinite(root._data):
        raise bad_result(root)
    order, leaves = topological_order(root), []
    root._adjoint, kind = 1.0, type(root)

    # The chain rule: each operand gains the node's adjoint times the local slope, so
    # ∂root/∂operand = Σ ∂root/∂node · ∂node/∂operand. Skipping zeros lets them win over inf and NaN.
    for node in reversed(order):
        op, adjoint = node.rule, node._adjoint
        if op is None:
            leaves.append(node)
            continue
        if adjoint == 0.0:
            continue
        slopes = op.slopes
        if node._many is not None:
            operands, inputs = node._many
            for operand, slope in zip(operands, slopes(*inputs)):
                if type(operand) is kind and slope != 0.0:
                    operand._adjoint += adjoint * slope
        elif node._right_data is None:
            if (slope := slopes(node._left_data)) != 0.0:
                node._left._adjoint += adjoint * slope  # type: ignore[union-attr]
        else:
            left_slope, right_slope = slopes(node._left_data, node._right_data)
            if node._left is not None and left_slope != 0.0:
                node._left._adjoint += adjoint * left_slope
            if node._right is not None and right_slope != 0.0:
                node._right._adjoint += adjoint * right_slope
    return order, leaves
