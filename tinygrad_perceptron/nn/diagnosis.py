"""Why a model did not learn, and what to do about it."""

import math
from typing import NamedTuple

import numpy as np

from ..compiler import Floats
from .activations import traits
from .mlp import MLP
from .objective import Loss, one_hot
from .perceptron import Network, Perceptron

_SAMPLE_ROWS = 2000  # enough to judge by, however large the data
_SCALE = "scale the inputs, as (X - X.mean(axis=0)) / X.std(axis=0) does"


class TrainingWarning(UserWarning):
    """Training ended without learning what it was asked to."""


class Trouble(NamedTuple):
    reason: str
    advice: str


def diverged(costs: list[float], lr: float, X: Floats, has_grown: bool) -> Trouble:
    what = (
        f"grew from {costs[0]:.3g} to {costs[-1]:.3g}"
        if has_grown
        else "or its gradient stopped being finite"
    )
    largest = max(X.max(), -X.min())
    scale = f", or scale the inputs, which reach {largest:.3g}" if largest > 10 else ""
    return Trouble(
        "diverged",
        f"training diverged: the cost {what}, as it does when each step overshoots the minimum. Lower the"
        f" rate (lr={lr:g}){scale}. The model keeps its last finite weights.",
    )


def diagnose(model: Network, loss: Loss, X: Floats, y: Floats, costs: list[float]) -> Trouble | None:
    """The trouble with a run that did not diverge, if there is any."""
    y = one_hot(model, loss, y)
    if loss in ("mse", "rosenblatt") and (trouble := _unreachable(model, y)):
        return trouble
    if y.shape[1] != model.n_outputs:
        return None  # only the user's loss knows what these targets mean
    rows = np.random.default_rng(0).choice(len(X), min(len(X), _SAMPLE_ROWS), replace=False)
    X, y = X[rows], y[rows]
    predictions = model.predict(X).reshape(y.shape)
    if model.output == "relu" and y.any() and not predictions.any():
        return Trouble(
            "saturated",
            "the ReLU is dead: its input is negative on every row, so its slope is 0 and the weights cannot"
            " move. Use identity, leaky_relu or softplus as the last activation, or another seed.",
        )
    with np.errstate(all="ignore"):
        spread = y.var(axis=0).sum()
        explained = _explained(predictions, y) if spread else float(np.allclose(predictions, y, atol=0.1))
        if explained < 0.5 and _saturated(model, X, predictions):
            return Trouble(
                "saturated",
                "the activation is saturated: the weighted sums are so large that its slope is almost 0, and"
                f" the weights cannot move. The inputs reach {np.abs(X).max():.3g}: {_SCALE}.",
            )
    if not spread or len(costs) <= 10:
        return None
    if loss == "rosenblatt":  # the rule has no slope to follow, so it wanders
        stalled = min(costs[len(costs) // 2 :]) * model.n_outputs >= spread * 0.999
    else:
        by_chance = 0.01 + min(3 * model.n_inputs / len(X), 0.1)  # few rows correlate with anything
        stalled = explained < by_chance and costs[-1] >= 0.99 * costs[-len(costs) // 10 - 1]
    return _stall(model, X, costs[-1]) if stalled or explained == 0 else None


def _stall(model: Network, X: Floats, cost: float) -> Trouble:
    if (largest := np.abs(X).max()) > 10:
        remedy = (
            f"Inputs as large as {largest:.3g} can kill neurons in one step: {_SCALE}, or lower the rate."
        )
    else:
        hidden = "wider hidden layers or another seed" if isinstance(model, MLP) else "a hidden layer (MLP)"
        remedy = (
            f"If no straight line separates the targets, as with XOR, {hidden} may help; otherwise try"
            " another rate or more epochs."
        )
    return Trouble(
        "stalled", f"training stalled at a cost of {cost:.3g}, no better than a constant. {remedy}"
    )


def _unreachable(model: Network, y: Floats) -> Trouble | None:
    _, low, high, _, threshold = traits(model.output)
    if threshold and not np.isin(y, (low, high)).all():
        reach, remedy = f"gives only {low:g} and {high:g}", "Use those as the targets"
    elif y.min() < low or y.max() > high:
        reach = f"stays above {low:g}" if math.isinf(high) else f"stays between {low:g} and {high:g}"
        remedy = "Rescale the targets"
    else:
        return None
    other = "tanh" if y.min() == -1 and y.max() == 1 else "identity"
    return Trouble(
        "unreachable",
        f"the {model.output} activation {reach}, so it cannot reach targets that run from {y.min():g} to"
        f" {y.max():g}. {remedy}, or use the {other} activation.",
    )


def _explained(predictions: Floats, y: Floats) -> float:
    """The squared correlation: the share of the targets' variance that the predictions follow."""
    a, b = (predictions - predictions.mean(axis=0)).ravel(), (y - y.mean(axis=0)).ravel()
    if np.ptp(predictions, axis=0).max() <= 1e-6 * np.abs(b).max():
        return 0.0
    return float((a @ b) ** 2 / (a @ a) / (b @ b))


def _saturated(model: Network, X: Floats, predictions: Floats) -> bool:
    """Whether most outputs, or most of the first layer's, are pinned to the ends of their range."""
    layers = [(model.output, predictions)]
    if isinstance(model, MLP) and len(model.layers) > 1:
        first: list[Perceptron] = model.layers[0][:16]
        layers.append((model.activation, np.array([neuron.predict(X) for neuron in first])))
    for activation, outputs in layers:
        _, low, high, _, threshold = traits(activation)
        if (
            math.isfinite(high)
            and not threshold
            and np.mean(np.minimum(outputs - low, high - outputs) < 1e-3) > 0.8
        ):
            return True
    return False
