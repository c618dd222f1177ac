"""Fit a GARCH(1, 1) model to 20,000 returns by maximum likelihood, with standard errors from the Hessian."""

import numpy as np
from scipy.optimize import minimize

import tinygrad_perceptron as tp

truth = {"base": 0.05, "shock": 0.1, "memory": 0.85}


def next_variance(params, variance, change):
    base, shock, memory = params
    return base + shock * change**2 + memory * variance


def simulate(variance, noise):
    change = variance**0.5 * noise
    return next_variance(truth.values(), variance, change), change


def minus_log_likelihood(params, returns):
    def step(variance, change):
        return next_variance(params, variance, change), (tp.log(variance) + change**2 / variance) / 2

    _, losses = tp.scan(step, 1.0, returns)
    return tp.mean(losses)


_, simulated = tp.scan(simulate, 1.0, np.random.default_rng(0).normal(size=20_000))
returns = np.array(simulated)

# The search tries some parameters that make a variance negative.
cost = tp.jit(tp.value_and_grad(minus_log_likelihood))
fit = minimize(cost, [0.5, 0.3, 0.3], args=(returns,), jac=True, method=tp.inside_domain("BFGS"))

information = len(returns) * tp.jit(tp.hessian(minus_log_likelihood))(fit.x, returns)
errors = np.sqrt(np.diag(np.linalg.inv(information)))
for (name, true), estimate, error in zip(truth.items(), fit.x, errors):
    print(f"{name:<7} {estimate:.4f} +/- {error:.4f}   (true: {true})")
