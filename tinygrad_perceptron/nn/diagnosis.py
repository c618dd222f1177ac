"""Why a model did not learn, and what to do about it."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler import Floats
from .activations import Activation, traits
from .data import Samples
from .mlp import MLP
from .objective import Loss, one_hot
from .perceptron import Network

_SAMPLE_ROWS = 2000  # enough to judge by, however large the data
_LARGE = 5  # a column whose root mean square is above this is worth scaling


class TrainingWarning(UserWarning):
    """Training ended without learning what it was asked to."""


class Trouble(NamedTuple):
    reason: str
    advice: str


def diverged(
    costs: list[float], lr: float, samples: Samples, loss: Loss, has_grown: bool, kept: str
) -> Trouble:
    what = (
        f"grew from {costs[0]:.3g} to {costs[-1]:.3g}"
        if has_grown
        else "or its gradient stopped being finite"
    )
    return Trouble(
        "diverged",
        f"training diverged: the cost {what}, as it does when each step overshoots the minimum. Lower the"
        f" rate (lr={lr:g}){_or_scale(samples.X, samples.y, loss)}. The model keeps its {kept} weights.",
    )


def diagnose(
    model: Network, loss: Loss, samples: Samples, costs: list[float], cost: float, lr: float
) -> Trouble | None:
    """The trouble with a run that did not diverge, if there is any. `cost` is that of the weights it kept."""
    targets = one_hot(model, loss, samples.y)
    if loss in ("mse", "rosenblatt", "hinge") and (trouble := _unreachable(model, targets)):
        return trouble
    if targets.shape[1] != model.n_outputs:
        return None  # only the user's loss knows what these targets mean
    rows = np.random.default_rng(0).choice(len(targets), min(len(targets), _SAMPLE_ROWS), replace=False)
    X, y = samples.X[rows], targets[rows]
    predictions = model.predict(X).reshape(y.shape)
    if model.output == "relu" and y.any() and not predictions.any():
        return Trouble(
            "saturated",
            "the ReLU is dead: its input is negative on every row, so its slope is 0 and the weights cannot"
            " move. Use identity, leaky_relu or softplus as the last activation, or another seed.",
        )

    with np.errstate(all="ignore"):
        varies = y.var(axis=0).any()
        explained = _explained(predictions, y) if varies else float(np.allclose(predictions, y, atol=0.1))
        if explained >= 0.5:
            return None
        or_scale = _or_scale(X, y, loss)
        if _is_saturated(model, loss, X, y, predictions):
            remedy = _scale(X, y, loss) or f"start again with smaller weights or a lower rate (lr={lr:g})"
            return Trouble(
                "saturated",
                "the activation is saturated: the weighted sums are so large that its slope is almost 0, and"
                f" the weights can hardly move. To avoid that, {remedy}.",
            )
        if not varies or len(costs) <= 10:
            return None

        constant = _cost_of_a_constant(loss, targets)
        recent = np.array(costs[-len(costs) // 10 - 1 :])
        if cost > 1.25 * constant and np.mean(np.diff(recent) < 0) >= 0.8 and loss != "rosenblatt":
            return Trouble(
                "slow",
                f"training is slow: the cost is still falling, but at {cost:.3g} it is above the"
                f" {constant:.3g} of a constant. Run more epochs, or raise the rate (lr={lr:g}){or_scale}.",
            )
        by_chance = 0.01 + min(3 * model.n_inputs / len(X), 0.1)  # few rows correlate with anything
        if loss == "rosenblatt":  # the rule has no slope to follow, so it wanders
            stalled = min(costs[len(costs) // 2 :]) >= constant * 0.999
        else:
            is_poor = explained < by_chance if callable(loss) else cost > (1 - by_chance) * constant
            stalled = is_poor and recent[-1] >= 0.99 * recent[0]
        if not (stalled or explained == 0):
            return None
        remedy = _remedy_for_stall(model, X, y, predictions, by_chance, f"rate (lr={lr:g}){or_scale}")
    return Trouble(
        "stalled", f"training stalled at a cost of {cost:.3g}, no real gain on a constant. {remedy}"
    )


def _cost_of_a_constant(loss: Loss, y: Floats) -> float:
    """The lowest cost of a model that ignores its inputs. For the user's own loss it is NaN."""
    if loss in ("mse", "rosenblatt"):
        return float(y.var(axis=0).mean())
    if loss == "hinge":
        share = (y > 0).mean(axis=0)
        return float(2 * np.minimum(share, 1 - share).mean())
    share = y.mean(axis=0)
    if loss == "cross_entropy":
        return float(-np.nansum(share * np.log(share)))
    if loss == "binary_cross_entropy":
        return float(-np.nansum([share * np.log(share), (1 - share) * np.log1p(-share)]) / len(share))
    return math.nan


def _remedy_for_stall(
    model: Network, X: Floats, y: Floats, predictions: Floats, by_chance: float, rate: str
) -> str:
    has_hidden_layer = isinstance(model, MLP) and len(model.layers) > 1
    if has_hidden_layer and np.mean(np.isclose(predictions, np.median(predictions, axis=0), 1e-9, 0)) > 0.9:
        return f"The hidden neurons no longer respond, as after a step that is too large. Lower the {rate}."
    centred = X - X.mean(axis=0)
    if _explained(centred @ np.linalg.lstsq(centred, y)[0], y) > 2 * by_chance:
        return f"Yet a straight line fits the targets in part, so try another {rate}."
    hidden = "wider hidden layers or another seed" if has_hidden_layer else "a hidden layer (MLP)"
    return f"No straight line fits the targets, as with XOR. If the inputs predict them, {hidden} may help."


def _scale(X: Floats, y: Floats, loss: Loss) -> str:
    """The advice to scale whatever is large, if anything is."""
    tables = {"inputs": X, "targets": y} if loss == "mse" else {"inputs": X}
    large = [
        f"the {name}, which reach {max(table.max(), -table.min()):.3g},"
        for name, table in tables.items()
        if np.einsum("ij,ij->j", table, table).max() > _LARGE**2 * len(table)
    ]
    return f"scale {' and '.join(large)} to a mean of 0 and a deviation of 1" if large else ""


def _or_scale(X: Floats, y: Floats, loss: Loss) -> str:
    return f", or {advice}" if (advice := _scale(X, y, loss)) else ""


def _unreachable(model: Network, y: Floats) -> Trouble | None:
    _, low, high, _, threshold = traits(model.output)
    if threshold and not np.isin(y, (low, high)).all():
        reach, remedy = f"gives only {low:g} and {high:g}", "Use those as the targets"
    elif y.min() < low or y.max() > high:
        reach = f"stays above {low:g}" if math.isinf(high) else f"stays between {low:g} and {high:g}"
        remedy = "Rescale the targets"
    else:
        return None
    labels = np.unique(y)
    if y.shape[1] == 1 and 2 < len(labels) <= len(y) / 5 and np.array_equal(labels, range(len(labels))):
        classifier = f"MLP([{model.n_inputs}, {len(labels)}]) with loss='cross_entropy'"
        remedy = f"If they are classes, train {classifier}. Otherwise rescale them"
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


def _is_saturated(model: Network, loss: Loss, X: Floats, y: Floats, predictions: Floats) -> bool:
    """Whether most of the error lies in pinned outputs, or most of the first layer is pinned."""
    shares = []
    if loss == "mse" or callable(loss):  # a loss on logits keeps its slope there
        errors = (predictions - y) ** 2
        shares.append(errors[_is_pinned(model.output, predictions)].sum() / errors.sum())
    if isinstance(model, MLP) and len(model.layers) > 1 and math.isfinite(traits(model.activation).high):
        first = np.array([neuron.predict(X) for neuron in model.layers[0][:16]])
        shares.append(_is_pinned(model.activation, first).mean())
    return any(share > 0.5 for share in shares)


def _is_pinned(activation: Activation, outputs: Floats) -> Any:
    """At an end of the range, where the slope is almost 0."""
    _, low, high, _, threshold = traits(activation)
    return (np.minimum(outputs - low, high - outputs) < 1e-2) & (math.isfinite(high) and not threshold)
