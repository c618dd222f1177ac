"""Why a gradient disagrees with the finite differences.

Each search yields a suspicion and the inputs that it would account for. The first to fit an input is named.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

from ..autodiff import ops
from ..autodiff.backward import topological_order
from ..autodiff.errors import describe
from ..autodiff.value import Value
from .differences import MARGIN, Estimate, Sample
from .graph import downstream, edges, rounding, samples
from .report import Culprit, listed
from .subject import Subject
from .verdict import Probe, Verdict

Failures: TypeAlias = dict[int, Estimate]
Suspicions: TypeAlias = Iterator[tuple[Culprit, Iterable[int]]]

MOST_WORK = 2_000_000  # edges to visit in search of a missing slope

CUT = (
    "f changes in a way that its graph does not record. Look for .data, detach(), a new Value made from a"
    " number, or a choice between plain numbers."
)
BRANCH = (
    "{} takes one branch at this point and another right next to it, and backprop sees only the first."
    " Give that branch the same derivatives as f, as the first terms of its Taylor series have."
)


def explain_backprop(subject: Subject, origin: Subject, failures: Failures) -> tuple[list[Culprit], Failures]:
    """The culprits, and the failures that none accounts for. `origin` is f, where the subject is its slope."""
    pending = dict(failures)
    searches = [_cuts(origin, pending), _wrong_rules(subject, pending), _conventions(origin, pending)]
    return _name(itertools.chain(*searches, _cuts(subject, pending)), subject, pending), pending


def explain_claims(subject: Subject, claims: list[float], failures: Failures, slack: float) -> list[Culprit]:
    """Work out what each mistake would give, and name the first that matches to within the error bar."""
    pending = {i: e for i, e in failures.items() if e.error < 1e-3 * abs(e.slope)}
    precision = {i: MARGIN * e.error / abs(e.slope) + slack for i, e in pending.items()}

    def suspicions() -> Suspicions:
        for mistake, outcomes in _mistakes(subject, pending, max(precision.values())):
            # A claim of 0 says nothing about a factor.
            matched = [i for i in pending if abs(claims[i] - outcomes[i]) < precision[i] * abs(claims[i])]
            yield Culprit("factor", f"The claimed gradient for {{}} {mistake}.", ()), matched

    return _name(suspicions(), subject, pending) if pending else []


def _name(suspicions: Suspicions, subject: Subject, pending: Failures) -> list[Culprit]:
    """Take what each suspicion accounts for out of `pending`. A {} in its message stands for those inputs."""
    found = {}
    for culprit, accounted_for in suspicions:
        if indices := sorted(pending.keys() & accounted_for):
            names = tuple(subject.point.names[i] for i in indices)
            message = (
                culprit.message
                if culprit.node is not None
                else culprit.message.replace("{}", listed(names), 1)
            )
            found[indices[0]] = replace(culprit, message=message, inputs=names)
        for index in indices:
            del pending[index]
        if not pending:
            break
    return [found[index] for index in sorted(found)]


def _cuts(subject: Subject, pending: Failures) -> Suspicions:
    """A whole graph, given another input, computes what f computes from that input."""
    causes = defaultdict(list)
    for index, estimate in pending.items():
        moves = [subject.along({index: estimate.step}, side) for side in (-1, 1)]
        if move := next((move for move in moves if not subject.graph_holds(move)), None):
            here, there = (topological_order(subject.call_nearby(changes)) for changes in ({}, move))
            tests = [[node.inputs[0] for node in graph if node.rule is ops.where] for graph in (here, there)]
            same_ops = [node.op for node in here] == [node.op for node in there]
            causes["where" if tests[0] != tests[1] else "cut" if same_ops else "if"].append(index)
    for cause, indices in causes.items():
        if cause == "cut":
            yield Culprit("cut", "The graph is cut for {}: " + CUT, ()), indices
        else:
            chooser = "where" if cause == "where" else "an if, max or min"
            yield Culprit("branch", "Along {}, " + BRANCH.format(chooser), (), cause), indices


def _wrong_rules(subject: Subject, pending: Failures) -> Suspicions:
    nodes = [node for node, adjoint in subject.adjoints.items() if adjoint]
    for node, position, estimate in _ops_that_get("fail", nodes, subject, pending):
        which = f" by operand {position + 1}" if len(node.inputs) > 1 else ""
        message = (
            f"The derivative of {node.op} is wrong: at {describe(node)} it gives the slope"
            f" {node.slopes[position]:.8g}{which}, but the op's own values give {estimate.slope:.8g}."
        )
        culprit = Culprit("op", message, (), node.op, node.label, node.inputs, node)
        yield culprit, _inputs_of([node.operands[position]], subject)


def _conventions(subject: Subject, pending: Failures) -> Suspicions:
    """Corners can cancel in f, while the slopes that their ops give by convention do not."""
    nodes = [node for node in subject.adjoints if len(node.inputs) <= 3]  # sums have no corners
    corners = [node for node, _, _ in _ops_that_get("kink", nodes, subject, pending)]
    for index in list(pending):
        reached = downstream(subject.adjoints, [subject.point.leaves[index]])
        if own := [node for node in corners if node in reached]:
            message = (
                f"Backprop is spoilt by the convention at a corner of {listed(list(map(describe, own)))}."
                " f itself has a derivative here: write it without the corner, or check at a point nearby."
            )
            first = own[0]
            culprit = Culprit("convention", message, (), first.op, first.label, first.inputs, first)
            yield culprit, _inputs_of([first], subject)


def _inputs_of(nodes: list[Value], subject: Subject) -> list[int]:
    below = set(topological_order(*nodes))
    return [index for index, leaf in enumerate(subject.point.leaves) if leaf in below]


def _ops_that_get(
    verdict: Verdict, nodes: list[Value], subject: Subject, pending: Failures
) -> Iterator[tuple[Value, int, Estimate]]:
    """Check each op alone, along each operand that depends on a pending input."""
    affected = downstream(subject.adjoints, [subject.point.leaves[i] for i in pending])
    uses = defaultdict(list)
    for node in nodes:
        for position, operand in edges(node):
            if operand in affected:
                uses[node.rule, position].append((node, position))

    # Take the rules in turns: a wrong one usually shows at its first use.
    for node, position in filter(None, itertools.chain(*itertools.zip_longest(*uses.values()))):

        def curve(x: float, node: Value = node, position: int = position) -> Sample:
            assert node.rule is not None
            result = node.rule(*node.inputs[:position], Value(x), *node.inputs[position + 1 :])
            return Sample(result.data, 2 * rounding(result))

        probe, claim = Probe(curve, node.inputs[position]), node.slopes[position]
        estimate = probe.measure(claim)
        if probe.judge(claim, estimate) == verdict:
            yield node, position, estimate


def _mistakes(
    subject: Subject, pending: Failures, precision: float
) -> Iterator[tuple[str, dict[int, float]]]:
    """Common mistakes in a formula, each with the gradient that it would give."""
    yield "has the wrong sign", {i: -estimate.slope for i, estimate in pending.items()}
    factors, point = [("2", 2.0)], subject.point
    if subject.root is not None and (n := len(samples(subject.root))):
        factors += [(f"n = {n}, the number of terms", n), (f"n/2, with n = {n} terms", n / 2)]
    if len(point.names) * precision < 0.05:  # or else one of them would match by chance
        factors += [(f"{name} = {x:.10g}", x) for name, x in zip(point.names, point.numbers) if x]
    for (sign, remark), (name, factor) in itertools.product(
        [(1, ""), (-1, ", and has the wrong sign")], factors
    ):
        for fault, by in (("lacks a", sign / factor), ("has an extra", sign * factor)):
            yield f"{fault} factor of {name}{remark}", {i: by * e.slope for i, e in pending.items()}
    for slope_name, adjoints in _without_each_slope(subject):
        yield f"leaves out {slope_name}", {i: adjoints[point.leaves[i]] for i in pending}


def _without_each_slope(subject: Subject) -> Iterator[tuple[str, defaultdict[Value, float]]]:
    """The adjoints if one link of the chain rule were left out, in every sample alike."""
    order, links, names = list(subject.adjoints), [], dict[object, str]()
    for node in order:
        slopes, by_operand = node.slopes, defaultdict(list)  # by hand, x·x is one link with the slope 2x
        for position, operand in edges(node):
            by_operand[operand].append(position)
        for operand, positions in by_operand.items():
            # One step of the formula has the same op and height in all samples. A dot is a single step.
            step = node.rule, subject.replay.heights[node], 0 if node.op == "dot" else positions[0]
            links.append((node, operand, slope := sum(slopes[i] for i in positions), step))
            if slope != 1 and step not in names:
                names[step] = _slope_name(node, operand)

    for left_out, name in list(names.items())[: MOST_WORK // max(len(links), 1)]:
        adjoints = defaultdict(float, {order[-1]: 1.0})
        for node, operand, slope, step in reversed(links):
            adjoints[operand] += adjoints[node] * (1.0 if step == left_out else slope)
        yield name, adjoints


def _slope_name(node: Value, operand: Value) -> str:
    if node.op == "dot":
        return "the slope of dot, which is the input that each weight multiplies"
    where = f", ∂{node.label}/∂{operand.label}" if node.label and operand.label else ""
    return f"the slope of {node.op}{where or (f' by {operand.label}' if operand.label else '')}"
