"""Ways to show a graph, from every vertex down to a few cards. A picture takes the first that fits."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..autodiff import ops
from ..autodiff.floats import Constant
from .graph import DOTS, Graph, Vertex, below, factor_pairs, leaves_used_by
from .names import input_label
from .neurons import Neuron, find_neurons
from .notation import counted, number, printable
from .repeats import find_last_step, find_sample

BUDGET, LEAST_BUDGET, MOST_BUDGET = 35, 8, 300
_FEW = 4  # products that are spelled out, values of a state that get cards, attributes in a title
_MOST_AT_AN_END = 16


@dataclass(eq=False)
class Card:
    kind: str  # "parameter", "inner", "result", "data" or "group"
    title: str
    details: list[str]
    members: list[Vertex]
    vertex: Vertex | None = None  # whose name and numbers it shows
    inlets: list[Vertex] = field(default_factory=list)  # whose data it shows
    frame: str = ""  # the title of the box around it
    data: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class View:
    vertices: list[Vertex]
    folded: tuple[str, ...] = ()  # what to tell the reader
    details: dict[Vertex, list[str]] = field(default_factory=dict)
    groups: dict[Vertex, Card] = field(default_factory=dict)

    @cached_property
    def parts(self) -> list[Vertex | Card]:
        """What gets a card, in the graph's order. A group comes where its last vertex does."""
        backward = self.vertices[::-1]
        return list(dict.fromkeys(map(self.groups.get, backward, backward)))[::-1]

    @property
    def named(self) -> list[Vertex]:
        return [x for part in self.parts if (x := part if isinstance(part, Vertex) else part.vertex)]

    def grouped(self, groups: list[Card], pinned: Collection[Vertex | None], note: str) -> "View":
        members = {vertex: group for group in groups for vertex in group.members if vertex not in pinned}
        return replace(self, groups=self.groups | members, folded=(*self.folded, note))


def views(graph: Graph, budget: int, preferred: Collection[Vertex | None]) -> Iterator[View]:
    """Ever smaller views. The root and the focus always keep a card of their own."""
    pinned = {graph.root, graph.focus}
    yield (view := View(graph.vertices, ("runs of additions into sums",) * graph.merged_additions))

    if sample := find_sample(graph.root, preferred):
        note = f"{counted(sample.count_of_all, 'sample')} into one"
        note += " (the parameters' gradients count them all)" * graph.backward
        details = {term: [f"sample {sample.number:,} of {sample.count_of_all:,}"] for term in sample.joints}
        yield (view := View([x for x in view.vertices if x in sample.visible], (*view.folded, note), details))

    if last := find_last_step(view.vertices):
        earlier, state = [x for x in view.vertices if x not in last.visible], set(last.joints) - pinned
        title, size = f"steps 1 to {last.number - 1:,}", counted(len(earlier), "value")
        output = state.pop() if len(state) == 1 else None
        group = Card("group", title, [title if output else size], earlier, output)
        state -= {source for x in earlier if state and x not in state for source in x.sources}
        kept = pinned | state if len(state) <= _FEW else pinned
        yield (view := view.grouped([group], kept, f"a recurrence of {last.number:,} steps into its last"))

    neurons, layers = find_neurons([x for x in view.vertices if x not in view.groups]), defaultdict(list)
    for neuron in neurons:
        layers[neuron.layer].append(neuron)
    cards, layered = [_layer_card(layer, graph) for layer in layers.values()], view
    if 0 < len(neurons) <= budget:
        frames = {layer: card.title * (len(neurons) > 1) for layer, card in zip(layers, cards)}
        groups = [_neuron_card(neuron, pinned, frames[neuron.layer]) for neuron in neurons]
        yield view.grouped(groups, pinned, "each neuron into one card")
    if 0 < len(layers) <= budget // 6:
        yield (layered := view.grouped(cards, pinned, f"{counted(len(neurons), 'neuron')} into layers"))
    if graph.attributes:
        yield _ends_only(view, graph, budget, graph.attributes)
    yield _ends_only(layered, graph, budget, {})


def _neuron_card(neuron: Neuron, pinned: Collection[Vertex | None], frame: str) -> Card:
    details = [f"{_activation_name(neuron)}, {counted(len(neuron.parameters), 'parameter')}"]
    work = neuron.weighted_sum + neuron.activation
    output = next((x for x in reversed(work[len(neuron.weighted_sum) - 1 :]) if x not in pinned), None)
    return Card("group", "neuron", details, neuron.parameters + work, output, neuron.weighted_sum, frame)


def _layer_card(neurons: list[Neuron], graph: Graph) -> Card:
    activations = set(map(_activation_name, neurons))
    kind = f"{activations.pop()} neuron" if len(activations) == 1 else "neuron"
    members = [x for neuron in neurons for x in neuron.parameters + neuron.weighted_sum + neuron.activation]
    title = _attributes_used_by(members, graph.attributes) or f"layer {neurons[0].layer}"
    details = [counted(len(neurons), kind), *_about_parameters([x for x in members if x.rule is None])]
    return Card("group", title, details, members, inlets=neurons[0].weighted_sum)


def _activation_name(neuron: Neuron) -> str:
    rules = [x.rule for x in neuron.activation if x.rule and x.rule is not ops.identity]
    is_one_function = len(rules) == 1 and all(len(x.operands) == 1 for x in neuron.activation)
    return printable(rules[0].name) if is_one_function else "nonlinear" if rules else "linear"


def _attributes_used_by(vertices: list[Vertex], attributes: dict[Vertex, str]) -> str:
    used = {attributes[x]: 0 for vertex in vertices if attributes for x in vertex.sources if x in attributes}
    return printable(", ".join(used)) if len(used) <= _FEW else ""


def _about_parameters(parameters: list[Vertex]) -> list[str]:
    grads = [x.grad for x in parameters if x.grad is not None]
    norm = [f"‖grad‖ {number(math.hypot(*sorted(grads))).text}"] * (len(grads) == len(parameters))
    return [counted(len(parameters), "parameter"), *norm] if parameters else []


def _ends_only(view: View, graph: Graph, budget: int, attributes: dict[Vertex, str]) -> View:
    """Keep what is nearest the result, and a few leaves. The rest goes with the attribute last used."""
    room = min(budget // 6, _MOST_AT_AN_END)  # each kept vertex may bring a card of data
    loose, shown = [x for x in view.vertices if x not in view.groups], set(view.vertices)
    leaves = sorted((x for x in loose if x.rule is None and x not in attributes), key=lambda x: not x.label)
    last = itertools.islice((x for x in below([graph.root]) if x.rule and x in shown), room)
    kept = {graph.root, graph.focus, *leaves[:room], *last}
    stages: dict[Vertex, tuple[int, str]] = {}
    for vertex in [x for x in loose if attributes and x.rule]:
        depth, before = max(stages.get(x, (0, "")) if x.rule else (0, "") for x in vertex.sources)
        used = next((attributes[x] for x in vertex.sources if x in attributes), before)
        for x in (vertex, *leaves_used_by([vertex])):
            stages.setdefault(x, (depth + (used != before), used))
    blocks, groups = defaultdict(list), []
    for vertex in itertools.filterfalse(kept.__contains__, loose):
        blocks[stages.get(vertex)].append(vertex)
    for block in blocks.values():
        ops_used = Counter(x.rule.name if x.rule else "leaf" for x in block if x not in attributes)
        details = [f"{count:,} × {printable(op)}" for op, count in ops_used.most_common(3)]
        details += _about_parameters([x for x in block if x in attributes])
        title = _attributes_used_by(block, attributes) or counted(len(block), "more value")
        groups.append(Card("group", title, details, block))
    values = counted(sum(map(len, blocks.values())), "value")
    return view.grouped(groups, (), f"{values} into {counted(len(groups), 'card')}")


def spell_out_small_neuron(graph: Graph, budget: int) -> None:
    """The opposite of folding: if there is just one small dot product, give each wᵢ·xᵢ a vertex."""
    dots = [vertex for vertex in graph.vertices if vertex.rule in DOTS]
    if len(dots) != 1 or len(pairs := factor_pairs(dots[0].operands)) > _FEW:
        return
    if 2 * len(graph.vertices) > budget - len(pairs) or any(type(w) is not Vertex for w, _ in pairs):
        return
    (total,), products = dots, []
    for index, ((w, x), inputs) in enumerate(zip(pairs, factor_pairs(total.inputs))):
        named = Constant(x, input_label(index)) if type(x) is float else x
        products.append(Vertex(ops.MUL, (w, named), inputs, ops.MUL(*inputs), None))
        products[-1].uses, products[-1].grad = 1, None if w.grad is None else total.grad
    bias = slice(2 * len(pairs), None)
    total.rule, total.operands = ops.TOTAL, (*products, *total.operands[bias])
    total.inputs = (*[product.value for product in products], *total.inputs[bias])
    position = graph.vertices.index(total)
    graph.vertices[position:position] = products
