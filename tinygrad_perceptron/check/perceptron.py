"""Three independent ways to a perceptron's gradient. The closed form uses nothing of the engine."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..autodiff.forms import flatten
from ..nn.data import samples_for
from ..nn.losses import binary_cross_entropy, mse
from ..nn.perceptron import Perceptron
from .gradcheck import gradcheck
from .report import Report
from .subject import as_lists

WAY_OUT = "gradcheck(cost, model.parameters()) checks any model"


def _sigmoid(z: float) -> float:
    return 1 / (1 + math.exp(-z)) if z >= 0 else math.exp(z) / (1 + math.exp(z))


def _sigmoid_slope(z: float) -> float:
    return _sigmoid(z) * _sigmoid(-z)  # σ(1 − σ), in a form that does not round to 0 for large z


# For each activation, z ↦ (ŷ, ∂ŷ/∂z). At a kink the slope is the engine's convention.
CLOSED_FORMS: dict[object, Callable[[float], tuple[float, float]]] = {
    "identity": lambda z: (z, 1.0),
    "hard_tanh": lambda z: (z, 1.0) if abs(z) < 1 else (math.copysign(1, z), 0.0),
    "sigmoid": lambda z: (_sigmoid(z), _sigmoid_slope(z)),
    "tanh": lambda z: (math.tanh(z), 4 * _sigmoid_slope(2 * z)),
    "relu": lambda z: (z, 1.0) if z > 0 else (0.0, 0.0),
    "leaky_relu": lambda z: (z, 1.0) if z > 0 else (0.01 * z, 0.01),
    "elu": lambda z: (z, 1.0) if z > 0 else (math.expm1(z), math.exp(z)),
    "softplus": lambda z: (max(z, 0.0) + math.log1p(math.exp(-abs(z))), _sigmoid(z)),
}


def analytic_gradients(model: Perceptron, X: Any, y: Any, *, loss: Any = "mse") -> list[float]:
    """∂C/∂wᵢ = (1/n) Σ ∂L/∂z · xᵢ for each weight, and then ∂C/∂b, which has 1 for xᵢ."""
    X, y = _samples(model, X, y)
    if not isinstance(model.activation, str):
        raise ValueError(f"there is no closed form for an activation of your own; {WAY_OUT}")
    if model.activation not in CLOSED_FORMS:
        raise ValueError(f"the {model.activation} activation has no useful slope, so no gradient to check")

    zs = (X @ [w.data for w in model.weights] + model.bias.data).tolist()
    if _is_mse(loss, model):
        outputs, slopes = np.transpose([CLOSED_FORMS[model.activation](z) for z in zs])
        by_z = 2 * (outputs - y) * slopes
    else:  # ŷ − y, in a form that does not cancel where ŷ is close to 1
        by_z = (1 - y) * [_sigmoid(z) for z in zs] - y * [_sigmoid(-z) for z in zs]
    return [*(by_z @ X / len(X)).tolist(), float(by_z.mean())]


def check_perceptron(
    model: Perceptron,
    X: Any,
    y: Any,
    *,
    loss: Any = "mse",
    analytic: Any = None,
    tolerance: float | None = None,
) -> Report:
    """Backprop, a closed form and a finite difference for each parameter.

    `analytic` is a closed form of your own: the slopes by the weights and then by the bias, or a function
    of (w, b, X, y) that gives them. w, X and y are NumPy arrays.
    """
    X, y = _samples(model, X, y)
    rows, targets, is_mse = X.tolist(), y.tolist(), _is_mse(loss, model)

    def cost(_parameters: object) -> Any:  # gradcheck moves the model's own parameters
        if is_mse:
            return mse([model(row) for row in rows], targets)
        return binary_cross_entropy(targets, logits=[model.logits(row) for row in rows])

    claim = analytic_gradients(model, X, y, loss=loss) if analytic is None else analytic
    if callable(claim):
        claim = claim(np.array([w.data for w in model.weights]), model.bias.data, X.copy(), y.copy())
    if isinstance(claim, Mapping):
        raise TypeError("analytic must give the slopes by the weights and then by the bias, not a dict")
    slopes = flatten(as_lists(claim), "analytic")
    report = gradcheck(cost, model.parameters(), slopes, tolerance=tolerance, thorough=True)
    return replace(report, claim_heading="formula") if analytic is None else report


def _samples(model: Perceptron, X: Any, y: Any) -> tuple[Any, Any]:
    if not isinstance(model, Perceptron):
        raise TypeError(f"the closed form is for a Perceptron, got {type(model).__name__}; {WAY_OUT}")
    samples = samples_for(model, X, y)
    if samples.y.shape[1] != 1:
        raise ValueError(f"a perceptron has one output, but a row of y has {samples.y.shape[1]} numbers")
    return samples.X, samples.y.ravel()


def _is_mse(loss: Any, model: Perceptron) -> bool:
    if loss in ("mse", mse):
        return True
    if loss not in ("cross_entropy", "binary_cross_entropy", binary_cross_entropy):
        raise ValueError(f"loss must be 'mse' or 'binary_cross_entropy', got {loss!r}; {WAY_OUT}")
    if model.activation != "sigmoid":
        raise ValueError(f"the cross-entropy needs the sigmoid activation, got {model.activation!r}")
    return False
