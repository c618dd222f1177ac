"""How long large graphs take to draw, from the finished graph to the SVG.

python benchmarks/drawing.py
"""

import random
import time

import tinygrad_perceptron as tp

MILLION = 1_000_000


def perceptron_cost(samples):
    """Five nodes a sample."""
    source, model = random.Random(0), tp.Perceptron(2, seed=0)
    X = [[source.gauss(0, 1), source.gauss(0, 1)] for _ in range(samples)]
    return tp.mse([model(x) for x in X], [x[0] > x[1] for x in X]), model.weights[0]


def chain(length):
    x = y = tp.Value(1.0, "x")
    for _ in range(length // 2):
        y = tp.sin(y) * 1.000001
    return y, x


def network_by_hand(sizes):
    """Three nodes a weight: the leaf, its product and an addition."""
    source, layer = random.Random(0), [0.1] * sizes[0]
    for size in sizes[1:]:
        rows = [[tp.Value(source.gauss(0, 0.05)) for _ in layer] for _ in range(size)]
        layer = [tp.tanh(sum((w * x for w, x in zip(row, layer)), tp.Value(0.0))) for row in rows]
    return (layer[0] - 1) ** 2, rows[0][0]


CASES = [
    ("cost of 500 samples", 2, lambda: perceptron_cost(500)),
    ("cost of 200,000 samples (a million nodes)", 10, lambda: perceptron_cost(MILLION // 5)),
    ("chain a million deep", 10, lambda: chain(MILLION)),
    ("784-400-50-1 network by hand (a million nodes)", 10, lambda: network_by_hand([784, 400, 50, 1])),
]


def seconds_to_draw(root, highlight):
    start = time.perf_counter()
    tp.draw(root, highlight).svg()
    return time.perf_counter() - start


def main():
    print(f"{'graph':48}{'draw':>9}{'highlight':>11}{'target':>9}")
    for name, target, build in CASES:
        root, leaf = build()
        root.backward()
        print(
            f"{name:48}{seconds_to_draw(root, None):7.2f} s{seconds_to_draw(root, leaf):9.2f} s{target:7} s"
        )


if __name__ == "__main__":
    main()
