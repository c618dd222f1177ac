"""What fit() minimises for one sample, and the targets that go with it."""

import math
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..autodiff.forms import flatten
from ..autodiff.functions import dot, without_gradient
from ..autodiff.op import Number
from ..autodiff.ops import sigmoid, where
from ..autodiff.value import Value
from ..compiler import Floats, Rows
from .activations import Activation, traits
from .data import RowForm, Samples, compile_for, on_row, shape_of
from .losses import TARGET_RULES, binary_cross_entropy, cross_entropy, hinge, mse
from .mlp import MLP
from .module import modules_of
from .perceptron import Network, Perceptron

Loss: TypeAlias = str | Callable[[Any, Any], Number]

_LOSSES: dict[str, Callable[..., Number]] = {
    f.__name__: f for f in (mse, binary_cross_entropy, cross_entropy, hinge)
}

# A loss on logits gives them one meaning. These outputs express it, or leave the logits as they are.
_OUTPUTS_FOR = {
    "binary_cross_entropy": ("sigmoid", "identity", "step"),
    "cross_entropy": ("softmax", "identity"),
    "hinge": ("identity", "sign", "step", "sigmoid", "tanh", "hard_tanh"),
}


def loss_for(model: Any, loss: Loss) -> Loss:
    """A built-in loss's name, however it was given; "rosenblatt" for the MSE of a threshold; else `loss`."""
    loss = next((name for name, function in _LOSSES.items() if function is loss), loss)
    if not callable(loss) and loss not in _LOSSES:
        raise ValueError(f"unknown loss {loss!r}: use a function or one of {', '.join(_LOSSES)}")
    if isinstance(model, MLP) and len(model.layers) > 1 and traits(model.activation).threshold:
        raise ValueError(f"no gradient passes a hidden {model.activation} layer: use tanh or relu there")
    if isinstance(model, Network) and traits(model.output).threshold:
        if callable(loss):
            raise ValueError(
                f"no gradient passes the {model.output} activation: leave out loss=, or use 'hinge'"
            )
        loss = "rosenblatt" if loss == "mse" else loss
    if not callable(loss) and loss != "mse":
        _require_logits(model, "Rosenblatt's rule" if loss == "rosenblatt" else loss)
    if isinstance(model, Network) and isinstance(loss, str) and loss in _OUTPUTS_FOR:
        _require_output_to_suit(model, loss)
    return loss


def _require_output_to_suit(model: Network, loss: str) -> None:
    if type(model).__call__ not in (Perceptron.__call__, MLP.__call__):
        return
    if loss == "cross_entropy" and model.n_outputs == 1:
        raise ValueError("cross_entropy needs an output for each class; with one use binary_cross_entropy")
    if isinstance(model, MLP) and model.can_switch_output():
        return
    last_layer = [neuron.activation for neuron in model.neurons()[-model.n_outputs :]]
    for output in ["softmax"] if model.output == "softmax" else last_layer:
        if not any(_acts_like(output, name) for name in _OUTPUTS_FOR[loss]):
            raise ValueError(
                f"{loss} trains the logits and does not see the {getattr(output, '__name__', output)} after"
                " them, so the model would not predict what it learns. Use loss='mse', or one of these as the"
                f" last activation: {', '.join(_OUTPUTS_FOR[loss])}"
            )


def _acts_like(output: Activation, name: str) -> bool:
    if isinstance(output, str) or name == "softmax":
        return output == name
    return all(abs(output(Value(z)) - traits(name).function(z)) < 1e-12 for z in (-7.0, -0.3, 0.4, 7.0))


def require_no_inner_sigmoid(model: Any, loss: Loss, samples: Samples) -> None:
    """An MLP that a model of your own passes on as its output does not get to hear of the loss."""
    if loss != "cross_entropy":
        return
    for path, part in modules_of(model).items():
        if path and isinstance(part, MLP) and part.output == "sigmoid":
            outputs = on_row(model, samples.x_form, list(map(Value, samples.X[0].tolist())))
            if isinstance(outputs, list) and all(getattr(y, "rule", None) is sigmoid for y in outputs):
                raise ValueError(
                    f"cross_entropy trains the softmax of the logits, but {type(model).__name__} predicts a"
                    f" sigmoid of each: build {path} with output='softmax', or return softmax(self.logits(x))"
                )
            return


def suit_output_to(loss: Loss, model: Any) -> None:
    """Make a network that has been trained on this loss predict accordingly."""
    if isinstance(model, Network) and isinstance(loss, str):
        if loss in _OUTPUTS_FOR and isinstance(model, MLP) and model.can_switch_output():
            model.switch_output(to_softmax=loss == "cross_entropy")
        predicts_logits = loss in ("binary_cross_entropy", "hinge") and model.output == "identity"
        if model.predicts_logits != predicts_logits:  # a new attribute would have the model traced again
            model.predicts_logits = predicts_logits


def _require_logits(model: Any, user: str) -> None:
    name, way_out = type(model).__name__, "or give fit a function loss(prediction, target)"
    if not callable(getattr(model, "logits", None)):
        raise TypeError(f"{user} needs model.logits(x), and {name} has none: add it, {way_out}")
    defined = [vars(base).keys() & {"__call__", "logits"} for base in type(model).__mro__]
    last = next((position for position, names in enumerate(defined) if "logits" in names), 0)
    if any(defined[:last]) and any("__call__" in names for names in defined[last:]):
        raise TypeError(
            f"{user} needs model.logits(x), but {name} changes __call__ and not logits, so it would not"
            f" learn what it predicts. Make the change in logits, {way_out}"
        )


def compile_objective(model: Any, loss: Loss, parameters: list[Value], samples: Samples) -> Rows:
    """Rows whose mean is the cost, and whose gradient is the way down. `extra` is the outputs' shape."""
    x_form, y_form, low = samples.x_form, samples.y_form, _other_classes(model, loss)

    def objective(_: object, x: list[Number], y: list[Number]) -> tuple[list[Number], tuple[int, ...]]:
        output = on_row(model if callable(loss) or loss in ("mse", "rosenblatt") else model.logits, x_form, x)
        if callable(loss):
            results = flatten(loss(output, y_form.build(y)), "the loss")
            if len(results) != 1:
                raise TypeError(f"the loss must give one number for a sample, not {len(results)}")
            return results, ()
        outputs = flatten(output, "the model's output")
        shape = shape_of(output, len(outputs))
        _require_shapes_to_match(loss, shape, y_form.shape)
        if loss == "cross_entropy":
            targets = RowForm(shape if len(y) == len(outputs) else shape[:-1]).build(y)
            return [cross_entropy(targets, logits=RowForm(shape).build(outputs))], shape
        if len(y) < len(outputs):
            y = [where(y[0] == k, 1.0, low) for k in range(len(outputs))]
        if loss == "rosenblatt":
            # His rule, w ← w + α (y − ŷ) x, is gradient descent on (ŷ − y) · z with the error held fixed.
            errors = [without_gradient(prediction - target) for prediction, target in zip(outputs, y)]
            return [mse(outputs, y), dot(errors, flatten(model.logits(x)))], shape
        return [mse(outputs, y) if loss == "mse" else _LOSSES[loss](y, logits=outputs)], shape

    # The watch keeps the loss alive, so its id stays its own. A method is a new object each time.
    key = loss if isinstance(loss, str | types.MethodType) else id(loss), x_form, y_form, low
    return compile_for(model, objective, parameters, (samples.X.shape[1], samples.y.shape[1]), key)


def _require_shapes_to_match(loss: str, outputs: tuple[int, ...], targets: tuple[int, ...]) -> None:
    """There is a target for each output, or else class numbers."""
    outputs, targets = (tuple([size for size in shape if size != 1]) for shape in (outputs, targets))
    for wanted in outputs, outputs[:-1] if loss == "cross_entropy" else ():
        if targets == wanted or (
            min(len(targets), len(wanted)) == 1 and math.prod(targets) == math.prod(wanted)
        ):
            return
    told = [" × ".join(map(str, shape or (1,))) for shape in (outputs, targets)]
    raise ValueError(f"the model has {told[0]} outputs, but a row of y has {told[1]}")


def require_targets(loss: Loss, shape: tuple[int, ...], y: Floats, name: str = "y") -> None:
    """`shape` is that of the outputs."""
    if callable(loss):
        return
    if y.shape[1] < math.prod(shape):
        n_classes = shape[-1] if loss == "cross_entropy" else math.prod(shape)
        allowed = (y >= 0) & (y < n_classes) & (y == np.floor(y))
        rule = f"for {n_classes} outputs, y needs as many columns, or class numbers 0 to {n_classes - 1}"
    elif loss in TARGET_RULES:
        allowed, rule = TARGET_RULES[loss][0](y), TARGET_RULES[loss][1]
    else:
        return
    if not allowed.all():
        row, column = np.argwhere(~allowed)[0]
        raise ValueError(f"{rule}, but {name} at row {row} is {y[row, column]:g}")


def one_hot(model: Network, loss: Loss, y: Floats) -> Floats:
    """y as the loss sees it, with a column for each output."""
    if callable(loss) or y.shape[1] == model.n_outputs:
        return y
    return np.where(y == np.arange(model.n_outputs), 1.0, _other_classes(model, loss))


def _other_classes(model: Any, loss: Loss) -> float:
    """The target of the outputs that a class number does not name."""
    is_signed = isinstance(model, Network) and traits(model.output).low == -1
    return -1.0 if is_signed and loss in ("mse", "rosenblatt", "hinge") else 0.0
