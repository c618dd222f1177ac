"""The graph as a reader sees it: a copy in the engine's order, in which w·x + b or a mean is one vertex."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from ..autodiff import ops
from ..autodiff.backward import topological_order
from ..autodiff.op import Number, Op
from ..autodiff.value import Value, gradients
from ..nn.module import parameters_of, paths_of


class Vertex:
    """One value. Its operands are Vertices and plain floats, and `inputs` are their numbers as built."""

    __slots__ = ("grad", "inputs", "label", "operands", "rule", "uses", "value")

    def __init__(self, rule: Op | None, operands: Any, inputs: Any, value: float, label: str | None) -> None:
        self.rule, self.operands, self.inputs = rule, operands, inputs
        self.value, self.label, self.uses = value, label, 0
        self.grad: float | None = None  # None if it is not to be shown

    @property
    def sources(self) -> list["Vertex"]:
        """The operands that have a gradient."""
        return [x for x in self.operands if type(x) is Vertex]

    @property
    def slopes(self) -> Sequence[float]:
        return self.rule.slopes_at(self.inputs) if self.rule else ()

    @property
    def edges(self) -> list["Edge"]:
        slopes = enumerate(zip(self.operands, self.slopes))
        return [Edge(self, x, slope, (((self, i),),)) for i, (x, slope) in slopes if type(x) is Vertex]


class Edge(NamedTuple):
    """Its slope is a sum over `routes`, each a product of hops: a vertex, and its operand's position."""

    target: Vertex
    source: Vertex
    slope: float
    routes: tuple[tuple[tuple[Vertex, int], ...], ...]


def _fused(name: str, outer: Op, inner: Op) -> Op:
    """outer(inner(a, b, …), last) as one op, with its slopes taken from theirs."""

    def slopes(*operands: Number) -> list[Number]:
        by_inner, by_last = outer.slopes_at((inner(*operands[:-1]), operands[-1]))
        return [*[by_inner * slope for slope in inner.slopes_at(operands[:-1])], by_last]

    return Op(name, lambda *operands: outer(inner(*operands[:-1]), operands[-1]), slopes)


AFFINE = _fused("affine", ops.ADD, ops.DOT)
MEAN = _fused("mean", ops.DIV, ops.TOTAL)
SUMS = (ops.ADD, ops.TOTAL, MEAN)
DOTS = (ops.DOT, AFFINE)


class Graph:
    """The vertices under `root`, each after its operands. `focus` stays a vertex of its own.

    With `backward` the gradients are computed; with None they are those that the nodes hold.
    With more than `budget` nodes, a run of additions becomes one sum.
    """

    def __init__(self, root: Value, focus: Value | None, budget: int, backward: bool | None, model: Any):
        due = gradients(root) if backward else dict.fromkeys(topological_order(root), math.nan)
        if focus is not None and focus not in due:
            raise ValueError(f"{root!r} does not depend on {focus!r}")
        copies = _copy(due)
        self.root, self.focus = copies[root], None if focus is None else copies[focus]
        self.vertices, self.size = list(copies.values()), len(copies)
        if backward:
            for node, vertex in copies.items():
                vertex.grad = due[node]
        # Gradients in the leaves alone are left over from another graph.
        elif backward is None and any(node.grad for node in copies if node.rule or node is root):
            due = _take_held_gradients(copies, root)
        self.backward = any(vertex.grad is not None for vertex in self.vertices)
        held = [(x, node.grad, due[node]) for node, x in copies.items() if not node.rule and node.grad]
        self.stale = {x: grad for x, grad, right in held if abs(grad - right) > 1e-3 * abs(right)}
        self.attributes = {} if model is None else _name_by_attributes(model, copies)
        self.merged_additions = self.size > budget and self._drop(self._merge_additions())
        self._drop(self._fuse())

    def _drop(self, vertices: set[Vertex]) -> bool:
        self.vertices = [vertex for vertex in self.vertices if vertex not in vertices]
        return bool(vertices)

    def _is_scaffold(self, x: Number, *rules: Op) -> bool:
        """Whether it only serves to build the one vertex that uses it."""
        return type(x) is Vertex and x.rule in rules and x.uses == 1 and not x.label and x is not self.focus

    def _merge_additions(self) -> set[Vertex]:
        merged = set()
        for total in [vertex for vertex in self.vertices if vertex.rule is ops.ADD]:
            for side, run in enumerate(total.operands):
                if self._is_scaffold(run, ops.ADD, ops.TOTAL):
                    if type(run.operands) is tuple:
                        run.operands, run.inputs = list(run.operands), list(run.inputs)
                    run.operands.append(total.operands[1 - side])  # in place, so a long run takes linear time
                    run.inputs.append(total.inputs[1 - side])
                    total.rule, total.operands, total.inputs = ops.TOTAL, run.operands, run.inputs
                    merged.add(run)
                    break
        return merged

    def _fuse(self) -> set[Vertex]:
        fused = set()
        for outer in [vertex for vertex in self.vertices if vertex.rule in (ops.ADD, ops.DIV)]:
            inner, last = outer.operands[0], outer.operands[-1]
            if outer.rule is ops.ADD and self._is_scaffold(inner, ops.DOT):
                outer.rule = AFFINE
            elif outer.rule is ops.DIV and self._is_scaffold(inner, ops.TOTAL) and _is_mean(outer):
                outer.rule = MEAN
            else:
                continue
            outer.operands, outer.inputs = (*inner.operands, last), (*inner.inputs, outer.inputs[1])
            fused.add(inner)
        return fused


def _copy(nodes: Iterable[Value]) -> dict[Value, Vertex]:
    copies: dict[Value, Vertex] = {}
    for node in nodes:
        operands, inputs = list(node.operands), node.inputs
        for position, operand in enumerate(operands):
            if type(operand) is Value:
                source = operands[position] = copies[operand]
                source.uses += 1
                source.value = inputs[position]  # a leaf's .data may have been assigned since
        copies[node] = Vertex(node.rule, tuple(operands), inputs, node.data, node.label)
    return copies


def _take_held_gradients(copies: dict[Value, Vertex], root: Value) -> dict[Value, float]:
    """A .grad of 0 counts as unset, unless the node's users pass on just that.

    Returns what they pass on to each such node and to each leaf: NaN if one of them holds nothing.
    """
    due = {x: 0.0 for node, x in copies.items() if not (node.grad and node.rule)} | {copies[root]: math.nan}
    for node, vertex in reversed(copies.items()):
        vertex.grad = grad = float(node.grad) if node.grad or due[vertex] == 0 else None
        if not due.keys().isdisjoint(vertex.operands):
            for operand, slope in zip(vertex.operands, vertex.slopes):
                if operand in due:
                    due[operand] += math.nan if grad is None else share(grad, slope)
    return {node: due[vertex] for node, vertex in copies.items() if vertex in due}


def _name_by_attributes(model: Any, copies: dict[Value, Vertex]) -> dict[Vertex, str]:
    """A parameter with no label of its own is called by its path. Gives the attribute that holds each."""
    labels = Counter(parameter.label for parameter in parameters_of(model, "model="))
    paths = {copies[node]: path for node, path in paths_of(model).items() if node in copies}
    for leaf, path in paths.items():
        leaf.label = leaf.label if leaf.label and labels[leaf.label] == 1 else path
    return {leaf: re.sub(r"(\[\d+\])+$|\.[^']*$", "", path) for leaf, path in paths.items()}


def _is_mean(division: Vertex) -> bool:
    total, count = division.operands
    return type(count) is float and count == len(terms(total.operands))


def below(tops: list[Vertex], without: Collection[Vertex] = ()) -> Iterator[Vertex]:
    """The tops and all that they depend on, other than by way of `without`: the nearest first."""
    seen, queue = set(tops), list(tops)
    for vertex in queue:
        yield vertex
        for source in vertex.sources:
            if source not in seen and source not in without:
                seen.add(source)
                queue.append(source)


def leaves_used_by(vertices: Iterable[Vertex]) -> set[Vertex]:
    return {source for vertex in vertices for source in vertex.sources if source.rule is None}


def terms(operands: Iterable[Number]) -> list[Number]:
    """The operands of a sum, without the 0 that Python's sum() starts from."""
    return [x for position, x in enumerate(operands) if position or type(x) is not float or x]


def factor_pairs(operands: Sequence[Number]) -> list[tuple[Number, Number]]:
    """The (w, x) pairs in the operands of a dot product, with or without a bias at the end."""
    half = len(operands) // 2
    return list(zip(operands[:half], operands[half:]))


def share(grad: float, slope: float) -> float:
    """What flows along an edge. As in the engine, an exact zero wins over inf and NaN."""
    return grad * slope if grad and slope else 0.0


def require_value(name: str, node: object) -> None:
    if not isinstance(node, Value):
        hint = ": pick one of them, or add them up with total()" if isinstance(node, list | tuple) else ""
        raise TypeError(f"{name} must be one Value, got {type(node).__name__}{hint}")


def require_count(name: str, count: object, least: int, most: int) -> None:
    if not isinstance(count, Integral) or not least <= int(count) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}; got {count!r}")
