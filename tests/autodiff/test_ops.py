import math
import pickle
from math import inf, nan

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from reference import (
    DERIVATIVES,
    POINTS,
    SMOOTH_STEPS,
    TABLE_OPS,
    agree,
    backprop,
    exact_derivative,
    function_named,
    graphs,
    table_case,
)

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value


def test_the_table_is_whole():
    assert len(DERIVATIVES) >= 887


@pytest.mark.parametrize("op", TABLE_OPS)
def test_values_and_slopes_match_mpmath(op):
    for row in DERIVATIVES:
        if row["op"] == op:
            f, point, expected = table_case(row)
            assert agree(backprop(f, point), expected), row


@given(graphs(SMOOTH_STEPS), POINTS)
def test_backprop_matches_mpmath_on_random_graphs(f, point):
    expected = [exact_derivative(f, point), *[exact_derivative(f, point, i) for i in range(3)]]
    assert agree(backprop(lambda xs: f(tp, xs), point), expected, rel=1e-11, tiny=1e-12)


SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 3.0, -8.0, 800.0, -800.0, 1e300, -1e300, 5e-324, inf, -inf, nan]


@pytest.mark.parametrize(
    ("name", "ufunc"),
    [("div", np.divide), ("pow", np.float_power), ("max", np.maximum), ("min", np.minimum)]
    + [(name, getattr(np, name)) for name in ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan"]]
    + [
        (name, getattr(np, name))
        for name in ["asin", "acos", "atan2", "sinh", "cosh", "hypot", "log2", "log10"]
    ]
    + [("mod", np.mod), ("lgamma", scipy.special.gammaln), ("log_normal_cdf", scipy.special.log_ndtr)],
)
def test_forward_follows_ieee_754(name, ufunc):
    op = function_named(name)
    for a in SPECIAL:
        for operands in [(a, b) for b in SPECIAL] if ufunc.nin == 2 else [(a,)]:
            with np.errstate(all="ignore"):
                expected = ufunc(*operands)
            if name == "lgamma" and a in (5e-324, -inf):  # SciPy differs from C there
                expected = math.lgamma(a)
            got = [op(*map(Value, operands)).data, op(Value(a), *operands[1:]).data]
            assert agree(got, [expected] * 2), operands


@pytest.mark.parametrize("f", [tp.relu, tp.sigmoid, tp.softplus, tp.tanh, abs])
def test_nan_passes_through(f):
    assert math.isnan(f(Value(nan)).data)


@pytest.mark.parametrize(
    ("f", "point", "expected"),
    [
        (lambda v: v[0] ** v[1], [3, 2], [9, 6, 9.887510598012987]),
        (lambda v: 10 ** v[0], [2], [100, 230.25850929940458]),
        (lambda v: v[0] ** v[1], [0, 3], [0, 0, 0]),
        (lambda v: v[0] ** 0, [0], [1, 0]),
        (lambda v: v[0] ** 2, [-3], [9, -6]),
        (lambda v: v[0] ** 0.25, [0], [0, inf]),
        (lambda v: tp.where(v[0] > 0, tp.sqrt(v[0]), 3 * v[0]), [-9], [-27, 3]),
        (lambda v: tp.sigmoid(v[0]), [40], [1, 4.248354255291589e-18]),
        (lambda v: tp.tanh(v[0]), [20], [1, 1.6993417021166356e-17]),
        (lambda v: tp.softplus(v[0]), [0], [math.log(2), 0.5]),
        (lambda v: 1 / (1 + tp.exp(-v[0])), [-800], [0, 0]),
        (lambda v: tp.sqrt(v[0]), [0], [0, inf]),
        (lambda v: tp.sqrt(-v[0]), [0], [0, -inf]),
        (lambda v: tp.relu(v[0]) + abs(v[0]) + tp.sqrt(v[0] ** 2), [0], [0, 0]),
        (lambda v: tp.maximum(*v) + 2 * tp.minimum(*v), [1, 1], [3, 1.5, 1.5]),
        (lambda v: tp.mean(v), [1, 2, 6, 7], [4, 0.25, 0.25, 0.25, 0.25]),
        (lambda v: tp.logsumexp(v), [1000, 1000], [1000 + math.log(2), 0.5, 0.5]),
        (lambda v: tp.logsumexp([v[0], -inf]), [3], [3, 1]),
        (lambda v: tp.softmax([v[0], inf])[1], [1], [1, 0]),
        (lambda v: tp.cross_entropy(1, logits=[v[0], inf]), [1], [0, 0]),
        (lambda v: tp.cross_entropy(0, logits=[v[0], -inf, 0]), [0], [math.log(2), -0.5]),
        (lambda v: tp.softmax(v)[0], [7], [1, 0]),
        (lambda v: tp.hypot(*v), [0, 0], [0, 0, 0]),
        (lambda v: tp.clip(*v), [5, 0, 2], [2, 0, 0, 1]),
        (lambda v: tp.softmax(v)[0], [-1000, -1000], [0.5, 0.25, -0.25]),
    ],
)
def test_edges_and_conventions(f, point, expected):
    assert agree(backprop(f, point), expected)


@pytest.mark.parametrize("run", [lambda f: f, tp.jit])
@pytest.mark.parametrize(
    ("f", "exact", "points"),
    [
        (tp.lgamma, lambda x: mpmath.loggamma(x).real, [1e-3, 0.7, 2, 9.9, 300, -0.3, -7.8]),
        (tp.log_normal_cdf, lambda x: mpmath.log(mpmath.ncdf(x)), [-25, -4.1, -3, 0, 2, 12]),
        (tp.asin, mpmath.asin, [1e-9, 0.6, -0.999]),
        (lambda x: tp.hypot(x, 1), lambda x: mpmath.hypot(x, 1), [0.7, 100, 1e9]),
        (tp.erfc, mpmath.erfc, [-2, 0.3, 9]),
        (
            lambda x: tp.atan2(x, 2) * tp.hypot(x, 3),
            lambda x: mpmath.atan2(x, 2) * mpmath.hypot(x, 3),
            [0.4, -5],
        ),
        (lambda x: (x * x) % 3 * tp.cosh(x), lambda x: (x * x - 3) * mpmath.cosh(x), [2.1]),
    ],
)
def test_higher_derivatives_match_mpmath(run, f, exact, points):
    for order in 2, 3, 4:
        f = tp.grad(tp.grad(f) if order == 2 else f)
        derivative = run(f)
        for x in points:
            with mpmath.workdps(120):
                expected = float(mpmath.diff(exact, x, order))
            assert derivative(float(x)) == pytest.approx(expected, rel=10.0 ** (order - 14), abs=0), (
                order,
                x,
            )


def test_softmax_of_infinite_logits():
    assert tp.softmax([1, inf]) == tp.jit(tp.softmax)([1, inf]) == [0, 1]
    assert tp.logsumexp([inf, inf, 1]) == inf
    assert all(map(math.isnan, [*tp.softmax([nan]), *tp.softmax([1, nan]), tp.logsumexp([-inf, nan])]))


def test_division_is_one_rounding():
    assert (Value(49) / 49).data == 1


def test_floats_in_give_a_float_and_any_value_gives_a_value():
    plain = [tp.exp(0), tp.dot([1, 2], [3, 4]), tp.where(True, 1, 2), tp.maximum(1, 2), tp.total([])]
    assert plain == [1, 11, 1, 2, 0]
    assert {type(x) for x in [*plain, tp.logsumexp([1, 2]), *tp.softmax([1, 2])]} == {float}
    assert type(tp.where(True, 1, Value(2))) is type(tp.dot([1], [Value(1)])) is Value
    assert tp.logsumexp([-inf, -inf]) == -inf


@pytest.mark.parametrize(
    ("call", "message"),
    [(lambda: tp.dot([1, 2, 3], [1, 2]), "3 and 2"), (lambda: tp.mean([]), "at least one")],
)
def test_wrong_sizes(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class TestPrimitive:
    def test_one_and_several_operands(self):
        cube = tp.primitive("cube", lambda x: x**3, lambda x: 3 * x * x)
        hypot = tp.primitive("hypot", math.hypot, lambda a, b: (a / math.hypot(a, b), b / math.hypot(a, b)))
        assert backprop(lambda v: cube(v[0]), [2]) == [8, 12]
        assert backprop(lambda v: hypot(*v), [3, 4]) == [5, 0.6, 0.8]
        assert (cube(2), cube(Value(2)).op) == (8, "cube")

    def test_follows_ieee_754(self):
        root = tp.primitive("root", lambda x: x**0.5, lambda x: 0.5 / x**0.5)
        assert backprop(lambda v: root(v[0]), [0]) == [0, inf]
        assert math.isnan(root(-1))
        with pytest.raises(tp.DomainError, match=r"acos\(2.0\)"):
            tp.primitive("acos", math.acos, lambda x: -1 / math.sqrt(1 - x * x))(Value(2)).backward()

    def test_needs_a_slope_for_each_operand(self):
        with pytest.raises(ValueError, match=r"'times'.*expected 2, got 1"):
            tp.primitive("times", lambda a, b: a * b, lambda a, b: b)(Value(1), Value(2)).backward()

    def test_ops_pickle(self):
        assert pickle.loads(pickle.dumps(tp.tanh)) is tp.tanh
        sinh = pickle.loads(pickle.dumps(tp.primitive("sinh", math.sinh, math.cosh)))
        assert backprop(lambda v: sinh(v[0]), [0]) == [0, 1]
