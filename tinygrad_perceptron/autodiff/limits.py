"""Where the chain rule multiplies 0 by an infinite slope.

The product counts as 0. That is right for x·√x at 0, and wrong for cos(√x), whose slope there is −½. Nothing
at the point tells the two apart, so this looks a little way off it: 0 is right if what flows through such
products fades on the way back to the point. Likewise an infinite slope is right if it grows on that way, and
is not a 0 that rounding has spoilt, as in cos(acos(x)) at −1.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from .errors import DomainError
from .floats import times
from .op import Node, Number
from .packed import Packed

# Pairs of nudges, a near and a far one. The finest see past any epsilon, but rounding swallows them unless
# the input is 0. The coarsest are as fine as 1 − cos(x) can show.
SCALES = (2.0**-200, 2.0**-150), (2.0**-40, 2.0**-34), (2.0**-24, 2.0**-20)
ROUNDING = 1e-12  # a relative gap of this size is none


def nudged(x: Number, nudge: Number, position: Any) -> Number:
    """Each position moves by its own amount, or x − y would not move at all."""
    return x + nudge * (1 + position * 0.618034 % 1) * (abs(x) + (x == 0.0))


def closes(near: Any, far: Any) -> Any:
    """Whether a gap shrinks on the way to the point. For floats, or arrays."""
    return (abs(near) <= 0.75 * abs(far)) & (abs(far) < math.inf)


def is_midway(right: Any, left: Any) -> Any:
    """Whether the gaps on the two sides are opposite, as for the slope of abs."""
    return abs(right + left) < 2e-3 * abs(right)


def unsettled(adjoints: Mapping[Any, float], inputs: Sequence[Packed] | None) -> list[Any]:
    """The inputs whose adjoints rest on a 0 · ∞ that is not 0. They default to the leaves."""
    order = list(adjoints)
    if not (clashes := _clashes(adjoints)):
        return []
    under: set[Packed] = set()  # what lies below a clash
    users = defaultdict(list)
    for node in reversed(order):
        for position, operand in enumerate(node.operands):
            if isinstance(operand, Packed):
                users[operand].append(node)
                if node in under or (node, position) in clashes:
                    under.add(operand)
    ranks = {node: rank for rank, node in enumerate(order)}

    def doubtful(moved: list[Packed]) -> list[Packed]:
        affected: set[Packed] = set()
        waiting = list(moved)
        while waiting:
            new = set(users[waiting.pop()]) - affected
            affected |= new
            waiting += new
        nodes = sorted(affected, key=ranks.__getitem__)
        flow = functools.cache(functools.partial(_flow_through, nodes, clashes, moved))
        return [node for node in moved if not _fades(node, flow)]

    # All at once is quick, and settles most. But a partial derivative moves one input alone.
    suspects = doubtful([node for node in inputs or order if node in under and (inputs or node.rule is None)])
    while suspects and not doubtful(suspects[-1:]):
        suspects.pop()
    return suspects


def _fades(node: Packed, flow: Callable[[float], Mapping[Packed, float]]) -> bool:
    """Whether the gap closes from one side, or lies midway between its two sides."""

    def gap(nudge: float) -> float:
        there, here = flow(nudge)[node], flow(0.0)[node]
        if math.isinf(here):
            return 1 / there if there * here > 0 else math.nan
        return 0.0 if math.isclose(there, here, rel_tol=ROUNDING) else there - here

    sides = []
    for side in 1, -1:
        shown = (scale for scale in SCALES if abs(gap(side * scale[0])) > 0)  # neither 0 nor NaN
        near, far = next(shown, SCALES[-1])
        if gap(side * near) == 0 or closes(gap(side * near), gap(side * far)):
            return True
        sides.append(gap(side * near))
    return bool(is_midway(*sides))


def slopes_at(node: Packed, point: Sequence[float]) -> Sequence[float]:
    """Compiled code raises where its slopes are NaN, but they may lie in a branch that is not taken."""
    try:
        return node.rule.slopes_at(point) if node.rule else ()
    except DomainError:
        return [math.nan] * len(point)


def _clashes(adjoints: Mapping[Any, float]) -> set[tuple[Packed, int]]:
    """The edges whose slope is not finite, or is 0 and meets inf; but not in branches that were not taken."""
    order = list(adjoints)
    taken, clashes = {order[-1]}, set()
    for node in reversed(order):
        edges = zip(node.operands, slopes_at(node, node.inputs)) if node in taken else ()
        for position, (operand, slope) in enumerate(edges):
            if isinstance(operand, Node) and (slope or not node.rule.chooses):
                taken.add(operand)
                if not math.isfinite(slope if slope else adjoints[node]):
                    clashes.add((node, position))

    # In the graph of a derivative, a node can be such a product itself, and later slopes are made from it.
    tainted = set()
    for node in filter(taken.__contains__, order):
        if any(x in tainted for x in node.operands if isinstance(x, Packed)):
            clashes.update((node, position) for position in range(len(node.inputs)))
            tainted.add(node)
        elif _may_jump(node, clashes):
            tainted.add(node)
    return clashes


def _may_jump(node: Packed, clashes: Container[tuple[Packed, int]]) -> bool:
    if node.rule and node.rule.lets_zero_win:
        has_zero = any(isinstance(x, Packed) and seen == 0 for x, seen in zip(node.operands, node.inputs))
        return has_zero and not all(map(math.isfinite, node.inputs))
    return (node, 0) in clashes and math.isnan(slopes_at(node, node.inputs)[0])


def _flow_through(
    nodes: list[Any], clashes: Container[tuple[Packed, int]], moved: list[Packed], nudge: float
) -> Mapping[Packed, float]:
    """With some inputs nudged, the part of each adjoint that has come through one of the clashes.

    `nodes` are those that depend on the inputs, in order. Outside the function's domain, this gives NaN.
    """
    positions = {id(node): position for position, node in enumerate(moved if nudge else ())}
    points: dict[Packed, list[float]] = {}
    values: dict[int, float] = {}
    for node in nodes:
        points[node] = [
            nudged(seen, nudge, positions[key]) if key in positions else values.get(key, seen)
            for key, seen in zip(map(id, node.operands), node.inputs)
        ]
        values[id(node)] = node.rule.forward(*points[node])

    clean: defaultdict[Packed, float] = defaultdict(float, dict.fromkeys(nodes[-1:], 1.0))
    through: defaultdict[Packed, float] = defaultdict(float)
    for node, point in reversed(points.items()):
        is_lost, is_first = math.isnan(values[id(node)]), not any(map(math.isnan, point))
        for position, (operand, slope) in enumerate(zip(node.operands, slopes_at(node, point))):
            if isinstance(operand, Packed):
                slope = math.nan if is_lost and (is_first or not slope) else slope
                (through if (node, position) in clashes else clean)[operand] += times(clean[node], slope)
                through[operand] += times(through[node], slope)
    return through
