"""Expected values from outside the package: a table made with mpmath, and mpmath itself."""

import csv
import math
import operator
from pathlib import Path
from types import SimpleNamespace

import mpmath
from hypothesis import strategies as st

import tinygrad_perceptron as tp

OPERATORS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
    "abs": abs,
    "mod": operator.mod,
    "clip": lambda x: tp.clip(x, -1, 2),
    "logsumexp": lambda x, y: tp.logsumexp([x, y]),
    "softmax": lambda x, y: tp.softmax([x, y])[0],
    "log_softmax": lambda x, y: tp.log_softmax([x, y])[0],
    "cross_entropy": lambda x, y: tp.cross_entropy(0, logits=[x, y]),
    "binary_cross_entropy": lambda x, target: tp.binary_cross_entropy(target, logits=x),
}
RENAMED = {"max": "maximum", "min": "minimum"}

with (Path(__file__).parent / "cases" / "derivatives.csv").open() as file:
    DERIVATIVES = list(csv.DictReader(file))
TABLE_OPS = sorted({row["op"] for row in DERIVATIVES})


def function_named(name, library=tp):
    return OPERATORS.get(name) or getattr(library, RENAMED.get(name, name))


def table_case(row):
    """A function of a list, its point, and the expected value followed by the slopes."""
    op = function_named(row["op"])
    constants = [float(row["y"])] if row["y"] and not row["d_dy"] else []
    point = [float(row["x"])] + ([float(row["y"])] if row["d_dy"] else [])
    expected = [float(row[column]) for column in ("value", "d_dx", "d_dy") if row[column]]
    return lambda xs: op(*xs, *constants), point, expected


def agree(got, expected, rel=1e-13, tiny=1e-300):
    return all(
        math.isclose(a, b, rel_tol=rel, abs_tol=tiny) or (a != a and b != b)
        for a, b in zip(got, expected, strict=True)
    )


def backprop(f, point):
    leaves = [tp.Value(x) for x in point]
    result = f(leaves)
    result.backward()
    return [result.data, *[leaf.grad for leaf in leaves]]


MP = SimpleNamespace(
    **{
        name: getattr(mpmath, name) for name in ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "atan"]
    },
    tanh=mpmath.tanh,
    erf=mpmath.erf,
    sigmoid=mpmath.sigmoid,
    softplus=lambda x: mpmath.log1p(mpmath.exp(x)),
    dot=mpmath.fdot,
    total=mpmath.fsum,
    logsumexp=lambda xs: mpmath.log(mpmath.fsum(map(mpmath.exp, xs))),
)

# Smooth everywhere and of moderate size, so that any graph of them has well-conditioned derivatives.
SMOOTH_STEPS = [
    lambda m, a, b: a + b,
    lambda m, a, b: a - b,
    lambda m, a, b: a * m.tanh(b),
    lambda m, a, b: a / (2 + m.sin(b)),
    lambda m, a, b: m.exp(m.cos(a)) - m.expm1(m.erf(b)),
    lambda m, a, b: m.log(1 + a**2) + m.sqrt(1 + b * b),
    lambda m, a, b: (1 + m.sigmoid(a)) ** m.atan(b),
    lambda m, a, b: m.log1p(m.softplus(-a)),
    lambda m, a, b: m.dot([a, 0.5, m.sin(a)], [m.cos(b), a, b]),
    lambda m, a, b: m.logsumexp([a, b, 1]),
]


@st.composite
def graphs(draw, steps, n_inputs=3, max_steps=10):
    """f(library, xs). Each step reads any two earlier numbers, so nodes are shared."""
    plan = [
        (draw(st.sampled_from(steps)), *[draw(st.integers(0, n_inputs + i - 1)) for _ in range(2)])
        for i in range(draw(st.integers(1, max_steps)))
    ]

    def f(library, xs):
        numbers = list(xs)
        for step, a, b in plan:
            numbers.append(step(library, numbers[a], numbers[b]))
        return library.total(numbers[-2:])

    return f


POINTS = st.lists(st.floats(-2, 2), min_size=3, max_size=3)


def exact_derivative(f, point, *by):
    with mpmath.workdps(50):
        orders = [by.count(i) for i in range(len(point))]
        return float(mpmath.diff(lambda *xs: f(MP, xs), point, orders))
