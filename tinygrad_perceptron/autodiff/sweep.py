"""The chain rule for any kind of number, and for many derivatives at once.

backward.py serves the common case: floats, one result. Here the slopes may be nodes themselves, so a
derivative is more graph, which can be differentiated again or compiled.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeAlias

from .collector import collector_paused
from .op import Node, Number, UnaryOp
from .ops import CHAIN
from .value import Value

# For each node, the nodes that its derivative flows on to, each with the slope of that edge.
# Nodes go by their id() here, because a traced number has no hash.
Edges: TypeAlias = dict[int, list[tuple[int, Number]]]


def graph_order(results: Iterable[Number], stops: Container[int] = ()) -> list[Node]:
    """The nodes of any kind under `results`, each after its operands, going no deeper than `stops`."""
    order: list[Node] = []
    seen: set[int] = set()
    stack: list[tuple[Number, Iterable[Number]]] = [(None, iter(results))]
    while stack:
        for operand in stack[-1][1]:
            if (key := id(operand)) not in seen and isinstance(operand, Node):
                seen.add(key)
                if operand.rule is not None and key not in stops:
                    stack.append((operand, iter(operand.operands)))
                    break
                order.append(operand)
        else:
            order.append(stack.pop()[0])
    return order[:-1]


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
    slopes_of: Callable[[Node], Sequence[Number]] = slopes_as_graph,
    seed: Number = 1.0,
) -> list[list[Number]]:
    """seed · ∂result/∂input, with a row for each result and a column for each input."""
    # Work grows with the number of starting points, so start from the smaller side.
    forward = len(inputs) < len(results)
    edges: Edges = {id(node): [] for node in inputs}  # only nodes that depend on an input get in
    for node in graph_order(results, set(edges)):
        if (key := id(node)) in edges or edges.keys().isdisjoint(operands := list(map(id, node.operands))):
            continue
        edges[key] = backward = []
        for operand, slope in zip(operands, slopes_of(node)):
            if operand in edges and forward:
                edges[operand].append((key, slope))
            elif operand in edges:
                backward.append((operand, slope))

    table: list[list[Number]] = [[0.0] * len(inputs) for _ in results]
    if forward:
        for row, found in enumerate(_sweep(edges, edges, inputs, results, seed)):
            for column, derivative in found.items():
                table[row][column] = derivative
    else:
        for column, found in enumerate(_sweep(reversed(edges), edges, results, inputs, seed)):
            for row, derivative in found.items():
                table[row][column] = derivative
    return table


def _sweep(
    order: Iterable[int], edges: Edges, starts: Sequence[Number], ends: Sequence[Number], seed: Number
) -> list[dict[int, Number]]:
    """For each end, the sum over all paths from each start of the product of the slopes on the way."""
    arriving: defaultdict[int, defaultdict[int, list[tuple[Number, Number]]]]
    arriving = defaultdict(lambda: defaultdict(list))
    for index, start in enumerate(starts):
        arriving[id(start)][index].append((seed, 1.0))
    arrived: dict[int, dict[int, Number]] = {id(end): {} for end in ends}
    for node in order:
        totals = {index: sum_of_products(terms) for index, terms in arriving.pop(node, {}).items()}
        for index, derivative in totals.items():
            for target, slope in edges[node]:
                arriving[target][index].append((derivative, slope))
        if node in arrived:
            arrived[node] = totals
    return [arrived[id(end)] for end in ends]


def sum_of_products(terms: list[tuple[Number, Number]]) -> Number:
    """Σ a·b, in which an exact zero wins over inf and NaN."""
    if len(terms) == 1 and isinstance(a := terms[0][0], Node) and type(a) is type(terms[0][1]):
        return a.record(CHAIN, terms[0])  # the short way, as for most weights
    # A node that is 0 or 1 here may not be so nearby, so only plain numbers are simplified.
    terms = [(a, b) for a, b in terms if (isinstance(a, Node) or a) and (isinstance(b, Node) or b)]
    if not terms:
        return 0.0
    derivatives, slopes = zip(*terms)
    if len(terms) == 1 and not isinstance(slopes[0], Node) and slopes[0] == 1:
        return derivatives[0]
    return CHAIN(*derivatives, *slopes)
