"""Time and memory at one size and at ten times that size."""

import tracemalloc

import numpy as np
from timing import duration, print_header, print_row, seconds

import tinygrad_perceptron as tp


def chain(depth):
    x = tp.Value(1.0)
    for _ in range(depth):
        x = tp.sin(x)
    x.backward()


def jacobian(residuals):
    times = np.linspace(0, 1, residuals).tolist()
    tp.jacobian(lambda p: [p[0] * tp.exp(p[1] * t) + p[2] * tp.sin(p[3] * t + p[4]) for t in times])([1] * 5)


def first_jit_call(size):
    tp.jit(tp.value_and_grad(lambda x: tp.total((x[1:] - np.sin(x[:-1])) ** 2)))(np.ones(size))


DATA = np.random.default_rng(0).normal(size=(1_000_000, 30))


def training(batch_size):
    return lambda rows: tp.fit(tp.Perceptron(30, seed=0), DATA[:rows], DATA[:rows, 0] > 0, 5, 0.1, batch_size)


def peak_bytes(work, size):
    tracemalloc.start()
    work(size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


print_header("Scaling", "Work", "Size", "Time", "Time at 10× the size", "Peak bytes per item at 10×")
for name, work, size in [
    ("Chain of `sin`, built and differentiated", chain, 100_000),
    ("Jacobian of residuals by 5 parameters", jacobian, 1000),
    ("First call of a `jit` gradient, variables", first_jit_call, 1000),
    ("`fit`, full batch, rows of 248 bytes", training(None), 100_000),
    ("`fit`, batches of 32, rows of 248 bytes", training(32), 100_000),
]:
    work(size)
    small, large = (
        sorted(seconds(lambda n=n, work=work: work(n)) for _ in range(3))[1] for n in (size, 10 * size)
    )
    print_row(
        name, f"{size:,}", duration(small), duration(large), f"{peak_bytes(work, 10 * size) / size / 10:,.0f}"
    )
