"""The largest paths from the result to a step, found without listing them all: there may be 2¹⁰⁰."""

import heapq
import itertools
import math
from typing import Any, NamedTuple

from .steps import Graph, Step, share

_LOG_OF_ZERO, _LOG_OF_INFINITY = -1e9, 1e3  # finite stand-ins, so that adding them gives no NaN


class Edge(NamedTuple):
    step: Step
    position: int
    slope: float

    @property
    def source(self) -> Step:
        operand: Step = self.step.operands[self.position]
        return operand


class Reach(NamedTuple):
    """All the paths from one step down to the focus."""

    paths: float
    total: float  # of their products
    largest: float  # the log of the size of the largest product


class Paths:
    """The `most` largest paths from the graph's root to its focus, and what the others add up to."""

    def __init__(self, graph: Graph, most: int) -> None:
        assert graph.focus is not None
        self.reach = {graph.focus: Reach(1.0, 1.0, 0.0)}  # holds just the steps that depend on the focus
        for step in graph.steps:
            count, total, largest = 0.0, 0.0, -math.inf
            if not self.reach.keys().isdisjoint(step.operands):
                for operand, slope in zip(step.operands, step.slopes):
                    if below := self.reach.get(operand):
                        count += below.paths
                        total += share(slope, below.total)
                        largest = max(largest, _log_size(slope) + below.largest)
                self.reach[step] = Reach(count, total, largest)
        self.count = self.reach[graph.root].paths

        # A branch is a way from the root to some step, and stands for all the paths that begin so.
        # It is (−log of its largest path, tie-break, step, product so far, log of that, edges so far).
        self._arrivals = itertools.count(1)
        self._branches: list[tuple[float, int, Step, float, float, Any]] = [
            (0.0, 0, graph.root, 1.0, 0.0, None)
        ]
        found = [self._follow_best_branch(graph.focus) for _ in range(int(min(most, self.count)))]
        self.largest = sorted(found, key=lambda path: [edge.position for edge in path])
        self.remainder = sum(
            share(product, self.reach[step].total) for _, _, step, product, *_ in self._branches
        )

    def _follow_best_branch(self, focus: Step) -> list[Edge]:
        """Go down the largest path of the best branch, and leave each turn not taken as a new branch."""
        _, _, step, product, log, trail = heapq.heappop(self._branches)
        while step is not focus:
            turns = []
            for position, (operand, slope) in enumerate(zip(step.operands, step.slopes)):
                if below := self.reach.get(operand):
                    further, edge = log + _log_size(slope), Edge(step, position, slope)
                    rank = -(further + below.largest), next(self._arrivals)
                    turns.append((*rank, operand, share(product, slope), further, (trail, edge)))
            _, _, step, product, log, trail = best = min(turns)
            for turn in turns:
                if turn is not best:
                    heapq.heappush(self._branches, turn)
        path = []
        while trail:
            trail, edge = trail
            path.append(edge)
        return path[::-1]


def _log_size(slope: float) -> float:
    if not math.isfinite(slope):
        return _LOG_OF_INFINITY
    return math.log(abs(slope)) if slope else _LOG_OF_ZERO
