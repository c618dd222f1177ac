"""One neuron: ŷ = activation(Σ wᵢxᵢ + b)."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from ..autodiff.floats import is_number
from ..autodiff.functions import dot
from ..autodiff.labels import SUBSCRIPT
from ..autodiff.op import Node, Number
from ..autodiff.value import Value
from .activations import Activation, canonical, traits
from .columns import in_order, input_names, is_named_row
from .module import Module, count


def subscript(number: int) -> str:
    return str(number).translate(SUBSCRIPT)


def random_source(seed: int | None) -> Any:
    """Without a seed it is the `random` module, so that random.seed() repeats a run."""
    return random if seed is None else random.Random(count("seed", seed, at_least=0))


class Network(Module, ABC):
    """What a Perceptron and an MLP share. Knowing their layout, fit can say why one does not learn."""

    n_inputs: int
    n_outputs: int
    predicts_logits = False  # set by fit: the output is a score that tells two classes apart by its sign

    @property
    @abstractmethod
    def output(self) -> Activation:
        """The last activation."""

    @abstractmethod
    def neurons(self) -> "list[Perceptron]": ...

    def is_built_in(self) -> bool:
        """False for a subclass that computes in its own way."""
        methods = [getattr(type(self), name) for name in ("__call__", "logits")]
        return all(method.__module__.startswith(__package__) for method in methods)

    def require_values(self) -> None:
        """A plain number in a weight's place would silently stay as it is."""
        for neuron in self.neurons():
            if not all(type(p) is Value and p.rule is None for p in (*neuron.weights, neuron.bias)):
                raise TypeError("weights and biases must be leaf Values: to set one, assign to its .data")

    def _row(self, x: Any) -> tuple[Number, ...]:
        if type(x) not in (list, tuple):
            x = in_order(x, input_names(self), "the row") if is_named_row(x) else x
            x = x.tolist() if hasattr(x, "tolist") else x  # NumPy's own scalars are slow
            x = (x,) if isinstance(x, Node) or is_number(x) else x
            if isinstance(x, (dict, set)) or hasattr(x, "columns"):  # a frame would give its names
                raise TypeError(f"a row of inputs must be one sequence of numbers; got {x!r:.60}")
        row = tuple(x)
        if len(row) != self.n_inputs:
            raise ValueError(f"the model takes {self.n_inputs} inputs, but got {len(row)}")
        return row

    def _as_rows(self, table: Any, name: str) -> Any:
        """A flat table is one column for a model of one input, and one row otherwise."""
        if table.ndim == 1:
            table = table.reshape((-1, 1) if self.n_inputs == 1 else (1, -1))
        if table.shape[1] != self.n_inputs and self.is_built_in():
            raise ValueError(
                f"the model takes {self.n_inputs} inputs, but a row of {name} has {table.shape[1]}"
            )
        return table


class Perceptron(Network):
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

    def neurons(self) -> "list[Perceptron]":
        return [self]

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

    def __repr__(self) -> str:
        return f"Perceptron({self.n_inputs}, activation={self.activation!r})"
