"""Our functions on arrays, and NumPy's on our numbers. NumPy on floats gives the expected values."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.special

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value

X = np.array([[0.3, -0.2, 0.9], [0.5, 0.1, -0.7]])

FUNCTIONS = [
    lambda x: np.maximum(x, 0),
    lambda x: np.minimum(0.2, x[0, 0]) + np.maximum(x[0], x[1]),
    lambda x: np.max(x, axis=1) - x.min(),
    lambda x: np.sum(x, axis=0) * np.mean(x) + x.mean(axis=1).sum(),
    lambda x: np.std(x) + x.std(axis=0, ddof=1) + np.var(x[0]),
    lambda x: np.maximum(X @ x.T @ X, 0.1) + np.dot(x[0], x[1]),
    lambda x: np.maximum(np.concatenate([x[0], x[1] * 2]), 0) + np.maximum(np.stack([x[0], x[1]]), 0).ravel(),
    lambda x: np.where(x > 0.2, x**2, -x) + np.clip(x, -0.25, 0.4) + np.abs(x),
    lambda x: np.where((x > 0) & (x < 0.6), x, 1.0) + np.maximum(X * x[0, 0], 0),
    lambda x: np.arcsin(x) * np.arccos(x) + np.arctan(x) + np.arctan2(x, 2) + np.hypot(3, x) + x % 0.4,
    lambda x: np.sinh(x) * np.cosh(x) + np.log2(x + 2) + np.log10(x + 2) + np.exp(x) + np.square(x) + 2**x,
    lambda x: (
        scipy.special.gammaln(x) + scipy.special.erfc(x) * scipy.special.log_ndtr(x) * scipy.special.expit(x)
    ),
    lambda x: x.max(keepdims=True)[0, 0] * x.min(axis=(0, 1)),
    lambda x: np.linalg.norm(x[0]) + np.cumsum(x[1]) + np.prod(x),
]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_numpy_on_our_numbers(f):
    def total(x):
        return np.sum(np.sin(f(x)))

    steps = 1e-6 * np.eye(6).reshape(6, 2, 3)
    slopes = [(total(X + step) - total(X - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(tp.jit(f)(X), f(X), rtol=1e-13)
    for g in (
        tp.value_and_grad(total),
        tp.jit(tp.value_and_grad(total)),
        tp.compile_cost(lambda x, _: total(x), [0]),
    ):
        value, gradient = g(X)
        assert (value, type(gradient)) == (pytest.approx(total(X), rel=1e-13), np.ndarray)
        np.testing.assert_allclose(gradient.ravel(), slopes, rtol=1e-6, atol=1e-8)


def test_our_functions_on_arrays():
    result = tp.exp(X)
    assert (type(result), result.dtype) == (np.ndarray, float)
    np.testing.assert_allclose(result, np.exp(X), rtol=1e-15)
    np.testing.assert_array_equal(tp.maximum(X, [0, 0, 1]), np.maximum(X, [0, 0, 1]))
    np.testing.assert_array_equal(tp.where(X > 0, X, 2), np.where(X > 0, X, 2))
    np.testing.assert_array_equal(tp.log(np.array([0, -1])), [-np.inf, np.nan])
    assert tp.relu(np.empty((0, 2))).shape == (0, 2)
    pd.testing.assert_series_equal(tp.relu(pd.Series({"a": -1, "b": 2})), pd.Series({"a": 0.0, "b": 2.0}))
    assert tp.relu(np.ma.masked_less([-1.0, 2.0], 0)).tolist() == [None, 2]

    w = Value(2)
    tp.total(tp.clip(w * X[0], 0, 1)).backward()
    assert w.grad == 0.3
    assert tp.jit(lambda x: tp.sigmoid(x - x))(X).tolist() == [[0.5] * 3] * 2


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.percentile(x, 50) * np.quantile(x, 0.3) + np.median(x),
        lambda x: x.sum() + x[x > 5][x[x > 5] < 9].sum() + x[0][np.where(x[1], 1, 0)].sum(),
        lambda x: (np.ma.masked_equal([1.0, 2, 3], 2) * x[0, 0]).sum() + np.longdouble(2) * x[1, 1],
    ],
)
def test_what_only_runs_eagerly(f):
    slopes = [float(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(6).reshape(6, 2, 3)]
    np.testing.assert_allclose(tp.grad(f)(X).ravel(), slopes, rtol=1e-6, atol=1e-8)


def test_ties_and_nan_follow_our_rules():
    for run in lambda f: f, tp.jit:
        assert run(tp.grad(lambda x: np.maximum(x, 0).sum()))(np.zeros(2)).tolist() == [0.5, 0.5]
    assert np.isnan(np.maximum(Value(np.nan), 0).data)


def test_an_array_of_values_updates_in_place_and_pickles():
    total = alias = Value(1) * np.ones(2)
    total += 1
    assert [v.data for v in alias] == [v.data for v in total] == [2, 2]
    leaves = tp.jit(lambda x: x)(np.array([Value(3)]))
    assert pickle.loads(pickle.dumps(leaves))[0].data == 3
