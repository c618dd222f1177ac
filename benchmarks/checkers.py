"""Compare gradient checkers: python benchmarks/checkers.py [seed ...]

PyTorch's gradcheck and JAX's check_grads run in float64 with their default steps and tolerances.
"""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import torch
from jax.test_util import check_grads
from sklearn.datasets import load_breast_cancer, make_moons
from timing import duration, print_header, print_row, seconds

import tinygrad_perceptron as tp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cases.gradcheck_cases import CASES
from check.random_expressions import ON_FLOATS, ON_VALUES, expressions, namespace

jax.config.update("jax_enable_x64", True)
ON_TORCH = namespace(torch)
ON_JAX = namespace(jnp, sigmoid=jax.nn.sigmoid, relu=jax.nn.relu)


def ours(functions, f, point, claim):
    try:
        return tp.gradcheck(lambda xs: f(functions, *xs), point, claim).verdict
    except ValueError as error:  # a function of floats may be so saturated that it seems to ignore x
        if "ignores all of x" not in str(error):
            raise
        return "refused"


def with_torch(f, point, claim):
    class Claimed(torch.autograd.Function):
        @staticmethod
        def forward(context, *xs):
            return f(ON_TORCH, *xs).clone()

        @staticmethod
        def backward(context, adjoint):
            return tuple(adjoint * slope for slope in claim)

    xs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in point]
    return "pass" if torch.autograd.gradcheck(Claimed.apply, xs, raise_exception=False) else "fail"


def with_jax(f, point, claim):
    claimed = jax.custom_vjp(lambda *xs: f(ON_JAX, *xs))
    claimed.defvjp(
        lambda *xs: (f(ON_JAX, *xs), None), lambda _, adjoint: tuple(adjoint * slope for slope in claim)
    )
    try:
        check_grads(claimed, tuple(map(jnp.float64, point)), order=1, modes=["rev"])
    except AssertionError:
        return "fail"
    return "pass"


CHECKERS = {
    "gradcheck": partial(ours, ON_VALUES),
    "gradcheck, f of plain floats": partial(ours, ON_FLOATS),
    "PyTorch": with_torch,
    "JAX": with_jax,
}


def compare(title, cases):
    """Each case is f, a point, a claimed gradient and whether that is right."""
    n_right = sum(right for *_, right in cases)
    title = f"{title}: {n_right} right gradients and {len(cases) - n_right} wrong ones"
    print_header(title, "Checker", "Right, accused", "Wrong, passed", "Right, undecided", "Wrong, undecided")
    for name, checker in CHECKERS.items():
        counts = Counter()
        for *case, right in cases:
            verdict = checker(*case)
            counts[right, verdict if verdict in ("pass", "fail") else "undecided"] += 1
        outcomes = [(True, "fail"), (False, "pass"), (True, "undecided"), (False, "undecided")]
        print_row(name, *(str(counts[outcome]) for outcome in outcomes))


def time_checks():
    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    perceptron, network = tp.Perceptron(30, seed=0), tp.MLP([2, 16, 16, 1], seed=0)
    points, sides = (part.tolist() for part in make_moons(100, noise=0.2, random_state=0))

    def check_network():
        return tp.gradcheck(lambda _: tp.mse([network(x) for x in points], sides), network.parameters())

    def measure(name, check):
        reports = []
        time = seconds(lambda: reports.append(check()))
        print_row(name, reports[0].verdict, duration(time))

    print_header("Time", "Check", "Verdict", "Time")
    measure("30-input perceptron, 569 rows", lambda: tp.check_perceptron(perceptron, X, y))
    measure("337-parameter MLP, 100 rows", check_network)
    tp.fit(network, points, sides, epochs=150, lr=0.02, optimizer="adam")
    measure("The same MLP, trained", check_network)


compare("Hard cases", [(case.f, case.point, case.claimed, case.right) for case in CASES])
for seed in map(int, sys.argv[1:] or ["2027"]):
    drawn = expressions(seed, count=500)
    right = [(e.f, e.point, e.gradient, True) for e in drawn]
    compare(f"Random expressions, seed {seed}", right + [(e.f, e.point, e.wrong, False) for e in drawn])
time_checks()
