"""Where 0 meets an infinite slope, each engine gives the true derivative or raises."""

import contextlib
import math
import operator
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import backprop

import tinygrad_perceptron as tp
from tinygrad_perceptron.compiler import retry


def in_a_scan(f):
    return tp.jit(tp.grad(lambda v: tp.scan(lambda s, x: (s + f([a * x for a in v]), None), 0, [1])[0]))


def by_outside_values(f):
    def gradient(point):
        return backprop(lambda v: tp.jit(lambda one: one * f(v))(1.0), point)[1:]

    return gradient


GRADIENTS = {
    "backward": lambda f: lambda point: backprop(f, point)[1:],
    "grad": tp.grad,
    "jacobian": lambda f: lambda point: tp.jacobian(lambda v: [f(v), v[0]])(point)[0],
    "jit": lambda f: tp.jit(tp.grad(f)),
    "scan": in_a_scan,
    "outside": by_outside_values,
    "cost": lambda f: lambda point: tp.compile_cost(lambda v, x: f([a * x for a in v]), [1] * 3)(point)[1],
    "rows": lambda f: (
        lambda point: tp.compile_cost(lambda v, x: x * f(v), [1] * 3).jacobian(point)[2].tolist()
    ),
}


@pytest.mark.parametrize("engine", GRADIENTS)
@pytest.mark.parametrize(
    ("f", "point"),
    [
        (lambda v: tp.cos(tp.sqrt(v[0])), [0.0]),
        (lambda v: tp.sqrt(v[0]) ** 2, [0.0]),
        (lambda v: tp.sqrt(1 - v[0]) * tp.sqrt(1 - v[0]), [1.0]),
        (lambda v: tp.exp(tp.log(v[0])), [0.0]),
        (lambda v: (v[0] ** 3) ** (1 / 3), [0.0]),
        (lambda v: tp.cos(tp.sqrt(v[0] - v[1])), [2.0, 2.0]),
        (lambda v: tp.acos(v[0]) ** 2 + v[1], [1.0, 0.0]),
        (lambda v: tp.atan(1 / v[0]), [0.0]),
        (lambda v: tp.cos(tp.acos(v[0])), [-1.0]),
        (lambda v: 1 / (1 + 1e-6 / v[0]), [0.0]),
        (lambda v: tp.exp(-((tp.sqrt(v[0]) / 1e-6) ** 2)), [0.0]),
        (lambda v: tp.cos(tp.sqrt(v[0])) + 1000 * tp.sqrt(v[0]) ** 3, [0.0]),
        (lambda v: tp.relu(tp.cos(tp.sqrt(v[0]))), [0.0]),
    ],
)
def test_a_zero_that_would_be_wrong_is_an_error(engine, f, point):
    with pytest.raises(tp.DomainError, match="multiplies it by 0"):
        GRADIENTS[engine](f)(point)


@pytest.mark.parametrize("engine", GRADIENTS)
@pytest.mark.parametrize(
    ("f", "point", "expected"),
    [
        (lambda v: tp.sqrt(v[0] * v[0] + v[1] * v[1]) ** 2, [0.0, 0.0], [0, 0]),
        (lambda v: tp.sqrt(v[0] * v[0] + v[1] * v[1]), [0.0, 0.0], [0, 0]),
        (lambda v: tp.where(v[0] > 0, tp.sqrt(v[0]), 3 * v[0]), [-9.0], [3]),
        (lambda v: tp.where(v[0] > 0, tp.sqrt(v[0]), 3 * v[0]), [0.0], [3]),
        (lambda v: 1 / (1 + tp.exp(-v[0])), [-800.0], [0]),
        (lambda v: v[0] * tp.sqrt(v[0]) + v[1] * tp.sqrt(-v[1]) + v[1], [0.0, 0.0], [0, 1]),
        (lambda v: tp.sqrt(tp.relu(v[0])), [0.0], [0]),
        (lambda v: v[0] ** 0.3 * v[1] ** 0.7, [0.0, 0.0], [0, 0]),
        (lambda v: (0 / v[0]) ** v[1] + v[0], [2.0, 0.5], [1, 0]),
        (lambda v: tp.exp(-1 / v[0] ** 2), [0.0], [0]),
        (lambda v: v[0] / (tp.sqrt(tp.dot(v, v)) + 2.0**-40), [0.0, 0.0], [2**40, 0]),
        (lambda v: v[0] / tp.maximum(tp.sqrt(tp.dot(v, v)), 2.0**-40), [0.0, 0.0], [2**40, 0]),
        (lambda v: tp.maximum(tp.log(v[0]), -100), [0.0], [0]),
        (lambda v: v[0] * v[0] ** 0.1, [0.0], [0]),
        (lambda v: tp.total([a * (1 - a) * tp.sqrt(a * (1 - a)) for a in v]), [0.0, 1.0], [0, 0]),
        (lambda v: tp.sqrt(v[0]) - tp.sqrt(-v[1]) + v[2], [0.0, 0.0, 0.0], [math.inf, math.inf, 1]),
    ],
)
def test_a_zero_that_is_right_stays(engine, f, point, expected):
    assert GRADIENTS[engine](f)(point) == expected


@pytest.mark.parametrize(
    "f",
    [
        lambda v: tp.sqrt(v[0] * v[0] + v[1] * v[1]) ** 2,
        lambda v: tp.hypot(*v) ** 2,
        lambda v: tp.acos(tp.cos(v[0])) ** 2,
        lambda v: tp.sqrt(v[0] ** 4),
    ],
)
def test_curvature_is_not_lost(f):
    for hessian in tp.hessian(f), tp.jit(tp.hessian(f)), tp.compile_cost(lambda v, x: x * f(v), [1]).hessian:
        with pytest.raises(tp.DomainError):
            hessian([0.0, 0.0])


def test_a_branch_that_is_not_taken_is_no_cause_for_doubt(monkeypatch):
    monkeypatch.setattr(retry, "_settles", None)
    f = tp.jit(
        tp.grad(lambda v: tp.where(v[0] > 0, tp.log(tp.sqrt(v[0] * v[1])), 3 * v[0]) + tp.sqrt(tp.relu(v[1])))
    )
    cost = tp.compile_cost(lambda p, dose: (dose / p[0]) ** p[1], [0, 2])
    assert cost([2.0, 0.5]) == (0.5, [-0.125, 0])
    assert [str(f(np.array([0.0, -4.0]))) for _ in range(3)] == ["[3. 0.]"] * 3


@pytest.mark.parametrize("batch_size", [None, 2])
def test_fit_names_the_row_and_leaves_the_model_alone(batch_size):
    class Root(tp.Module):
        def __init__(self):
            self.w = tp.Value(1)

        def __call__(self, x):
            return tp.cos(tp.sqrt(self.w - x))

    model = Root()
    with pytest.raises(tp.DomainError, match=r"row 2.*slope of sqrt"):
        tp.fit(model, [0, -1, 1, 0], [2] * 4, batch_size=batch_size)
    assert model.w.data == 1


# Random compositions at special points

STEPS = [
    *[lambda m, a, b, op=op: op(a, b) for op in (operator.add, operator.sub, operator.mul)],
    *[
        lambda m, a, b, name=name: getattr(m, name)(a)
        for name in ["sqrt", "sqrt", "exp", "log", "cos", "sin"]
    ],
    *[
        lambda m, a, b, name=name: getattr(m, name)(a)
        for name in ["tanh", "atan", "acos", "sigmoid", "log1p"]
    ],
    *[lambda m, a, b, n=n: m.power(a, n) for n in (2, 3, 1.5, 0.25, -1)],
    lambda m, a, b: m.divide(a, b),
    lambda m, a, b: 1 - a,
    lambda m, a, b: m.logsumexp([a, b]),
    lambda m, a, b: m.softmax([a, b, 0])[0],
]
OURS = SimpleNamespace(**{name: getattr(tp, name) for name in tp.__all__}, power=pow, divide=operator.truediv)


def mp_divide(a, b):
    return a / b if b else a * mpmath.inf


EXACT = SimpleNamespace(
    **{name: getattr(mpmath, name) for name in ["sqrt", "exp", "log", "cos", "sin", "tanh", "atan", "acos"]},
    log1p=lambda x: mpmath.log(1 + x),
    sigmoid=lambda x: 1 / (1 + mpmath.exp(-x)),
    power=lambda x, n: mp_divide(1, x) if n == -1 else x**n,
    divide=mp_divide,
    logsumexp=lambda xs: mpmath.log(sum(map(mpmath.exp, xs))),
    softmax=lambda xs: [mp_divide(1, 1 + sum(mpmath.exp(x - xs[0]) for x in xs[1:]))],
)


def compose(plan, library, point, is_lost=lambda x: False):
    numbers = list(point)
    for step, a, b in plan:
        numbers.append(step(library, numbers[-1 - a % len(numbers)], numbers[-1 - b % len(numbers)]))
        if is_lost(numbers[-1]):
            return [math.nan]
    return numbers


def exactly(plan, point):
    return compose(plan, EXACT, point, lambda x: isinstance(x, mpmath.mpc) or 1e200 < abs(x) < math.inf)


def one_sided(plan, point, i, order):
    """The derivative by input i, if the sides that have one agree. Otherwise None."""
    sides = []
    for sign in 1, -1:
        estimates = []
        for h in sign * mpmath.mpf(10) ** -60, sign * mpmath.mpf(10) ** -80:
            values = [
                exactly(plan, [x + k * h * (j == i) for j, x in enumerate(point)])[-1] for k in range(3)
            ]
            estimates.append(
                (values[1] - values[0]) / h if order == 1 else (values[2] - 2 * values[1] + values[0]) / h**2
            )
        if not mpmath.isnan(estimates[0]):
            sides.append(estimates[1] if abs(estimates[0] - estimates[1]) < 1e-9 else mpmath.nan)
    return float(sides[0]) if sides and abs(sides[0] - sides[-1]) < 1e-9 else None


PLANS = st.lists(
    st.tuples(st.sampled_from(STEPS), st.sampled_from([0, 0, 0, 1, 2]), st.integers(0, 3)),
    min_size=2,
    max_size=5,
)
SPECIAL_POINTS = st.lists(
    st.sampled_from([0.0, 0.0, 0.0, 1.0, 1.0, -1.0, 40.0, -300.0, 1e6]), min_size=2, max_size=2
)


@settings(max_examples=120)
@given(PLANS, st.lists(SPECIAL_POINTS, min_size=4, max_size=4))
def test_no_engine_invents_a_derivative(plan, points):
    def f(v):
        return compose(plan, OURS, v)[-1]

    def diagonal(v):
        return np.diag(tp.hessian(f)(v)).tolist()

    compiled = tp.jit(tp.hessian(f))
    engines = {1: [tp.grad(f), tp.jit(tp.grad(f))], 2: [diagonal, lambda v: np.diag(compiled(v))]}
    for point in points:
        with mpmath.workdps(450):
            exact_point = list(map(mpmath.mpf, point))
            exact, ours = exactly(plan, exact_point), compose(plan, OURS, map(tp.Value, point))
            if len(exact) != len(ours) or not all(is_faithful(a.data, b) for a, b in zip(ours, exact)):
                continue  # rounding or overflow has made it another function
            size = max([1, *[max(abs(x), 1 / abs(x)) for x in exact if x and mpmath.isfinite(x)]])
            for order in (1, 2) if size < 1e100 else (1,):  # or a slope on the way could overflow
                expected = [one_sided(plan, exact_point, i, order) for i in range(2)]
                if order == 2 and None in [one_sided(plan, exact_point, i, 1) for i in range(2)]:
                    continue
                for engine in engines[order]:
                    with contextlib.suppress(tp.DomainError):
                        for got, true in zip(engine(point), expected):
                            noise = 1e-9 + 1e-13 * float(min(size, 1e50)) ** order
                            assert true is None or got == pytest.approx(true, rel=1e-6, abs=noise), (
                                order,
                                point,
                            )


def is_faithful(ours, exact):
    if ours in (0, 1, -1) or math.isinf(ours):
        return ours == exact
    return abs(ours - exact) <= 1e-12 * abs(exact)
