"""Recurrences and likelihoods over rows, beside the fastest of several forms in JAX."""

import functools
import os
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from timing import SETTLE_SECONDS, duration, print_header, print_row, race, seconds

import tinygrad_perceptron as tp

# By default XLA compiles only small loops whole, and runs the others up to a hundred times more slowly.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
)
jax.config.update("jax_enable_x64", True)
random = np.random.default_rng(0)

# Both libraries run the same model code.
JAX = SimpleNamespace(log=jnp.log, exp=jnp.exp, sin=jnp.sin, lgamma=jax.lax.lgamma, scan=jax.lax.scan)


def garch(m, p, returns):
    mean, base, shock, memory = p

    def step(state, r):
        variance, cost = state
        square = (r - mean) ** 2
        return (base + shock * square + memory * variance, cost + m.log(variance) + square / variance), None

    return m.scan(step, (base / (1 - shock - memory), 0.0), returns)[0][1] / (2 * len(returns))


def kalman(m, p, readings):
    """A level with a damped trend, seen through noise."""
    noise, level_noise, trend_noise, damping = p

    def step(state, y):
        level, trend, a, b, c, cost = state  # a, b and c are the covariance matrix
        error, variance = y - level, a + noise
        gain, trend_gain = a / variance, b / variance
        level, trend = level + gain * error, trend + trend_gain * error
        a, b, c = a - gain * a, b - gain * b, c - trend_gain * b
        covariance = a + 2 * b + c + level_noise, damping * (b + c), damping**2 * c + trend_noise
        return (
            level + trend,
            damping * trend,
            *covariance,
            cost + m.log(variance) + error**2 / variance,
        ), None

    return m.scan(step, (0.0, 0.0, 10.0, 0.0, 1.0, 0.0), readings)[0][-1] / (2 * len(readings))


def pendulum(m, p, angles):
    """A driven pendulum by RK4, against measured angles."""
    stiffness, damping, torque = p
    h = 0.01

    def rates(angle, speed):
        return speed, torque - stiffness * m.sin(angle) - damping * speed

    def step(state, measured):
        angle, speed, cost = state
        k1 = rates(angle, speed)
        k2 = rates(angle + h / 2 * k1[0], speed + h / 2 * k1[1])
        k3 = rates(angle + h / 2 * k2[0], speed + h / 2 * k2[1])
        k4 = rates(angle + h * k3[0], speed + h * k3[1])
        moved = [x + h / 6 * (a + 2 * b + 2 * c + d) for x, a, b, c, d in zip(state, k1, k2, k3, k4)]
        return (*moved, cost + (angle - measured) ** 2), None

    return m.scan(step, (1.0, 0.0, 0.0), angles)[0][2] / len(angles)


def weibull(m, p, x, y):
    """y holds a time, and 1 if the event was seen then."""
    z = m.exp(p[-1]) * (m.log(y[0]) - p[0] - x @ p[1:-1])
    return m.exp(z) - y[1] * (p[-1] + z)


def negative_binomial(m, p, x, y):
    log_mean, size = p[0] + x @ p[1:-1], m.exp(p[-1])
    ways = m.lgamma(y + size) - m.lgamma(size) - m.lgamma(y + 1)
    return (size + y) * m.log(size + m.exp(log_mean)) - size * p[-1] - y * log_mean - ways


def compare(name, size, ours, peers, arguments):
    """Each peer is one way to write it in JAX. The fastest per call counts, and the quickest to compile."""
    arguments = jax.device_put(arguments)
    calls = {
        way: functools.partial(lambda f: f(*arguments).block_until_ready(), jax.jit(f))
        for way, f in peers.items()
    }
    first_call, peers_first = seconds(ours), min(map(seconds, calls.values()))
    for call in calls.values():
        expected = np.asarray(call())
        np.testing.assert_allclose(ours(), expected, 1e-7, 1e-9 * abs(expected).max())
    times = race({"ours": ours, **calls}, rounds=5, settle=SETTLE_SECONDS if size > 100_000 else 0.02)
    best = min(calls, key=times.get)
    ratio = f"{times[best] / times['ours']:.1f}"
    print_row(
        name, f"{size:,}", duration(times["ours"]), ratio, best, *map(duration, (first_call, peers_first))
    )


def compare_recurrence(name, model, p, steps, with_hessian=True):
    p, data = np.array(p), random.normal(size=steps)
    f, in_jax = functools.partial(model, tp), functools.partial(model, JAX)
    gradient, peers = tp.jit(tp.grad(f)), {"grad": jax.grad(in_jax), "jacfwd": jax.jacfwd(in_jax)}
    compare(f"{name}, gradient", steps, lambda: gradient(p, data), peers, (p, data))
    if with_hessian:
        hessian = tp.jit(tp.hessian(f))
        peers = {"hessian": jax.hessian(in_jax), "jacfwd twice": jax.jacfwd(jax.jacfwd(in_jax))}
        compare(f"{name}, Hessian", steps, lambda: hessian(p, data), peers, (p, data))


def compare_rows(name, model, y):
    p, X = np.array([0.5, 0.2, -0.1, 0.3, 0.4]), random.normal(size=(len(y), 3))
    row = functools.partial(model, JAX)

    def each(f):
        return jax.vmap(f, (None, 0, 0))

    def mean(p, X, y):
        return each(row)(p, X, y).mean()

    peers = {
        "hessian": jax.hessian(mean),
        "jacfwd twice": jax.jacfwd(jax.jacfwd(mean)),
        "vmap of hessian": lambda *data: each(jax.hessian(row))(*data).mean(axis=0),
    }
    cost = functools.cache(lambda: tp.compile_cost(functools.partial(model, tp), X, y))
    compare(f"{name}, Hessian", len(y), lambda: cost().hessian(p), peers, (p, X, y))
    cost.cache_clear()  # so that each first call includes copying the data
    peers = {"jacfwd": jax.jacfwd(each(row)), "vmap of grad": each(jax.grad(row))}
    compare(f"{name}, Jacobian", len(y), lambda: cost().jacobian(p), peers, (p, X, y))


if __name__ == "__main__":
    tp.jit(tp.exp)(0.0), tp.compile_cost, jax.jit(jnp.exp)(0.0)  # the table leaves out every library's import
    columns = "Ours", "× JAX", "JAX's fastest form", "First call", "JAX's"
    print_header("scan", "Work", "Steps", *columns)
    for steps in 1000, 100_000:
        compare_recurrence("GARCH", garch, [0.05, 0.1, 0.1, 0.8], steps)
        compare_recurrence("Kalman filter", kalman, [1.0, 0.1, 0.01, 0.9], steps)
        compare_recurrence("RK4", pendulum, [9.8, 0.3, 1.0], steps, with_hessian=False)
    print_header("Rows", "Work", "Rows", *columns)
    for rows in 1000, 1_000_000:
        compare_rows("Weibull", weibull, np.c_[random.weibull(1.5, rows), random.random(rows) < 0.7])
        compare_rows("Negative binomial", negative_binomial, random.negative_binomial(2, 0.4, rows) * 1.0)
