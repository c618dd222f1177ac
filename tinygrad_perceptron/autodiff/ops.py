"""The ops beyond value.py's first few. Each is a name, a formula, and its slope by each operand.

A slope is written with other ops, so it works on floats, on Values and in the compiler alike.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

from .arrays import UFUNCS
from .floats import divide, ieee, is_number, power, times
from .op import NATIVE, Chain, Choice, Node, Number, Op, Sum, UnaryOp, function, shares
from .op import select as select
from .op import where as where
from .packed import operators
from .value import ADD as ADD
from .value import DIV as DIV
from .value import MUL as MUL
from .value import SUB as SUB
from .value import Value
from .value import exp as exp
from .value import sigmoid as sigmoid

identity = UnaryOp("identity", lambda x: x, lambda x: 1.0)
NEG = function("neg", operator.neg, lambda x: -1.0, NATIVE, also="__neg__")

# Choices. Each passes a NaN on: a != a only for NaN.

maximum = Choice("maximum", lambda a, b: select((a > b) | (a != a), a, b), lambda a, b: shares(a > b, a == b))
minimum = Choice("minimum", lambda a, b: select((a < b) | (a != a), a, b), lambda a, b: shares(a < b, a == b))
relu = function("relu", lambda x: select(x <= 0.0, 0.0, x), lambda x: select(x > 0.0, 1.0, 0.0))
ABS = function("abs", abs, lambda x: select(x > 0.0, 1.0, select(x < 0.0, -1.0, 0.0)), NATIVE, "__abs__")


def _clip_slopes(x: Number, low: Number, high: Number) -> tuple[Number, ...]:
    (by_x, by_low), (kept, by_high) = maximum.slopes(x, low), minimum.slopes(maximum(x, low), high)
    return by_x * kept, by_low * kept, by_high


clip = Choice("clip", lambda x, low, high: minimum(maximum(x, low), high), _clip_slopes)

# Sums. The operands of DOT and CHAIN are two lists of equal length, end to end.


def _swap_halves(*operands: Number) -> tuple[Number, ...]:
    half = len(operands) // 2
    return operands[half:] + operands[:half]


def _dot(*operands: float) -> float:
    total: float = sum(map(operator.mul, operands, operands[len(operands) // 2 :]), 0.0)
    return total


def _chain(*operands: float) -> float:
    return sum(map(times, operands, operands[len(operands) // 2 :]), 0.0)


def _total_as_dot(*xs: Number) -> Number:
    return DOT(*xs, *[1.0] * len(xs))


TOTAL = Sum("total", lambda *xs: sum(xs, 0.0), lambda *xs: (1.0,) * len(xs), _total_as_dot)
DOT = Sum("dot", _dot, _swap_halves, NATIVE)
CHAIN = Chain("chain", _chain, _swap_halves, NATIVE)  # the chain rule's dot, in which 0 · inf is 0

for _op in ADD, SUB:
    _op.fixed_slopes = _op.slopes(0.0, 0.0)
for _op in ADD, SUB, MUL, TOTAL, DOT:
    _op.is_gentle = True

# Powers


def _slope_by_base(a: Number, b: Number) -> Number:
    # b - 1 loses a tiny b, and the parity of a huge one. Dividing by a is exact there.
    can_divide = (abs(a) > 0) & (abs(a) < math.inf)
    must_divide = (abs(b) < 0.5) | (abs(b) > 2**53)
    return select(can_divide & must_divide, divide(b * power(a, b), a), CHAIN(b, power(a, b - 1)))


def _power_by_products(x: Number, n: float) -> Number:
    """Small whole and half powers from products and a square root, many times faster than pow."""
    if abs(n) > 16 or 2 * n % 1:
        return POW(x, n)
    if n < 0:
        return 1.0 / _power_by_products(x, -n)
    if n % 1:
        root = abs(sqrt(where(x == -math.inf, math.inf, x)))  # pow's results at -inf and -0.0
        return root if n == 0.5 else abs(_power_by_products(x, n - 0.5)) * root
    return x if n == 1 else _power_by_products(x, n // 2) * _power_by_products(x, n - n // 2)


POW = Op("pow", power, lambda a, b: (_slope_by_base(a, b), CHAIN(power(a, b), log(a))), NATIVE)
CONSTANT_POW = Op("pow", power, lambda x, n: (n * power(x, n - 1.0), 0.0), _power_by_products)
SQUARE = Op("pow", lambda x, _: x * x, lambda x, _: (2.0 * x, 0.0))


def power_op(exponent: object) -> Op:
    """The cheapest rule that is exact for this exponent."""
    if not isinstance(exponent, (float, int)) or not 0.5 <= abs(exponent) <= 2**53:
        return POW
    return SQUARE if exponent == 2 else CONSTANT_POW


# Remainders, with the sign of the divisor as in Python


def _mod_by_fmod(a: Number, b: Number) -> Number:
    rest = FMOD(a, b)  # C's remainder has the sign of a
    return where(rest == 0.0, where(b < 0.0, -0.0, 0.0), where((rest < 0.0) != (b < 0.0), rest + b, rest))


FMOD = Op("fmod", lambda a, b: math.copysign(MOD(abs(a), abs(b)), a), tuple, NATIVE)  # never differentiated
MOD: Op = Op("mod", lambda a, b: a % b if b else math.nan, lambda a, b: (1.0, -QUOTIENT(a, b)), _mod_by_fmod)
QUOTIENT: Op = Op("quotient", lambda a, b: divide(a - MOD(a, b), b), lambda a, b: (0.0, 0.0))

# Elementary functions. Adding 0.0 makes −0.0 positive, so that the slopes of log and sqrt at 0 are +inf.


def _logarithm(name: str, base: float) -> UnaryOp:
    scale = 1 / math.log(base)
    return function(name, ieee(getattr(math, name), pole=0.0), lambda x: divide(scale, x + 0.0), NATIVE)


def _asin_slope(x: Number) -> Number:
    return divide(1.0, sqrt(select(abs(x) < 0.5, 1.0 - x * x, (1.0 - x) * (1.0 + x))))


def _direction_slopes(a: Number, b: Number) -> list[Number]:
    length, along, across = hypot(a, b), DIRECTION(a, b), DIRECTION(b, a)  # 1 − along² would cancel
    return [divide(across * across, length), -divide(along * across, length)]


def _atan2_slopes(y: Number, x: Number) -> list[Number]:
    length = hypot(y, x)  # its square could overflow
    return [divide(divide(side, length), length) for side in (x, -y)]


expm1 = function("expm1", ieee(math.expm1), lambda x: exp(x), NATIVE)
log: UnaryOp = _logarithm("log", math.e)
log2, log10 = _logarithm("log2", 2), _logarithm("log10", 10)
log1p = function("log1p", ieee(math.log1p, pole=-1.0), lambda x: divide(1.0, 1.0 + x), NATIVE)
sqrt: UnaryOp = function("sqrt", ieee(math.sqrt), lambda x: divide(0.5, sqrt(x) + 0.0), NATIVE)
hypot: Op = Op("hypot", math.hypot, lambda a, b: (DIRECTION(a, b), DIRECTION(b, a)), NATIVE)
DIRECTION: Op = Op("direction", lambda a, b: select(a == 0.0, 0.0, divide(a, hypot(a, b))), _direction_slopes)
sin: UnaryOp = function("sin", ieee(math.sin), lambda x: cos(x), NATIVE)
cos: UnaryOp = function("cos", ieee(math.cos), lambda x: -sin(x), NATIVE)
tan: UnaryOp = function("tan", ieee(math.tan), lambda x: 1.0 + tan(x) ** 2, NATIVE)
asin = function("asin", ieee(math.asin), _asin_slope, NATIVE, also="arcsin")
acos = function("acos", ieee(math.acos), lambda x: -_asin_slope(x), NATIVE, also="arccos")
atan = function("atan", math.atan, lambda x: 1.0 / (1.0 + x * x), NATIVE, also="arctan")
atan2 = Op("atan2", math.atan2, _atan2_slopes, NATIVE)
sinh: UnaryOp = function("sinh", ieee(math.sinh), lambda x: cosh(x), NATIVE)
cosh: UnaryOp = function("cosh", ieee(math.cosh), lambda x: sinh(x), NATIVE)
erf = function("erf", math.erf, lambda x: 2.0 / math.sqrt(math.pi) * exp(-(x * x)), NATIVE)
erfc = function("erfc", math.erfc, lambda x: -erf.slopes(x), NATIVE)

# Squashing functions. The textbook slope 1 − t² cancels to 0 in the tails; sech² does not.


def _tanh(x: Number) -> Number:
    grown = expm1(2.0 * abs(x))
    size = where(grown == math.inf, 1.0, grown / (grown + 2.0))
    return where(x < 0.0, -size, where(x > 0.0, size, x))


def _sech_squared(x: Number) -> Number:
    grown = expm1(2.0 * abs(x))  # compiled code shares this with tanh
    share = 1.0 / (grown + 2.0)  # σ(−2|x|): at most ½, so 1 − share loses nothing
    return select(grown == math.inf, 0.0, 4.0 * share * (1.0 - share))


softplus = function("softplus", lambda x: relu(x) + log1p(exp(-abs(x))), lambda x: sigmoid(x))
tanh: UnaryOp = function("tanh", math.tanh, lambda x: SECH_SQUARED(x), _tanh)
SECH_SQUARED: UnaryOp = UnaryOp("sech²", _sech_squared, lambda x: -2.0 * tanh(x) * SECH_SQUARED(x))

# The logarithm of a sum of exponentials. The largest term is taken out as an exact 1, so the rest stay exact.


def largest_of(xs: Sequence[Number]) -> tuple[Number, list[Any]]:
    """The largest number, and for each number whether it is the first to be that large."""
    largest, winner = _tournament(xs, 0)
    return largest, [winner == position for position in range(len(xs))]


def _tournament(xs: Sequence[Number], first: int) -> tuple[Number, Number]:
    """The largest and its position. In compiled code, the games of a round run side by side."""
    if not (half := len(xs) // 2):
        return xs[0], float(first)
    (a, i), (b, j) = _tournament(xs[:half], first), _tournament(xs[half:], first + half)
    return select(leads := b > a, b, a), select(leads, j, i)


def exp_of_others(gaps: Sequence[Number], is_largest: Sequence[Any]) -> Number:
    """Σ exp(gap), but for the largest."""
    return TOTAL(*[select(is_it, 0.0, exp(gap)) for gap, is_it in zip(gaps, is_largest) if is_it is not True])


def _shifted(xs: Sequence[Number]) -> tuple[Number, list[Number], list[Any]]:
    """The largest number, each number less that, and which one it is."""
    largest, is_largest = largest_of(xs)
    shift = select(abs(largest) < math.inf, largest, 0.0)  # inf − inf is NaN
    return largest, [x - shift for x in xs], is_largest


def _logsumexp(*xs: Number) -> Number:
    largest, gaps, is_largest = _shifted(xs)
    return largest + log1p(exp_of_others(gaps, is_largest))


def _logsumexp_slopes(*xs: Number) -> list[Number]:
    _, gaps, is_largest = _shifted(xs)
    norm = 1.0 + exp_of_others(gaps, is_largest)
    return [select(is_it, 1.0, exp(gap)) / norm for gap, is_it in zip(gaps, is_largest)]


LOGSUMEXP = Sum("logsumexp", _logsumexp, _logsumexp_slopes)

# The other activations. Each passes a NaN on.

step = UnaryOp("step", lambda x: select(x >= 0.0, 1.0, select(x < 0.0, 0.0, x)), lambda x: 0.0)
sign = UnaryOp("sign", lambda x: 2.0 * step(x) - 1.0, lambda x: 0.0)
hard_tanh = UnaryOp(
    "hard_tanh", lambda x: maximum(minimum(x, 1.0), -1.0), lambda x: select(abs(x) < 1, 1.0, 0.0)
)
leaky_relu = UnaryOp("leaky_relu", lambda x: select(x > 0, x, 0.01 * x), lambda x: select(x > 0, 1.0, 0.01))
elu = UnaryOp("elu", lambda x: select(x > 0.0, x, expm1(x)), lambda x: select(x > 0.0, 1.0, exp(x)))

# Python's operators and NumPy's functions, for every kind of node. Value has its own for + − × ÷.


def _operator(op: Op | None, reflected: bool) -> Any:
    def method(self: Node, other: Number) -> Any:
        if not (isinstance(other, Node) or is_number(other)):
            return NotImplemented  # an array gets its turn; anything else becomes Python's TypeError
        a, b = (other, self) if reflected else (self, other)
        return (op or power_op(b))(a, b)

    return method


def _value_power(self: Value, exponent: Number) -> Any:
    if type(exponent) is int and (method := _WHOLE_POWERS.get(exponent)):
        return method(self, exponent)
    return _POWERS[power_op(exponent)](self, exponent)


_POWERS: dict[Op, Any] = {op: operators(op)[0] for op in (POW, CONSTANT_POW, SQUARE)}
_WHOLE_POWERS = {n: _POWERS[power_op(n)] for n in range(-16, 17)}  # by far the most common
Value.__pow__ = _value_power  # type: ignore[assignment]
for _name, _rule in {"add": ADD, "sub": SUB, "mul": MUL, "truediv": DIV, "mod": MOD, "pow": None}.items():
    setattr(Node, f"__{_name}__", _operator(_rule, reflected=False))
    setattr(Node, f"__r{_name}__", _operator(_rule, reflected=True))
for _name, _op in {"hypot": hypot, "arctan2": atan2}.items():
    setattr(Node, _name, _operator(_op, reflected=False))  # how NumPy calls them in a plain object array
    UFUNCS[_name] = _op
UFUNCS.update(maximum=maximum, minimum=minimum, clip=clip, where=where, fabs=ABS)
