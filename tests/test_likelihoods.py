"""Whole fits, with standard errors, against statsmodels on the public data that it ships."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import least_squares, minimize

import tinygrad_perceptron as tp


def standard_errors(information):
    return np.sqrt(np.diag(np.linalg.inv(information)))


def test_negative_binomial_on_the_rand_health_data():
    data = sm.datasets.randhie.load_pandas()
    X, y = sm.add_constant(data.exog), data.endog

    def loss(p, x, y):
        mean, size = tp.exp(x @ p[:-1]), 1 / p[-1]
        ways = tp.lgamma(y + size) - tp.lgamma(size) - tp.lgamma(y + 1)
        return size * tp.log1p(mean / size) + y * tp.log1p(size / mean) - ways

    cost = tp.compile_cost(loss, X, y)
    start, method = [*[0.0] * X.shape[1], 3.0], tp.inside_domain("trust-exact")
    found = minimize(cost, start, jac=True, hess=cost.hessian, method=method, tol=1e-9)
    expected = sm.NegativeBinomial(y, X).fit(method="newton", disp=False)
    np.testing.assert_allclose(found.x, expected.params, rtol=1e-5)
    np.testing.assert_allclose(standard_errors(len(y) * cost.hessian(found.x)), expected.bse, rtol=1e-5)
    assert -len(y) * found.fun == pytest.approx(expected.llf, rel=1e-10)


def test_probit_on_the_grades_data():
    data = sm.datasets.spector.load_pandas()
    X, y = sm.add_constant(data.exog), data.endog
    cost = tp.compile_cost(lambda p, x, y: -tp.log_normal_cdf((2 * y - 1) * (x @ p)), X, y)
    found = minimize(cost, np.zeros(4), jac=True, hess=cost.hessian, method="trust-exact", tol=1e-10)
    expected = sm.Probit(y, X).fit(disp=False)
    np.testing.assert_allclose(found.x, expected.params, rtol=1e-6)
    np.testing.assert_allclose(standard_errors(len(y) * cost.hessian(found.x)), expected.bse, rtol=1e-6)


def test_a_local_level_model_of_the_nile():
    flow = sm.datasets.nile.load_pandas().data["volume"].to_numpy(float) / 100

    def cost(p, flow):
        def step(state, y):
            level, spread = state
            error, variance = y - level, spread + p[0]
            after = level + spread / variance * error, spread * p[0] / variance + p[1]
            return after, (tp.log(math.tau * variance) + error**2 / variance) / 2

        return tp.total(tp.scan(step, (flow[0], p[0] + p[1]), flow[1:])[1])

    method = tp.inside_domain("BFGS")
    found = minimize(tp.jit(tp.value_and_grad(cost)), [1, 1], (flow,), method, jac=True, tol=1e-8)
    model = sm.tsa.UnobservedComponents(flow, "local level", use_exact_diffuse=True)
    expected = model.fit(disp=False, cov_type="approx", pgtol=1e-10, factr=1e3)
    np.testing.assert_allclose(found.x, expected.params, rtol=1e-3)
    np.testing.assert_allclose(
        standard_errors(tp.jit(tp.hessian(cost))(found.x, flow)), expected.bse, rtol=2e-3
    )


def test_least_squares_takes_values_and_jacobian():
    t = np.linspace(0, 4, 50)
    cost = tp.compile_cost(lambda p, t, y: p[0] * tp.exp(-p[1] * t) - y, t, 3 * np.exp(-0.7 * t))
    np.testing.assert_allclose(least_squares(cost.values, [1, 1], cost.jacobian).x, [3, 0.7], rtol=1e-7)


@pytest.mark.parametrize("method", [None, "L-BFGS-B", "CG", "TNC", "SLSQP", "trust-ncg"])
def test_a_search_that_steps_outside_the_domain_comes_back(method):
    data = np.random.default_rng(0).normal(0.3, 0.05, 500)
    cost = tp.compile_cost(lambda p, x: tp.log(p[1]) + (x - p[0]) ** 2 / p[1], data)
    hess = cost.hessian if method == "trust-ncg" else None
    with pytest.raises(tp.DomainError, match="inside_domain"):
        minimize(cost, [0.3, 0.1], jac=True, hess=hess, method=method)
    found = minimize(cost, [0.3, 0.1], jac=True, hess=hess, method=tp.inside_domain(method))
    assert (found.fun, found.jac.tolist()) == (cost(found.x)[0], cost(found.x)[1].tolist())
    if method != "SLSQP" or found.success:
        np.testing.assert_allclose(found.x, [data.mean(), data.var()], rtol=1e-3)
    with pytest.raises(tp.DomainError, match=r"log\(-1.0\)"):
        minimize(cost, [0.3, -1], jac=True, hess=hess, method=tp.inside_domain(method))
