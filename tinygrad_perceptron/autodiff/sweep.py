"""The chain rule for any kind of number, and for many derivatives at once.

backward.py serves the common case: floats, one result. Here the slopes may be nodes themselves, so a
derivative is more graph, which can be differentiated again or compiled.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

from .collector import collector_paused
from .op import Node, Number, UnaryOp
from .ops import CHAIN
from .value import Value

# For each node, the nodes that its derivative flows on to, each with the slope of that edge.
Edges: TypeAlias = dict[Node, list[tuple[Node, Number]]]


def graph_order(results: Iterable[Number], inputs: Collection[Node] = ()) -> list[Node]:
    """The nodes of any kind under `results`, each after its operands, going no deeper than `inputs`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(None, iter(results))]
    while stack:
        node, operands = stack[-1]
        for operand in operands:
            if isinstance(operand, Node) and operand not in seen:
                seen.add(operand)
                stack.append((operand, iter(() if operand in inputs else operand.operands)))  # type: ignore[arg-type]
                break
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order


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
    edges: Edges = {node: [] for node in inputs}  # only nodes that depend on an input get in
    for node in graph_order(results, set(inputs)):
        operands = node.operands
        if node not in edges and any(isinstance(x, Node) and x in edges for x in operands):
            edges[node] = []
            for operand, slope in zip(operands, slopes_of(node)):
                if isinstance(operand, Node) and operand in edges:
                    source, target = (operand, node) if forward else (node, operand)
                    edges[source].append((target, slope))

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
    order: Iterable[Node], edges: Edges, starts: Sequence[Number], ends: Sequence[Number], seed: Number
) -> list[dict[int, Number]]:
    """For each end, the sum over all paths from each start of the product of the slopes on the way."""
    arriving: defaultdict[Node, defaultdict[int, list[tuple[Number, Number]]]]
    arriving = defaultdict(lambda: defaultdict(list))
    for index, start in enumerate(starts):
        if isinstance(start, Node):
            arriving[start][index].append((seed, 1.0))
    arrived: dict[int, dict[int, Number]] = {id(end): {} for end in ends}
    for node in order:
        totals = {index: sum_of_products(terms) for index, terms in arriving.pop(node, {}).items()}
        for target, slope in edges[node]:
            for index, derivative in totals.items():
                arriving[target][index].append((derivative, slope))
        if id(node) in arrived:
            arrived[id(node)] = totals
    return [arrived[id(end)] for end in ends]


def sum_of_products(terms: list[tuple[Number, Number]]) -> Number:
    """Σ a·b, in which an exact zero wins over inf and NaN."""
    terms = [(a, b) for a, b in terms if not (_is(a, 0.0) or _is(b, 0.0))]
    if not terms:
        return 0.0
    if len(terms) == 1 and _is(terms[0][1], 1.0):
        return terms[0][0]
    derivatives, slopes = zip(*terms)
    return CHAIN(*derivatives, *slopes)


def _is(number: Number, constant: float) -> bool:
    """A node that is 0 or 1 here may not be so nearby, so only a plain number counts."""
    return not isinstance(number, Node) and bool(number == constant)
