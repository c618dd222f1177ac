"""The formula of a slope. No derivative is written here: the op's own rule is run on symbols."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..autodiff import ops
from ..autodiff.labels import SUBSCRIPT
from ..autodiff.op import Node, Number, Op
from .graph import Edge, Vertex
from .names import Names
from .notation import ELLIPSIS, POWERS, Formula, call, number, write
from .paths import MOST_HOPS

_LONGEST_FORMULA = 200
_MOST_OPERANDS = 2000


def _comparison(compare: Callable[[float, float], bool]) -> Callable[["Symbol", object], Any]:
    return lambda self, other: compare(self.value, _as_symbol(other).value)


class Symbol(Node):
    """A formula and its number. Comparisons look at the number, so a rule shows the branch that it took.

    `known` maps a formula's text to a shorter name for it, such as σ(z) to ŷ.
    """

    def __init__(self, formula: Formula, value: float, known: dict[str, Formula]) -> None:
        self.formula, self.value, self.known = known.get(formula.text, formula), value, known
        self.negated: Symbol | None = None

    @property
    def is_number(self) -> bool:
        return self.formula == number(self.value)

    @classmethod
    def record(cls, op: Op, operands: Sequence[Number]) -> "Symbol":
        symbols = [_as_symbol(x) for x in operands]
        if (simpler := _simplified(op, symbols)) is not None:
            return simpler
        value = op.forward(*[x.value for x in symbols])
        if op is not ops.DIV and all(x.is_number for x in symbols):  # 1/4 says more than 0.25
            return _as_symbol(value)
        formula = write(op, [x.formula for x in symbols])
        known = next((x.known for x in symbols if x.known), {})
        result = Symbol(formula if len(formula.text) <= _LONGEST_FORMULA else ELLIPSIS, value, known)
        result.negated = symbols[0] if op is ops.NEG else None
        return result

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __bool__(self) -> bool:
        return self.value != 0


def _as_symbol(x: Number) -> Symbol:
    return x if isinstance(x, Symbol) else Symbol(number(x), float(x), {})


def _simplified(op: Op, operands: list[Symbol]) -> Symbol | None:
    """The textbook's form, where the rule uses another for the sake of rounding."""
    a, b = operands[0], operands[-1]
    if op is ops.sigmoid and a.negated is not None:
        return 1 - ops.sigmoid(a.negated)
    if op is ops.SECH_SQUARED:
        return 1 - ops.tanh(a) ** 2
    if op is ops.where:
        return operands[1] if a else b
    if b.is_number and ((b == 0 and op is ops.ADD) or (b == 1 and op in (ops.MUL, *POWERS))):
        return a
    if b.is_number and b == -1 and op is ops.MUL:
        return -a
    return b if a.is_number and a == 1 and op is ops.MUL else None


def slope_formula(names: Names, edge: Edge) -> Formula:
    """In the user's names; or just the number, if the formula is too long to write."""
    hops = [vertex for route in edge.routes for vertex, _ in route]
    if len(hops) > MOST_HOPS or any(len(vertex.operands) > _MOST_OPERANDS for vertex in hops):
        return number(edge.slope)
    first, *others = (math.prod(_slope(names, *hop) for hop in route) for route in edge.routes)
    formula = _as_symbol(sum(others, first)).formula
    return number(edge.slope) if ELLIPSIS.text in formula.text else formula


def _slope(names: Names, vertex: Vertex, position: int) -> Symbol:
    rule = vertex.rule
    assert rule is not None
    known = {names.formulas[vertex].text: names.of(vertex)}
    operands = [names.operand(vertex, index) for index in range(len(vertex.operands))]
    try:
        return _as_symbol(rule.slopes_at([Symbol(*x, known) for x in zip(operands, vertex.inputs)])[position])
    except (TypeError, AttributeError):  # a rule that takes plain floats only
        head = f"{rule.name}′" if len(operands) == 1 else f"∂{position + 1}".translate(SUBSCRIPT) + rule.name
        return Symbol(call(head, operands), vertex.slopes[position], known)
