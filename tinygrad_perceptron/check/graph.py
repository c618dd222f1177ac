"""What the checks read from a graph. `order` is always its nodes, each after its operands."""

import itertools
import math
import operator
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..autodiff import ops
from ..autodiff.backward import gradients, topological_order
from ..autodiff.errors import DomainError
from ..autodiff.functions import dot
from ..autodiff.op import Op
from ..autodiff.value import Value

# The commonest ops on arrays, with a row for each operand. Any other op runs node by node.
ON_ARRAYS: dict[Op, Callable[[Any], Any]] = {
    ops.ADD: lambda x: x[0] + x[1],
    ops.SUB: lambda x: x[0] - x[1],
    ops.MUL: lambda x: x[0] * x[1],
    ops.SQUARE: lambda x: x[0] * x[0],
    ops.TOTAL: lambda x: x.sum(axis=0),
    ops.DOT: lambda x: np.einsum("ij,ij->j", x[: len(x) // 2], x[len(x) // 2 :]),
    ops.relu: lambda x: np.maximum(x[0], 0.0),
    ops.sigmoid: lambda x: 1 / (1 + np.exp(-x[0])),
}


class Replay:
    """The root's value if the leaves had other data, going by the graph alone. It reads no slope."""

    def __init__(self, order: list[Value]) -> None:
        self.slots = {id(node): slot for slot, node in enumerate(order)}
        heights = [0] * (len(order) + 1)  # the last one serves the constants, whose slot is −1 for now
        alike = defaultdict(list)  # nodes with the same op and height run together
        for slot, node in enumerate(order):
            if node.rule:
                sources = list(map(self.slots.get, map(id, node.operands), itertools.repeat(-1)))
                heights[slot] = 1 + max(map(heights.__getitem__, sources))
                alike[heights[slot], node.rule, len(sources)].append((slot, sources, node.inputs))

        numbers, self.layers = [node.data for node in order], []
        for key in sorted(alike, key=operator.itemgetter(0)):
            slots, operands, inputs = map(np.array, zip(*alike[key]))
            constants = inputs[operands < 0].tolist()
            operands[operands < 0] = np.arange(len(numbers), len(numbers) + len(constants))
            numbers += constants
            self.layers.append((key[1], slots, operands.T.copy()))
        self.numbers, self.root = np.array(numbers), len(order) - 1
        self.heights = dict(zip(order, heights))
        self.size = sum(operands.size for _, _, operands in self.layers)

    @np.errstate(all="ignore")
    def __call__(self, changes: Mapping[Value, float]) -> float:
        numbers = self.numbers.copy()
        for leaf, data in changes.items():
            if id(leaf) in self.slots:
                numbers[self.slots[id(leaf)]] = data
        for op, slots, operands in self.layers:
            x = numbers.take(operands)
            numbers[slots] = ON_ARRAYS[op](x) if op in ON_ARRAYS else list(map(op.forward, *x.tolist()))
        return float(numbers[self.root])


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


def rounding_bound(adjoints: dict[Value, float]) -> float:
    """Each op rounds its result, and its adjoint says how much of that reaches the root."""
    shares = [adjoint * rounding(node) for node, adjoint in adjoints.items() if adjoint and node.rule]
    return math.hypot(*filter(math.isfinite, shares))  # independent errors add in squares


def rounding(node: Value) -> float:
    """The error that this one op may add."""
    if node.rule not in (ops.TOTAL, ops.DOT, ops.CHAIN):
        return math.ulp(node.data) / 2
    terms = node.inputs
    if node.rule is not ops.TOTAL:
        terms = tuple(map(operator.mul, terms, terms[len(terms) // 2 :]))
    return math.ulp(math.hypot(*terms, *itertools.accumulate(terms))) / 2  # each partial sum rounds


def without_residues(adjoints: dict[Value, float], leaves: list[Value]) -> list[float]:
    """The leaves' gradients, with 0 where their terms cancel down to rounding error, as in x / x."""
    sizes = dict.fromkeys(map(id, leaves), 0.0)
    for node, adjoint in adjoints.items():
        for operand, slope in zip(map(id, node.operands), node.slopes) if adjoint else ():
            if operand in sizes:
                sizes[operand] += abs(adjoint * slope)
    slopes = [adjoints.get(leaf, 0.0) for leaf in leaves]
    return [0.0 if abs(g) < 4 * math.ulp(1.0) * size else g for g, size in zip(slopes, sizes.values())]


class Sum:
    """A graph's result as Σ weight · term + Σ constants. Any other graph is one term."""

    def __init__(self, root: Value) -> None:
        self.terms: defaultdict[Value, float] = defaultdict(float, {root: 1.0})
        self.constants: list[float] = []
        self.additions: set[Value] = set()  # the nodes that put the terms together
        for node in reversed(topological_order(root)):
            if node in self.terms and (parts := _linear_parts(node)):
                self.additions.add(node)
                weight = self.terms.pop(node)
                for factor, part in parts:
                    if isinstance(part, Value):
                        self.terms[part] += weight * factor
                    else:
                        self.constants.append(weight * factor * part)

    def pieces(self) -> list[float]:
        return [*(weight * term.data for term, weight in self.terms.items()), *self.constants]


def _linear_parts(node: Value) -> list[tuple[float, Value | float]]:
    """Factors and parts that add up to the node. They do not come from its slopes, which are on trial."""
    # A leaf may have been moved back since this node saw it, so it is read from the node's inputs.
    parts = [x if isinstance(x, Value) and x.rule else seen for x, seen in zip(node.operands, node.inputs)]
    is_constant = [not isinstance(x, Value) for x in node.operands]
    if node.rule in (ops.ADD, ops.TOTAL):
        return [(1.0, part) for part in parts]
    if node.rule in (ops.SUB, ops.NEG):
        return [(1.0, part) for part in parts[:-1]] + [(-1.0, parts[-1])]
    if node.rule is ops.MUL and any(is_constant):
        constant = is_constant.index(True)
        return [(node.inputs[constant], parts[1 - constant])]
    if node.rule is ops.DIV and is_constant[1] and node.inputs[1]:
        return [(1 / node.inputs[1], parts[0])]
    return []


def samples(root: Value) -> list[Value]:
    """Each sample's term in a cost, or none if the graph is no such cost."""
    while len(operands := list(edges(root))) == 1:  # through the 1/n of a mean, or the root of an RMSE
        root = operands[0][1]
    cost = Sum(root)
    has_total = any(node.rule is ops.TOTAL for node in cost.additions)
    return list(cost.terms) if has_total or len(cost.terms) > 3 else []  # a + b − c is just a formula


def contribution_sizes(root: Value, adjoints: dict[Value, float], leaves: list[Value]) -> list[float]:
    """For each leaf, the size of the samples' shares in its gradient. It never exceeds Σ |share|.

    Shares with random weights no longer cancel, so a few backward passes do for any number of samples.
    """
    terms, source, sizes = samples(root), random.Random(0), [0.0] * len(leaves)
    for _ in range(3 if terms and adjoints else 0):
        found = adjoints_of(dot([adjoints[term] * source.uniform(-1, 1) for term in terms], terms))
        shares = [abs(found.get(leaf, 0.0)) for leaf in leaves]
        sizes = [max(size, share) if math.isfinite(share) else size for size, share in zip(sizes, shares)]
    return sizes


def adjoints_of(root: Value) -> dict[Value, float]:
    """∂root/∂node for every node, or nothing if the engine finds no gradient."""
    try:
        return gradients(root)
    except DomainError:
        return {}
