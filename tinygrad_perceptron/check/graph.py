"""What the checks read from a graph. `order` is always its nodes, each after its operands."""

import sys
from collections.abc import Iterable, Iterator

from ..autodiff.value import Value


def edges(node: Value) -> Iterator[tuple[int, Value]]:
    """The operands that are nodes, with their positions."""
    return ((i, operand) for i, operand in enumerate(node.operands) if isinstance(operand, Value))


def downstream(order: Iterable[Value], leaves: Iterable[Value], *, through_zeros: bool = True) -> set[Value]:
    """The leaves, and every node that depends on one of them, if need be by way of a slope of 0."""
    found = set(leaves)
    for node in order:
        positions = [position for position, operand in edges(node) if operand in found]
        if positions and (through_zeros or any(map(node.slopes.__getitem__, positions))):
            found.add(node)
    return found


def replay(order: Iterable[Value], leaf: Value, data: float) -> float:
    """The root's value if one leaf had other data, going by the graph alone."""
    values = {leaf: data}
    for node in order:
        if node.rule:
            inputs = [values[x] if isinstance(x, Value) else x for x in node.operands]
            values[node] = node.rule.forward(*inputs)
        result = values.setdefault(node, node.data)
    return result


def without_residues(adjoints: dict[Value, float], leaves: list[Value]) -> list[float]:
    """The leaves' gradients, with 0 where their terms cancel down to rounding error, as in x / x."""
    sizes = dict.fromkeys(leaves, 0.0)
    for node, adjoint in adjoints.items():
        for operand, slope in zip(node.operands, node.slopes) if adjoint else ():
            if isinstance(operand, Value) and operand in sizes:
                sizes[operand] += abs(adjoint * slope)
    slopes = [adjoints.get(leaf, 0.0) for leaf in leaves]
    return [0.0 if abs(g) < 4 * sys.float_info.epsilon * sizes[x] else g for x, g in zip(leaves, slopes)]
