"""lgamma and log_normal_cdf, for likelihoods.

Their derivatives are functions of their own, so each comes as an endless family of ops in which the slope of
one is written with the next. The formulas use other ops alone, so they compile, in SIMD lanes too.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from .floats import divide
from .op import Number, UnaryOp, function, select
from .ops import erfc, exp, log, log1p

# B₂, B₄, …: the Bernoulli numbers of Stirling's series
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
_LARGE = 10  # from here on, that series is exact
_DIGAMMA_ROOT = 1.4616321449683622, 9.549995429965697e-17  # as a sum of two floats
_SQRT_TAU = math.sqrt(math.tau)


def _polynomial(coefficients: Sequence[float], x: Number) -> Number:
    """Σ cₖxᵏ, with neighbours paired so that the processor need not wait for one term after another."""
    paired = [low + high * x for low, high in zip(coefficients[::2], coefficients[1::2])]
    paired += coefficients[2 * len(paired) :]
    return paired[0] if len(paired) == 1 else _polynomial(paired, x * x)


# The gamma function. Below 0 it is mirrored: Γ(x) Γ(1 − x) = π / sin πx.


def _lgamma(x: Number) -> Number:
    sine = abs(_sin_pi(_off_whole(x)))
    mirrored = _lgamma_above_zero(select(x <= 0.0, 1.0 - x, x))
    return select(
        abs(x) == math.inf, math.inf, select(x <= 0.0, math.log(math.pi) - log(sine) - mirrored, mirrored)
    )


def _lgamma_above_zero(x: Number) -> Number:
    """A small x steps to within ½ of 2 by Γ(x + 1) = x Γ(x). A series there is exact at the roots 1 and 2."""
    steps = select(x < 0.5, x * (x + 1.0), select(x < 1.5, x, 1.0))
    offset = select(x < 0.5, x, select(x < 1.5, x - 1.0, x - 2.0))
    for k in range(1, _LARGE - 1):
        steps, offset = (
            select(x >= k + 1.5, steps * (x - k), steps),
            select(x >= k + 1.5, x - (k + 2), offset),
        )
    logarithm = log(select(x < _LARGE, steps, x))
    small = offset * _polynomial(_series_at_two(), offset) + select(x < 1.5, -logarithm, logarithm)
    inverse = divide(1.0, x)
    tail = _polynomial([b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)], inverse * inverse)
    large = (x - 0.5) * (logarithm - 1.0) + (math.log(_SQRT_TAU) - 0.5) + inverse * tail
    return select(x < _LARGE, small, large)


@functools.cache
def _series_at_two() -> list[float]:
    return [_polygamma(n)(2.0) / math.factorial(n + 1) for n in range(25)]


@functools.cache
def _polygamma(n: int) -> UnaryOp:
    """The derivative of lgamma of order n + 1."""
    # The derivatives of cot are polynomials in cot, since cot′ = −1 − cot².
    cot = [0.0, 1.0]
    for _ in range(n):
        slope = [k * c for k, c in enumerate(cot)][1:]
        cot = [-a - b for a, b in zip([*slope, 0.0, 0.0], [0.0, 0.0, *slope])]

    def forward(x: Number) -> Number:
        z, off = select(x <= 0.0, 1.0 - x, x), _off_whole(x)
        mirrored = _polygamma_above_zero(n, z) if n else _digamma_above_zero(z)
        wave = _polynomial(cot, divide(_sin_pi(0.5 - abs(off)), _sin_pi(off)))
        return select(x <= 0.0, (-1) ** n * mirrored - math.pi ** (n + 1) * wave, mirrored)

    name = ("digamma", "trigamma")[n] if n < 2 else f"polygamma{n}"
    return UnaryOp(name, forward, lambda x: _polygamma(n + 1)(x))


def _digamma_above_zero(x: Number) -> Number:
    """As ψ(x) − ψ(root), with x − root taken out of each term, so that it is exact near that root."""
    root, distance = _DIGAMMA_ROOT[0], x - _DIGAMMA_ROOT[0] - _DIGAMMA_ROOT[1]
    steps = sum(divide(1.0, x + k) * (1 / (root + k)) for k in range(_LARGE))
    inverse, at_root = 1.0 / (x + _LARGE), 1 / (root + _LARGE)
    series = [0.5, *[c for k, b in enumerate(_BERNOULLI, 1) for c in (b / (2 * k), 0.0)]]
    divided = list(itertools.accumulate(reversed(series), lambda total, c: total * at_root + c))[::-1]
    rest = distance * (steps + inverse * at_root * _polynomial(divided, inverse))
    return select(x == math.inf, x, log1p(distance * at_root) + rest)


def _polygamma_above_zero(n: int, x: Number) -> Number:
    def power(base: Number, exponent: int) -> Number:
        return math.prod([base] * exponent)  # ** would raise where it overflows

    steps = sum(power(divide(1.0, x + k), n + 1) for k in reversed(range(_LARGE + 2 * (n - 1))))
    inverse = 1.0 / (x + (_LARGE + 2 * (n - 1)))
    series = [b * math.comb(2 * k + n - 1, n - 1) / n for k, b in enumerate(_BERNOULLI, 1)]
    tail = 1 / n + inverse * (0.5 + inverse * _polynomial(series, inverse * inverse))
    return (-1.0) ** (n + 1) * math.factorial(n) * (steps + power(inverse, n) * tail)


def _off_whole(x: Number) -> Number:
    """The distance from the nearest whole number, for x ≤ 0. Going past 2⁵² and back rounds a number."""
    return select(x < -(2.0**52), 0.0, x - (x - 2.0**52 + 2.0**52))


def _sin_pi(x: Number) -> Number:
    """sin πx, for x within ½ of 0."""
    return x * _polynomial(_SIN_PI, x * x)


_SIN_PI = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
lgamma = function("lgamma", _lgamma, lambda x: _polygamma(0)(x), also="gammaln")

# The normal distribution, with density φ and distribution function Φ

_TAIL, _DEPTH = 4.0, 40  # beyond that, a continued fraction of this depth is exact


def _density(x: Number) -> Number:
    return exp(-0.5 * x * x) / _SQRT_TAU


def _fraction(x: Number, k: int) -> Number:
    """k / (x + (k + 1) / (x + …))"""
    total = 0.0
    for depth in reversed(range(k, k + _DEPTH)):
        total = divide(depth, x + total)
    return total


def _hazard(x: Number) -> Number:
    """φ(x) / Φ(−x) for x ≥ 0, where both may underflow."""
    scaled = x * math.sqrt(0.5)
    return select(
        x < _TAIL, divide(exp(-scaled * scaled), erfc(scaled)) * (2 / _SQRT_TAU), x + _fraction(x, 1)
    )


def _log_normal_cdf(x: Number) -> Number:
    hazard = _hazard(abs(x))
    return select(x < 0.0, -0.5 * x * x - log(_SQRT_TAU * hazard), log1p(-_density(x) / hazard))


def _inverse_mills(x: Number) -> Number:
    hazard = _hazard(abs(x))
    return select(x < 0.0, hazard, _density(x) / (1.0 - _density(x) / hazard))


@functools.cache
def _excess(k: int) -> UnaryOp:
    """s₁ = x + φ/Φ, and sₖ₊₁ = x + k/sₖ. In the left tail those sums would cancel."""

    def forward(x: Number) -> Number:
        step = INVERSE_MILLS(x) if k == 1 else divide(k - 1.0, _excess(k - 1)(x))
        return select(x <= -_TAIL, _fraction(abs(x), k), x + step)

    return UnaryOp(f"mills_excess{k}", forward, lambda x: _excess(k)(x) * (_excess(k + 1)(x) - _excess(k)(x)))


INVERSE_MILLS: UnaryOp = UnaryOp("inverse_mills", _inverse_mills, lambda x: -INVERSE_MILLS(x) * _excess(1)(x))
log_normal_cdf = function("log_normal_cdf", _log_normal_cdf, lambda x: INVERSE_MILLS(x), also="log_ndtr")
