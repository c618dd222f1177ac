"""Four models as a student would write them, with plain loops over lists, and again as array code.

The scalar forms take `take` from their caller, so they also run on the lean baseline's Value.
The array forms take a batch, and run on JAX and PyTorch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LETTERS, WIDTH, HEADS, BLOCK, HIDDEN = 27, 16, 4, 16, 32
SIDE, FILTERS, USERS, ITEMS, RANK = 10, 6, 5000, 2000, 16


def linear(matrix, x):
    return [sum(w * xi for w, xi in zip(row, x)) for row in matrix]


def add(a, b):
    return [x + y for x, y in zip(a, b)]


def normalized(x):
    scale = (sum(xi * xi for xi in x) / len(x) + 1e-5) ** -0.5
    return [xi * scale for xi in x]


def transformer(lib, p, tokens):
    keys, values, logits, size = [], [], [], WIDTH // HEADS
    for token, position in zip(tokens, p["positions"]):
        x = add(lib.take(p["letters"], token), position)
        normal = normalized(x)
        query, key, value = (linear(p[name], normal) for name in ("query", "key", "value"))
        keys.append(key)
        values.append(value)
        mixed = []
        for head in range(0, WIDTH, size):
            part = slice(head, head + size)
            shares = lib.softmax(
                [score / size**0.5 for score in linear([k[part] for k in keys], query[part])]
            )
            mixed += linear(zip(*[v[part] for v in values]), shares)
        x = add(x, linear(p["out"], mixed))
        x = add(x, linear(p["down"], [h.relu() for h in linear(p["up"], normalized(x))]))
        logits.append(linear(p["letters"], x))
    return logits


def transformer_on_arrays(xp, p, tokens):
    def normalized(x):
        return x * ((x * x).mean(-1)[..., None] + 1e-5) ** -0.5

    x = p["letters"][tokens] + p["positions"]
    query, key, value = (
        (normalized(x) @ p[name].T).reshape(-1, BLOCK, HEADS, WIDTH // HEADS).swapaxes(1, 2)
        for name in ("query", "key", "value")
    )
    scores = query @ key.swapaxes(2, 3) / (WIDTH // HEADS) ** 0.5
    shares = xp.softmax(xp.where(xp.causal, scores, -np.inf), -1)
    x = x + (shares @ value).swapaxes(1, 2).reshape(-1, BLOCK, WIDTH) @ p["out"].T
    x = x + xp.relu(normalized(x) @ p["up"].T) @ p["down"].T
    return x @ p["letters"].T


def rnn(lib, p, tokens):
    state, logits = [0.0] * HIDDEN, []
    for token in tokens:
        state = [z.tanh() for z in add(lib.take(p["letters"], token), linear(p["recurrent"], state))]
        logits.append(linear(p["head"], state))
    return logits


def rnn_on_arrays(xp, p, tokens):
    inputs = p["letters"][tokens].swapaxes(0, 1)
    states = xp.scan(lambda state, x: xp.tanh(x + state @ p["recurrent"].T), 0 * inputs[0], inputs)
    return states.swapaxes(0, 1) @ p["head"].T


def convolution(lib, p, image):
    features = []
    for top in range(SIDE - 2):
        for left in range(SIDE - 2):
            patch = [image[top + i][left + j] for i in range(3) for j in range(3)]
            features += [z.relu() for z in add(linear(p["filters"], patch), p["biases"])]
    return linear(p["head"], features)


def convolution_on_arrays(xp, p, images):
    # On a CPU in float64, both peers run this faster than their own convolutions.
    shifted = [images[:, i : i + SIDE - 2, j : j + SIDE - 2] for i in range(3) for j in range(3)]
    features = xp.relu(xp.stack(shifted, -1) @ p["filters"].T + p["biases"])
    return features.reshape(len(images), -1) @ p["head"].T


def factorisation(lib, p, pair):
    return sum(u * v for u, v in zip(lib.take(p["users"], pair[0]), lib.take(p["items"], pair[1])))


def factorisation_on_arrays(xp, p, pairs):
    return (p["users"][pairs[:, 0]] * p["items"][pairs[:, 1]]).sum(-1)


class Model(NamedTuple):
    on_scalars: Callable
    on_arrays: Callable
    shapes: dict
    data: Callable  # of a random generator
    loss: str = "cross_entropy"


def _text(random):
    """Each letter depends on the one before, so there is something to learn."""
    tokens = np.cumsum(random.integers(1, 5, (1024, BLOCK + 1)), axis=1) % LETTERS
    return tokens[:, :-1], tokens[:, 1:]


def _images(random):
    images = random.normal(size=(2048, SIDE, SIDE))
    return images, images.sum(axis=2).argmax(axis=1)


def _ratings(random):
    pairs = random.integers(0, (USERS, ITEMS), (65_536, 2))
    return pairs, np.sin(pairs[:, 0]) * np.cos(pairs[:, 1])


_SQUARE = WIDTH, WIDTH
MODELS = {
    "Transformer": Model(
        transformer,
        transformer_on_arrays,
        {"letters": (LETTERS, WIDTH), "positions": (BLOCK, WIDTH), "up": (64, WIDTH), "down": (WIDTH, 64)}
        | dict.fromkeys(["query", "key", "value", "out"], _SQUARE),
        _text,
    ),
    "RNN": Model(
        rnn,
        rnn_on_arrays,
        {"letters": (LETTERS, HIDDEN), "recurrent": (HIDDEN, HIDDEN), "head": (LETTERS, HIDDEN)},
        _text,
    ),
    "Convolution": Model(
        convolution,
        convolution_on_arrays,
        {"filters": (FILTERS, 9), "biases": (FILTERS,), "head": (SIDE, FILTERS * (SIDE - 2) ** 2)},
        _images,
    ),
    "Factorisation": Model(
        factorisation,
        factorisation_on_arrays,
        {"users": (USERS, RANK), "items": (ITEMS, RANK)},
        _ratings,
        "mse",
    ),
}
