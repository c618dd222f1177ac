"""jit over Values from outside, and take."""

import math
import re

import numpy as np
import pytest

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value


def test_they_are_read_at_each_call_and_backward_reaches_them():
    w, b, traces = Value(3), Value(1), []

    @tp.jit
    def cost(x, y):
        traces.append(1)
        return (w * x + b - y) ** 2

    for w.data, expected in (3, (25, 20, 10)), (0, (1, -4, -2)):
        w.grad = b.grad = 0.0
        (result := cost(2.0, 2.0)).backward()
        assert (result.data, w.grad, b.grad) == expected
    assert len(traces) == 1


def test_results_join_the_eager_graph_and_keep_the_numbers_that_they_saw():
    w, v = Value(2), Value(5)
    f = tp.jit(lambda x: {"a": w * w * x, "b": [v * w, x + 1]})
    first, second = f(1.0), f(10.0)
    w.data = 100
    (first["a"] + second["a"] * first["b"][0]).backward()
    assert (w.grad, v.grad) == (4 + 40 * 10 + 40 * 5, 40 * 2)
    assert first["b"][1] == 2
    assert type(first["b"][1]) is float


def test_an_outside_result_passes_its_gradient_on():
    w = Value(3)
    square = w * w
    tp.jit(lambda x: square * x + w)(2.0).backward()
    assert w.grad == 13


def test_data_and_detach_stop_the_gradient_but_follow_the_value():
    w = Value(2)
    f = tp.jit(lambda x: w * w.data * w.detach() * x)
    f(1.0)
    w.data = 3
    (result := f(1.0)).backward()
    assert (result.data, w.grad) == (27, 9)


def test_a_compiled_gradient_can_be_differentiated_by_a_weight():
    w = Value(2)
    slope = tp.jit(tp.grad(lambda x: tp.sin(w * x)))(0.5)
    slope.backward()
    assert (slope.data, w.grad) == pytest.approx((2 * math.cos(1), math.cos(1) - math.sin(1)))


def test_second_derivatives_pass_through_a_compiled_result():
    def outer(a):
        return tp.jit(lambda x: a**3 * x)(2.0)

    assert tp.grad(tp.grad(outer))(2.0) == 24


def test_compiled_functions_nest():
    assert tp.jit(lambda x: tp.jit(lambda y: x * y)(3.0))(2.0) == 6


def test_an_undefined_result_names_the_op_and_leaves_the_gradients():
    w = Value(-1, "w")
    with pytest.raises(tp.DomainError, match=r"log\(w = -1.0\)"):
        tp.jit(lambda x: x * tp.log(w))(1.0).backward()
    assert w.grad == 0


def test_compile_cost_reads_outside_values():
    scale = Value(1)
    cost = tp.compile_cost(lambda p, x, _: scale * p * x, [1, 3])
    assert cost(1.0) == (2, 2)
    scale.data = 5
    assert cost(1.0) == (10, 10)


def test_assigning_to_a_weight_inside_is_refused():
    w = Value(1, "w")

    def step(x):
        w.data = 5.0
        return w * x

    with pytest.raises(tp.TraceError, match="cannot assign to w"):
        tp.jit(step)(1.0)
    assert w.data == 1


@pytest.mark.parametrize("compiled", [lambda f: f, tp.jit])
@pytest.mark.parametrize("kind", [list, np.array])
def test_take_gives_a_row_and_a_gradient_to_that_row_alone(compiled, kind):
    table = kind([[Value(10 * i + j) for j in range(2)] for i in range(3)])
    f = compiled(lambda x, i, j: tp.dot(tp.take(table, i), x) + tp.take(table[0], j) * tp.take([1, 5], j))
    (result := f([2.0, 3.0], 2, 1.0)).backward()
    assert result.data == 20 * 2 + 21 * 3 + 1 * 5
    assert [[w.grad for w in row] for row in table] == [[0, 5], [0, 0], [2, 3]]


def test_take_from_the_arguments():
    slopes = tp.jit(tp.grad(lambda v, i: tp.take(v, i) ** 2))
    assert [slopes([1.0, 2.0, 3.0], i) for i in (0, 2)] == [[2, 0, 0], [0, 0, 6]]


@pytest.mark.parametrize("index", [-1, 3, 0.5, 1e300, -math.inf, math.nan])
def test_a_bad_index_is_named(index):
    table = [Value(1), Value(2), Value(3)]
    message = "whole index from 0 to 2, but got " + re.escape(f"{index:.17g}")
    for f in (
        lambda i: tp.take(table, i),
        tp.jit(lambda i: tp.take(table, i)),
        tp.jit(lambda i: tp.take([1, 2, 3], i)),
        tp.jit(lambda i: tp.where(i > 1e308, tp.take([1, 2, 3], i), 0.0)),
    ):
        with pytest.raises(IndexError, match=message):
            f(index)
    if math.isfinite(index):
        with pytest.raises(IndexError, match=f"in row 21, .*{message}"):
            tp.compile_cost(lambda p, i, _: tp.take(p, i), [0] * 21 + [index] + [1] * 30)([1.0, 2.0, 3.0])


def test_a_ragged_table_is_refused():
    with pytest.raises(ValueError, match="row 1 of the table has 1 numbers, but row 0 has 2"):
        tp.jit(lambda i: tp.take([[1, 2], [3]], i))(0.0)


@pytest.mark.parametrize(
    "layer",
    [
        lambda W, x: [sum(w * xi for w, xi in zip(row, x)) for row in W],
        lambda W, x: [sum(xi * w for w, xi in zip(row, x)) for row in W],
        lambda W, x: W @ x,
        lambda W, x: (W * x).sum(axis=1),
    ],
)
def test_sums_of_products_compile_as_dot_does(layer):
    def graph_size(layer):
        cost = tp.compile_cost(lambda W, x, _: tp.total([tp.tanh(z) for z in layer(W, x)]), np.eye(20))
        value, slopes = cost(np.full((10, 20), 0.5))
        assert (value, slopes[3, 4]) == pytest.approx((10 * math.tanh(0.5), (1 - math.tanh(0.5) ** 2) / 20))
        return len(next(iter(cost._code.values())).trace.program.instructions)

    assert graph_size(layer) == graph_size(lambda W, x: [tp.dot(row, x) for row in W])
