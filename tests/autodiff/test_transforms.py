import math
import pickle

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from reference import POINTS, SMOOTH_STEPS, agree, exact_derivative, graphs

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value, grad


def rosenbrock(x):
    return tp.total(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.fixture(params=[lambda f: f, tp.jit], ids=["eager", "jit"])
def run(request):
    return request.param


@pytest.mark.parametrize(
    ("f", "at", "expected"),
    [
        (lambda x: tp.cos(x * x) + x * x, 0, [0, 2, 0, -12]),
        (tp.sigmoid, 0, [1 / 4, 0, -1 / 8, 0]),
        (tp.tanh, 0, [1, 0, -2, 0]),
        (tp.softplus, 0, [1 / 2, 1 / 4, 0, -1 / 8]),
        (tp.tan, 0, [1, 0, 2, 0]),
        (lambda x: x**3, 0, [0, 0, 6, 0]),
        (lambda x: x**x, 1, [1, 2, 3, 8]),
        (lambda x: tp.where(x > 0, tp.sqrt(x), x**3), -1, [3, -6, 6, 0]),
        (tp.primitive("cube", lambda x: x**3, lambda x: 3 * x * x), 2, [12, 12, 6, 0]),
    ],
)
def test_orders_one_to_four(run, f, at, expected):
    for slope in expected:
        f = grad(f)
        assert run(f)(at) == pytest.approx(slope, abs=1e-14)


@settings(max_examples=30)
@given(graphs(SMOOTH_STEPS, max_steps=6), POINTS)
def test_hessians_match_mpmath(f, point):
    expected = [exact_derivative(f, point, i, j) for i in range(3) for j in range(3)]
    assert agree(np.ravel(tp.hessian(lambda xs: f(tp, xs))(point)), expected, rel=1e-10, tiny=1e-11)


def test_nested_derivatives_are_not_confused(run):
    assert run(grad(lambda x: x * grad(lambda y: x + y)(1.0)))(1.0) == 1
    assert run(grad(lambda x: x * grad(lambda y: x * y)(x)))(3.0) == 6
    assert run(lambda a: grad(lambda x: a * x * x)(2.0))(3.0) == 12


def test_the_result_has_the_form_of_x(run):
    g = run(grad(lambda x, scale: scale * x[0] * x[1]))
    assert (g([2, 3], 2.0), g((2, 3), 2.0), g({0: 2, 1: 3}, 2.0)) == ([6, 4], (6, 4), {0: 6, 1: 4})
    array = g(np.array([2, 3]), 2.0)
    assert (array.dtype, array.tolist()) == (np.float64, [6, 4])
    assert run(tp.value_and_grad(lambda x: 5))(1) == (5, 0)
    second = run(tp.hessian(lambda p: p["a"] ** 3 * p["b"]))({"a": 1, "b": 2})
    assert second == {"a": {"a": 12, "b": 3}, "b": {"a": 3, "b": 0}}


def test_jacobians_that_are_tall_or_wide(run):
    tall = run(tp.jacobian(lambda x: [x[0] * x[1], x[0], x[0], 7]))(np.array([2.0, 3.0]))
    assert tall.tolist() == [[3, 2], [1, 0], [1, 0], [0, 0]]
    assert run(tp.jacobian(lambda x: [x[0] * x[2], x[1]]))([2, 3, 4]) == [[4, 0, 2], [0, 1, 0]]


def test_a_tall_jacobian_visits_each_node_once():
    calls = []
    counted = tp.primitive("counted", lambda x: x, lambda x: calls.append(x) or 1.0)

    def residuals(p):
        state = p[0]
        return [state := counted(state + p[1]) for _ in range(1000)]

    assert tp.jacobian(residuals)([0, 1]) == [[1, step] for step in range(1, 1001)]
    assert len(calls) == 1000


def test_scipy_accepts_them(run):
    start = np.array([1.3, 0.7, 0.8, 1.9])
    np.testing.assert_allclose(run(tp.hessian(rosenbrock))(start), scipy.optimize.rosen_hess(start))
    derivatives = {"jac": True, "hess": run(tp.hessian(rosenbrock)), "method": "trust-exact", "tol": 1e-10}
    assert scipy.optimize.minimize(
        run(tp.value_and_grad(rosenbrock)), start, **derivatives
    ).x == pytest.approx(1)

    def residuals(p, ts):
        return [p[0] * tp.exp(p[1] * t) - 2 * tp.exp(-t) for t in ts]

    found = scipy.optimize.least_squares(
        residuals, [1, 0], run(tp.jacobian(residuals)), args=(np.arange(5.0),)
    )
    assert found.x == pytest.approx([2, -1])


def test_values_come_back_only_when_older_values_went_in():
    w = Value(3)
    slope = grad(lambda x: w * w * x)(2.0)
    assert (type(slope), slope.data, w.grad) == (Value, 9, 0)
    slope.backward()
    assert w.grad == 6
    assert type(grad(tp.sin)(w)) is Value
    assert type(grad(lambda x: x * Value(2))(1.0)) is float


def test_a_change_of_data_during_the_call_does_not_alter_the_gradient():
    w = Value(3)

    def f(x):
        y = w * x
        w.data = 10
        return y

    assert grad(f)(1.0).data == 3


def test_undefined_derivatives_raise(run):
    with pytest.raises(tp.DomainError, match=r"log\(-2.0\)"):
        run(grad(tp.log))(-2.0)
    with pytest.raises(tp.DomainError, match="log"):
        run(lambda x: tp.where(grad(tp.log)(x) > 0, 1, 2))(-2.0)
    with pytest.raises(tp.DomainError, match="exponent"):
        run(tp.jacobian(lambda x: [x[0], x[1], x[0] ** x[1]]))([-2.0, 2.0])
    assert run(grad(tp.sqrt))(0.0) == math.inf


def test_a_float_only_primitive_has_first_derivatives_and_is_named_otherwise():
    sinh = tp.primitive("sinh", math.sinh, math.cosh)
    assert grad(sinh)(0.0) == 1
    for beyond in grad(grad(sinh)), tp.jit(sinh):
        with pytest.raises(tp.TraceError, match="'sinh'"):
            beyond(0.0)


def test_bad_arguments():
    with pytest.raises(TypeError, match="use jacobian"):
        grad(lambda x: [x, x])(1.0)
    with pytest.raises(TypeError, match=r"x\[1\]"):
        grad(tp.total)([1.0, "2"])


def test_they_pickle(run):
    assert pickle.loads(pickle.dumps(run(grad(grad(tp.exp)))))(0.0) == 1
