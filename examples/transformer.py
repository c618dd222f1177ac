"""A character transformer made only of Values: check its gradients, train it, and let it invent words.

words.txt is a list of everyday English words, written for this example.
"""

import random
import time
from pathlib import Path

import tinygrad_perceptron as tp

ALPHABET = ".abcdefghijklmnopqrstuvwxyz"  # the dot begins a word, ends it and pads it
BLOCK, WIDTH, HEADS = 9, 16, 2
random.seed(0)


def matrix(rows, columns):
    return [[tp.Value(random.gauss(0, 0.1)) for _ in range(columns)] for _ in range(rows)]


def linear(weights, x):
    return [sum(w * xi for w, xi in zip(row, x)) for row in weights]


def add(a, b):
    return [x + y for x, y in zip(a, b)]


def normalized(x):
    scale = (tp.mean(xi * xi for xi in x) + 1e-5) ** -0.5
    return [xi * scale for xi in x]


class Transformer(tp.Module):
    def __init__(self):
        self.letters, self.positions = matrix(len(ALPHABET), WIDTH), matrix(BLOCK, WIDTH)
        self.heads = [[matrix(WIDTH // HEADS, WIDTH) for _ in "qkv"] for _ in range(HEADS)]
        self.mix, self.up, self.down = (
            matrix(WIDTH, WIDTH),
            matrix(2 * WIDTH, WIDTH),
            matrix(WIDTH, 2 * WIDTH),
        )

    def __call__(self, tokens):
        """After each token, a score for each letter that may come next."""
        memories, scores = [([], []) for _ in self.heads], []
        for token, position in zip(tokens, self.positions):
            x = add(tp.take(self.letters, token), position)
            x = add(x, linear(self.mix, self.attend(normalized(x), memories)))
            x = add(x, linear(self.down, [tp.tanh(h) for h in linear(self.up, normalized(x))]))
            scores.append(linear(self.letters, x))  # the same table reads letters and writes them
        return scores

    def attend(self, x, memories):
        """Each head averages the values so far, weighted by how well their keys match its query."""
        averages = []
        for head, (keys, values) in zip(self.heads, memories):
            query, key, value = (linear(weights, x) for weights in head)
            keys.append(key)
            values.append(value)
            shares = tp.softmax([match / len(query) ** 0.5 for match in linear(keys, query)])
            averages += linear(zip(*values), shares)
        return averages


def loss(scores, targets):
    """The mean surprise at each letter and at the word's end. Padding, after a dot, does not count."""
    counts = [1, *[tp.where(earlier > 0, 1, 0) for earlier in targets[:-1]]]
    surprises = [tp.cross_entropy(target, logits=row) for row, target in zip(scores, targets)]
    return tp.dot(counts, surprises) / tp.total(counts)


def invent(model):
    tokens = [0] * (BLOCK + 1)
    for position in range(BLOCK):
        scores = model.predict([tokens[:BLOCK]])[0, position]  # later tokens do not affect these
        [tokens[position + 1]] = random.choices(range(len(ALPHABET)), tp.softmax(1.5 * scores))
        if tokens[position + 1] == 0:
            break
    return "".join(ALPHABET[token] for token in tokens).strip(".")


words = Path(__file__).with_name("words.txt").read_text().split()
random.shuffle(words)
rows = [[ALPHABET.index(letter) for letter in f".{word}".ljust(BLOCK + 1, ".")] for word in words]
X, y = [row[:-1] for row in rows], [row[1:] for row in rows]
model = Transformer()
print(f"{len(model.parameters()):,} weights, {len(words)} words")

report = tp.gradcheck(lambda _: loss(model(X[0][:3]), y[0][:3]), model.parameters())
print(f"Gradient check: {report.verdict}")

start = time.perf_counter()
history = tp.fit(
    model,
    X[40:],
    y[40:],
    epochs=200,
    lr=lambda epoch: 0.01 * 0.98**epoch,
    batch_size=16,
    loss=loss,
    optimizer="adam",
    seed=0,
    validation=(X[:40], y[:40]),
    patience=10,
)
print(f"{len(history.costs) - 1} epochs in {time.perf_counter() - start:.1f} s, compiling included")
print(f"cost on held-out words: {history.validation_costs[0]:.2f} to {min(history.validation_costs):.2f}")
print("invented:", *[invent(model) for _ in range(12)])
