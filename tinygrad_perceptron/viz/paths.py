"""The largest paths from the result to a vertex, found without listing them all: there may be 2¹⁰⁰."""

import heapq
import itertools
import math
from collections import Counter
from typing import Any

from .graph import Edge, Graph, Vertex, share

MOST_HOPS = 8  # in the formula of one edge
_LOG_OF_ZERO, _LOG_OF_INFINITY = -1e9, 1e3  # finite stand-ins, so that adding them gives no NaN


class Edges(dict[Vertex, list[Edge]]):
    """The edges into each vertex, in the graph's order."""

    def numbers(self, edges: list[Edge]) -> dict[Edge, int]:
        """Each one's place among the edges between its two ends, from 1; or 0 if it is the only route."""
        order, numbers = dict(zip(self, itertools.count())), dict.fromkeys(edges, 0)
        uses = Counter(edge.source for into in self.values() for edge in into)
        for edge in [edge for edge in numbers if uses[edge.source] > 1]:
            between, waiting, arrivals = {edge.target}, [edge.target], list[Edge]()
            while waiting and len(arrivals) < 2:
                into = self[waiting.pop()]
                arrivals += [x for x in into if x.source is edge.source]
                waiting += (new := {x.source for x in into if order[x.source] > order[edge.source]} - between)
                between |= new
            numbers[edge] = arrivals.index(edge) + 1 if len(arrivals) > 1 else 0
        return numbers


class Paths:
    """The `most` largest paths from the graph's root to its focus, and what the others add up to."""

    def __init__(self, graph: Graph, most: int, named_only: bool = False) -> None:
        assert graph.focus is not None
        self.edges = edges = Edges({graph.focus: []})
        for vertex in graph.vertices:
            if not edges.keys().isdisjoint(vertex.operands):
                edges[vertex] = [edge for edge in vertex.edges if edge.source in edges]
        if named_only:
            self.edges = edges = _between_named(edges, {graph.root, graph.focus})

        # Of the paths from each vertex down: how many, the sum of their products, the log of the largest.
        counts, totals, logs = {graph.focus: 1.0}, {graph.focus: 1.0}, {graph.focus: 0.0}
        for vertex, into in itertools.islice(edges.items(), 1, None):
            count, total, log = 0.0, 0.0, -math.inf
            for _, source, slope, _ in into:
                count, total = count + counts[source], total + share(slope, totals[source])
                log = max(log, _log_size(slope) + logs[source])
            counts[vertex], totals[vertex], logs[vertex] = count, total, log
        self.count = counts[graph.root]

        # Always go on with the branch that has lost least against the largest path; in a tie, the deepest.
        found, arrivals = list[list[Edge]](), itertools.count()
        branches: list[tuple[float, int, int, Vertex, float, Any]] = [(0.0, 0, 0, graph.root, 1.0, None)]
        while branches and len(found) < most:
            lost, height, _, vertex, product, trail = heapq.heappop(branches)
            found += [_unwound(trail)] if vertex is graph.focus else []
            for edge in edges[vertex]:
                loss = lost + (logs[vertex] - (_log_size(edge.slope) + logs[edge.source]))
                further = edge.source, share(product, edge.slope), (trail, edge)
                heapq.heappush(branches, (loss, height - 1, next(arrivals), *further))
        self.largest = sorted(found, key=lambda path: [edge.routes[0][0][1] for edge in path])
        # Added up on its own, since gradient − listed paths would lose a small remainder to rounding.
        self.remainder = sum(share(product, totals[vertex]) for *_, vertex, product, _ in branches)


def _between_named(edges: Edges, ends: set[Vertex]) -> Edges:
    """One edge for all the routes from a named vertex to the next, through vertices that have no name."""
    joined = Edges()
    for vertex, into in edges.items():
        by_source: dict[Vertex, Edge] = {}
        for _, source, slope, (hop,) in into:
            is_named = source.label or source in ends
            for lower in [Edge(source, source, 1.0, ((),))] if is_named else joined[source]:
                known = by_source.get(lower.source, Edge(vertex, lower.source, 0.0, ()))
                routes = known.routes + tuple(hop + route[:MOST_HOPS] for route in lower.routes)
                total = known.slope + share(slope, lower.slope)
                by_source[lower.source] = Edge(vertex, lower.source, total, routes[: MOST_HOPS + 1])
        joined[vertex] = list(by_source.values())
    return Edges({vertex: into for vertex, into in joined.items() if vertex.label or vertex in ends})


def _unwound(trail: Any) -> list[Edge]:
    path = []
    while trail:
        trail, edge = trail
        path.append(edge)
    return path[::-1]


def _log_size(slope: float) -> float:
    if not math.isfinite(slope):
        return _LOG_OF_INFINITY
    return math.log(abs(slope)) if slope else _LOG_OF_ZERO
