"""Eager forward and backward passes, with the same user code on each library's Value."""

import collections
import functools
import gc
import itertools
import os
import statistics
import subprocess
import sys

import lean
import micrograd.engine
import micrograd.nn
import numpy as np
from scalar_models import MODELS
from timing import duration, print_header, print_row, race, require_agreement

import tinygrad_perceptron as tp

sys.setrecursionlimit(100_000)  # for the peers
random = np.random.default_rng(0)
SIZES = [2, 16, 16, 1]
X, Y = random.normal(size=(100, 2)).tolist(), random.normal(size=100).tolist()


def expression(v):
    a, b, c = v
    d = (a * b + c) ** 2 - a / b
    e = (d * 0.5 - c).relu() + b**3 * a
    f = (e - d) * (a + 1) / (2 + c * c)
    return f * f - 3 * e + (1 - b) / d


def rosenbrock(x):
    return sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(x))


def predators_and_prey(v):
    prey, predators, birth, hunting, death, feeding = v
    for _ in range(400):
        meetings = prey * predators
        prey = prey + 0.01 * (birth * prey - hunting * meetings)
        predators = predators + 0.01 * (feeding * meetings - death * predators)
    return (prey - 1) ** 2 + (predators - 1) ** 2


def network(parameters):
    numbers = iter(parameters)
    layers = [
        [(list(itertools.islice(numbers, inputs)), next(numbers)) for _ in range(outputs)]
        for inputs, outputs in itertools.pairwise(SIZES)
    ]
    cost = 0.0
    for signal, y in zip(X, Y):
        for layer in layers:
            sums = [sum((w * x for w, x in zip(weights, signal)), bias) for weights, bias in layer]
            signal = [z.relu() for z in sums] if layer is not layers[-1] else sums
        cost = cost + (signal[0] - y) ** 2
    return cost / len(X)


def differentiate(make_value, f, point):
    leaves = [make_value(x) for x in point]
    result = f(leaves)
    result.backward()
    return result.data, [leaf.grad for leaf in leaves]


def compare(calls, collector=True):
    """With Python's cycle collector off, micrograd's cycles are freed between rounds, and not timed."""
    require_agreement({name: call() for name, call in calls.items()})
    gc.enable() if collector else gc.disable()
    times = race(calls)
    gc.enable()
    return times


def transformer(kind, library):
    """The own-models benchmark's transformer, on one row of text."""
    model = MODELS["Transformer"]
    (tokens,), (targets,) = (table[:1].tolist() for table in model.data(np.random.default_rng(2)))
    weights = {name: np.random.default_rng(1).normal(0, 0.1, shape) for name, shape in model.shapes.items()}
    p = {name: [[kind(w) for w in row] for row in matrix.tolist()] for name, matrix in weights.items()}
    leaves = [w for matrix in p.values() for row in matrix for w in row]

    def step():
        for leaf in leaves:
            leaf.grad = 0.0
        logits = model.on_scalars(library, p, tokens)
        cost = sum(-library.softmax(row)[target].log() for row, target in zip(logits, targets))
        cost.backward()
        return cost.data, [leaf.grad for leaf in leaves]

    return step


ours, theirs = tp.MLP(SIZES, output="identity", seed=0), micrograd.nn.MLP(SIZES[0], SIZES[1:])
for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
    other.data = mine.data
WORK = {
    "25-op expression": (expression, [1.5, -0.7, 0.3]),
    "Rosenbrock, 1,000 variables": (rosenbrock, random.normal(size=1000).tolist()),
    "ODE, 400 steps": (predators_and_prey, [1.0, 0.5, 1.1, 0.4, 0.4, 0.1]),
    "2-16-16-1 MLP, 100 rows": (network, [p.data for p in ours.parameters()]),
}
VALUES = {"ours": tp.Value, "micrograd": micrograd.engine.Value, "lean": lean.Value}
CALLS = {
    name: {peer: functools.partial(differentiate, value, *work) for peer, value in VALUES.items()}
    for name, work in WORK.items()
}
# micrograd has no exp or log.
CALLS["Transformer, 16 letters"] = {"ours": transformer(tp.Value, tp), "lean": transformer(lean.Value, lean)}

print_header("Eager", "Work", "Ours", "× micrograd", "… collector off", "× lean baseline", "… collector off")
columns = collections.defaultdict(list)
for name, calls in CALLS.items():
    times, cells = [compare(calls), compare(calls, collector=False)], []
    for peer, (setting, found) in itertools.product(["micrograd", "lean"], enumerate(times)):
        columns[peer, setting] += [found[peer] / found["ours"]] if peer in found else []
        cells.append(f"{columns[peer, setting][-1]:.1f}" if peer in found else "")
    print_row(name, duration(times[0]["ours"]), *cells)
print_row("Geometric mean", "", *[f"{statistics.geometric_mean(ratios):.1f}" for ratios in columns.values()])


def model_step(model, cost_of):
    model.zero_grad()
    cost = cost_of([model(x) for x in X])
    cost.backward()
    return cost.data, [p.grad for p in model.parameters()]


times = compare(
    {
        "ours": lambda: model_step(ours, lambda outputs: tp.mse(outputs, Y)),
        "micrograd": lambda: model_step(
            theirs, lambda out: sum((p - y) ** 2 for p, y in zip(out, Y)) / len(Y)
        ),
    }
)
print_row(
    "That MLP through each `MLP`",
    duration(times["ours"]),
    f"{times['micrograd'] / times['ours']:.1f}",
    "",
    "",
    "",
)


def import_time(module):
    script = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    cached = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # as both are after an install
    return float(subprocess.check_output([sys.executable, "-c", script], env=cached))


samples = [[import_time("tinygrad_perceptron"), import_time("numpy")] for _ in range(15)]
mine, numpys = map(statistics.median, zip(*samples))
print(f"\n`import tinygrad_perceptron`: {duration(mine)}, {mine / numpys:.2f} of the time of `import numpy`.")
