"""The largest paths from the result to a step, found without listing them all: there may be 2¹⁰⁰."""

import heapq
import itertools
import math
from typing import Any, NamedTuple, TypeAlias

from .steps import Graph, Step, has_detour, share

_LOG_OF_ZERO, _LOG_OF_INFINITY = -1e9, 1e3  # finite stand-ins, so that adding them gives no NaN


class Edge(NamedTuple):
    step: Step
    position: int
    slope: float

    @property
    def source(self) -> Step:
        operand: Step = self.step.operands[self.position]
        return operand


# The paths from one step down to the focus: how many, the sum of their products, and the log of the largest.
Reach: TypeAlias = tuple[float, float, float]
# A way from the root to some step, which stands for all the paths that begin so:
# −log of the largest of those, a tie-break, the step, the product so far, its log, and the edges so far.
Branch: TypeAlias = tuple[float, int, Step, float, float, Any]


class Paths:
    """The `most` largest paths from the graph's root to its focus, and what the others add up to."""

    def __init__(self, graph: Graph, most: int) -> None:
        assert graph.focus is not None
        self._focus, self.reach = graph.focus, _reach(graph.steps, graph.focus)
        self.count = self.reach[graph.root][0]
        self._arrivals = itertools.count(1)
        self._branches: list[Branch] = [(0.0, 0, graph.root, 1.0, 0.0, None)]
        found = [self._follow_best_branch(graph.focus) for _ in range(int(min(most, self.count)))]
        self.largest = sorted(found, key=lambda path: [edge.position for edge in path])
        # Added up on its own, since gradient − listed paths would lose a small remainder to rounding.
        self.remainder = sum(
            share(product, self.reach[step][1]) for _, _, step, product, _, _ in self._branches
        )

    def edge_number(self, edge: Edge) -> int:
        """Its place among the edges between its two ends, from 1; or 0 if it is the only route."""
        step, source, reach = edge.step, edge.source, self.reach
        count = reach[source][0]
        if source.uses == 1 or reach[step][0] == count < 2**53:  # no search is needed, as is usual
            return 0
        # Whatever depends on the source has at least as many paths to the focus.
        is_one_of_several = (
            source is self._focus
            or step.operands.count(source) > 1
            or has_detour(step, source, lambda x: x in reach and reach[x][0] >= count)
        )
        return step.operands[: edge.position + 1].count(source) if is_one_of_several else 0

    def _follow_best_branch(self, focus: Step) -> list[Edge]:
        """Go down the largest path of the best branch, and leave each turn not taken as a new branch."""
        reach, branches = self.reach, self._branches
        _, _, step, product, log, trail = heapq.heappop(branches)
        while reach[step][0] > 1:
            best = None
            for position, slope in enumerate(step.slopes):
                if below := reach.get(operand := step.operands[position]):
                    further, longer = log + _log_size(slope), (trail, step, position, slope)
                    turn = (
                        -further - below[2],
                        next(self._arrivals),
                        operand,
                        share(product, slope),
                        further,
                        longer,
                    )
                    if best:
                        heapq.heappush(branches, max(best, turn))
                    best = min(best, turn) if best else turn
            assert best is not None
            _, _, step, product, log, trail = best
        path = []
        while trail:
            path.append(Edge._make(trail[1:]))
            trail = trail[0]
        path.reverse()
        while step is not focus:  # only one way is left, so there is nothing to compare
            position = list(map(reach.__contains__, step.operands)).index(True)
            path.append(Edge(step, position, step.slopes[position]))
            step = step.operands[position]
        return path


def _reach(steps: list[Step], focus: Step) -> dict[Step, Reach]:
    """For just those steps that depend on the focus."""
    reach = {focus: (1.0, 1.0, 0.0)}
    is_unrelated = reach.keys().isdisjoint
    for step in steps:
        if is_unrelated(step.operands):
            continue
        count, total, largest = 0.0, 0.0, -math.inf
        for below, slope in zip(map(reach.get, step.operands), step.slopes):
            if below:
                count += below[0]
                total += share(slope, below[1])
                if (size := _log_size(slope) + below[2]) > largest:
                    largest = size
        reach[step] = count, total, largest
    return reach


def _log_size(slope: float) -> float:
    if not math.isfinite(slope):
        return _LOG_OF_INFINITY
    return math.log(abs(slope)) if slope else _LOG_OF_ZERO
