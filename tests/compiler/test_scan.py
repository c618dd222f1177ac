"""scan against the same loop written out in plain Python, which the other tests hold to mpmath."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import SMOOTH_STEPS

import tinygrad_perceptron as tp
from tinygrad_perceptron.autodiff.forms import flatten
from tinygrad_perceptron.compiler import native

DATA = np.random.default_rng(0).normal(size=12)


def plain_scan(step, state, xs):
    ys = []
    for x in [dict(zip(xs, row)) for row in zip(*xs.values())] if isinstance(xs, dict) else xs:
        state, y = step(state, x)
        ys.append(y)
    return state, ys


def garch(scan, p, data):
    def step(state, x):
        variance, cost = state
        return (
            p[0] + p[1] * (x - p[3]) ** 2 + p[2] * variance,
            cost + tp.log(variance) + (x - p[3]) ** 2 / variance,
        ), None

    return scan(step, (p[0] / (1 - p[1]), 0), data)[0][1]


def summed_ys(scan, p, data):
    return tp.mean(scan(lambda s, x: (tp.tanh(p[0] * s + x), s * s * p[1]), p[2], data)[1])


def some_ys(scan, p, data):
    last, ys = scan(
        lambda s, x: ({"a": s["b"], "b": s["a"] * p[0] + x}, [s["a"], p[1]]), {"a": p[2], "b": 1}, data
    )
    return ys[3][0] * ys[-1][1] + sum(y[0] ** 2 for y in ys[::5]) + last["a"]


def chained(scan, p, data):
    _, path = scan(lambda s, t: (s * p[0] + tp.sin(t * p[1]), s), 1.0, range(len(data)))
    xs = {"model": path, "again": path, "seen": data}
    return scan(lambda c, x: (c * p[2] + (x["model"] - x["seen"]) * x["again"], None), 0, xs)[0]


def computed_xs(scan, p, data):
    xs = [(x * p[0], p[i % 4], 2.0) for i, x in enumerate(data)]
    return scan(lambda s, x: (tp.sin(s + x[0]) * x[1] + x[2], None), 0.5, xs)[0]


def nested(scan, p, data):
    def outer(state, x):
        state, ys = scan(lambda s, k: (s + 0.1 * tp.cos(s * p[0] + x * k), s * p[1]), state, range(3))
        return state, tp.total(ys) * state

    return tp.total(scan(outer, p[2], data)[1])


def nested_over_outer_ys(scan, p, data):
    _, weights = scan(lambda s, _: (s * p[0], s), p[1], range(4))
    return scan(
        lambda s, x: (scan(lambda a, w: (tp.tanh(a + w * x), None), s, weights)[0], None), p[2], data
    )[0]


def with_grad_inside(scan, p, data):
    def step(state, x):
        q, v = state
        v = v - 0.1 * tp.grad(lambda q: p[0] * q**4 + p[1] * tp.cos(q))(q) + 0.01 * x
        return (q + 0.1 * v, v), None

    return scan(step, (p[2], p[3]), data)[0][0]


def with_lookups(scan, p, data):
    def step(s, t):
        return s * tp.take(list(p), t % 4) + tp.take([1.0, -2.0, 0.5], t % 3) * tp.take(
            [s, p[0]], t % 2
        ), None

    return scan(step, data[0], range(7))[0]


def masked(scan, p, data):
    return scan(lambda s, x: (s * p[0] + tp.where(x > 0, tp.sqrt(x * p[1]), p[2]), None), 0, data)[0]


def wide(scan, p, data):
    W = np.array([[p[(i + j) % 4] * math.sin(i * j + 1) for i in range(30)] for j in range(30)])
    return tp.total(scan(lambda h, x: (np.tanh(W @ h * 0.3 + x), None), np.zeros(30), data[:3])[0])


def nested_in_wide(scan, p, data):
    W = np.array([[p[(i + j) % 4] * math.sin(i * j + 1) for i in range(30)] for j in range(30)])

    def step(h, x):
        gain = scan(lambda s, _: (tp.sin(s * h[1]) + h[0], None), x, range(2))[0]
        return np.tanh(W @ h * 0.3 + gain), None

    return tp.total(scan(step, np.full(30, 0.1), data[:3])[0])


def reduced(scan, p, data):
    ys = scan(lambda s, x: (s * p[0] + x, s * p[1]), p[2], data)[1]
    smoothed = scan(lambda s, t: (s + tp.take(ys, t) * p[3], None), 0, range(3))[0]
    return (
        tp.total(ys[2:]) * np.mean(ys[::-2])
        + np.sum(ys)
        + np.maximum(ys, 0).max()
        + tp.total(ys[3:3])
        + smoothed
    )


LOOPS = [
    reduced, garch, summed_ys, some_ys, chained, computed_xs, nested, nested_over_outer_ys, with_grad_inside,
    with_lookups, masked,
]  # fmt: skip


def point(size):
    return np.array([0.3, 0.2, 0.6, 0.1, *[0.5] * (size - 4)])


def assert_close(got, expected):
    np.testing.assert_allclose(flatten(got), flatten(expected), rtol=1e-10, atol=1e-12)


# Few inputs go forward through a loop, and more go backward.
@pytest.mark.parametrize("size", [4, 9])
@pytest.mark.parametrize("f", LOOPS)
def test_jit_to_second_order(f, size):
    for transform in tp.value_and_grad, tp.hessian:
        expected = transform(lambda p, data: f(plain_scan, p, data))(point(size), DATA)
        on_scan = transform(lambda p, data: f(tp.scan, p, data))
        assert_close(on_scan(point(size), DATA), expected)
        assert_close(tp.jit(on_scan)(point(size), DATA), expected)


@pytest.mark.parametrize("size", [4, 9])
@pytest.mark.parametrize("f", [*LOOPS, wide, nested_in_wide])
def test_each_row_has_its_own_loop(f, size):
    X = np.random.default_rng(1).normal(size=(19, 6))
    expected = tp.value_and_grad(lambda p: tp.mean([f(plain_scan, p, row) for row in X]))(point(size))
    assert_close(tp.compile_cost(lambda p, x: f(tp.scan, p, x), X)(point(size)), expected)


@pytest.mark.parametrize("f", [nested, chained, wide, reduced])
def test_outside_values_and_fixed_data(f):
    p = [tp.Value(x) for x in point(4)]
    result = tp.jit(lambda scale: scale * f(tp.scan, p, DATA))(2.0)
    result.backward()
    expected = tp.value_and_grad(lambda p: 2 * f(plain_scan, p, DATA))(point(4))
    assert_close([result.data, [w.grad for w in p]], expected)


def test_a_compiled_result_has_second_derivatives():
    def slope(scan, compile):
        return tp.hessian(lambda p: compile(lambda data: chained(scan, p, data))(DATA))(point(4).tolist())

    assert_close(slope(tp.scan, tp.jit), slope(plain_scan, lambda f: f))


@pytest.mark.parametrize("f", [garch, summed_ys, some_ys, chained, with_grad_inside, masked])
def test_a_long_loop_runs_in_blocks(f):
    data = np.random.default_rng(3).normal(size=139)
    for transform in tp.value_and_grad, tp.hessian:
        expected = transform(lambda p: f(plain_scan, p, data))(point(4))
        assert_close(tp.jit(transform(lambda p, data: f(tp.scan, p, data)))(point(4), data), expected)


def test_a_loop_that_all_rows_share():
    def loss(scan):
        def f(p, x):
            last, ys = scan(lambda s, _: (tp.sin(s) + p[0], s * p[1]), p[2], range(5))
            return last * x + scan(lambda s, y: (s * x + y, None), p[3], ys)[0]

        return f

    for size in 4, 9:
        expected = tp.compile_cost(loss(plain_scan), DATA)
        cost = tp.compile_cost(loss(tp.scan), DATA)
        assert_close(cost(point(size)), expected(point(size)))
        assert_close(cost.hessian(point(size)), expected.hessian(point(size)))


def test_jacobian_of_the_ys_and_gradient_by_the_xs():
    def path(scan):
        return lambda p: scan(lambda s, x: (s * p[0] + tp.sin(x), s * x), p[1], p[2:])[1]

    for size in 5, 12:
        for f in tp.jacobian, lambda f: tp.grad(lambda p: tp.total(f(p))):
            assert_close(tp.jit(f(path(tp.scan)))(DATA[:size]), f(path(plain_scan))(DATA[:size]))
    decay = tp.jit(tp.jacobian(lambda k: tp.scan(lambda s, _: (s * k, s), 1, range(50))[1]))
    assert_close(decay(0.9), [t * 0.9 ** (t - 1) for t in range(50)])


def test_fit_trains_a_recurrent_model():
    class Recurrent(tp.Module):
        def __init__(self, scan):
            self.scan, self.w = scan, [tp.Value(x) for x in point(9)]

        def __call__(self, x):
            w = self.w
            state, _ = self.scan(
                lambda h, x: ([tp.tanh(tp.dot(w[k : k + 3], [*h, x])) for k in (0, 3)], None), [w[6], 0], x
            )
            return tp.dot(w[7:], state)

    X = np.random.default_rng(2).normal(size=(40, 5))
    for batch_size in None, 8, 1:
        models = [Recurrent(scan) for scan in (tp.scan, plain_scan)]
        for model in models:
            tp.fit(model, X, X[:, -1], epochs=3, batch_size=batch_size, seed=0)
        assert_close(*[model.predict(X) for model in models])


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from(SMOOTH_STEPS), st.integers(0, 99), st.integers(0, 99)),
        min_size=1,
        max_size=4,
    ),
    st.lists(st.integers(0, 99), min_size=4, max_size=4),
    st.sampled_from([3, 6]),
    st.sampled_from([4, 67]),
)
def test_random_steps(body, outputs, size, length):
    def f(scan, p):
        def step(state, x):
            numbers = [*state, x, p[0], p[-1], 0.5]
            for op, a, b in body:
                numbers.append(tp.tanh(op(tp, numbers[a % len(numbers)], numbers[b % len(numbers)])))
            *state, y = [numbers[-1 - i % len(numbers)] for i in outputs]
            return state, y

        state, ys = scan(step, [p[1], 0.25, p[2]], np.resize(DATA, length))
        return tp.dot(state, [1, 2, p[0]]) + tp.total(ys) * ys[1]

    for transform in tp.value_and_grad, tp.hessian:
        expected = transform(lambda p: f(plain_scan, p))(DATA[:size])
        assert_close(tp.jit(transform(lambda p: f(tp.scan, p)))(DATA[:size]), expected)


def test_the_code_does_not_grow_with_the_loop(monkeypatch):
    sizes, compile_ir = [], native.MachineCode.__init__
    monkeypatch.setattr(
        native.MachineCode, "__init__", lambda self, ir: sizes.append(ir.count("\n")) or compile_ir(self, ir)
    )
    for n in 10, 100_000:
        f = tp.jit(tp.grad(lambda p, xs: tp.total(tp.scan(lambda s, x: (s + p * x, s), 0, xs)[1])))
        assert f(2.0, np.ones(n)) == n * (n - 1) / 2
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("run", [lambda f: f, tp.jit])
def test_a_step_works_on_copies(run):
    def step(state, x):
        x *= 2
        state[0] += x[0]
        return state, None

    first, xs = np.array([0, 0]), np.full((3, 1), 0.25)
    f = run(lambda a: a * tp.scan(step, first, xs)[0][0])
    assert [f(1.0), f(1.0), first[0], xs[0, 0]] == [1.5, 1.5, 0, 0.25]


def test_indexing_an_array_with_a_step_points_to_take():
    with pytest.raises(tp.TraceError, match="take"):
        tp.jit(lambda a: tp.scan(lambda s, t: (s + DATA[t], None), a, range(3)))(1.0)


def test_eagerly_it_is_a_plain_loop():
    assert tp.scan(lambda i, _: (i + 1, "abc".index("c") * i), 0, range(3)) == (3, [0, 2, 4])
    assert tp.scan(lambda s, x: (s, None), 1.5, []) == (1.5, [])
    assert tp.jit(lambda a: tp.scan(lambda s, x: (s + x[0] * x[1], s), a, zip([1, 2], [3, 4])))(1) == (
        12,
        [1, 4],
    )


@pytest.mark.parametrize("run", [lambda f: f, tp.jit])
@pytest.mark.parametrize(
    ("step", "xs", "message"),
    [
        (
            lambda s, x: ([*s, x], None),
            [1, 2],
            "state after step 0 has 3 items where the state before it has 2",
        ),
        (lambda s, x: (s, None), [[1, 2], [3, 4], [5]], r"xs\[2\] has 1 items where xs\[0\] has 2"),
        (lambda s, x: (s, None), {"t": [1, 2], "y": [1]}, "one length.*'t': 2, 'y': 1"),
        (lambda s, x: (s, None), np.ma.masked_equal([1, 2], 2), "masked"),
    ],
)
def test_bad_input(run, step, xs, message):
    with pytest.raises(ValueError, match=message):
        run(lambda a: tp.scan(step, [a, a], xs))(1.0)


@pytest.mark.parametrize("run", [lambda f: f, tp.jit])
def test_a_pole_names_its_step(run):
    f = tp.grad(lambda a: tp.scan(lambda s, x: (s + tp.lgamma(a + x), None), 0, [3, 2, -4, 5])[0])
    with pytest.raises(tp.DomainError, match=r"step 2 of scan, lgamma\(-3.0\) is inf"):
        run(f)(1.0)


def test_a_step_that_differs_each_time_is_refused():
    def counting(a):
        count = 0

        def step(s, x):
            nonlocal count
            count += 1
            return s + count, None

        return tp.scan(step, a, range(3))

    def drawing(a):
        source = random.Random(0)
        return tp.scan(lambda s, x: (s + source.random(), None), a, range(3))

    def leaking(a):
        path = []

        def step(s, x):
            path.append(s)
            return s * a, None

        tp.scan(step, a, range(3))
        return path

    for f in counting, drawing, leaking:
        with pytest.raises(tp.TraceError, match="scan's step"):
            tp.jit(f)(1.0)


def test_limits_point_to_scan_and_bound_it():
    def long(a):
        for _ in range(1_000_000):
            a = tp.sin(a)
        return a

    with pytest.raises(tp.TraceError, match="use scan"):
        tp.jit(long)(1.0)
    with pytest.raises(tp.TraceError, match="too large"):
        tp.jit(lambda a: tp.scan(lambda s, x: (s + x, None), a, range(10**12)))(1.0)
