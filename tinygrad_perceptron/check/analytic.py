"""The perceptron's gradient as derived by hand. It uses nothing of the engine, so that it can check it."""

import math
from collections.abc import Callable
from typing import Any

from ..nn.data import samples_for
from ..nn.perceptron import Perceptron

WAY_OUT = "gradcheck(cost, model.parameters()) checks any model"


def _sigmoid(z: float) -> float:
    return 1 / (1 + math.exp(-z)) if z >= 0 else math.exp(z) / (1 + math.exp(z))


def _sigmoid_slope(z: float) -> float:
    return _sigmoid(z) * _sigmoid(-z)  # σ(1 − σ), in a form that does not round to 0 for large z


# For each activation, z ↦ (ŷ, ∂ŷ/∂z). At a kink the slope is the engine's convention.
CLOSED_FORMS: dict[str, Callable[[float], tuple[float, float]]] = {
    "identity": lambda z: (z, 1.0),
    "hard_tanh": lambda z: (z, 1.0) if abs(z) < 1 else (math.copysign(1, z), 0.0),
    "sigmoid": lambda z: (_sigmoid(z), _sigmoid_slope(z)),
    "tanh": lambda z: (math.tanh(z), 4 * _sigmoid_slope(2 * z)),
    "relu": lambda z: (z, 1.0) if z > 0 else (0.0, 0.0),
    "leaky_relu": lambda z: (z, 1.0) if z > 0 else (0.01 * z, 0.01),
    "elu": lambda z: (z, 1.0) if z > 0 else (math.expm1(z), math.exp(z)),
    "softplus": lambda z: (max(z, 0.0) + math.log1p(math.exp(-abs(z))), _sigmoid(z)),
}


def analytic_gradients(model: Perceptron, X: Any, y: Any) -> list[float]:
    """The gradient of the mean squared error, in the order of model.parameters().

    ∂C/∂wᵢ = (2/n) Σ (ŷ − y) · ∂ŷ/∂z · xᵢ, and ∂C/∂b is the same with 1 for xᵢ.
    """
    rows, targets = perceptron_samples(model, X, y)
    activate = _closed_form(model)
    weights, bias = [w.data for w in model.weights], model.bias.data

    sums = [0.0] * (len(weights) + 1)
    for row, target in zip(rows, targets):
        output, slope = activate(sum(w * x for w, x in zip(weights, row)) + bias)
        for i, x in enumerate([*row, 1.0]):
            sums[i] += (output - target) * slope * x
    return [2 / len(rows) * total for total in sums]


def perceptron_samples(model: Perceptron, X: Any, y: Any) -> tuple[list[list[float]], list[float]]:
    """A validated data set as plain floats."""
    if not isinstance(model, Perceptron):
        raise TypeError(f"the closed form is for a Perceptron, got {type(model).__name__}; {WAY_OUT}")
    rows, targets, _, _ = samples_for(model, X, y)
    if targets.shape[1] != 1:
        raise ValueError(f"a perceptron has one output, but a row of y has {targets.shape[1]} numbers")
    return rows.tolist(), targets.ravel().tolist()


def _closed_form(model: Perceptron) -> Callable[[float], tuple[float, float]]:
    if not isinstance(model.activation, str):
        raise ValueError(f"there is no closed form for an activation of your own; {WAY_OUT}")
    if model.activation not in CLOSED_FORMS:
        raise ValueError(
            f"the {model.activation} activation has no useful slope, so there is no gradient to check;"
            f" these have one: {', '.join(CLOSED_FORMS)}"
        )
    return CLOSED_FORMS[model.activation]
