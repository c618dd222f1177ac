"""Neurons, recognised by their shape alone, so that those built by hand fold as a model's do."""

from collections import Counter
from dataclasses import dataclass, field

from ..autodiff import ops
from .graph import DOTS, Vertex, leaves_used_by

_LONGEST_ACTIVATION = 6


@dataclass(eq=False)
class Neuron:
    weighted_sum: list[Vertex]  # the products, and then their total
    layer: int
    loose_ends: int  # uses of the sum, and of what depends on it alone, that are still to come
    pending: list[Vertex] = field(default_factory=list)  # these join the activation once they meet in one
    activation: list[Vertex] = field(default_factory=list)
    parameters: list[Vertex] = field(default_factory=list)

    def extend(self, vertex: Vertex) -> bool:
        """Take in a vertex that depends on this neuron alone, unless it comes after the output."""
        is_complete = any(x.label for x in self.activation) or len(self.activation) >= _LONGEST_ACTIVATION
        has_data = any(getattr(x, "label", None) for x in vertex.operands if type(x) is not Vertex)
        if is_complete or has_data or vertex.rule is ops.SUB:  # data or a subtraction begins the loss
            return False
        self.pending.append(vertex)
        self.loose_ends -= len(vertex.sources)
        if not self.loose_ends:
            self.activation += self.pending
            self.pending = []
        self.loose_ends += vertex.uses
        return True


def find_neurons(vertices: list[Vertex]) -> list[Neuron]:
    sums = {vertex: terms for vertex in vertices if (terms := weighted_terms(vertex)) is not None}
    inner = {product for products in sums.values() for product in products}
    layers: dict[Vertex, int] = {}  # how many neurons lie in a row up to each vertex
    owners: dict[Vertex, Neuron] = {}
    for vertex in [vertex for vertex in vertices if vertex.rule and sums]:
        sources = vertex.sources
        layers[vertex] = max([layers.get(source, 0) for source in sources])
        if vertex in sums and vertex not in inner:
            layers[vertex] += 1
            owners[vertex] = Neuron([*sums[vertex], vertex], layers[vertex], vertex.uses)
        elif (owner := owners.get(sources[0])) and all(owners.get(x) is owner for x in sources):
            owners |= {vertex: owner} if owner.extend(vertex) else {}

    # A leaf that one neuron uses is its parameter. A leaf that several use is an input.
    leaves = {neuron: leaves_used_by(neuron.weighted_sum) for neuron in dict.fromkeys(owners.values())}
    users = Counter(leaf for own in leaves.values() for leaf in own)
    for neuron, own in leaves.items():
        neuron.parameters = [leaf for leaf in own if users[leaf] == 1]
    return list(leaves)


def weighted_terms(vertex: Vertex) -> list[Vertex] | None:
    """If the vertex is Σ wᵢ·xᵢ + b with leaves for w, the products that are vertices of their own."""
    if vertex.rule in DOTS:
        return [] if leaves_used_by([vertex]) else None
    if vertex.rule not in (ops.ADD, ops.TOTAL):
        return None
    products = [x for x in vertex.sources if x.rule]
    are_products = all(x.rule in (ops.MUL, *DOTS) and x.uses == 1 for x in products)
    return products if are_products and 0 < len(products) <= len(leaves_used_by(products)) else None
