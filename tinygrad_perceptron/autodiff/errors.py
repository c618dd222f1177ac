"""The library's exceptions, and the search for the op where a NaN or an infinity began."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING

from .op import Node

if TYPE_CHECKING:
    from .value import Value


class DomainError(ArithmeticError):
    """A result or a gradient is not a number, so there is nothing to differentiate."""


class TraceError(TypeError):
    """Code needs a number's value where only its formula is known."""


def describe(node: Value) -> str:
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


def bad_result(root: Value) -> DomainError:
    """Walk from a result that is not finite back to where the trouble began."""
    node = root
    while True:
        suspects = [
            (bool(slope), math.isnan(x), position)  # a branch that was not taken has slope 0
            for position, (x, slope) in enumerate(zip(node.inputs, node.slopes))
            if not math.isfinite(x)
        ]
        source = node.operands[max(suspects)[2]] if suspects else None
        if not isinstance(source, Node):
            break
        node = source  # type: ignore[assignment]

    if node.rule is None:
        cause = f"the leaf {describe(node)} was not finite"
    elif suspects:
        cause = f"{describe(node)} was given a constant that is not finite"
    elif math.isnan(node.data):
        cause = f"{describe(node)} is undefined"
    else:
        at_pole = node.op == "log1p" or 0.0 in node.inputs
        cause = f"{describe(node)} {'is' if at_pole else 'overflows to'} {node.data}"
    return DomainError(f"cannot differentiate {_with_label(root, repr(root.data))}: {cause}")


def bad_gradient(adjoints: dict[Value, float]) -> DomainError:
    """Find the first node of the backward pass at which a NaN appeared."""
    infinite_from: dict[Node, Value] = {}
    signs: defaultdict[Node, set[float]] = defaultdict(set)
    for node, adjoint in reversed(adjoints.items()):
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
    return DomainError("the gradient is NaN")


def _missing_slope(node: Value) -> str:
    if node.op == "pow" and node.inputs[0] < 0 and isinstance(node.operands[1], Node):
        return (
            f"{describe(node)} has no slope by its exponent, since the base is negative."
            " Use a plain number as the exponent"
        )
    return f"{describe(node)} has no slope"
