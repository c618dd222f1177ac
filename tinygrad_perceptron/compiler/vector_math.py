"""Elementary functions in machine code.

Scalars call the C library, as the eager engine does. It has no SIMD forms, so the functions that models
use most are written out here, to a few units in the last place; the others go lane by lane. A scan takes
some of those into its own code, since each call there would spill its whole state from the registers.
"""

import functools
import math
import struct
from collections.abc import Callable, Sequence

from .ir import Reg

# ln 2 in two parts. The first has trailing zero bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21  # likewise
_ROUNDER = 1.5 * 2**52  # adding this rounds a number, and leaves the integer in the low bits


def call(name: str, *operands: Reg) -> Reg:
    code, lanes = operands[0].code, operands[0].lanes
    if lanes == 1:
        return _lane_by_lane(name, *operands)
    vector_name = f"{name}{lanes}"
    if f"@{vector_name}" not in code.module.definitions:
        body = code.module.function("double " * len(operands), vector_name, "double", lanes)
        body.finish(_FORMULAS.get(name, functools.partial(_lane_by_lane, name))(*body.parameters))
    return code.call_for_result(vector_name, lanes, *operands)


class InPlace:
    """Writes functions into the caller's own code, where a sine and a cosine can share their work."""

    def __init__(self) -> None:
        self._waves: dict[object, tuple[Reg, Reg]] = {}

    def __call__(self, name: str, key: object, *operands: Reg) -> Reg:
        if operands[0].lanes > 1 or name not in ("sin", "cos", "log"):
            return call(name, *operands)
        if name == "log":
            return _log(*operands)
        if key not in self._waves:
            self._waves[key] = _sin_and_cos(*operands)
        return self._waves[key][name == "cos"]


def _lane_by_lane(name: str, *operands: Reg) -> Reg:
    code, lanes = operands[0].code, operands[0].lanes
    if lanes == 1:
        return code.call_external(name, 1, *operands)
    return code.vector([_lane_by_lane(name, *[x.lane(lane) for x in operands]) for lane in range(lanes)])


def _sin_and_cos(x: Reg) -> tuple[Reg, Reg]:
    shifted = x.times(2 / math.pi).plus(_ROUNDER)
    r, n, quarter = x, shifted - _ROUNDER, shifted.cast("bitcast", "i64")
    for part in _HALF_PI:
        r = n.times(-part).plus(r)
    series = [(-1) ** (k // 2) / math.factorial(k) for k in range(18)]
    square = r * r
    sine, cosine = r * _polynomial(series[1::2], square), _polynomial(series[::2], square)
    is_odd = (quarter & 1).equals(1)
    results = [
        ((turn & 2).equals(0)).select(wave, -wave)
        for turn, wave in ((quarter, is_odd.select(cosine, sine)), (quarter + 1, is_odd.select(sine, cosine)))
    ]
    # A loop of one turn or none: the C library takes the huge angles, which need more digits of π.
    is_huge = x.intrinsic("fabs") > 1e6
    if x.lanes > 1:
        is_huge = is_huge.select(1.0, 0.0).sum_of_lanes() > 0.0
    with x.code.loop(is_huge.cast("zext", "i64"), carried=results) as rarely:
        rarely.carried = [_lane_by_lane(name, x) for name in ("sin", "cos")]
    return rarely.carried[0], rarely.carried[1]


def _exp(x: Reg) -> Reg:
    n, small = _reduce(x.at_least(-746.0).at_most(710.0))
    half = n * 0.5 + _ROUNDER - _ROUNDER  # 2ⁿ in two factors, since it may overflow or be subnormal
    return (small + 1.0) * _two_to(half) * _two_to(n - half)


def _expm1(x: Reg) -> Reg:
    n, small = _reduce(x.at_least(-40.0).at_most(710.0))
    half_scale = _two_to(n - 1.0)  # 2ⁿ itself may overflow
    return x.equals(0.0).select(x, small.times(half_scale).plus(half_scale - 0.5) * 2.0)


def _log(x: Reg) -> Reg:
    subnormal = x < 2.0**-1022
    bits = subnormal.select(x * 2.0**54, x).cast("bitcast", "i64")
    # x = 2ⁿ · m, with m between √½ and √2
    biased_n = (bits + (_bits(1.0) - _bits(math.sqrt(0.5)))) >> 52
    m = (bits - ((biased_n - 1023) << 52)).cast("bitcast", "double")
    n = (biased_n | _bits(2.0**52)).cast("bitcast", "double") - subnormal.select(2**52 + 1077, 2**52 + 1023)
    # log m = 2 atanh s = 2s + 2s³/3 + 2s⁵/5 + …
    s = (m - 1.0) / (m + 1.0)
    log_m = s * _polynomial([2 / k for k in range(1, 23, 2)], s * s)
    result = n.times(_LN2_HIGH).plus(n.times(_LN2_LOW).plus(log_m))
    edge = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(result, edge)


def _log1p(x: Reg) -> Reg:
    rounded = x + 1.0
    lost = ((rounded > 0.0) & (rounded < math.inf)).select((x - (rounded - 1.0)) / rounded, 0.0)
    return x.equals(0.0).select(x, _log(rounded) + lost)


def _reduce(x: Reg) -> tuple[Reg, Reg]:
    """n and eʳ − 1, where x = n ln 2 + r and |r| ≤ ½ ln 2."""
    n = x.times(1 / math.log(2)).plus(_ROUNDER) - _ROUNDER
    r = n.times(-_LN2_LOW).plus(n.times(-_LN2_HIGH).plus(x))
    return n, (r * r).times(_polynomial([1 / math.factorial(k) for k in range(2, 14)], r)).plus(r)


def _two_to(n: Reg) -> Reg:
    return ((n + (_ROUNDER + 1023)).cast("bitcast", "i64") << 52).cast("bitcast", "double")


def _polynomial(coefficients: Sequence[Reg | float], x: Reg) -> Reg:
    """Σ cₖxᵏ by Estrin's scheme, whose steps do not wait for each other as Horner's do."""
    terms = [x.like(c) for c in coefficients]
    paired = [x.times(high).plus(low) for low, high in zip(terms[::2], terms[1::2])]
    paired += terms[2 * len(paired) :]
    return paired[0] if len(paired) == 1 else _polynomial(paired, x * x)


def _bits(number: float) -> int:
    return int.from_bytes(struct.pack(">d", number))


_FORMULAS: dict[str, Callable[..., Reg]] = {
    "exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p,
    "sin": lambda x: _sin_and_cos(x)[0], "cos": lambda x: _sin_and_cos(x)[1],
}  # fmt: skip
