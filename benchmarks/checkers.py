"""Compare gradient checkers on random programs: python benchmarks/checkers.py [seed]

These programs are kept out of the tests, so that gradcheck is not tuned on them. The peers run in float64, as
their manuals ask, both with their defaults and set to look for an error of one in a million.
"""

import operator
import random
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.test_util import check_grads
from scipy.differentiate import derivative
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, make_moons
from timing import duration, print_header, print_row, seconds

import tinygrad_perceptron as tp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from check.random_expressions import ON_FLOATS, ON_VALUES, namespace, true_gradient

jax.config.update("jax_enable_x64", True)
ON_TORCH = namespace(torch)
ON_JAX = namespace(jnp, sigmoid=jax.nn.sigmoid, relu=jax.nn.relu)
ON_NUMPY = namespace(np, sigmoid=expit, relu=lambda x: np.maximum(x, 0))

COUNT = 250
STEPS = [
    *[
        lambda m, a, b, c, op=op: op(a, b)
        for op in (operator.add, operator.sub, operator.mul, operator.truediv)
    ],
    lambda m, a, b, c: m.sigmoid(c * a + b),
    lambda m, a, b, c: m.tanh(a * b + c),
    lambda m, a, b, c: m.relu(a + c) * b,
    lambda m, a, b, c: (a - c) ** 2 + b,
    lambda m, a, b, c: m.abs(a - b) + c,
    lambda m, a, b, c: m.log(1 + m.exp(c * a)),
    lambda m, a, b, c: m.sqrt(a * a + b * b),
    lambda m, a, b, c: m.exp(-a * a) + c * b,
    lambda m, a, b, c: a * m.sin(c * b),
]


def program(source, size):
    """Three to eight steps. Each takes the latest result and any earlier one, so results are shared."""
    steps = [
        (source.choice(STEPS), source.randrange(size + i), source.uniform(-2, 2))
        for i in range(source.randint(3, 8))
    ]

    def f(m, *xs):
        results = list(xs)
        for step, other, constant in steps:
            results.append(step(m, results[-1], results[other], constant))
        return results[-1]

    return f


def cases(source, draw_input):
    """Programs, each with its gradient from mpmath and with two that are wrong in one slope."""
    found = []
    while len(found) < COUNT:
        size = source.randint(1, 4)
        f, point = program(source, size), tuple(draw_input() for _ in range(size))
        if (gradient := true_gradient(f, point)) and any(gradient):
            index = source.choice([i for i, slope in enumerate(gradient) if slope])
            claims = {
                error: tuple(slope * (1 + error * (i == index)) for i, slope in enumerate(gradient))
                for error in (0, 0.1, 1e-5)
            }
            found.append((f, point, claims))
    return found


def ours(functions, convert, f, point, claim, **options):
    try:
        return tp.gradcheck(lambda xs: f(functions, *map(convert, xs)), point, claim, **options).verdict
    except ValueError as error:  # a function of floats may be so saturated that it seems to ignore x
        if "ignores all of x" not in str(error):
            raise
        return "refused"


def with_torch(f, point, claim, **options):
    class Claimed(torch.autograd.Function):
        @staticmethod
        def forward(context, *xs):
            return f(ON_TORCH, *xs).clone()

        @staticmethod
        def backward(context, adjoint):
            return tuple(adjoint * slope for slope in claim)

    xs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in point]
    return "pass" if torch.autograd.gradcheck(Claimed.apply, xs, raise_exception=False, **options) else "fail"


def with_jax(f, point, claim, **options):
    claimed = jax.custom_vjp(lambda *xs: f(ON_JAX, *xs))
    claimed.defvjp(
        lambda *xs: (f(ON_JAX, *xs), None), lambda _, adjoint: tuple(adjoint * slope for slope in claim)
    )
    try:
        check_grads(claimed, tuple(map(jnp.float64, point)), order=1, modes=["rev"], **options)
    except AssertionError:
        return "fail"
    return "pass"


def with_scipy(f, point, claim):
    """SciPy has no verdicts, but its adaptive derivative has an error estimate to make one from."""
    verdicts = set()
    for i, (x, slope) in enumerate(zip(point, claim)):
        along = np.vectorize(lambda t, i=i: f(ON_NUMPY, *map(np.float64, (*point[:i], t, *point[i + 1 :]))))
        found = derivative(along, x, initial_step=abs(x) / 100)
        gap, allowed = abs(found.df - slope), 1e-6 * abs(slope) or 1e-9
        verdicts.add(
            "fail"
            if gap > allowed + 3 * found.error
            else "pass"
            if gap + found.error <= allowed
            else "unsure"
        )
    return min(verdicts, key=["fail", "unsure", "pass"].index)


CHECKERS = {
    "gradcheck": partial(ours, ON_VALUES, operator.pos),
    "gradcheck, f of plain floats": partial(ours, ON_FLOATS, float),
    "gradcheck, f in float32, tolerance 1e-2": partial(ours, ON_NUMPY, np.float32, tolerance=1e-2),
    "PyTorch": with_torch,
    "PyTorch, rtol 1e-6, atol 1e-9": partial(with_torch, rtol=1e-6, atol=1e-9),
    "JAX": with_jax,
    "JAX, eps 1e-6, rtol 1e-6, atol 1e-9": partial(with_jax, eps=1e-6, rtol=1e-6, atol=1e-9),
    "SciPy's derivative, to 1e-6": with_scipy,
}


def compare(title, cases):
    columns = "Right: accused", "Right: undecided", "10% off: passed", "1e-5 off: passed", "Wrong: undecided"
    print_header(f"{title}, {len(cases)} programs", "Checker", *columns)
    for name, checker in CHECKERS.items():
        counts = Counter()
        for f, point, claims in cases:
            for error, claim in claims.items():
                verdict = checker(f, point, claim)
                counts[error, verdict if verdict in ("pass", "fail") else "undecided"] += 1
        shown = [counts[key] for key in [(0, "fail"), (0, "undecided"), (0.1, "pass"), (1e-5, "pass")]]
        print_row(name, *map(str, shown), str(counts[0.1, "undecided"] + counts[1e-5, "undecided"]))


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


np.seterr(all="ignore")
source = random.Random(int(sys.argv[1]) if sys.argv[1:] else 104729)
compare("Inputs from a standard normal", cases(source, lambda: source.gauss(0, 1)))
compare(
    "Inputs from 1e-4 to 1e4", cases(source, lambda: source.choice((-1, 1)) * 10 ** source.uniform(-4, 4))
)
time_checks()
