"""One neuron: ŷ = activation(Σ wᵢxᵢ + b)."""

import math
import random
from collections.abc import Hashable, Iterable
from typing import Any

from ..autodiff.functions import dot
from ..autodiff.labels import SUBSCRIPT
from ..autodiff.op import Node, Number
from ..autodiff.value import Value
from .activations import Activation, canonical, traits
from .model import Model, count


def subscript(number: int) -> str:
    return str(number).translate(SUBSCRIPT)


def random_source(seed: int | None) -> random.Random:
    return random.Random(None if seed is None else count("seed", seed, at_least=0))


class Perceptron(Model):
    """A neuron whose weights and bias are Values. They start at random, unless given."""

    n_outputs = 1

    def __init__(
        self,
        n_inputs: int,
        activation: Activation = "sigmoid",
        seed: int | None = None,
        *,
        weights: Iterable[float] | None = None,
        bias: float | None = None,
    ) -> None:
        self.n_inputs = count("n_inputs", n_inputs)
        self.activation = activation
        source, limit = random_source(seed), 1 / math.sqrt(n_inputs)
        if weights is None:
            weights = [source.uniform(-limit, limit) for _ in range(n_inputs)]
        self.weights = [Value(w, f"w{subscript(i)}") for i, w in enumerate(weights, start=1)]
        # Not 0, which would put a ReLU on its kink whenever all its inputs are 0.
        self.bias = Value(source.uniform(-0.1, 0.1) if bias is None else bias, "b")
        self.labels = "z", "ŷ"  # for the weighted sum and the output, in pictures and messages
        if len(self.weights) != n_inputs:
            raise ValueError(f"{n_inputs} inputs need {n_inputs} weights, but got {len(self.weights)}")

    def __call__(self, x: Any) -> Value:
        return self.activate(self.logits(x))

    def logits(self, x: Any) -> Value:
        return self.weighted_sum(self._row(x))

    def weighted_sum(self, row: Iterable[Number]) -> Value:
        z: Value = dot(self.weights, row) + self.bias
        z.label = self.labels[0]
        return z

    def activate(self, z: Value) -> Value:
        output: Any = traits(self._activation).function(z)
        y: Value = output if isinstance(output, Node) else Value(output)  # type: ignore[assignment]
        y.label = self.labels[1]
        return y

    def parameters(self) -> list[Value]:
        return [*self.weights, self.bias]

    @property
    def activation(self) -> Activation:
        """A built-in activation's name, or the function that was given."""
        return self._activation

    @activation.setter
    def activation(self, activation: Activation) -> None:
        self._activation = canonical(activation)

    @property
    def output(self) -> Activation:
        return self._activation

    def architecture(self) -> Hashable | None:
        built_in = type(self) is Perceptron and isinstance(self._activation, str)
        return (self.n_inputs, len(self.weights), self._activation) if built_in else None

    def __repr__(self) -> str:
        return f"Perceptron({self.n_inputs}, activation={self.activation!r})"
