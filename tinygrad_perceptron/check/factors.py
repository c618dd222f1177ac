"""Why a hand-derived gradient is wrong, when it is off by a factor that can be named."""

from collections import defaultdict
from collections.abc import Iterator

from ..autodiff.value import Value
from .differences import MARGIN, Estimate
from .graph import edges
from .report import Culprit, listed
from .subject import Subject
from .sums import samples
from .verdict import is_sharp

MOST_WORK = 2_000_000  # edges to visit in search of a missing slope


def explain_claims(subject: Subject, claims: list[float], failures: dict[int, Estimate]) -> list[Culprit]:
    """Work out what each mistake would give, and name the first that matches to within the error bar."""
    pending = {i: estimate for i, estimate in failures.items() if estimate.slope and is_sharp(estimate)}
    culprits = []
    for mistake, outcomes in _mistakes(subject, dict(pending)) if pending else ():
        matched = [i for i, estimate in pending.items() if _matches(claims[i], outcomes[i], estimate)]
        if names := tuple(subject.point.names[i] for i in matched):
            culprits.append(Culprit("factor", f"The claimed gradient for {listed(names)} {mistake}.", names))
        pending = {i: estimate for i, estimate in pending.items() if i not in matched}
        if not pending:
            break
    return culprits


def _matches(claim: float, outcome: float, estimate: Estimate) -> bool:
    precision = MARGIN * estimate.error / abs(estimate.slope) + 1e-12
    return abs(claim - outcome) < precision * abs(claim)  # a claim of 0 says nothing about a factor


def _mistakes(subject: Subject, failures: dict[int, Estimate]) -> Iterator[tuple[str, dict[int, float]]]:
    for mistake, factor in _factors(subject):
        yield mistake, {i: factor * estimate.slope for i, estimate in failures.items()}
    for mistake, adjoints in _without_each_slope(list(subject.adjoints)):
        yield mistake, {i: adjoints[subject.point.leaves[i]] for i in failures}


def _factors(subject: Subject) -> Iterator[tuple[str, float]]:
    yield "has the wrong sign", -1.0
    named = [("2", 2.0)]
    if subject.root is not None and (n := len(samples(subject.root))):
        named += [(f"n = {n}, the number of terms", n), (f"n/2, with n = {n} terms", n / 2)]
    point = subject.point
    named += [(f"{name} = {x:.10g}", x) for name, x in zip(point.names, point.numbers) if x]
    for sign, remark in ((1, ""), (-1, ", and has the wrong sign")):
        for name, factor in named:
            yield f"lacks a factor of {name}{remark}", sign / factor
            yield f"has an extra factor of {name}{remark}", sign * factor


def _without_each_slope(order: list[Value]) -> Iterator[tuple[str, defaultdict[Value, float]]]:
    """The adjoints if one link of the chain rule were left out, in every sample alike."""
    heights: dict[Value, int] = {}
    links: list[tuple[Value, Value, float, object]] = []
    examples: dict[object, tuple[Value, Value]] = {}
    for node in order:
        heights[node] = 1 + max((heights[operand] for _, operand in edges(node)), default=0)
        for operand, (position, slope) in _links(node).items():
            # One step of the formula has the same op and height in all samples. A dot is a single step.
            step: object = node.rule, heights[node], 0 if node.op == "dot" else position
            links.append((node, operand, slope, step))
            if slope != 1:
                examples.setdefault(step, (node, operand))

    for left_out, (example, by) in list(examples.items())[: MOST_WORK // max(len(links), 1)]:
        adjoints = defaultdict(float, {order[-1]: 1.0})
        for node, operand, slope, step in reversed(links):
            adjoints[operand] += adjoints[node] * (1.0 if step == left_out else slope)
        yield f"leaves out {_slope_name(example, by)}", adjoints


def _links(node: Value) -> dict[Value, tuple[int, float]]:
    """Each operand's first position and whole slope. By hand, x·x is one link with the slope 2x."""
    slopes = node.slopes
    links: dict[Value, tuple[int, float]] = {}
    for position, operand in edges(node):
        first, slope = links.get(operand, (position, 0.0))
        links[operand] = first, slope + slopes[position]
    return links


def _slope_name(node: Value, operand: Value) -> str:
    if node.op == "dot":
        return "the slope of dot, which is the input that each weight multiplies"
    where = f", ∂{node.label}/∂{operand.label}" if node.label and operand.label else ""
    return f"the slope of {node.op}{where or (f' by {operand.label}' if operand.label else '')}"
