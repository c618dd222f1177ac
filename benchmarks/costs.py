"""compile_cost: a network's MSE and gradient over a data set, beside JAX, PyTorch and hand-written NumPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import torch
from timing import SETTLE_SECONDS, duration, print_header, print_row, race, require_agreement, seconds

import tinygrad_perceptron as tp

jax.config.update("jax_enable_x64", True)

# Hidden layers are tanh, and the output is a sigmoid. `layers` is a list of (weights, biases).


def flat(layers):
    return np.concatenate([np.ravel(part) for layer in layers for part in layer])


def ours(layers, X, Y):
    def loss(params, x, y):
        numbers = iter(params)
        for depth, (W, b) in enumerate(layers, start=1):
            sums = [tp.dot(itertools.islice(numbers, W.shape[1]), x) for _ in b]
            x = [(tp.sigmoid if depth == len(layers) else tp.tanh)(z + next(numbers)) for z in sums]
        return tp.mse(x, y)

    cost, params = tp.compile_cost(loss, X, Y), flat(layers)
    return lambda: cost(params)


def with_numpy(layers, X, Y):
    def call():
        signals = [X]
        for W, b in layers:
            z = signals[-1] @ W.T
            z += b
            signals.append(np.tanh(z, out=z) if len(signals) < len(layers) else 1 / (1 + np.exp(-z)))
        output = signals.pop()
        error = output - Y
        delta, gradient = (2 / Y.size) * error * output * (1 - output), []
        for W, _ in reversed(layers):
            signal = signals.pop()
            gradient.insert(0, (delta.T @ signal, ones @ delta))
            if signals:
                delta = delta @ W
                delta *= 1 - signal * signal
        return np.vdot(error, error) / Y.size, gradient

    ones = np.ones(len(X))
    return call


def with_jax(layers, X, Y):
    @jax.jit
    @jax.value_and_grad
    def cost(layers, signal, Y):
        for W, b in layers[:-1]:
            signal = jnp.tanh(signal @ W.T + b)
        return jnp.mean((jax.nn.sigmoid(signal @ layers[-1][0].T + layers[-1][1]) - Y) ** 2)

    def call():
        value, gradient = cost(*on_device)
        return value.block_until_ready(), gradient

    on_device = jax.device_put((layers, X, Y))
    return call


def with_torch(layers, X, Y):
    layers = [[torch.tensor(part, requires_grad=True) for part in layer] for layer in layers]
    X, Y, parameters = torch.tensor(X), torch.tensor(Y), list(itertools.chain(*layers))

    def call():
        signal = X
        for layer in layers[:-1]:
            signal = torch.nn.functional.linear(signal, *layer).tanh()
        cost = torch.nn.functional.mse_loss(torch.nn.functional.linear(signal, *layers[-1]).sigmoid(), Y)
        return cost.detach(), [torch.autograd.grad(cost, parameters)]

    return call


def compare(sizes, rows):
    random = np.random.default_rng(0)
    layers = [
        (random.normal(size=(m, n)) / n**0.5, random.normal(size=m)) for n, m in itertools.pairwise(sizes)
    ]
    problem = layers, random.normal(size=(rows, sizes[0])), random.random((rows, sizes[-1]))
    call = ours(*problem)
    first_call = seconds(call)
    peers = {"JAX": with_jax(*problem), "PyTorch": with_torch(*problem), "NumPy": with_numpy(*problem)}
    results = {name: peer() for name, peer in peers.items()}
    require_agreement({"ours": call(), **{name: (value, flat(g)) for name, (value, g) in results.items()}})
    times = race({"ours": call, **peers}, settle=SETTLE_SECONDS)
    ratios = [f"{times[peer] / times['ours']:.1f}" for peer in peers]
    print_row("-".join(map(str, sizes)), f"{rows:,}", duration(times["ours"]), *ratios, duration(first_call))


print_header("compile_cost", "Layers", "Rows", "Ours", "× JAX", "× PyTorch", "× NumPy", "First call")
for sizes, row_counts in [
    ([2, 1], [8]),
    ([30, 1], [569, 100_000]),
    ([2, 16, 16, 1], [100, 100_000]),
    ([64, 32, 1], [1800]),
    ([784, 32, 10], [2000]),
    ([11, 25, 3], [7001]),
    ([200, 200, 5], [3000]),
]:
    for rows in row_counts:
        compare(sizes, rows)
