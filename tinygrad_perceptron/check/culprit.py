"""Why a gradient disagrees with the finite differences.

Each search yields suspicions, with the inputs that they would account for. The first to fit is named.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..autodiff import ops
from ..autodiff.backward import topological_order
from ..autodiff.errors import describe
from ..autodiff.primitive import Primitive
from ..autodiff.value import Value
from .differences import MARGIN, Estimate, Sample
from .graph import rounding, samples
from .report import Culprit, listed
from .subject import REACHES, Subject
from .verdict import Probe, Verdict

Failures: TypeAlias = dict[int, Estimate]
Suspicions: TypeAlias = Iterator[tuple[Culprit, Iterable[int]]]

MOST_WORK = 50_000  # layers to visit in search of a missing slope

INPUTS = "<inputs>"  # in a message, for the names of the inputs that it turns out to account for
CUT = (
    f"The graph is cut for {INPUTS}: f changes in a way that its graph does not record. Look for .data,"
    " detach(), a new Value made from a number, or a choice between plain numbers."
)
BRANCH = (
    "takes one branch at this point and another right next to it, and backprop sees only the first. Give"
    " that branch the derivatives of f, as the first terms of its Taylor series do."
)


def explain_backprop(subject: Subject, origin: Subject, pending: Failures) -> list[Culprit]:
    """It leaves the failures that no culprit accounts for. `origin` is f, where the subject is its slope."""
    searches = [_cuts(origin, pending), _wrong_rules(subject, pending), _conventions(origin, pending)]
    return _name(itertools.chain(*searches, _cuts(subject, pending)), subject, pending)


def explain_claims(subject: Subject, claims: list[float], failures: Failures, slack: float) -> list[Culprit]:
    """Work out what each mistake would give, and name the first that matches to within the error bar."""
    pending = {i: e for i, e in failures.items() if e.error < 1e-2 * abs(e.slope)}
    margins = {i: MARGIN * e.error / abs(e.slope) + slack for i, e in pending.items()}

    def suspicions() -> Suspicions:
        for mistake, outcomes in _mistakes(subject, pending, max(margins.values())):
            matched = [i for i in pending if abs(claims[i] - outcomes[i]) < margins[i] * abs(claims[i])]
            yield Culprit("factor", f"The claimed gradient for {INPUTS} {mistake}."), matched

    return _name(suspicions(), subject, pending) if pending else []


def _name(suspicions: Suspicions, subject: Subject, pending: Failures) -> list[Culprit]:
    """Take what each suspicion accounts for out of `pending`."""
    found = {}
    for culprit, accounted_for in suspicions:
        if indices := sorted(pending.keys() & accounted_for):
            names = tuple(subject.point.names[i] for i in indices)
            message = culprit.message.replace(INPUTS, listed(names))
            found[indices[0]] = replace(culprit, message=message, inputs=names)
        for index in indices:
            del pending[index]
        if not pending:
            break
    return [found[index] for index in sorted(found)]


def _cuts(subject: Subject, pending: Failures) -> Suspicions:
    """A whole graph, given another input, computes what f computes from that input."""
    causes, here = defaultdict(list), _path(subject.root)
    for index, estimate in pending.items():
        tiny = min(estimate.step, REACHES[-1] * max(abs(subject.point.numbers[index]), 1.0))
        far = [subject.point.along({index: estimate.step}, side) for side in (-1, 1)]
        near = [subject.point.along({index: tiny}, side) for side in (-1, 1)]
        if all(subject.graph_holds(move) or not math.isfinite(subject.nearby(move).data) for move in far):
            continue
        if all(_path(subject.nearby(move)) == here for move in far):
            causes[Culprit("cut", CUT)].append(index)
        elif other := next((path for move in near if (path := _path(subject.nearby(move))) != here), None):
            chooser = "where" if other[0] != here[0] else "if"
            causes[Culprit("branch", f"Along {INPUTS}, f's `{chooser}` {BRANCH}", op=chooser)].append(index)
    yield from causes.items()


def _path(root: Value) -> tuple[list[float], list[str | None]]:
    """Which branches f took: the test of each where, and the ops."""
    order = topological_order(root)
    return [node.inputs[0] for node in order if node.rule is ops.where], [node.op for node in order]


def _wrong_rules(subject: Subject, pending: Failures) -> Suspicions:
    for node, position, estimate in _ops_that_get("fail", subject, pending):
        which = f" by operand {position + 1}" if len(node.inputs) > 1 else ""
        message = (
            f"The derivative of {node.op} is wrong: at {describe(node)} it gives the slope"
            f" {node.slopes[position]:.8g}{which}, but the op's own values give {estimate.slope:.8g}."
        )
        culprit = Culprit("op", message, (), node.op, node.label, node.inputs, node)
        yield culprit, _inputs_of([node.operands[position]], subject)


def _conventions(subject: Subject, pending: Failures) -> Suspicions:
    """Corners can cancel in f, while the slopes that their ops give by convention do not."""
    if corners := list(dict.fromkeys(node for node, _, _ in _ops_that_get("kink", subject, pending))):
        message = (
            f"Backprop is spoilt by the convention at the corner of {listed([*map(describe, corners)])}."
            " f itself has a derivative here: write it without the corner, or check at a point nearby."
        )
        node = corners[0]
        culprit = Culprit("convention", message, (), node.op, node.label, node.inputs, node)
        yield culprit, _inputs_of(corners, subject)


def _inputs_of(nodes: list[Value], subject: Subject) -> list[int]:
    below = set(topological_order(*nodes))
    return [index for index, leaf in enumerate(subject.point.leaves) if leaf in below]


def _ops_that_get(
    verdict: Verdict, subject: Subject, pending: Failures
) -> Iterator[tuple[Value, int, Estimate]]:
    """Check each op alone, along each operand that depends on a pending input."""
    graph, uses = subject.graph, defaultdict(list)
    affected = set(
        itertools.compress(graph.order, graph.downstream(subject.point.leaves[i] for i in pending))
    )
    for node in (node for node in graph.order if subject.adjoints[node] or verdict == "kink"):
        for position, operand in enumerate(node.operands):
            if isinstance(operand, Value) and operand in affected and math.isfinite(operand.data):
                uses[node.rule, position].append((node, position))

    # Take the rules in turns: a wrong one usually shows at its first use.
    for node, position in filter(None, itertools.chain(*itertools.zip_longest(*uses.values()))):

        def curve(x: float, node: Any = node, position: int = position) -> Sample:
            result = node.rule(*node.inputs[:position], Value(x), *node.inputs[position + 1 :])
            return Sample(result.data, 2 * rounding(result))

        probe = Probe(curve, node.inputs[position], hides_steps=isinstance(node.rule, Primitive))
        estimate = probe.measure(node.slopes[position])
        if probe.judge(node.slopes[position], estimate) == verdict:
            yield node, position, estimate


def _mistakes(subject: Subject, pending: Failures, margin: float) -> Iterator[tuple[str, Any]]:
    """Common mistakes in a formula, each with the gradient that it would give."""
    yield "has the wrong sign", {i: -estimate.slope for i, estimate in pending.items()}
    factors, point, graph = [("2", 2.0)], subject.point, subject.graph
    if n := len(samples(subject.root)):
        factors += [(f"n = {n}, the number of terms", n), (f"n/2, with n = {n} terms", n / 2)]
    if len(point.names) * margin < 0.05:  # or else one of them would match by chance
        factors += [(f"{name} = {x:.10g}", x) for name, x in zip(point.names, point.numbers) if x]
    for sign, remark in ((1, ""), (-1, ", and has the wrong sign")):
        for name, factor in factors:
            for fault, by in (("lacks a", sign / factor), ("has an extra", sign * factor)):
                yield f"{fault} factor of {name}{remark}", {i: by * e.slope for i, e in pending.items()}

    # One link of the chain rule left out, in every sample alike. A dot is one link, and so is x·x.
    links = [(i, k) for i, layer in enumerate(graph.layers) for k in range(len(layer.operands))[:2]]
    for i, position in links[: MOST_WORK // max(len(graph.layers), 1)]:
        layers, (op, slots, operands, slopes) = list(graph.layers), graph.layers[i]
        twins = (operands == np.roll(operands, len(operands) // 2, axis=0)) & (len(operands) > 1)
        left_out = (operands == operands[position]) | (op is ops.DOT)
        layers[i] = layers[i]._replace(slopes=np.where(left_out, np.where(twins, 0.5, 1.0), slopes))
        name = _slope_name(graph.order[slots[0]], position)
        yield f"leaves out {name}", graph.backward({subject.root: 1.0}, layers)[0]


def _slope_name(node: Value, position: int) -> str:
    if node.op == "dot":
        return "the slope of dot, which is the input that each weight multiplies"
    by = getattr(node.operands[position], "label", None)
    which = f", ∂{node.label}/∂{by}" if node.label else f" by {by}"
    return f"the slope of {node.op}{which if by else ''}"
