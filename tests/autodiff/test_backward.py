import gc
import math
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from reference import POINTS, SMOOTH_STEPS, graphs

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value
from tinygrad_perceptron.autodiff.value import chain_rule


@given(graphs([*SMOOTH_STEPS, lambda m, a, b: m.relu(a) * m.dot([a, b], [b, 0])]), POINTS)
def test_the_tuned_pass_gives_what_the_plain_chain_rule_does(f, point):
    result = f(tp, [Value(x) for x in point])
    result.backward()
    for node, adjoint in chain_rule(result).items():
        assert node.grad == pytest.approx(adjoint, rel=1e-12, abs=1e-14)


def test_a_long_sum():
    x = Value(3)
    total = sum(x * 0.5 for _ in range(2000))
    total.backward()
    assert (total.data, x.grad) == (3000, 1000)


def test_shared_nodes_are_visited_once():
    x = y = Value(1)
    for _ in range(50):
        y = y + y
        y = tp.total([y, y])
    y.backward()
    assert x.grad == 2**100


def test_leaves_add_up_and_inner_nodes_are_overwritten():
    x = Value(2)
    square = x * x
    y = square * 5
    y.backward()
    y.backward()
    assert (x.grad, square.grad) == (40, 5)
    x.grad = 0
    y.backward()
    assert x.grad == 20
    (square * 3).backward()
    assert (x.grad, square.grad) == (32, 3)


@pytest.mark.parametrize("square", [lambda w: w * w, lambda w: w**2, lambda w: tp.dot([w], [w])])
def test_a_graph_is_differentiated_as_it_was_built(square):
    w = Value(3)
    y = square(w)
    w.data = 10
    y.backward()
    assert w.grad == 6


def test_detach_stops_the_gradient():
    x = Value(3)
    (x * x.detach()).backward()
    assert x.grad == 3


def test_a_million_deep_with_no_cycles():
    x = y = Value(1)
    for _ in range(1_000_000):
        y = y + 1
    y.backward()
    assert (x.grad, "1000001" in repr(y)) == (1, True)
    gc.collect()
    del y
    assert gc.collect() == 0


@pytest.mark.parametrize("step", [tp.sin, lambda y: y * 1.00001, lambda y: y + 1, lambda y: y / y])
def test_a_node_takes_at_most_200_bytes(step):
    y = Value(1)
    tracemalloc.start()
    for _ in range(10_000):
        y = step(y)
    y.backward()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used / 10_000 <= 201  # the 1 is for the test's own objects


def test_threads_share_leaves():
    w = Value(1)
    shared = w * 2

    def work(_):
        for _ in range(20):
            sum(shared * 1 for _ in range(100)).backward()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert w.grad == 4 * 20 * 200


def test_the_call_after_an_interrupt_is_right():
    interrupts = [KeyboardInterrupt]

    def slope(x):
        if interrupts:
            raise interrupts.pop()
        return 2

    x = Value(3)
    y = tp.primitive("double", lambda x: 2 * x, slope)(x * x) + x
    with pytest.raises(KeyboardInterrupt):
        y.backward()
    assert (x.grad, y.grad) == (0, 0)
    y.backward()
    assert x.grad == 13


@pytest.mark.parametrize(
    ("f", "at", "message"),
    [
        (lambda x: tp.log(x) * 2 + 1, -2, r"log\(x = -2.0\) is undefined"),
        (lambda x: tp.log(1 + tp.exp(x)), 800, r"exp\(x = 800.0\) overflows"),
        (lambda x: (1 / x).named("q") + 1, 0, r"q = div\(1.0, x = 0.0\) is inf"),
        (lambda x: tp.exp(x) - tp.exp(x), 800, "exp"),
        (lambda x: tp.where(x < 0, tp.sqrt(x), tp.log(x)), -1, "sqrt"),
        (lambda x: tp.where(x > 0, tp.sqrt(x), tp.log(x)), -1, "log"),
        (lambda x: x * 2, math.nan, "leaf x = nan"),
        (lambda x: x + math.inf, 1, "constant"),
        (lambda x: (-3) ** x, 2, "plain number as the exponent"),
        (lambda x: tp.sqrt(x) - tp.sqrt(2 * x), 0, "infinite at sqrt"),
    ],
)
def test_a_domain_error_names_where_it_began_and_leaves_grad_alone(f, at, message):
    x = Value(at, "x")
    y = f(x)
    x.grad = y.grad = 7.0
    with pytest.raises(tp.DomainError, match=message):
        y.backward()
    assert (x.grad, y.grad) == (7, 7)
