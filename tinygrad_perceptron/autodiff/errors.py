"""The library's exceptions, and the search for the op where a NaN or an infinity began."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from .labels import for_stdout
from .op import Node, UnaryOp
from .packed import Packed

# For compiled code, finding where the trouble began takes an eager run, which is wasted if nobody reads it.
wants_reasons: ContextVar[bool] = ContextVar("wants_reasons", default=True)


class DomainError(ArithmeticError):
    """A result or a gradient is not a number, so there is nothing to differentiate."""

    def __str__(self) -> str:
        return for_stdout(super().__str__())


class TraceError(TypeError):
    """Code needs a number's value where only its formula is known."""


class AfterStep(UnaryOp):
    """Marks a number that left a step of scan when it was not finite, so that an error can name the step."""

    __slots__ = ()

    def __init__(self, step: int) -> None:
        super().__init__(f"step {step} of scan", lambda x: x, lambda x: 1.0)


def describe(node: Packed) -> str:
    """The node as it was computed, such as `z = log(x = -2.0)`."""
    if node.rule is None:
        return _with_label(node, repr(node.data))
    shown = [_with_label(operand, repr(x)) for operand, x in zip(node.operands, node.inputs)]
    if len(shown) > 6:
        odd = [text for text, x in zip(shown, node.inputs) if not math.isfinite(x)]
        shown = [*(odd or shown)[:3], f"… of {len(shown)} operands"]
    return _with_label(node, f"{node.op}({', '.join(shown)})")


def _with_label(number: object, text: str) -> str:
    label = getattr(number, "label", None)
    return f"{label} = {text}" if label else text


def bad_result(root: Packed) -> DomainError:
    """Walk from a result that is not finite back to where the trouble began."""
    node, place = root, ""
    while True:
        suspects = [
            (bool(slope), math.isnan(x), position)  # a branch that was not taken has slope 0
            for position, (x, slope) in enumerate(zip(node.inputs, node.slopes))
            if not math.isfinite(x)
        ]
        source = node.operands[max(suspects)[2]] if suspects else None
        if not isinstance(source, Packed):
            break
        node, place = source, f"in {node.op}, " if isinstance(node.rule, AfterStep) else place

    if node.rule is None:
        cause = f"the leaf {describe(node)} was not finite"
    elif suspects:
        cause = f"{describe(node)} was given a constant that is not finite"
    elif math.isnan(node.data):
        cause = f"{describe(node)} is undefined"
    else:
        at_pole = math.isfinite(node.rule.forward(*[x + 1e-9 * (abs(x) or 1.0) for x in node.inputs]))
        cause = f"{describe(node)} {'is' if at_pole else 'overflows to'} {node.data}"
    hint = ""
    if "scipy.optimize" in sys.modules:
        hint = ". If scipy.optimize.minimize stepped here, give it method=tp.inside_domain()"
    return DomainError(f"cannot differentiate {_with_label(root, repr(root.data))}: {place}{cause}{hint}")


def bad_gradient(adjoints: Mapping[Any, float]) -> DomainError:
    """Find the first node of the backward pass at which a NaN appeared."""
    infinite_from: dict[Node, Packed] = {}
    signs: defaultdict[Node, set[float]] = defaultdict(set)
    for node, adjoint in reversed(list(adjoints.items())):
        for operand, slope in zip(node.operands, node.slopes) if adjoint else ():
            if not isinstance(operand, Node) or not slope:
                continue
            if math.isnan(slope):
                return DomainError(f"the gradient is NaN: {_missing_slope(node)}")
            if math.isinf(share := adjoint * slope):
                origin = infinite_from.setdefault(operand, infinite_from.get(node, node))
                signs[operand].add(share)
                if len(signs[operand]) == 2:
                    return DomainError(
                        f"the gradient is NaN: it becomes infinite at {describe(origin)}, and then"
                        f" +inf meets -inf in {describe(node)}"
                    )
    return DomainError(f"the gradient is NaN{_steepest(adjoints)}")


def _steepest(adjoints: Mapping[Any, float]) -> str:
    """The first op on a way to a NaN whose slope is not finite."""
    sources: dict[Node, Packed] = {}  # for each node on such a way, where the way ends
    for node, adjoint in adjoints.items():
        below = [sources[x] for x in node.operands if isinstance(x, Node) and x in sources]
        if below or adjoint != adjoint:
            sources[node] = below[0] if below else node
        for operand, slope in zip(node.operands, node.slopes):
            if isinstance(operand, Node) and operand in sources and not math.isfinite(slope):
                return (
                    f" for the input {describe(sources[operand])}: the slope of {describe(node)} is"
                    f" {slope}, and the chain rule multiplies it by 0, or nearly, which does not give the"
                    " derivative. If that input is data, make it a plain float. Otherwise simplify the"
                    " formula, or step off this point"
                )
    return ""


def _missing_slope(node: Packed) -> str:
    if node.op == "pow" and node.inputs[0] < 0 and isinstance(node.operands[1], Node):
        return (
            f"{describe(node)} has no slope by its exponent, since the base is negative."
            " Use a plain number as the exponent"
        )
    return f"{describe(node)} has no slope"
