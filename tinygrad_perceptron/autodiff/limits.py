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
from .op import Node, Number, where
from .packed import Packed

_NEAR, _FAR = 2.0**-24, 2.0**-20  # any nearer, and 1 − cos(x) would round to 0


def nudged(x: Number, nudge: Number, position: Any) -> Number:
    """Each position moves by its own amount, or x − y would not move at all."""
    return x + nudge * (1 + position * 0.618034 % 1) * (abs(x) + (x == 0.0))


def fades(gap_at: Callable[[float], Any], all_of: Callable[[Any], Any] = bool) -> Any:
    """Whether a gap closes from one side, or lies midway between its two sides as the slope of abs does.

    It works on arrays too, entry by entry. `all_of` says when there is no need to look at the second side.
    """

    def closes(near: Any, far: Any) -> Any:
        return (abs(near) <= 0.75 * abs(far)) & (abs(far) < math.inf)

    right = gap_at(_NEAR), gap_at(_FAR)
    if all_of(from_right := closes(*right)):
        return from_right
    left = gap_at(-_NEAR), gap_at(-_FAR)
    is_midway = abs(right[0] + left[0]) < 1e-4 * abs(right[0])
    return from_right | closes(*left) | is_midway


def unsettled(adjoints: Mapping[Any, float], inputs: Sequence[Packed] | None) -> list[Any]:
    """The inputs whose adjoints rest on a 0 · ∞ that is not 0. They default to the leaves."""
    order = list(adjoints)
    if not (clashes := _clashes(adjoints)):
        return []
    moved = [node for node in inputs or order if node in adjoints and (inputs or node.rule is None)]

    def doubtful(moved: list[Packed]) -> list[Packed]:
        flow = functools.cache(functools.partial(_flow_through, order, clashes, moved))

        def gap(node: Packed, nudge: float) -> float:
            there, here = flow(nudge)[node], flow(0.0)[node]
            if math.isinf(here):
                return 1 / there if there * here > 0 else math.nan
            return 0.0 if math.isclose(there, here, rel_tol=1e-12) else there - here

        return [node for node in moved if not fades(functools.partial(gap, node))]

    # All at once is quick, and settles most. But a partial derivative moves one input alone.
    suspects = doubtful(moved)
    while suspects and not doubtful(suspects[-1:]):
        suspects.pop()
    return suspects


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
            if isinstance(operand, Node) and (slope or node.rule is not where):
                taken.add(operand)
                if not math.isfinite(slope if slope else adjoints[node]):
                    clashes.add((node, position))

    # In the graph of a derivative, such a product is a node, and later slopes are computed from it.
    tainted = set()
    for node in filter(taken.__contains__, order):
        operands = [x for x in node.operands if isinstance(x, Packed)]
        if any(x in tainted for x in operands):
            clashes.update((node, position) for position in range(len(node.inputs)))
            tainted.add(node)
        elif node.rule and node.rule.lets_zero_win and any(x._data == 0 for x in operands):
            if all(map(math.isfinite, node.inputs)):
                continue
            tainted.add(node)
    return clashes


def _flow_through(
    order: list[Packed], clashes: Container[tuple[Packed, int]], moved: list[Packed], nudge: float
) -> Mapping[Packed, float]:
    """With some inputs nudged, the part of each adjoint that has come through one of the clashes."""
    positions = {id(node): position for position, node in enumerate(moved)}
    points: dict[Packed, list[float]] = {}
    values: dict[int, float] = {}
    for node in order:
        keys = list(map(id, node.operands))
        if node.rule and any(key in values or key in positions for key in keys):
            points[node] = [
                nudged(seen, nudge, positions[key]) if key in positions and nudge else values.get(key, seen)
                for key, seen in zip(keys, node.inputs)
            ]
            values[id(node)] = node.rule.forward(*points[node])
    if not math.isfinite(values.get(id(order[-1]), 0.0)):  # this side is outside the domain
        return defaultdict(lambda: math.nan)

    clean: defaultdict[Packed, float] = defaultdict(float, {order[-1]: 1.0})
    through: defaultdict[Packed, float] = defaultdict(float)
    for node, point in reversed(points.items()):
        for position, (operand, slope) in enumerate(zip(node.operands, slopes_at(node, point))):
            if isinstance(operand, Packed):
                (through if (node, position) in clashes else clean)[operand] += times(clean[node], slope)
                through[operand] += times(through[node], slope)
    return through
