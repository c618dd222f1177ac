"""What fit() minimises for one sample, and the targets that go with it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..autodiff.forms import flatten
from ..autodiff.functions import dot, without_gradient
from ..autodiff.op import Number
from ..compiler.table import Floats
from .activations import traits
from .losses import TARGET_RULES, binary_cross_entropy, cross_entropy, hinge, mse
from .mlp import MLP
from .model import Model

Loss: TypeAlias = str | Callable[[Any, Any], Number]

_LOSSES: dict[str, Callable[..., Number]] = {
    f.__name__: f for f in (mse, binary_cross_entropy, cross_entropy, hinge)
}


def loss_for(model: Model, loss: Loss) -> Loss:
    """A built-in loss's name, however it was given; "rosenblatt" for the MSE of a threshold; else `loss`."""
    loss = next((name for name, function in _LOSSES.items() if function is loss), loss)
    if not callable(loss) and loss not in _LOSSES:
        raise ValueError(f"unknown loss {loss!r}: use a function or one of {', '.join(_LOSSES)}")
    if isinstance(model, MLP) and len(model.layers) > 1 and traits(model.activation).threshold:
        raise ValueError(f"no gradient passes a hidden {model.activation} layer: use tanh or relu there")
    if not traits(model.output).threshold:
        return loss
    if callable(loss):
        raise ValueError(f"no gradient passes the {model.output} activation: leave out loss=, or use 'hinge'")
    return "rosenblatt" if loss == "mse" else loss


def sample_loss(model: Model, loss: Loss, x: list[Number], y: list[Number]) -> tuple[Number, Number]:
    """The loss to report, and the number whose gradient to descend."""
    if loss == "rosenblatt":
        # His rule, w ← w + α (y − ŷ) x, is gradient descent on (ŷ − y) · z with the error held fixed.
        predictions = flatten(model(x))
        errors = [without_gradient(prediction - target) for prediction, target in zip(predictions, y)]
        return mse(predictions, y), dot(errors, flatten(model.logits(x)))
    if callable(loss):
        results = flatten(loss(model(x), y if len(y) > 1 else y[0]), "the loss")
        if len(results) != 1:
            raise TypeError(f"the loss must give one number for a sample, not {len(results)}")
        return results[0], results[0]
    result = mse(model(x), y) if loss == "mse" else _LOSSES[loss](y, logits=model.logits(x))
    return result, result


def targets_for(model: Model, loss: Loss, y: Floats) -> Floats:
    """y with a column for each output. For several outputs, one column is read as class numbers."""
    if callable(loss):
        return y
    if y.shape[1] == 1 < model.n_outputs:
        classes = np.arange(model.n_outputs)
        rule = f"for {model.n_outputs} outputs, y needs as many columns, or class numbers 0 to {classes[-1]}"
        _require(y, np.isin(y, classes), rule)
        signed = loss in ("mse", "rosenblatt") and traits(model.output).low == -1
        y = np.where(y == classes, 1.0, -1.0 if signed else 0.0)
    if y.shape[1] != model.n_outputs:
        raise ValueError(f"the model has {model.n_outputs} outputs, but a row of y has {y.shape[1]}")
    if loss in TARGET_RULES:
        allowed, rule = TARGET_RULES[loss]
        _require(y, allowed(y), rule)
    return y


def _require(y: Floats, allowed: Any, rule: str) -> None:
    if not allowed.all():
        row, column = np.argwhere(~allowed)[0]
        raise ValueError(f"{rule}, but y at row {row} is {y[row, column]:g}")
