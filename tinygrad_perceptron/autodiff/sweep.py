"""The chain rule for any kind of number, and for many derivatives at once.

value.py serves the common case: floats, one result. Here the slopes may be nodes themselves, so a derivative
is more graph, which can be differentiated again or compiled.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .collector import collector_paused
from .op import Node, Number, Op, UnaryOp
from .ops import CHAIN
from .value import Value, among, graph_order

# For each node, the nodes that its derivative flows on to, each with the slope of that edge.
# Nodes go by their id() here, because a traced number has no hash.
Edges: TypeAlias = dict[int, list[tuple[int, Number]]]
# Many derivatives flow at once, each under its own index. These arrive at a node, as pairs to multiply.
Arrivals: TypeAlias = Mapping[int, list[tuple[Number, Any]]]
Seed: TypeAlias = tuple[Number, int, Number]  # a node, an index, and the derivative that starts there

_FEW_INPUTS = 4  # so few go forward through a loop, which spares it a second pass and the memory for that


class Junction(Op):
    """An op with many results. In place of slopes, the edges around it say where they join it."""

    __slots__ = ()

    def cross(
        self, node: Node, arrivals: Arrivals, exits: Sequence[Any], forward: bool
    ) -> dict[int, list[Number]]:
        """For each index, the derivative that leaves by each exit."""
        raise NotImplementedError


def slopes_as_graph(node: Node) -> Sequence[Number]:
    assert node.rule is not None
    operands = node.operands
    if isinstance(node, Value):
        operands = tuple(map(_as_built, operands, node.inputs))
    return node.rule.slopes_at(operands)


def _as_built(operand: Number, data: float) -> Number:
    """The operand as its user saw it, even if its .data has been assigned since."""
    if isinstance(operand, Value) and operand.data is not data:
        return UnaryOp("identity", lambda _: data, lambda _: 1.0)(operand)
    return operand


@collector_paused()
def derivatives(
    results: Sequence[Number],
    inputs: Sequence[Node],
    slopes_of: Callable[[Any], Sequence[Number]] = slopes_as_graph,
    seed: Number = 1.0,
) -> list[list[Number]]:
    """seed · ∂result/∂input, with a row for each result and a column for each input."""
    order = graph_order(results, among(set(map(id, inputs))))
    # Work grows with the number of starting points, so start from the smaller side.
    forward = len(inputs) < len(results) or (
        len(inputs) <= _FEW_INPUTS and any(isinstance(node.rule, Junction) for node in order)
    )
    starts, ends = (inputs, results) if forward else (results, inputs)
    seeds = [(start, index, seed) for index, start in enumerate(starts)]
    table: list[list[Number]] = [[0.0] * len(inputs) for _ in results]
    for end, found in enumerate(sweep(order, inputs, seeds, ends, forward, slopes_of)):
        for start, derivative in found.items():
            table[end if forward else start][start if forward else end] = derivative
    return table


def sweep(
    order: Iterable[Node],
    inputs: Sequence[Node],
    seeds: Iterable[Seed],
    ends: Sequence[Number],
    forward: bool,
    slopes_of: Callable[[Any], Sequence[Number]] = slopes_as_graph,
) -> list[dict[int, Number]]:
    """For each end and index, the sum over all paths from the seeds of the product of their slopes."""
    edges: Edges = {id(node): [] for node in inputs}  # only nodes that depend on an input get in
    junctions: dict[int, Any] = {}
    for node in order:
        if (key := id(node)) in edges or edges.keys().isdisjoint(operands := list(map(id, node.operands))):
            continue
        edges[key] = backward = []
        if isinstance(node.rule, Junction):
            junctions[key] = node
        for operand, slope in zip(operands, slopes_of(node)):
            if operand in edges and forward:
                edges[operand].append((key, slope))
            elif operand in edges:
                backward.append((operand, slope))

    arriving: defaultdict[int, defaultdict[int, list[tuple[Number, Number]]]]
    arriving = defaultdict(lambda: defaultdict(list))
    for start, index, seed in seeds:
        arriving[id(start)][index].append((seed, 1.0))
    arrived: dict[int, dict[int, Number]] = {id(end): {} for end in ends}
    for key in edges if forward else reversed(edges):
        if not (arrivals := arriving.pop(key, None)):
            continue
        if key in junctions:
            node, (targets, exits) = junctions[key], zip(*edges[key])
            for index, leaving in node.rule.cross(node, arrivals, exits, forward).items():
                for target, derivative in zip(targets, leaving):
                    arriving[target][index].append((derivative, 1.0))
            continue
        totals = {index: sum_of_products(terms) for index, terms in arrivals.items()}
        for index, derivative in totals.items():
            for target, slope in edges[key] if isinstance(derivative, Node) or derivative else ():
                arriving[target][index].append((derivative, slope))
        if key in arrived:
            arrived[key] = totals
    return [arrived[id(end)] for end in ends]


def sum_of_products(terms: list[tuple[Number, Number]]) -> Number:
    """Σ a·b, in which an exact zero wins over inf and NaN."""
    if len(terms) == 1 and isinstance(a := terms[0][0], Node) and type(a) is type(terms[0][1]):
        return a.record(CHAIN, terms[0])  # the short way, as for most weights
    # A node that is 0 or 1 here may not be so nearby, so only plain numbers are simplified.
    terms = [(a, b) for a, b in terms if (isinstance(a, Node) or a) and (isinstance(b, Node) or b)]
    if not terms:
        return 0.0
    if len(terms) == 1:
        for factor, other in terms[0], terms[0][::-1]:
            if not isinstance(factor, Node) and factor == 1:
                return other
    derivatives, slopes = zip(*terms)
    return CHAIN(*derivatives, *slopes)
