"""The built-in activations, and what training needs to know about each."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple, TypeAlias

from ..autodiff import ops
from ..autodiff.op import Number

Activation: TypeAlias = str | Callable[[Number], Number]


class Traits(NamedTuple):
    function: Callable[[Number], Number]
    low: float = -inf  # the outputs lie between low and high
    high: float = inf
    rectifier: bool = False  # silences about half its inputs, so it needs larger first weights
    threshold: bool = False  # has no useful slope, so it trains by Rosenblatt's rule


ACTIVATIONS = {
    "identity": Traits(ops.identity),
    "step": Traits(ops.step, 0.0, 1.0, threshold=True),
    "sign": Traits(ops.sign, -1.0, 1.0, threshold=True),
    "hard_tanh": Traits(ops.hard_tanh, -1.0, 1.0),
    "sigmoid": Traits(ops.sigmoid, 0.0, 1.0),
    "tanh": Traits(ops.tanh, -1.0, 1.0),
    "relu": Traits(ops.relu, 0.0, rectifier=True),
    "leaky_relu": Traits(ops.leaky_relu, rectifier=True),
    "elu": Traits(ops.elu, -1.0, rectifier=True),
    "softplus": Traits(ops.softplus, 0.0, rectifier=True),
}


def canonical(activation: Activation) -> Activation:
    """A built-in activation's name, however it was given; any other function as it is."""
    if callable(activation):
        return next((name for name, known in ACTIVATIONS.items() if known.function is activation), activation)
    name = str(activation).lower().replace(" ", "_").replace("-", "_")
    if name not in ACTIVATIONS:
        raise ValueError(
            f"unknown activation {activation!r}: use a function or one of {', '.join(ACTIVATIONS)}"
        )
    return name


def traits(activation: Activation) -> Traits:
    if activation == "softmax":  # it acts on a whole layer, so only its range is of use here
        return ACTIVATIONS["sigmoid"]
    return ACTIVATIONS[activation] if isinstance(activation, str) else Traits(activation)
