"""Build a perceptron from Values, check its gradient, train it on Fisher's Iris data, and draw it.

The task is the hard pair: versicolor against virginica, which no straight line separates.

iris.csv is from R. A. Fisher, "The use of multiple measurements in taxonomic problems", Annals of
Eugenics 7 (1936), as distributed with scikit-learn.
"""

import csv
from pathlib import Path

import numpy as np

import tinygrad_perceptron as tp

with Path(__file__).with_name("iris.csv").open(newline="") as file:
    header, *rows = csv.reader(file)
rows = [row for row in rows if row[-1] != "setosa"]
X = np.array([row[:-1] for row in rows], dtype=float)
y = np.array([row[-1] == "virginica" for row in rows], dtype=float)

held_out = np.arange(len(X)) % 4 == 0
X = (X - X[~held_out].mean(axis=0)) / X[~held_out].std(axis=0)  # the held-out rows have no say in the scale
X_train, y_train, X_test, y_test = X[~held_out], y[~held_out], X[held_out], y[held_out]

print("1. Build: sigmoid(w1 x1 + ... + w4 x4 + b), from Values")
weights = [tp.Value(0.1, label=f"w{index}") for index in "₁₂₃₄"]
bias = tp.Value(0.0, label="b")
predictions = [tp.sigmoid(sum(w * x for w, x in zip(weights, row)) + bias) for row in X_train]
cost = tp.mse(predictions, y_train)
cost.backward()
print(f"   cost on {len(X_train)} flowers: {cost:.6f}, dC/db = {bias.grad:.6f}")

print("\n2. Check: the same neuron as a Perceptron, and its gradient three ways")
model = tp.Perceptron(4, weights=[w.data for w in weights], bias=bias.data)
print(tp.check_perceptron(model, X_train, y_train))

print("\n3. Train: gradient descent on compiled code")
history = tp.fit(model, X_train, y_train, epochs=1000, lr=1.0)
print(f"   cost {history.costs[0]:.4f} to {history.costs[-1]:.4f}")
for name, weight in zip([*header[:-1], "bias"], model.parameters()):
    print(f"   {name:<13}{weight:+.3f}")
right = (model.predict(X_test) > 0.5) == y_test
print(f"   accuracy on held-out flowers: {right.mean():.0%} ({right.sum()} of {len(right)})")

hardest = np.argmax(abs(model.predict(X_train) - y_train))
loss = tp.mse(model(X_train[hardest]), y_train[hardest])
loss.backward()
picture = Path("output/perceptron.svg")
picture.parent.mkdir(exist_ok=True)
tp.draw(loss, highlight=model.weights[2]).save(picture)
print(f"\n4. Draw: the graph of the hardest flower's loss is in {picture}")
