import gc
import math
import multiprocessing
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import DERIVATIVES, TABLE_OPS, agree, function_named, graphs, table_case

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value
from tinygrad_perceptron.compiler import jit as jit_module


@pytest.fixture
def no_eager_rerun(monkeypatch):
    monkeypatch.delattr(jit_module._Version, "_run_eagerly")


@pytest.mark.parametrize("op", TABLE_OPS)
def test_values_and_slopes_match_mpmath(op):
    for row in DERIVATIVES:
        if row["op"] == op:
            f, point, expected = table_case(row)
            value, slopes = tp.jit(tp.value_and_grad(f))(point)
            assert agree([value, *slopes], expected), row


def unary_or_binary(name):
    op, binary = function_named(name), any(row["y"] for row in DERIVATIVES if row["op"] == name)
    return lambda m, a, b: op(a, b) if binary else op(a)


ANY_STEPS = [
    *[unary_or_binary(name) for name in TABLE_OPS if name != "binary_cross_entropy"],
    lambda m, a, b: m.where((a > 0) & (b <= 1) | (a == b), a, b * (a != 2)),
    lambda m, a, b: a**2 - b**-1,
    lambda m, a, b: a**0.5 * b.detach(),
]
ANY_POINTS = st.lists(
    st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.0, 800.0, -800.0, math.inf, -math.inf, math.nan])
    | st.floats(-3, 3),
    min_size=3,
    max_size=3,
)


@settings(max_examples=150)
@given(graphs(ANY_STEPS, max_steps=6), st.lists(ANY_POINTS, min_size=4, max_size=4))
def test_compiled_and_eager_agree_on_random_graphs(graph, points):
    def f(xs):
        return graph(tp, xs)

    forward, both = tp.jit(f), tp.jit(tp.value_and_grad(f))
    for point in points:
        assert agree([forward(point)], [f(map(Value, point)).data])
        try:
            value, slopes = tp.value_and_grad(f)(point)
        except tp.DomainError:
            with pytest.raises(tp.DomainError):
                both(point)
        else:
            assert agree([both(point)[0], *both(point)[1]], [value, *slopes], rel=1e-9, tiny=1e-9)


@pytest.mark.parametrize("n", [0.5, 1, 1.5, 3, 7, -1, -2, -0.5, -2.5, 17, 0.7])
def test_constant_powers_follow_ieee_754(n):
    xs = np.array([0.0, -0.0, 1.7, -1.7, 1e200, -1e200, 1e-200, math.inf, -math.inf, math.nan])
    assert agree(tp.jit(lambda x: x**n)(xs), [(Value(x) ** n).data for x in xs])


@pytest.mark.usefixtures("no_eager_rerun")
def test_long_programs_are_cut_into_parts():
    x = np.linspace(0.1, 2, 1500)
    value, slopes = tp.jit(tp.value_and_grad(lambda x: tp.dot(x, x[::-1]) * tp.total(np.sin(x))))(x)
    a, b = x @ x[::-1], np.sin(x).sum()
    assert agree([value, *slopes], [a * b, *(2 * x[::-1] * b + a * np.cos(x))], rel=1e-12)


def test_a_nan_in_a_branch_not_taken_is_rerun_only_once(request):
    slope = tp.jit(tp.grad(lambda x: tp.where(x > 0, tp.sqrt(x), 3 * x)))
    assert slope(-9.0) == 3
    request.getfixturevalue("no_eager_rerun")
    assert (slope(-4.0), slope(4.0)) == (3, 0.25)


def test_numbers_are_traced_and_other_arguments_are_constants():
    traces = []

    @tp.jit
    def f(x, scale, steps, mode):
        traces.append(mode)
        return {"y": x * scale * (steps if mode else 1), "mode": mode}

    assert [f(1, 2.0, 3, "on")["y"], f(2.0, 5.0, 3, "on")["y"], len(traces)] == [6, 30, 1]
    assert [f(1, 2.0, 4, "on")["y"], f(1, 2.0, 4, None), len(traces)] == [8, {"y": 2, "mode": None}, 2]
    pick = tp.jit(lambda x, index: x[index])
    assert [pick(np.arange(3.0), np.array(index)).tolist() for index in ([2, 0], [1, 1])] == [[2, 0], [1, 1]]


def test_the_cache_is_bounded():
    f = tp.jit(lambda x, n: sum(x for _ in range(n)))
    with pytest.warns(RuntimeWarning, match="argument 1 keeps changing") as warned:
        assert [f(1.0, n) for n in range(1, 41)] == list(range(1, 41))
    assert [warning.filename for warning in warned] == [__file__]
    assert len(f._versions) == 32


@pytest.mark.parametrize(
    "x",
    [
        np.arange(6.0)[::2],
        np.arange(4.0, -1, -2)[::-1],
        np.array([0, 2, 4], np.float16),
        np.array([0, 2, 4], ">f8"),
        np.array([0, 2, 4], np.uint8),
        np.array([0, 2, 4], object),
        np.asfortranarray([[0.0, 2], [4, 0]]),
        np.array([0.0, 2, 4, 0, 0]),
    ],
)
def test_any_dtype_stride_or_size(x):
    f = tp.jit(lambda x: tp.dot(x.flat, range(x.size)))
    assert (f(np.zeros(3)), f(x), f(np.zeros(0))) == (0, 10, 0)


@pytest.mark.parametrize("x", ["1", None, np.array([1j]), np.array(["1"]), [1.0, object()]])
def test_other_arguments_are_refused(x):
    with pytest.raises(TypeError, match="compiled code takes"):
        tp.jit(lambda x: 1.0)(x)


def test_results_are_not_overwritten_by_the_next_call():
    f = tp.jit(lambda x: 2 * x)
    assert [result.tolist() for result in (f(np.ones(1)), f(np.zeros(1)))] == [[2], [0]]


def test_given_values_it_runs_the_function():
    square, w = tp.jit(lambda x: x * x), Value(3)
    square(w).backward()
    assert (w.grad, tp.grad(square)(2.0), tp.jit(tp.grad(square))(4.0)) == (6, 4, 8)


OUTSIDE = Value(2, "w")


@pytest.mark.parametrize(
    ("f", "way_out"),
    [
        (lambda x: 1 if x > 0 else 2, "where"),
        (lambda x: max(x, 0), "maximum"),
        (lambda x: x.data, "detach"),
        (lambda x: math.exp(x), "functions"),
        (lambda x: x if OUTSIDE > 0 else -x, "where"),
        (lambda x: {1.0: 5.0}.get(x, 0.0), "take"),
        (lambda x: [1.0, 2.0][x], "take"),
    ],
)
def test_a_trace_error_gives_the_line_and_the_way_out(f, way_out):
    with pytest.raises(tp.TraceError, match=way_out) as caught:
        tp.jit(f)(1.0)
    assert f'test_jit.py", line {f.__code__.co_firstlineno}' in str(caught.value)


def test_a_value_made_inside_is_a_constant():
    assert tp.jit(lambda x: (Value(2) + 1) * x)(2.0) == 6


def test_a_trace_past_the_limit_points_to_compile_cost():
    with pytest.raises(tp.TraceError, match="compile_cost"):
        tp.jit(tp.total)(np.zeros(300_001))


def test_threads_do_not_share_buffers():
    f = tp.jit(lambda x: np.sin(x) + x[::-1])
    xs = [np.random.default_rng(seed).normal(size=200) for seed in range(400)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(f, xs)), [np.sin(x) + x[::-1] for x in xs], atol=1e-14)


def test_code_is_freed_when_dropped():
    f = tp.jit(tp.exp)
    f(1.0)
    code = weakref.ref(next(iter(f._code.values()))._code[0][0].keep_alive)
    del f
    gc.collect()
    assert code() is None


@tp.jit
def cube(x):
    return x**3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", multiprocessing.get_all_start_methods()[:2])
def test_other_processes(start):
    assert pickle.loads(pickle.dumps(cube))(2.0) == 8
    with multiprocessing.get_context(start).Pool(1) as pool:
        assert pool.map_async(cube, [1.0, 3.0]).get(timeout=60) == [1, 27]


def test_a_comparison_among_the_results_survives_an_eager_rerun():
    slope = tp.grad(lambda x: tp.where(x > 0, tp.sqrt(x), 3 * x))
    assert tp.jit(lambda x: (x > 0, 7, 2 * x, slope(x)))(-9.0) == (0, 7, -18, 3)


def test_results_count_towards_the_size_limit():
    def rosenbrock(x):
        return tp.total(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    for f, n in (
        (tp.jacobian(lambda x: x * x), 3000),
        (tp.hessian(rosenbrock), 1000),
        (lambda x: [x] * 400, 1000),
    ):
        with pytest.raises(tp.TraceError, match="too large"):
            tp.jit(f)(np.ones(n))
    np.testing.assert_array_equal(tp.jit(tp.jacobian(lambda x: x * x))(np.ones(300)), 2 * np.eye(300))
