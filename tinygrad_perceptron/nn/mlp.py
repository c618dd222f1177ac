"""Layers of perceptrons."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from ..autodiff.functions import softmax
from ..autodiff.labels import SUPERSCRIPT
from ..autodiff.value import Value
from .activations import Activation, canonical, traits
from .module import count
from .perceptron import Network, Perceptron, random_source, subscript


class MLP(Network):
    """A network with sizes[0] inputs and sizes[-1] outputs. `output` may also be "softmax".

    Without an `output` it has the one that suits its loss: sigmoid, or softmax once fit uses cross_entropy.
    `layers` holds its Perceptrons. In labels, w²₃,₁ is the first weight of the third neuron of layer 2.
    """

    _output_is_default = False

    def __init__(
        self,
        sizes: Iterable[int],
        activation: Activation = "relu",
        output: Activation | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(sizes, Iterable):
            raise TypeError(f"sizes lists the inputs, then each layer, as in MLP([2, 16, 1]); got {sizes!r}")
        self.sizes = tuple(count("each of sizes", size) for size in sizes)
        if len(self.sizes) < 2:
            raise ValueError(f"sizes must list the inputs and at least one layer; got {list(self.sizes)}")
        self.n_inputs, self.n_outputs = self.sizes[0], self.sizes[-1]
        self._activation = canonical(activation)
        self._output_is_default, output = output is None, "sigmoid" if output is None else output
        self._softmax = output is softmax or output == "softmax"
        if self._softmax and self.n_outputs == 1:
            raise ValueError("the softmax of one output is always 1: use output='sigmoid'")
        activations = [self._activation] * (len(self.sizes) - 2) + ["identity" if self._softmax else output]

        source = random_source(seed)
        self.layers: list[list[Perceptron]] = []
        for (fan_in, fan_out), kind in zip(itertools.pairwise(self.sizes), map(canonical, activations)):
            # He's range for rectifiers and Glorot's for the rest keep the signal's size from layer to layer.
            limit = math.sqrt(6 / (fan_in if traits(kind).rectifier else fan_in + fan_out))
            rows = [[source.uniform(-limit, limit) for _ in range(fan_in)] for _ in range(fan_out)]
            self.layers.append([Perceptron(fan_in, kind, source.getrandbits(32), weights=w) for w in rows])
        self._name_the_neurons()

    def _name_the_neurons(self) -> None:
        for depth, layer in enumerate(self.layers, start=1):
            for position, neuron in enumerate(layer, start=1):
                index = str(depth).translate(SUPERSCRIPT) + subscript(position)
                for i, weight in enumerate(neuron.weights, start=1):
                    weight.label = f"w{index},{subscript(i)}"
                neuron.bias.label = f"b{index}"
                output = "ŷ" if len(layer) == 1 else f"ŷ{subscript(position)}"
                neuron.labels = f"z{index}", output if depth == len(self.layers) else f"a{index}"

    def __call__(self, x: Any) -> list[Value]:
        logits, last = self.logits(x), self.layers[-1]
        if self._softmax:
            return [y.named(neuron.labels[1]) for neuron, y in zip(last, softmax(logits))]
        return [neuron.activate(z) for neuron, z in zip(last, logits)]

    def logits(self, x: Any) -> list[Value]:
        row: Sequence[Any] = self._row(x)
        for layer in self.layers[:-1]:
            row = [neuron.activate(neuron.weighted_sum(row)) for neuron in layer]
        return [neuron.weighted_sum(row) for neuron in self.layers[-1]]

    def neurons(self) -> list[Perceptron]:
        return list(itertools.chain(*self.layers))

    @property
    def activation(self) -> Activation:
        """The activation of the hidden layers."""
        return self._activation

    @property
    def output(self) -> Activation:
        return "softmax" if self._softmax else self.layers[-1][0].activation

    def can_switch_output(self) -> bool:
        """Whether sigmoid is only its default, which softmax may replace."""
        return self._output_is_default and all(neuron.activation == "sigmoid" for neuron in self.layers[-1])

    def switch_output(self, to_softmax: bool) -> None:
        self._softmax = to_softmax

    def __repr__(self) -> str:
        return f"MLP({list(self.sizes)}, activation={self.activation!r}, output={self.output!r})"
