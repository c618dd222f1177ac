"""Ways to show a graph, from every step down to a few cards. A picture takes the first that fits."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..autodiff import ops
from ..autodiff.floats import Constant
from ..autodiff.op import UnaryOp
from .escape import printable
from .names import input_label
from .neurons import Neuron, find_neurons
from .notation import counted, number
from .samples import find_sample
from .steps import DOTS, Graph, Step, factor_pairs, nearest_first

BUDGET, LEAST_BUDGET, MOST_BUDGET = 35, 8, 300
_MOST_PRODUCTS = 4
_MOST_AT_AN_END = 16


@dataclass(eq=False)
class Group:
    """Steps that share one card. If they end in one `output`, the card has its name and numbers."""

    title: str
    details: list[str]
    steps: list[Step]
    output: Step | None = None
    frame: str = ""
    inlets: list[Step] = field(default_factory=list)  # the steps whose data shows beside the card


@dataclass(frozen=True)
class View:
    steps: list[Step]
    groups: dict[Step, Group] = field(default_factory=dict)
    sample: Collection[Step] = ()  # the steps of the one sample shown
    sample_title: str = ""
    folded: tuple[str, ...] = ()  # what to tell the reader

    @cached_property
    def parts(self) -> list[Step | Group]:
        """What gets a card, in the graph's order. A group comes where its last step does."""
        if not self.groups:
            return list(self.steps)
        backward = self.steps[::-1]
        return list(dict.fromkeys(map(self.groups.get, backward, backward)))[::-1]

    @property
    def named_steps(self) -> list[Step]:
        steps = [part if isinstance(part, Step) else part.output for part in self.parts]
        return [step for step in steps if step]

    def grouped(self, groups: list[Group], pinned: Collection[Step | None], note: str) -> "View":
        members = {step: group for group in groups for step in group.steps if step not in pinned}
        return replace(self, groups=members, folded=(*self.folded, note))


def views(graph: Graph, budget: int, preferred: Collection[Step | None]) -> Iterator[View]:
    """Ever smaller views. The root and the focus always keep a card of their own."""
    pinned = {graph.root, graph.focus}
    view = View(graph.steps)
    if graph.merged_additions:
        view = replace(view, folded=("runs of additions into sums",))
    yield view

    if sample := find_sample(graph, preferred):
        title = f"sample {sample.number:,} of {sample.count_of_all:,}"
        note = f"{counted(sample.count_of_all, 'sample')} into one, number {sample.number:,}"
        note += " (the parameters' gradients count them all)" * graph.backward
        steps = [step for step in graph.steps if step in sample.visible]
        view = View(steps, sample=sample.own, sample_title=title, folded=(*view.folded, note))
        yield view

    if neurons := find_neurons(view.steps):
        layers = defaultdict(list)
        for neuron in neurons:
            layers[neuron.layer].append(neuron)
        if len(neurons) <= budget:
            groups = [_neuron_group(neuron, pinned, framed=len(neurons) > 1) for neuron in neurons]
            unframed = replace(view, sample=()) if len(neurons) > 1 else view  # the layers get the frames
            yield unframed.grouped(groups, pinned, "each neuron into one card")
        if len(layers) <= budget // 6:
            groups = [_layer_group(layer, graph.backward) for layer in layers.values()]
            view = view.grouped(groups, pinned, f"{counted(len(neurons), 'neuron')} into layers")
            yield view

    yield _ends_only(view, graph, budget)


def _neuron_group(neuron: Neuron, pinned: Collection[Step | None], framed: bool) -> Group:
    details = [f"{_activation_name(neuron)}, {counted(len(neuron.parameters), 'parameter')}"]
    output = next((step for step in reversed([neuron.total, *neuron.activation]) if step not in pinned), None)
    frame = f"layer {neuron.layer}" if framed else ""
    return Group("neuron", details, neuron.steps, output, frame, neuron.weighted_sum)


def _layer_group(neurons: list[Neuron], backward: bool) -> Group:
    parameters = [parameter for neuron in neurons for parameter in neuron.parameters]
    activations = set(map(_activation_name, neurons))
    kind = f"{activations.pop()} neuron" if len(activations) == 1 else "neuron"
    details = [counted(len(neurons), kind)]
    if parameters:  # neurons that share their weights have none of their own
        details.append(counted(len(parameters), "parameter"))
    if parameters and backward:
        details.append(f"‖grad‖ {number(math.hypot(*[p.grad for p in parameters])).text}")
    steps = [step for neuron in neurons for step in neuron.steps]
    return Group(f"layer {neurons[0].layer}", details, steps, inlets=neurons[0].weighted_sum)


def _activation_name(neuron: Neuron) -> str:
    match [step.rule for step in neuron.activation if step.rule is not ops.identity]:
        case []:
            return "linear"
        case [UnaryOp() as rule]:
            return printable(rule.name)
    return "nonlinear"


def _ends_only(view: View, graph: Graph, budget: int) -> View:
    """Keep the steps nearest the result, a few leaves and the layers, and make one card of the rest."""
    room = min(budget // 6, _MOST_AT_AN_END)  # each kept step may bring a card of data
    loose = [step for step in view.steps if step not in view.groups]
    leaves = sorted((step for step in loose if step.rule is None), key=lambda leaf: not leaf.label)
    last = itertools.islice(filter(set(view.steps).__contains__, nearest_first(graph.root)), room)
    kept = {graph.root, graph.focus, *leaves[:room], *last}
    rest = [step for step in loose if step not in kept]
    ops_used = Counter(step.rule.name if step.rule else "leaf" for step in rest).most_common(3)
    group = Group(
        counted(len(rest), "more value"), [f"{count:,} × {printable(op)}" for op, count in ops_used], rest
    )
    folded = (*view.folded, f"{counted(len(rest), 'value')} into one card")
    return replace(view, groups=view.groups | dict.fromkeys(rest, group), folded=folded)


def spell_out_small_neuron(graph: Graph, budget: int) -> None:
    """The opposite of folding: if there is just one small dot product, give each wᵢ·xᵢ a step."""
    dots = [step for step in graph.steps if step.rule in DOTS]
    if len(dots) != 1 or len(pairs := factor_pairs(dots[0].operands)) > _MOST_PRODUCTS:
        return
    if 2 * len(graph.steps) > budget - len(pairs) or any(type(w) is not Step for w, _ in pairs):
        return
    (total,), products = dots, []
    for index, ((w, x), inputs) in enumerate(zip(pairs, factor_pairs(total.inputs))):
        named = Constant(x, input_label(index)) if type(x) is float else x
        products.append(Step(ops.MUL, (w, named), inputs, ops.MUL(*inputs), total.grad))
        products[-1].uses = 1
    bias = slice(2 * len(pairs), None)
    total.rule, total.operands = ops.TOTAL, (*products, *total.operands[bias])
    total.inputs = (*[product.value for product in products], *total.inputs[bias])
    position = graph.steps.index(total)
    graph.steps[position:position] = products
