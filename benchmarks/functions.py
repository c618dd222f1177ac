"""jit(value_and_grad(f)) per call from Python, beside CasADi's SX and JAX."""

import contextlib
import itertools
import tempfile
import time

import casadi
import jax
import jax.numpy as jnp
import numpy as np
from timing import duration, print_header, print_row, race, require_agreement, seconds

import tinygrad_perceptron as tp

jax.config.update("jax_enable_x64", True)
random = np.random.default_rng(0)

# We and CasADi trace the same scalar code. JAX gets arrays and scan, as its users would write.


def rosenbrock(m, x):
    return sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(x))


def rosenbrock_jax(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def energy(m, x):
    bodies = [x[i : i + 3] for i in range(0, len(x), 3)]
    return sum(
        -1 / m.sqrt((p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2 + (p[2] - q[2]) ** 2)
        for p, q in itertools.combinations(bodies, 2)
    )


def energy_jax(x):
    bodies = x.reshape(-1, 3)
    others = 1 - jnp.eye(len(bodies))
    squares = sum((axis[:, None] - axis) ** 2 for axis in bodies.T)
    return -0.5 * jnp.sum(others * jax.lax.rsqrt(squares + (1 - others)))


def ode_step(state, rates):
    (prey, predators), (birth, hunting, death, feeding) = state, rates
    meetings = prey * predators
    return prey + 0.002 * (birth * prey - hunting * meetings), predators + 0.002 * (
        feeding * meetings - death * predators
    )


def ode(steps):
    def scalar(m, x):
        state = x[:2]
        for _ in range(steps):
            state = ode_step(state, x[2:])
        return state[0] ** 2 + state[1] ** 2

    def scanned(x):
        state, _ = jax.lax.scan(lambda state, _: (ode_step(state, x[2:]), None), (x[0], x[1]), length=steps)
        return state[0] ** 2 + state[1] ** 2

    return scalar, scanned, np.array([1.0, 0.5, 1.1, 0.4, 0.4, 0.1])


def casadi_call(f, x, **options):
    symbols = casadi.SX.sym("x", len(x))
    value = f(casadi, casadi.vertsplit(symbols))
    function = casadi.Function("f", [symbols], [value, casadi.gradient(value, symbols)], options)
    buffer, evaluate = function.buffer()
    results = np.zeros(1), np.zeros(len(x))
    buffer.set_arg(0, memoryview(x))
    for index, result in enumerate(results):
        buffer.set_res(index, memoryview(result))

    def call(_keep_alive=(function, buffer)):
        evaluate()
        return results

    return call


def compare(name, f, f_jax, x):
    ours, theirs, on_device = (
        tp.jit(tp.value_and_grad(lambda x: f(tp, x))),
        jax.jit(jax.value_and_grad(f_jax)),
        jnp.array(x),
    )
    calls = {
        "ours": lambda: ours(x),
        "CasADi": casadi_call(f, x),
        "JAX": lambda: theirs(on_device)[1].block_until_ready(),
    }
    first_call = seconds(calls["ours"])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        start = time.perf_counter()
        calls["gcc"] = casadi_call(f, x, jit=True, compiler="shell", jit_options={"flags": ["-O1"]})
        gcc = time.perf_counter() - start
        require_agreement({**{peer: call() for peer, call in calls.items()}, "JAX": theirs(on_device)})
        times = race(calls)
        del calls["gcc"]  # it removes its files from the current folder
    ratios = [f"{times[peer] / times['ours']:.1f}" for peer in ("CasADi", "JAX", "gcc")]
    print_row(name, duration(times["ours"]), *ratios, duration(first_call), f"{first_call / gcc:.2f}")


tp.jit(tp.exp)(0.0)  # the table leaves out every library's import
print_header("jit", "Work", "Ours", "× CasADi", "× JAX", "× CasADi with gcc", "First call", "Share of gcc's")
for steps in 180, 1800:
    compare(f"ODE, {steps:,} steps", *ode(steps))
for bodies in 20, 60:
    compare(f"N-body energy, {bodies} bodies", energy, energy_jax, random.normal(size=3 * bodies))
for size in 2, 250, 2500:
    compare(f"Rosenbrock, {size:,} variables", rosenbrock, rosenbrock_jax, random.normal(size=size))
