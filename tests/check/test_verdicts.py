import itertools
import math

import numpy as np
import pytest

import tinygrad_perceptron as tp
from tinygrad_perceptron.check.differences import Sample, _find_jump


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (tp.relu, 3e-7, 1.0),
        (tp.log, 1e-8, 1e8),
        (lambda x: x * x, 1e12, 2e12),
        (tp.sin, 1e8, math.cos(1e8)),
        (tp.sin, math.pi / 2, 0.0),
        (tp.exp, 0.0, 1.0),
        (tp.exp, 1e-300, 1.0),
        (lambda x: x, 2.0, 1.0),
        (lambda x: x**5, 0.0, 0.0),
        (lambda x: tp.relu(x) ** 2, 0.0, 0.0),
        (lambda x: x / x, 0.3, 0.0),
        (lambda x: x if x > 0 else 0.0, -1.0, 0.0),
        (lambda x: sum(x * 0.5 for _ in range(2000)), 3.0, 1000.0),
    ],
)
def test_right_gradients_pass(f, x, slope):
    report = tp.gradcheck(f, x)
    assert report, report
    assert report.rows[0].numeric == pytest.approx(slope, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(
    "f",
    [tp.relu, abs, lambda x: tp.maximum(x, -x), lambda x: tp.where(x >= 0, 1.0, 0.0) + x],
    ids=["relu", "abs", "tie", "jump"],
)
def test_no_derivative_is_a_kink(f):
    report = tp.gradcheck(f, 0.0)
    assert report.verdict == "kink"
    assert not report
    assert "convention" in str(report)


def test_outside_the_domain_names_the_op():
    report = tp.gradcheck(tp.log, -1.0)
    assert report.verdict == "undefined"
    assert "log(x = -1.0)" in str(report)


@pytest.mark.parametrize(("f", "x"), [(tp.sqrt, 0.0), (tp.exp, 800.0), (lambda b: (-2.0) ** b, 3.0)])
def test_edges_of_the_domain_are_undefined(f, x):
    assert tp.gradcheck(f, x).verdict == "undefined"


def test_a_slope_below_rounding_is_unsure():
    assert tp.gradcheck(tp.tanh, 25.0).verdict == "unsure"


def test_a_faint_term_is_checked_beside_a_large_one():
    def f(x):
        return 1e9 * tp.exp(x[0]) + 1e-9 * tp.sin(x[1])

    assert tp.gradcheck(f, [1.0, 1.0])
    assert tp.gradcheck(f, [1.0, 1.0], [1e9 * math.e, 1.000001e-9 * math.cos(1)]).verdict == "fail"


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: tp.tanh(x) - x, 1e-5, -(math.tanh(1e-5) ** 2)),
        (lambda x: tp.log(tp.exp(x * x)), 2e-6, 4e-6),
        (lambda x: tp.cos(x * x), 1e-8, -2e-24),
    ],
)
def test_a_nearby_extremum_is_no_excuse_for_a_blurred_slope(f, x, slope):
    assert not tp.gradcheck(f, x, slope * (1 + 1e-6))


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: tp.cos(tp.exp(tp.exp(x))), -43.4),
        (lambda x: tp.sigmoid(tp.log(x * x)), 2e8),
        (lambda x: tp.sin(tp.exp(x)), 77.0),
    ],
)
def test_a_right_op_is_not_accused_where_floats_cannot_show_its_slope(f, x):
    assert tp.gradcheck(f, x).verdict != "fail"


def test_each_input_has_a_verdict_and_the_worst_is_overall():
    report = tp.gradcheck(lambda x: x[0] * 2 + abs(x[1]) + x[2], [1.0, 0.0, 1.0], [2.0, 0.0, 1.5])
    assert [row.verdict for row in report.rows] == ["pass", "kink", "fail"]
    assert report.verdict == "fail"


@pytest.mark.parametrize("claim", [math.nan, math.inf, 0.0])
def test_a_claim_that_is_no_slope_fails(claim):
    assert tp.gradcheck(tp.sin, 1.0, claim).verdict == "fail"
    assert tp.gradcheck(math.sin, 1.0, claim).verdict == "fail"


def test_a_claim_may_be_rounded_to_eight_digits():
    assert tp.gradcheck(tp.sin, 1.0, 0.54030231)


def test_a_numpy_function():
    matrix = np.array([[2.0, 1.0], [1.0, 3.0]])

    def f(x):
        return x @ np.linalg.solve(matrix, x)

    report = tp.gradcheck(f, np.array([1.0, -2.0]), lambda x: 2 * np.linalg.solve(matrix, x))
    assert report
    assert report.rows[0].backprop is None
    assert tp.gradcheck(f, np.array([1.0, -2.0]), lambda x: 2 * matrix @ x).verdict == "fail"


def test_a_primitive_with_cancellation_inside_is_not_accused():
    noisy = tp.primitive("noisy", lambda x: (1 - math.cos(x)) / x**2, lambda x: -x / 12 + x**3 / 180)
    assert tp.gradcheck(noisy, 0.01).verdict != "fail"


def test_second_derivatives():
    def f(p):
        return p["a"] ** 3 * tp.sin(p["b"])

    mixed = 12 * math.cos(1.0)
    hessian = {"b": {"a": mixed, "b": -8 * math.sin(1.0)}, "a": {"a": 12 * math.sin(1.0), "b": mixed}}
    report = tp.gradcheck(f, {"a": 2.0, "b": 1.0}, hessian, order=2)
    assert report
    assert [row.name for row in report.rows] == ["a", "b", "a, a", "a, b", "b, a", "b, b"]

    hessian["a"]["b"] *= 1.001
    report = tp.gradcheck(f, {"a": 2.0, "b": 1.0}, hessian, order=2)
    assert [row.name for row in report.rows if row.verdict != "pass"] == ["a, b"]


def test_second_derivatives_of_a_line_are_zero():
    assert tp.gradcheck(lambda x: 2 * x[0] - x[1], [1.0, 2.0], [[0, 0], [0, 0]], order=2)


def test_a_rule_that_is_right_to_first_order_only():
    cube = tp.primitive("cube", lambda x: x**3, lambda x: 3 * x * getattr(x, "data", x))
    assert tp.gradcheck(cube, 2.0)
    assert tp.gradcheck(cube, 2.0, order=2).verdict == "fail"


@pytest.mark.parametrize("order", [1, 2])
def test_a_domain_error_is_reported_in_its_own_words(order):
    report = tp.gradcheck(tp.grad(tp.log), -1.0, 1.0, order=order)
    assert report.verdict == "undefined"
    assert "log(" in str(report)


def test_a_function_of_floats_with_a_constant_branch():
    def f(x):
        return 0.0 if x == 0 else (1 - math.cos(x)) / x

    assert not tp.gradcheck(f, 0.0, 0.0)
    assert tp.gradcheck(f, 0.0, 0.5).verdict != "fail"


COARSE_SQUARES = {
    "float32": lambda x: float(np.float32(x) ** 2),
    "float32 result": lambda x: np.float32(x * x),
    "float32 input": lambda x: float(np.float32(x)) ** 2,
    "float32 part": lambda x: float(np.float32(x) ** 2) / 2 + x * x / 2,
    "float16": lambda x: float(np.float16(x) ** 2),
    "rounded": lambda x: round(x * x, 4),
    "rounded part": lambda x: round(x * x / 2, 5) + x * x / 2,
}


@pytest.mark.parametrize("x", [0.7, -3.0, 25.3])
@pytest.mark.parametrize("name", COARSE_SQUARES)
def test_a_function_of_low_resolution(name, x):
    f = COARSE_SQUARES[name]
    assert tp.gradcheck(f, x, 2 * x).verdict in ("pass", "unsure")
    assert tp.gradcheck(f, x, 2 * x, tolerance=0.1)
    for wrong in (0.0, x):
        report = tp.gradcheck(f, x, wrong)
        assert report.verdict == "fail"
        assert "resolution" in str(report)


def test_float32_is_named():
    assert "f has float32's resolution" in str(tp.gradcheck(COARSE_SQUARES["float32"], 0.7, 0.0))


@pytest.mark.parametrize(
    ("f", "slope"), [(lambda x: np.tanh(np.float32(x)), 4 * math.exp(-20)), (lambda x: round(x / 30), 1 / 30)]
)
def test_a_long_stair_decides_nothing(f, slope):
    assert tp.gradcheck(f, 10.0, 0.0).verdict == tp.gradcheck(f, 10.0, slope).verdict == "unsure"


def test_float32_inside_a_graph():
    square = COARSE_SQUARES["float32"]
    assert tp.gradcheck(tp.primitive("square", square, lambda x: 2 * x), 0.7).verdict != "fail"
    assert tp.gradcheck(tp.primitive("square", square, lambda x: 0.0), 0.7).culprit.op == "square"
    assert tp.gradcheck(lambda x: x + square(x.data), 0.7).culprit.kind == "cut"


@pytest.mark.parametrize("f_type", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(3))
def test_a_right_float32_gradient_of_a_layer_is_not_accused(seed, f_type):
    source = np.random.default_rng(seed)
    X, y, w = (source.normal(size=size).astype(np.float32) for size in [(30, 6), 30, 6])

    def cost(w):
        return np.mean((np.maximum(X @ w.astype(f_type), 0) - y) ** 2)

    gradient = 2 * ((X @ w - y) * (X @ w > 0)) @ X / 30
    assert gradient.dtype == np.float32
    assert tp.gradcheck(cost, w, gradient).verdict != "fail"
    assert tp.gradcheck(cost, w, gradient * 1.1).verdict == "fail"


@pytest.mark.parametrize("distance", [1e-4, 1e-3, 1e-2])
def test_a_kink_close_by_does_not_convict_a_float32_gradient(distance):
    def f(x):
        x = np.float32(x)
        return 5 + x * x + np.float32(0.01) * np.maximum(x - np.float32(0.7 + distance), 0)

    assert tp.gradcheck(f, 0.7, 1.4).verdict != "fail"


@pytest.mark.parametrize("place", [1.5, math.nextafter(1.5, 2)])
def test_the_search_for_a_jump_ends_among_neighbouring_floats(place):
    calls = itertools.count()

    def curve(x):
        assert next(calls) < 10_000
        return Sample(float(x > place), 0.0)

    assert _find_jump(curve, place, place + 1e-9)[0] == pytest.approx(place, abs=1e-14)
