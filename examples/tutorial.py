"""The example of the forum tutorial "An introduction to Perceptrons": learn y = 2x + 1 from five points."""

import warnings

import tinygrad_perceptron as tp

xs = [-2, -1, 0, 1, 2]
line = [2 * x + 1 for x in xs]


def train(title, activation, targets, epochs):
    """Train as the tutorial does: from w = b = 0.5, with an update after each sample, in order."""
    model = tp.Perceptron(1, activation, weights=[0.5], bias=0.5)
    before = model.predict(xs)
    with warnings.catch_warnings(action="ignore"):  # history.advice says the same, in its place below
        history = tp.fit(model, xs, targets, epochs=epochs, lr=0.1, batch_size=1, shuffle=False)

    print(f"{title}\n{'x':>4}{'target':>10}{'before':>10}{'after':>10}")
    for x, *outputs in zip(xs, targets, before, model.predict(xs)):
        print(f"{x:>4}" + "".join(f"{output:>10.4f}" for output in outputs))
    print(f"w = {model.weights[0]:.4f}, b = {model.bias:.4f}, cost = {history.costs[-1]:.4g}\n")
    return history


history = train("1. As in the tutorial: a sigmoid, and targets 2x + 1", "sigmoid", line, epochs=100)
nearest = [min(max(y, 0), 1) for y in line]
print(f"Why: {history.advice}")
print(
    f"The nearest outputs in that range are {nearest}, so the cost stays above {tp.mse(nearest, line):g}.\n"
)

train("2. The identity activation recovers the line", "identity", line, epochs=100)
train(
    "3. So does a sigmoid, given targets sigmoid(2x + 1)",
    "sigmoid",
    [tp.sigmoid(y) for y in line],
    epochs=2000,
)
