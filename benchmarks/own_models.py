"""Models written with plain loops over Values, beside array code in JAX and PyTorch.

Every contender starts from the same weights and takes the same batches, and must end at the same weights.
"""

import functools
import gc
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import lean
import numpy as np
import torch
from scalar_models import BLOCK, MODELS
from timing import SETTLE_SECONDS, duration, print_header, print_row, race, seconds

import tinygrad_perceptron as tp
from tinygrad_perceptron.autodiff.collector import collector_paused
from tinygrad_perceptron.compiler import rows

jax.config.update("jax_enable_x64", True)
sys.setrecursionlimit(100_000)  # the lean baseline sorts its graph by recursion
EPOCHS, RATES = 10, {"adam": 0.003, "sgd": 0.005}
CAUSAL = np.tri(BLOCK, dtype=bool)


def loop_scan(step, state, xs):
    return torch.stack([state := step(state, x) for x in xs])


JAX = SimpleNamespace(
    softmax=jax.nn.softmax, log_softmax=jax.nn.log_softmax, relu=jax.nn.relu, where=jnp.where, tanh=jnp.tanh,
    stack=jnp.stack, pick=jnp.take_along_axis, causal=CAUSAL,
    scan=lambda step, state, xs: jax.lax.scan(lambda s, x: (step(s, x),) * 2, state, xs)[1],
)  # fmt: skip
TORCH = SimpleNamespace(
    softmax=torch.softmax, log_softmax=torch.log_softmax, relu=torch.relu, where=torch.where, tanh=torch.tanh,
    stack=torch.stack, pick=torch.take_along_dim, causal=torch.tensor(CAUSAL), scan=loop_scan,
)  # fmt: skip


def cost_on_arrays(xp, model, p, X, y):
    outputs = model.on_arrays(xp, p, X)
    if model.loss == "mse":
        return ((outputs - y) ** 2).mean()
    return -xp.pick(xp.log_softmax(outputs, -1), y[..., None], -1).mean()


def as_values(kind, weights):
    return {name: np.vectorize(kind, otypes=[object])(w).tolist() for name, w in weights.items()}


def joined(p):
    return np.concatenate([np.asarray(p[name]).ravel() for name in sorted(p)])


class Own(tp.Module):
    def __init__(self, model, weights):
        self.forward, self.p = model.on_scalars, as_values(tp.Value, weights)

    def logits(self, x):
        return self.forward(tp, self.p, x)

    __call__ = logits


def our_training(model, weights, X, y, size, optimizer):
    own = Own(model, weights)
    values, first = joined(own.p).tolist(), joined(weights).tolist()

    def train():
        tp.fit(own, X, y, EPOCHS, RATES[optimizer], size, loss=model.loss, optimizer=optimizer, seed=0)

    def from_the_start():
        for value, number in zip(values, first):
            value.data = number
        train()
        return [value.data for value in values]

    return train, from_the_start


def batches(n_rows, size):
    random = np.random.default_rng(0)
    return np.concatenate([random.permutation(n_rows) for _ in range(EPOCHS)]).reshape(-1, size)


def jax_training(model, weights, X, y, size, optimizer):
    """The whole run is one compiled scan. Unlike fit, it does not measure the cost after each epoch."""
    gradient, lr = jax.grad(functools.partial(cost_on_arrays, JAX, model)), RATES[optimizer]

    @jax.jit
    def run(p, X, y, order):
        def step(carry, batch):
            p, mean, square, t = carry
            g = gradient(p, X[batch], y[batch])
            if optimizer == "sgd":
                return (jax.tree.map(lambda w, g: w - lr * g, p, g), None, None, t), None
            mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, g)
            square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, g)
            rate, scale = lr / (1 - 0.9**t), (1 - 0.999**t) ** -0.5
            p = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) * scale + 1e-8), p, mean, square)
            return (p, mean, square, t + 1), None

        zeros = None if optimizer == "sgd" else jax.tree.map(jnp.zeros_like, p)
        return jax.lax.scan(step, (p, zeros, zeros, 1.0), order)[0][0]

    arguments = jax.device_put((weights, X, y, batches(len(X), size)))
    return lambda: joined(run(*arguments))


def torch_training(model, weights, X, y, size, optimizer, n_steps):
    X, y, order = torch.tensor(X), torch.tensor(y), torch.tensor(batches(len(X), size)[:n_steps])
    p = {name: torch.tensor(w, requires_grad=True) for name, w in weights.items()}
    make = torch.optim.SGD if optimizer == "sgd" else torch.optim.Adam
    stepper = make(p.values(), RATES[optimizer], fused=True)

    def run():
        for batch in order:
            stepper.zero_grad()
            cost_on_arrays(TORCH, model, p, X[batch], y[batch]).backward()
            stepper.step()

    return run, p


@collector_paused()  # as a user who cares for speed would; its collections can take most of its time
def lean_gradient(model, p, x, y):
    lean_cost(model, p, x, y).backward()


def lean_cost(model, p, x, y):
    outputs = model.on_scalars(lean, p, x)
    if model.loss == "mse":
        return (outputs - y) ** 2
    pairs = list(zip(outputs, y)) if isinstance(y, list) else [(outputs, y)]
    return sum(-lean.softmax(logits)[target].log() for logits, target in pairs) / len(pairs)


def first_weights(model):
    random = np.random.default_rng(1)
    return {name: random.normal(0, 0.5 / shape[-1] ** 0.5, shape) for name, shape in model.shapes.items()}


def compare_fit(name, model, size, optimizer):
    weights, (X, y) = first_weights(model), model.data(np.random.default_rng(2))
    if size == 1:
        X, y = X[: len(X) // 4], y[: len(X) // 4]
    train, from_the_start = our_training(model, weights, X, y, size, optimizer)
    peer = jax_training(model, weights, X, y, size, optimizer)
    rows._recent_code.clear()  # or the last run's code would be found again
    first_call, peers_first_call = seconds(train), seconds(peer)
    np.testing.assert_allclose(from_the_start(), peer(), rtol=1e-6, atol=1e-7)

    # PyTorch and the lean baseline are timed on a part of the run.
    n_steps, p = len(X) // size, as_values(lean.Value, weights)
    in_torch, _ = torch_training(model, weights, X, y, size, optimizer, min(n_steps, 100))
    calls = {"ours": train, "jax": peer, "torch": in_torch}
    calls["lean"] = lambda: lean_gradient(model, p, X[0].tolist(), y[0].tolist())
    times = race(calls, rounds=5, settle=SETTLE_SECONDS)
    per_row = times["ours"] / (EPOCHS * len(X))
    print_row(
        f"{name}, {len(joined(weights)):,}",
        f"{size}, {optimizer}",
        duration(per_row),
        f"{times['jax'] / times['ours']:.1f}",
        f"{times['torch'] / (min(n_steps, 100) * size) / per_row:.0f}",
        f"{times['lean'] / per_row:,.0f}",
        duration(first_call),
        duration(peers_first_call),
    )


def compare_own_loops(name, model):
    """One row for each step, with Adam."""
    weights, (X, y) = first_weights(model), model.data(np.random.default_rng(2))
    row, target, lr = X[0].tolist(), y[0].tolist(), RATES["adam"]
    own, p = Own(model, weights), as_values(lean.Value, weights)
    cost = tp.jit(lambda x, y: tp.cross_entropy(y, logits=own.logits(x)))
    optimizer, lean_step = tp.Adam(own.parameters(), lr), lean.adam(joined(p).tolist(), lr)

    def ours():
        optimizer.zero_grad()
        cost(row, target).backward()
        optimizer.step()

    def baseline():
        lean_gradient(model, p, row, target)
        lean_step()

    in_torch, in_tensors = torch_training(model, weights, X[:1], y[:1], 1, "adam", 1)
    first_call, _, _ = seconds(ours), baseline(), in_torch()
    trained = [value.data for value in joined(own.p)]
    np.testing.assert_allclose(trained, [value.data for value in joined(p)], atol=1e-7)
    np.testing.assert_allclose(trained, joined({k: w.detach() for k, w in in_tensors.items()}), atol=1e-7)
    times = race({"ours": ours, "lean": baseline, "torch": in_torch}, settle=SETTLE_SECONDS)
    ratios = f"{times['lean'] / times['ours']:.0f}", f"{times['torch'] / times['ours']:.1f}"
    print_row(name, duration(times["ours"]), *ratios, duration(first_call))


if __name__ == "__main__":
    tp.jit, tp.fit  # noqa: B018  (loads the compiler: the table leaves out every library's import)
    gc.freeze()  # the lean baseline's collections should not have to search JAX and PyTorch
    columns = "Ours, per row", "× JAX", "× PyTorch", "× lean baseline", "First call", "JAX's"
    print_header("fit on own models", "Model, weights", "Batch", *columns)
    for name, model in MODELS.items():
        for size, optimizer in (32, "adam"), (16, "sgd"), (1, "sgd"):
            compare_fit(name, model, size, optimizer)
    print_header("An own loop", "Model", "Ours, per step", "× lean baseline", "× PyTorch", "First step")
    for name in "Transformer", "RNN", "Convolution":
        compare_own_loops(name, MODELS[name])
