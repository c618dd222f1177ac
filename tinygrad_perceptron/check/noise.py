"""How far rounding may have moved a function's value: bounded from its graph, or else measured."""

import itertools
import math
import operator

from ..autodiff import ops
from ..autodiff.value import Value
from .differences import Curve, Sample


def rounding_bound(adjoints: dict[Value, float]) -> float:
    """Each op rounds its result, and its adjoint says how much of that reaches the root."""
    shares = [adjoint * rounding(node) for node, adjoint in adjoints.items() if adjoint and node.rule]
    return math.hypot(*filter(math.isfinite, shares))  # independent errors add in squares


def rounding(node: Value) -> float:
    """The error that this one op may add."""
    if node.rule not in (ops.TOTAL, ops.DOT, ops.CHAIN):
        return math.ulp(node.data) / 2
    terms = node.inputs
    if node.rule is not ops.TOTAL:
        terms = tuple(map(operator.mul, terms, terms[len(terms) // 2 :]))
    return math.hypot(*map(math.ulp, [*terms, *itertools.accumulate(terms)])) / 2  # each partial sum rounds


def measured_noise(curve: Curve, x: float) -> float:
    """The scatter of the values near x, for code whose inner steps are hidden.

    What a smooth curve leaves in a high difference grows fast with the spacing. Noise stays level.
    """
    spacings = [math.ulp(x or 1.0) * 37**power for power in range(8)]
    if abs(x) < 1e-3:  # a tiny x may be added to something of ordinary size
        spacings += [math.ulp(1.0) * 37**power for power in range(8)]
    # The points start well away from x, so that a kink or a pole close to it does not pass for noise.
    scatters = [_scatter([curve(x + i * spacing) for i in range(500, 509)]) for spacing in spacings]
    level = [max(a, b) for a, b in itertools.pairwise(scatters) if a < 10 * b and b < 10 * a]
    return 4 * max(level, default=0.0)  # from a standard deviation to a bound


def _scatter(samples: list[Sample], order: int = 5) -> float:
    """The noise's standard deviation. NaN if it is allowed for already, or there is no trend beside it."""
    differences = [sample.value for sample in samples]
    for _ in range(order):
        differences = [b - a for a, b in itertools.pairwise(differences)]
    scatter = math.hypot(*differences) / math.sqrt(len(differences) * math.comb(2 * order, order))
    first, last = samples[0], samples[-1]
    return scatter if last.noise / 2 < scatter < 0.02 * abs(last.value - first.value) else math.nan
