"""One neuron learns AND, OR and NAND. XOR needs a hidden layer, since no straight line separates it."""

import warnings
from pathlib import Path

from matplotlib import pyplot as plt

import tinygrad_perceptron as tp
from tinygrad_perceptron import plots
from tinygrad_perceptron.nn.diagnosis import TrainingWarning

X = [[0, 0], [0, 1], [1, 0], [1, 1]]
SEPARABLE = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "NAND": [1, 1, 1, 0]}
XOR = [0, 1, 1, 0]

figure, axes = plt.subplots(2, 3, figsize=(10, 5.6), layout="constrained")


def show(name, model, y, ax):
    outputs = [round(output) for output in model.predict(X)]
    print(f"{name:20} wanted {y}, got {outputs}")
    plots.decision_boundary(model, X, y, ax=ax).set(title=name, xticks=[0, 1], yticks=[0, 1])


for (name, y), ax in zip(SEPARABLE.items(), axes[0]):
    neuron = tp.Perceptron(2, activation="step", seed=7)
    tp.fit(neuron, X, y, lr=1.0, batch_size=1, seed=0)  # the step activation trains by Rosenblatt's rule
    show(name, neuron, y, ax)

neuron = tp.Perceptron(2, seed=0)
with warnings.catch_warnings(action="ignore", category=TrainingWarning):  # its advice is printed below
    stalled = tp.fit(neuron, X, XOR, epochs=500, lr=1.0)
show("XOR, one neuron", neuron, XOR, axes[1, 0])
print(stalled.advice)

network = tp.MLP([2, 4, 1], activation="tanh", seed=0)
learned = tp.fit(network, X, XOR, epochs=500, lr=1.0)
show("XOR, a hidden layer", network, XOR, axes[1, 1])

plots.cost_curve(stalled, label="one neuron", ax=axes[1, 2])
plots.cost_curve(learned, label="MLP", ax=axes[1, 2]).set(title="Learning XOR")

Path("output").mkdir(exist_ok=True)
figure.savefig("output/logic_gates.png", dpi=80)
print("wrote output/logic_gates.png")
