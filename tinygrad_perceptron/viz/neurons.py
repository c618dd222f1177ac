"""Neurons, recognised by their shape alone, so that those built by hand fold as a model's do."""

from collections import Counter
from dataclasses import dataclass, field

from ..autodiff import ops
from ..autodiff.op import Number
from .steps import DOTS, Step


@dataclass(eq=False)
class Neuron:
    total: Step  # the weighted sum
    products: list[Step]
    layer: int
    activation: list[Step] = field(default_factory=list)
    parameters: list[Step] = field(default_factory=list)

    @property
    def weighted_sum(self) -> list[Step]:
        return [*self.products, self.total]

    @property
    def steps(self) -> list[Step]:
        return [*self.parameters, *self.weighted_sum, *self.activation]


def find_neurons(steps: list[Step]) -> list[Neuron]:
    neurons: list[Neuron] = []
    layers: dict[Step, int] = {}  # how many neurons lie in a row below each step, if any
    trails: dict[Step, _Trail] = {}
    for step in steps:
        if step.rule is None:
            continue
        sources = step.sources
        layer = max([layers.get(source, 0) for source in sources]) if layers else 0
        if (products := weighted_terms(step)) is not None:
            layer += 1
            neurons.append(Neuron(step, products, layer))
            trails[step] = _Trail(neurons[-1], step.uses)
        elif (
            (trail := trails.get(sources[0]))
            and all(trails.get(x) is trail for x in sources)
            and trail.extend(step)
        ):
            trails[step] = trail
        if layer:
            layers[step] = layer
    _assign_parameters(neurons)
    return neurons


def weighted_terms(step: Step) -> list[Step] | None:
    """If the step is Σ wᵢ·xᵢ + b with leaves for w, the products that are steps of their own."""
    if step.rule in DOTS:
        return [] if any(map(_is_leaf, step.operands)) else None
    if step.rule not in (ops.ADD, ops.TOTAL):
        return None
    products = [x for x in step.operands if type(x) is Step and x.rule is not None]
    weights: set[Step] = set()
    for product in products:
        if product.rule is not ops.MUL or product.uses > 1:
            return None
        weights.update(filter(_is_leaf, product.operands))
    return products if 0 < len(products) <= len(weights) else None


@dataclass
class _Trail:
    """The steps that depend on one weighted sum alone. They join its neuron once they meet in one value."""

    neuron: Neuron
    loose_ends: int
    pending: list[Step] = field(default_factory=list)

    def extend(self, step: Step) -> bool:
        activation = self.neuron.activation
        # A label marks the output, and a subtraction begins the loss. The bound keeps a long chain out.
        if (activation and activation[-1].label) or step.rule is ops.SUB or len(activation) >= 6:
            return False
        if any(getattr(x, "label", None) for x in step.operands if type(x) is not Step):
            return False
        self.pending.append(step)
        self.loose_ends -= len(step.sources)
        if not self.loose_ends:
            activation += self.pending
            self.pending = []
        self.loose_ends += step.uses
        return True


def _assign_parameters(neurons: list[Neuron]) -> None:
    """A leaf that one neuron uses is its parameter. A leaf that several use is an input."""
    leaves = [
        dict.fromkeys([x for step in neuron.weighted_sum for x in step.operands if _is_leaf(x)])
        for neuron in neurons
    ]
    users = Counter(leaf for own in leaves for leaf in own)
    for neuron, own in zip(neurons, leaves):
        neuron.parameters = [leaf for leaf in own if users[leaf] == 1]


def _is_leaf(operand: Number) -> bool:
    return type(operand) is Step and operand.rule is None
