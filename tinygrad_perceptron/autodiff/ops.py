"""The ops, each as Op(name, forward, slopes): a formula, and its derivative by each operand.

A slope is written with other ops, so it works on floats, on Values and in the compiler alike.
"""

import math
import operator

from .floats import divide, ieee, power
from .op import NATIVE, Number, Op, UnaryOp

# Arithmetic

identity = UnaryOp("identity", lambda x: x, lambda x: 1.0)
NEG = UnaryOp("neg", operator.neg, lambda x: -1.0, NATIVE)
ADD = Op("add", operator.add, lambda a, b: (1.0, 1.0), NATIVE)
SUB = Op("sub", operator.sub, lambda a, b: (1.0, -1.0), NATIVE)
MUL = Op("mul", operator.mul, lambda a, b: (b, a), NATIVE)
DIV = Op(
    "div", divide, lambda a, b: (divide(1.0, b), -divide(divide(a, b), b)), NATIVE
)  # b * b could overflow

# Choices


def select(test: Number, a: Number, b: Number) -> Number:
    """`a if test else b` for use inside rules, where a traced test has no truth value yet."""
    if type(test) is bool:
        return a if test else b
    return where(test, a, b)


def _shares(first_wins: Number, tie: Number = False) -> tuple[Number, Number]:
    share = select(tie, 0.5, select(first_wins, 1.0, 0.0))
    return share, 1 - share


# The branch that is not taken has slope 0, so it adds nothing to a gradient even if it is NaN.
where = Op(
    "where", lambda test, a, b: a if test else b, lambda test, a, b: (0.0, *_shares(test != 0)), NATIVE
)

# Each passes a NaN on: a != a only for NaN.
maximum = Op("maximum", lambda a, b: select((a > b) | (a != a), a, b), lambda a, b: _shares(a > b, a == b))
minimum = Op("minimum", lambda a, b: select((a < b) | (a != a), a, b), lambda a, b: _shares(a < b, a == b))
relu = UnaryOp("relu", lambda x: select(x <= 0.0, 0.0, x), lambda x: select(x > 0.0, 1.0, 0.0))
ABS = UnaryOp("abs", abs, lambda x: select(x > 0.0, 1.0, select(x < 0.0, -1.0, 0.0)), NATIVE)

# Sums. The operands of DOT and CHAIN are two lists of equal length, end to end.


def _swap_halves(*operands: Number) -> tuple[Number, ...]:
    half = len(operands) // 2
    return operands[half:] + operands[:half]


def _dot(*operands: float) -> float:
    total: float = sum(map(operator.mul, operands, operands[len(operands) // 2 :]), 0.0)
    return total


def _chain(*operands: float) -> float:
    return sum((a * b for a, b in zip(operands, operands[len(operands) // 2 :]) if a and b), 0.0)


def _total_as_dot(*xs: Number) -> Number:
    return DOT(*xs, *[1.0] * len(xs))


TOTAL = Op("total", lambda *xs: sum(xs, 0.0), lambda *xs: (1.0,) * len(xs), _total_as_dot)
DOT = Op("dot", _dot, _swap_halves, NATIVE)
CHAIN = Op("chain", _chain, _swap_halves, NATIVE)  # the chain rule's dot: an exact zero wins over inf or NaN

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


# Elementary functions. Adding 0.0 makes −0.0 positive, so that the slopes of log and sqrt at 0 are +inf.

exp: UnaryOp = UnaryOp("exp", ieee(math.exp), lambda x: exp(x), NATIVE)
expm1 = UnaryOp("expm1", ieee(math.expm1), lambda x: exp(x), NATIVE)
log: UnaryOp = UnaryOp("log", ieee(math.log, pole=0.0), lambda x: divide(1.0, x + 0.0), NATIVE)
log1p = UnaryOp("log1p", ieee(math.log1p, pole=-1.0), lambda x: divide(1.0, 1.0 + x), NATIVE)
sqrt: UnaryOp = UnaryOp("sqrt", ieee(math.sqrt), lambda x: divide(0.5, sqrt(x) + 0.0), NATIVE)
sin: UnaryOp = UnaryOp("sin", ieee(math.sin), lambda x: cos(x), NATIVE)
cos: UnaryOp = UnaryOp("cos", ieee(math.cos), lambda x: -sin(x), NATIVE)
tan: UnaryOp = UnaryOp("tan", ieee(math.tan), lambda x: 1.0 + tan(x) ** 2, NATIVE)
atan = UnaryOp("atan", math.atan, lambda x: 1.0 / (1.0 + x * x), NATIVE)
erf = UnaryOp("erf", math.erf, lambda x: 2.0 / math.sqrt(math.pi) * exp(-(x * x)), NATIVE)

# Squashing functions. The textbook slopes s(1 − s) and 1 − t² cancel to 0 in the tails; these do not.


def _sigmoid(x: Number) -> Number:
    small = exp(-abs(x))  # cannot overflow, and compiled code shares it between σ(x) and σ(−x)
    return select(x < 0.0, small, 1.0) / (1.0 + small)


def _tanh(x: Number) -> Number:
    grown = expm1(2.0 * abs(x))
    size = where(grown == math.inf, 1.0, grown / (grown + 2.0))
    return where(x < 0.0, -size, where(x > 0.0, size, x))


def _sech_squared(x: Number) -> Number:
    grown = expm1(2.0 * abs(x))  # compiled code shares this with tanh
    share = 1.0 / (grown + 2.0)  # σ(−2|x|): at most ½, so 1 − share loses nothing
    return select(grown == math.inf, 0.0, 4.0 * share * (1.0 - share))


sigmoid: UnaryOp = UnaryOp("sigmoid", _sigmoid, lambda x: sigmoid(x) * sigmoid(-x))
softplus = UnaryOp("softplus", lambda x: relu(x) + log1p(exp(-abs(x))), lambda x: sigmoid(x))
tanh: UnaryOp = UnaryOp("tanh", math.tanh, lambda x: SECH_SQUARED(x), _tanh)
SECH_SQUARED: UnaryOp = UnaryOp("sech²", _sech_squared, lambda x: -2.0 * tanh(x) * SECH_SQUARED(x))

# The other activations. Each passes a NaN on.

step = UnaryOp("step", lambda x: select(x >= 0.0, 1.0, select(x < 0.0, 0.0, x)), lambda x: 0.0)
sign = UnaryOp("sign", lambda x: 2.0 * step(x) - 1.0, lambda x: 0.0)
hard_tanh = UnaryOp(
    "hard_tanh", lambda x: maximum(minimum(x, 1.0), -1.0), lambda x: select(abs(x) < 1, 1.0, 0.0)
)
leaky_relu = UnaryOp("leaky_relu", lambda x: select(x > 0, x, 0.01 * x), lambda x: select(x > 0, 1.0, 0.01))
elu = UnaryOp("elu", lambda x: select(x > 0.0, x, expm1(x)), lambda x: select(x > 0.0, 1.0, exp(x)))
