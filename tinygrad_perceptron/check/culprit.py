"""Why backprop disagrees with the finite differences: an op has a wrong slope, or the graph is cut."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from ..autodiff.backward import topological_order
from ..autodiff.errors import describe
from ..autodiff.op import Op
from ..autodiff.value import Value
from .differences import Estimate, Sample
from .graph import downstream, edges, replay
from .noise import rounding
from .report import Culprit, listed
from .subject import Subject
from .verdict import Probe


def explain_backprop(subject: Subject, failures: dict[int, Estimate]) -> tuple[list[Culprit], set[int]]:
    """The culprits, and the inputs that they account for."""
    point, order = subject.point, list(subject.adjoints)
    culprits, unexplained = [], dict(failures)

    for node, position, slope in _wrong_slopes(subject, [point.leaves[i] for i in failures]):
        below = set(topological_order(node.operands[position]))
        if reached := [i for i in unexplained if point.leaves[i] in below]:
            culprits.append(_blame(node, position, slope, tuple(point.names[i] for i in reached)))
            unexplained = {i: estimate for i, estimate in unexplained.items() if i not in reached}
        if not unexplained:
            break

    cut = [i for i, estimate in unexplained.items() if _is_cut(subject, order, i, estimate.step)]
    if names := tuple(point.names[i] for i in cut):
        message = (
            f"The graph is cut for {listed(names)}: every op's slopes are right, but f changes in a way that"
            " its graph does not record. Look for .data, detach() or a new Value made from a number."
        )
        culprits.append(Culprit("cut", message, names))
    return culprits, {*cut, *(failures.keys() - unexplained.keys())}


def _wrong_slopes(subject: Subject, leaves: list[Value]) -> Iterator[tuple[Value, int, float]]:
    """For each faulty op, one node and operand that show it, and the true slope there."""
    affected = downstream(subject.adjoints, leaves)
    suspects: defaultdict[tuple[Op, int], dict[tuple[float, ...], Value]] = defaultdict(dict)
    for node, adjoint in subject.adjoints.items():
        for position, operand in edges(node) if adjoint else ():
            if node.rule and operand in affected:
                suspects[node.rule, position].setdefault(node.inputs, node)

    # Take the rules in turns: a wrong one usually shows at its first use.
    queues = [[(node, position) for node in nodes.values()] for (_, position), nodes in suspects.items()]
    convicted = set()
    for node, position in filter(None, itertools.chain(*itertools.zip_longest(*queues))):
        if (node.rule, position) not in convicted:
            probe, claim = _own_probe(node, position), node.slopes[position]
            estimate = probe.measure(claim)
            if probe.judge(claim, estimate) == "fail":
                convicted.add((node.rule, position))
                yield node, position, estimate.slope


def _own_probe(node: Value, position: int) -> Probe:
    """The node's op alone, along one operand."""
    rule, inputs = node.rule, node.inputs
    assert rule is not None

    def curve(x: float) -> Sample:
        result = rule(*inputs[:position], Value(x), *inputs[position + 1 :])
        return Sample(result.data, 2 * rounding(result))

    return Probe(curve, inputs[position])


def _blame(node: Value, position: int, true_slope: float, names: tuple[str, ...]) -> Culprit:
    which = f" by operand {position + 1}" if len(node.inputs) > 1 else ""
    message = (
        f"The derivative of {node.op} is wrong: at {describe(node)} it gives the slope"
        f" {node.slopes[position]:.8g}{which}, but the op's own values give {true_slope:.8g}."
    )
    return Culprit("op", message, names, node.op, node.label, node.inputs, node)


def _is_cut(subject: Subject, order: list[Value], index: int, step: float) -> bool:
    """A whole graph, given another input, computes what f computes from that input."""
    probe, leaf = subject.probes[index], subject.point.leaves[index]
    for x in (probe.x - step, probe.x + step):
        called = probe.curve(x)
        if abs(replay(order, leaf, x) - called.value) > 2 * called.noise:
            return True
    return False
