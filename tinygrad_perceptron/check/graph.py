"""What the checks read from a graph."""

import itertools
import math
import operator
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..autodiff import ops
from ..autodiff.backward import topological_order
from ..autodiff.op import Op
from ..autodiff.value import Value

# Replay is fastest for these ops. Any other runs node by node.
ON_ARRAYS: dict[Op, Callable[[Any], Any]] = {
    ops.ADD: lambda x: x[0] + x[1],
    ops.SUB: lambda x: x[0] - x[1],
    ops.SQUARE: lambda x: x[0] * x[0],
    ops.TOTAL: lambda x: x.sum(axis=0),
    ops.DOT: lambda x: np.einsum("ij,ij->j", *np.split(x, 2)),
    ops.relu: lambda x: np.maximum(x[0], 0.0),
    ops.sigmoid: lambda x: 1 / (1 + np.exp(-x[0])),
}


class Layer(NamedTuple):
    """Nodes with the same op and height: one step of the formula, in all the samples."""

    op: Op
    slots: Any
    operands: Any  # their slots, in a row for each operand and a column for each node
    slopes: Any


class Graph:
    """A graph as NumPy arrays. Each node has a slot, in topological order, and then each constant."""

    def __init__(self, order: list[Value]) -> None:
        self.order, self.slots = order, {id(node): slot for slot, node in enumerate(order)}
        heights, alike = [0] * (len(order) + 1), defaultdict(list)  # a constant's slot is −1 at first
        for slot, node in enumerate(order):
            if node.rule:
                sources = list(map(self.slots.get, map(id, node.operands), itertools.repeat(-1)))
                heights[slot] = 1 + max(map(heights.__getitem__, sources))
                alike[heights[slot], node.rule, len(sources)].append(
                    (slot, sources, node.inputs, node.slopes)
                )

        numbers, self.layers = [node.data for node in order], list[Layer]()
        for key in sorted(alike, key=operator.itemgetter(0)):
            slots, operands, inputs, slopes = (np.array(column).T for column in zip(*alike[key]))
            is_constant, first = operands < 0, len(numbers)
            numbers += inputs[is_constant].tolist()
            operands[is_constant] = np.arange(first, len(numbers))
            self.layers.append(Layer(key[1], slots, operands.copy(), slopes))
        self.numbers, self.size = np.array(numbers), sum(layer.operands.size for layer in self.layers)

    def slots_of(self, nodes: Iterable[Value]) -> list[int]:
        return [self.slots[id(node)] for node in nodes]

    @np.errstate(all="ignore")
    def replay(self, changes: dict[Value, float]) -> Any:
        """Every slot's number if some leaves had other data. It reads no slope."""
        numbers = self.numbers.copy()
        numbers[self.slots_of(changes)] = list(changes.values())
        for op, slots, operands, _ in self.layers:
            x = numbers.take(operands)
            numbers[slots] = ON_ARRAYS[op](x) if op in ON_ARRAYS else list(map(op.forward, *x.tolist()))
        return numbers

    def downstream(self, leaves: Iterable[Value], *, through_zeros: bool = True) -> Any:
        """Whether each node depends on one of the leaves, if need be by way of a slope of 0."""
        found = np.zeros(len(self.numbers), bool)
        found[self.slots_of(leaves)] = True
        for _, slots, operands, slopes in self.layers:
            found[slots] = (found[operands] & (through_zeros | (slopes != 0))).any(axis=0)
        return found[: len(self.order)]

    @np.errstate(all="ignore")
    def backward(self, seeds: dict[Value, float], layers: list[Layer]) -> tuple[Any, Any]:
        """Each slot's adjoint, and the size of the terms that add up to it."""
        adjoints, sizes = np.zeros((2, len(self.numbers)))
        adjoints[self.slots_of(seeds)] = list(seeds.values())
        for _, slots, operands, slopes in reversed(layers):
            terms = (adjoints[slots] * slopes).ravel()
            terms[~np.isfinite(terms)] = 0.0
            np.add.at(adjoints, operands.ravel(), terms)
            np.add.at(sizes, operands.ravel(), abs(terms))
        return adjoints, sizes

    def contributions(self, adjoints: dict[Value, float], terms: list[Value]) -> Any:
        """The size of the terms' shares in each slot's adjoint. With random weights they do not cancel."""
        source = random.Random(0)
        mixes = [{term: adjoints[term] * source.uniform(-1, 1) for term in terms} for _ in range(4)]
        return np.max([abs(self.backward(mix, self.layers if terms else [])[0]) for mix in mixes], axis=0)


def rounding_shares(adjoints: dict[Value, float]) -> list[float]:
    """Each op rounds its result, and its adjoint says how much of that reaches the root."""
    shares = (
        adjoint * rounding(node) if adjoint and node.rule else 0.0 for node, adjoint in adjoints.items()
    )
    return [share if math.isfinite(share) else 0.0 for share in shares]


def rounding(node: Value) -> float:
    """The error that this one op may add."""
    if node.rule not in (ops.TOTAL, ops.DOT, ops.CHAIN):
        return math.ulp(node.data) / 2
    terms = node.inputs
    if node.rule is not ops.TOTAL:
        terms = tuple(map(operator.mul, terms, terms[len(terms) // 2 :]))
    return math.ulp(math.hypot(*terms, *itertools.accumulate(terms))) / 2  # each partial sum rounds


def as_sum(root: Value) -> dict[Value, float]:
    """The root as Σ weight · term. The nodes that put the terms together have a weight of 0."""
    weights = defaultdict(float, {root: 1.0})
    for node in reversed(topological_order(root)):
        if node in weights and (parts := _linear_parts(node)):
            for factor, part in parts:
                weights[part if isinstance(part, Value) else Value(part)] += weights[node] * factor
            weights[node] = 0.0
    return dict(weights)


def _linear_parts(node: Value) -> list[tuple[float, Value | float]]:
    """Factors and parts that add up to the node. They do not come from its slopes, which are on trial."""
    parts = node.operands
    if node.rule in (ops.ADD, ops.TOTAL):
        return [(1.0, part) for part in parts]
    if node.rule in (ops.SUB, ops.NEG):
        return [(1.0, part) for part in parts[:-1]] + [(-1.0, parts[-1])]
    if node.rule is ops.MUL:
        return [(a, b) for a, b in (parts, parts[::-1]) if not isinstance(a, Value)]
    is_scaling = node.rule is ops.DIV and not isinstance(parts[1], Value) and parts[1]
    return [(1 / parts[1], parts[0])] if is_scaling else []


def samples(root: Value) -> list[Value]:
    """Each sample's term in a cost, or none if the graph is no such cost."""
    while len(operands := [x for x in root.operands if isinstance(x, Value)]) == 1:
        root = operands[0]  # through the 1/n of a mean, or the root of an RMSE
    weights = as_sum(root)
    terms = [node for node, weight in weights.items() if weight and node.rule]
    has_total = any(node.rule is ops.TOTAL for node in weights)
    return terms if has_total or len(terms) > 3 else []  # a + b − c is just a formula
