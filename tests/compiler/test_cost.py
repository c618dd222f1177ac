import math
import multiprocessing
import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from hypothesis import given, settings
from reference import DERIVATIVES, MP, POINTS, SMOOTH_STEPS, TABLE_OPS, agree, graphs, table_case

import tinygrad_perceptron as tp
from tinygrad_perceptron.compiler import Versions, compile_rows, native
from tinygrad_perceptron.compiler.packing import packer

random = np.random.default_rng(0)


def neuron_loss(params, x, y):
    return (y - tp.sigmoid(tp.dot(params[:-1], x) + params[-1])) ** 2


def closed_form(params, X, y):
    s = 1 / (1 + np.exp(-(X @ params[:-1] + params[-1])))
    delta = 2 * (s - y) * s * (1 - s) / len(y)
    return [np.mean((y - s) ** 2), *(delta @ X), delta.sum()]


def neuron_problem(rows, inputs):
    random = np.random.default_rng(rows)
    return random.normal(size=inputs + 1) / 4, random.normal(size=(rows, inputs)), random.random(rows)


def flat(value_and_slopes):
    return [value_and_slopes[0], *value_and_slopes[1]]


def eager(loss, params, X, y):
    return flat(tp.value_and_grad(lambda p: tp.mean(loss(p, *row) for row in zip(X, y)))(params))


@pytest.mark.parametrize("inputs", [3, 61])
@pytest.mark.parametrize("rows", [1, 2, 7, 8, 9, 17, 127, 128, 129, 569, 60_001])
def test_any_row_count(rows, inputs):
    params, X, y = neuron_problem(rows, inputs)
    cost = tp.compile_cost(neuron_loss, X, y)
    assert agree(flat(cost(params)), closed_form(params, X, y), rel=1e-11, tiny=1e-15)
    assert flat(cost(params)) == flat(cost(params))


@pytest.mark.parametrize("op", TABLE_OPS)
def test_simd_values_and_slopes_match_mpmath(op):
    for row in DERIVATIVES:
        if row["op"] == op:
            f, point, expected = table_case(row)
            # Multiplying by a column of ones makes the operands differ by row, so they run in the lanes.
            cost = tp.compile_cost(lambda params, one, _, f=f: f([p * one for p in params]), [1.0])
            assert agree(flat(cost(point)), expected), row


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "softplus", "sin", "cos"]
)
def test_vector_maths_over_the_whole_range(name):
    sizes = np.concatenate(
        [10.0 ** random.uniform(-320, 308, 300), random.uniform(0, 750, 300), random.random(400) * 2]
    )
    edges = [0.0, 1.0, 709.78, 709.79, 745.1, 745.2, 5e-324, 1.7e308, math.inf, math.nan]
    xs = np.concatenate([sizes, edges, -sizes, np.negative(edges)])
    function = getattr(tp, name)
    rows = compile_rows(lambda _, x, y: ([function(*x)], None), [], (1, 0), Versions(1), name)
    got = rows.map(xs[:, None])[:, 0]
    assert agree(got, [getattr(tp, name)(x) for x in xs], rel=1e-15, tiny=1e-322)
    with mpmath.workdps(30):
        assert agree(got[600:1000], [float(getattr(MP, name)(x)) for x in xs[600:1000]], rel=1e-15)


@settings(max_examples=40)
@given(graphs(SMOOTH_STEPS), POINTS)
def test_any_loss_matches_the_eager_engine(graph, point):
    def loss(params, x, y):
        return graph(tp, [params[0], params[1] * x, params[2] + y])

    X, y = np.linspace(-1, 1, 11), np.linspace(2, 0, 11)
    assert agree(flat(tp.compile_cost(loss, X, y)(point)), eager(loss, point, X, y), rel=1e-10, tiny=1e-12)


def layered(params, x, y):
    weights = params[:70].reshape(10, 7).T
    hidden = [tp.tanh(tp.dot(row, x)) for row in weights]
    return (tp.dot(hidden, params[70:77]) - y) ** 2


def tied_and_decayed(params, x, y):
    rows = params[:100].reshape(10, 10)
    hidden = [tp.relu(tp.dot(x, row)) for row in rows]
    return tp.total([(tp.dot(row, hidden) - y) ** 2 for row in rows]) + 0.1 * tp.dot(params, params)


def scattered(params, x, y):
    order = np.random.default_rng(1).permutation
    features = [*x[order(10)], *np.sin(x)]
    hidden = [tp.dot(np.exp(params[order(100)[:20]]), features) for _ in range(5)]
    return tp.logsumexp(hidden) * y + tp.total(
        tp.dot(params[10 * j : 10 * j + 10], x[::-1]) ** 2 for j in range(7)
    )


def masked_nan(params, x, y):
    sums = [tp.dot(params[10 * j : 10 * j + 10], np.sqrt(x * y)) for j in range(10)]
    return tp.where(y > 0, tp.total(sums) ** 2, params[0])


@pytest.mark.parametrize("loss", [layered, tied_and_decayed, scattered, masked_nan])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_matrix_loops_match_the_eager_engine(loss):
    params, X, y = random.normal(size=100) / 3, random.random((141, 10)), random.normal(size=141)
    assert agree(flat(tp.compile_cost(loss, X, y)(params)), eager(loss, params, X, y), rel=1e-10, tiny=1e-13)


@pytest.mark.skipif(not native.host()[1].get("avx2"), reason="imitates older x86 processors")
@pytest.mark.parametrize("width", [2, 8])
def test_other_processors(monkeypatch, width):
    monkeypatch.setattr(native, "host", lambda: ("x86-64", {}))  # SSE2 only, with no fused multiply-add
    monkeypatch.setattr(native, "register_width", lambda: width)
    params, X, y = neuron_problem(37, 61)
    assert agree(flat(tp.compile_cost(neuron_loss, X, y)(params)), closed_form(params, X, y), rel=1e-11)
    packer.cache_clear()


def test_padding_never_reaches_a_result():
    assert tp.compile_cost(lambda p, x, y: p * tp.log(x) / x, [1.0, 1.0, 1.0])(2.0) == (0, 0)
    assert tp.compile_cost(lambda p, x, y: tp.sqrt(p * x), [1.0, 4.0, 9.0])(0.0) == (0, math.inf)


def test_params_keep_their_form_and_scipy_accepts_it():
    xs, ys = [-2, -1, 0, 1, 2], [-3, -1, 1, 3, 5]
    assert tp.compile_cost(lambda p, x, y: (p["w"] * x - y) ** 2, xs, ys)({"w": 0})[1] == {
        "w": pytest.approx(-8)
    }
    cost = tp.compile_cost(lambda p, x, y: (p[0] * x + p[1] - y) ** 2, xs, ys)
    assert scipy.optimize.minimize(cost, [0, 0], jac=True).x == pytest.approx([2, 1], abs=1e-5)


def test_the_data_is_copied_and_the_cost_pickles():
    params, X, y = neuron_problem(11, 3)
    expected, cost = closed_form(params, X, y), tp.compile_cost(neuron_loss, X, y)
    X[:] = 0
    assert agree(flat(pickle.loads(pickle.dumps(cost))(params)), expected, rel=1e-11)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_work_after_a_fork():
    params, X, y = neuron_problem(60_000, 61)
    cost, context = tp.compile_cost(neuron_loss, X, y), multiprocessing.get_context("fork")
    before, answers = flat(cost(params)), context.Queue()
    child = context.Process(target=lambda: answers.put(flat(cost(params))), daemon=True)
    child.start()
    assert answers.get(timeout=60) == before
    child.join()


def test_a_bad_row_raises_the_eager_error():
    X = np.ones(1000)
    X[[617, 900]] = -2
    for loss in lambda p, x, y: tp.log(p * x), lambda p, x, y: tp.grad(tp.log)(p * x):
        with pytest.raises(tp.DomainError, match=r"row 617, .*log\(-2.0\)"):
            tp.compile_cost(loss, X)(1.0)


def test_infinite_slopes_that_cancel_between_rows_raise():
    signs = np.repeat([1.0, -1.0], 50)
    with pytest.raises(tp.DomainError, match="rows"):
        tp.compile_cost(lambda p, x, y: x * tp.sqrt(p), signs)(0.0)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([], [], "X has no rows"),
        ([[1, 2], [3]], [0, 1], "row 1 has 1 numbers, but row 0 has 2"),
        ([[1, 2], [3, 4]], [0], "2 rows, but y has 1"),
        ([[1, 2], [3, math.nan]], [0, 1], "X at row 1, column 1 is missing"),
        ([[1, 2], [3, "4"]], [0, 1], "X at row 1, column 1 is '4'"),
        ([[1, 2], [3, 4j]], [0, 1], "X at row 1, column 1"),
        ([1, 2], [0, None], "y at row 1 is None"),
        ([1, math.inf], [0, 1], "row 1 is infinite"),
        (np.ma.array([1, 2], mask=[0, 1]), [0, 1], "row 1 is missing"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None])}), [0, 1], r"row 1, column 1 \('b'\)"),
        (np.array(["2020-01-01"], "datetime64[ns]"), [0], "not a number"),
        (np.zeros((1, 1, 1)), [0], "shape"),
    ],
)
def test_bad_data_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        tp.compile_cost(neuron_loss, X, y)


def test_a_nan_in_a_branch_not_taken_does_not_hide_the_bad_row():
    X = [-1.0] * 50 + [-20.0] + [1.0] * 20
    with pytest.raises(tp.DomainError, match=r"row 50, .*log"):
        tp.compile_cost(lambda p, x, y: tp.where(x > 0, tp.sqrt(p * x), 0) + tp.log(p + x + 5), X)(1.0)


@pytest.mark.parametrize("loss", [tp.cross_entropy, tp.binary_cross_entropy, tp.hinge])
def test_a_target_out_of_range_is_named(loss):
    def row_loss(p, x, y):
        return loss(y, logits=[p * x, 0.0] if loss is tp.cross_entropy else p * x)

    with pytest.raises(ValueError, match=r"row 2, .* is 2"):
        tp.compile_cost(row_loss, [1, 2, 3], [0, 1, 2])(1.0)


def weibull(p, x, y, penalty=0.0):
    shape, z = tp.exp(p["log_shape"]), tp.log(y[0]) - p["beta"] @ x
    return tp.exp(shape * z) - y[1] * (p["log_shape"] + shape * z) + penalty * p["beta"][0] ** 2


@pytest.mark.parametrize("n_rows", [1, 37, 60_000])
def test_hessian_values_and_jacobian_match_closed_forms(n_rows):
    X, t = random.normal(size=(n_rows, 2)), random.uniform(0.1, 3, n_rows)
    seen = (t < 2).astype(float)
    cost, p = tp.compile_cost(weibull, X, np.c_[t, seen]), {"beta": np.array([0.2, -0.4]), "log_shape": 0.3}
    k = math.exp(0.3)
    u = k * (np.log(t) - X @ p["beta"])
    du = np.c_[-k * X, u]  # by each parameter; its own derivative by log_shape is du again
    jacobian = (np.exp(u) - seen)[:, None] * du - np.outer(seen, [0, 0, 1])
    hessian = du.T @ (np.exp(u)[:, None] * du) / n_rows
    mixed = (np.exp(u) - seen) @ du / n_rows
    hessian[2] += mixed
    hessian[:2, 2] += mixed[:2]
    np.testing.assert_allclose(cost.values(p), np.exp(u) - seen * (0.3 + u), rtol=1e-10, atol=1e-13)
    np.testing.assert_allclose(cost.jacobian(p), jacobian, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(cost.hessian(p), hessian, rtol=1e-10)
    np.testing.assert_allclose(cost.hessian(p, 5.0), hessian + np.diag([10, 0, 0]), rtol=1e-10)


def test_extra_arguments_are_read_at_each_call_and_have_no_gradient():
    cost = tp.compile_cost(lambda p, x, power, scales: scales[1] * (p - x) ** power, [1, 3])
    assert cost(0.0, 2, np.array([0, 1.0])) == (5, -4)
    assert cost(0.0, 3, np.array([0, 2.0])) == (-28, 30)
    assert len(cost._versions) == 1
    weighted = tp.compile_cost(lambda p, x, weight=None, shift=0: weight * p * x + shift, [1])
    assert weighted(1.0, 3.0) == (3, 3)
    counting = tp.compile_cost(lambda p, x, y, n, name: sum(p * y for _ in range(n)) * len(name), [1], [2])
    assert [counting(1.0, n, "ab") for n in (1, 3)] == [(4, 4), (12, 12)]


@pytest.mark.parametrize(
    "loss", [lambda p, x: p * x, lambda p, x, y: p * x * (y is None), lambda p, x, scale=1: p * x * scale]
)
def test_without_y_the_loss_may_leave_it_out(loss):
    assert tp.compile_cost(loss, [1, 3])(2.0) == (4, 2)


def test_an_undefined_row_is_named_by_every_derivative():
    cost = tp.compile_cost(lambda p, x: tp.lgamma(p + x), [1, 2, -5, 3])
    assert cost.values(1.0)[:3].tolist() == pytest.approx([0, math.log(2), math.inf])
    for method in cost, cost.jacobian, cost.hessian:
        with pytest.raises(tp.DomainError, match=r"row 2.*lgamma\(-4.0\) is inf"):
            method(1.0)


def test_indexes_that_disagree_are_refused():
    import pandas as pd

    x = pd.Series([1.0, 2.0], index=["a", "b"])
    with pytest.raises(ValueError, match="another order"):
        tp.compile_cost(lambda p, x, y: p * x - y, x, x[::-1])
