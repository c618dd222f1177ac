"""A network with two hidden layers separates two interleaved half circles."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt

import tinygrad_perceptron as tp
from tinygrad_perceptron import plots

random = np.random.default_rng(0)


def moons(n):
    """n noisy points, each from the upper half circle (0) or the lower one (1)."""
    y, angle = random.integers(2, size=n), random.uniform(0, np.pi, n)
    upper = np.column_stack([np.cos(angle), np.sin(angle)])
    X = np.where(y[:, None] == 0, upper, [1, 0.5] - upper)
    return X + random.normal(scale=0.12, size=X.shape), y


X, y = moons(300)
model = tp.MLP([2, 16, 16, 1], seed=0)
history = tp.fit(
    model, X, y, epochs=100, lr=0.003, batch_size=32, loss="binary_cross_entropy", optimizer="adam", seed=0
)
print(f"the cost fell from {history.costs[0]:.3f} to {history.costs[-1]:.3f}")

X_new, y_new = moons(1000)
print(f"accuracy on {len(X_new)} new points: {np.mean((model.predict(X_new) > 0.5) == y_new):.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
plots.cost_curve(history, ax=left)
plots.decision_boundary(model, X, y, ax=right)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/two_moons.png", dpi=80)
print("wrote output/two_moons.png")
