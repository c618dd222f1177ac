"""What the checks read from a graph. `order` is always its nodes, each after its operands."""

import math
import random
import sys
from collections.abc import Iterable, Iterator

from ..autodiff import ops
from ..autodiff.backward import gradients
from ..autodiff.functions import dot
from ..autodiff.value import Value


def edges(node: Value) -> Iterator[tuple[int, Value]]:
    """The operands that are nodes, with their positions."""
    return ((i, operand) for i, operand in enumerate(node.operands) if isinstance(operand, Value))


def downstream(order: Iterable[Value], leaves: Iterable[Value]) -> set[Value]:
    """The leaves, and every node that depends on one of them."""
    found = set(leaves)
    for node in order:
        if any(operand in found for _, operand in edges(node)):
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


def samples(root: Value) -> list[Value]:
    """The terms of a cost that is a sum over samples, or none for any other graph."""
    while len(operands := list(edges(root))) == 1:  # through the 1/n of a mean, or the root of an RMSE
        root = operands[0][1]
    terms, seen, stack, has_total = [], set(), [root], False
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        parts = [operand for _, operand in edges(node)]
        is_sum = node.rule in (ops.ADD, ops.SUB, ops.TOTAL)
        if is_sum or (node.rule in (ops.MUL, ops.DIV, ops.NEG) and len(parts) == 1):
            has_total = has_total or node.rule is ops.TOTAL
            stack += parts
        else:
            terms.append(node)
    return terms if has_total or len(terms) > 3 else []  # a + b − c is a formula, not a data set


def contribution_sizes(root: Value, adjoints: dict[Value, float], leaves: list[Value]) -> list[float]:
    """For each leaf, the size of the samples' shares in its gradient. It never exceeds Σ |share|.

    Shares with random weights no longer cancel, so a few backward passes do for any number of samples.
    """
    terms, source, sizes = samples(root), random.Random(0), [0.0] * len(leaves)
    for _ in range(4 if terms and adjoints else 0):
        mixed = dot([adjoints[term] * source.uniform(-1, 1) for term in terms], terms)
        found = gradients(mixed) if math.isfinite(mixed.data) else {}
        shares = [abs(found.get(leaf, 0.0)) for leaf in leaves]
        sizes = [max(size, share) if math.isfinite(share) else size for size, share in zip(sizes, shares)]
    return sizes
