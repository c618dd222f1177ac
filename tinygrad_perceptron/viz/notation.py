"""Numbers and formulas as a textbook writes them, in plain text and in LaTeX."""

import math
import re
import unicodedata
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ..autodiff import ops
from ..autodiff.labels import SUBSCRIPT, SUPERSCRIPT
from ..autodiff.op import Op
from .graph import AFFINE, MEAN, factor_pairs

_PLAIN_DIGITS = str.maketrans("₀₁₂₃₄₅₆₇₈₉⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789" * 2)
_SYMBOL = re.compile(r"([A-Za-zŷ])(\[\d+\](?=[₀-₉])|[⁰¹²³⁴-⁹]*)([₀-₉]+(?:,[₀-₉]+)*)?")
_MOST_TERMS = 6
POWERS = (ops.POW, ops.CONSTANT_POW, ops.SQUARE)
_LONGEST_LABEL = 80
_UNPRINTABLE = {"Cc", "Cs", "Cn", "Zl", "Zp"}  # controls, surrogates, unassigned codes and line breaks

# MathJax, KaTeX and LaTeX disagree on escapes inside \text{}, and agree on these outside it.
_LATEX_SPECIALS = {
    "\\": r"{\backslash}", "{": r"\{", "}": r"\}", "$": r"\$", "&": r"\&", "#": r"\#", "%": r"\%",
    "_": r"\_", "^": r"\hat{\ }", "~": r"{\sim}", "<": "{<}", ">": "{>}", "|": "{|}", "-": r"\text{-}",
}  # fmt: skip
_LATEX_TOKEN = re.compile("[{0}]|[^{0}]+".format(re.escape("".join(_LATEX_SPECIALS))))


class Binding(IntEnum):
    """How tightly a formula holds together, which decides where it needs brackets."""

    SUM = 1
    QUOTIENT = 2
    PRODUCT = 3
    POWER = 4
    INDEXED = 5  # a name with a raised index, such as z⁽¹⁾
    ATOM = 6


class Formula(NamedTuple):
    text: str
    latex: str
    binding: Binding = Binding.ATOM

    def held(self, binding: Binding) -> "Formula":
        """In brackets, unless it binds at least this tightly."""
        return self if self.binding >= binding else Formula(f"({self.text})", rf"\left({self.latex}\right)")


ELLIPSIS = Formula("…", r"\cdots")


def number(x: float) -> Formula:
    """To four significant digits, with a true minus sign."""
    if math.isnan(x):
        return words("NaN")
    if x < 0:
        return _negative(number(-x))
    if math.isinf(x):
        return Formula("∞", r"\infty")
    digits, _, exponent = (f"{x:.0f}" if 1e3 <= x < 1e6 else f"{abs(x):.4g}").partition("e")
    if not exponent:
        return Formula(digits, digits)
    power = int(exponent)
    return Formula(f"{digits}e{power}".replace("-", "−"), rf"{digits} \times 10^{{{power}}}", Binding.PRODUCT)


def counted(count: float, noun: str) -> str:
    if math.isinf(count):
        return f"more than 1e308 {noun}s"
    amount = f"{count:,.0f}" if count < 1e15 else f"about {number(count).text}"
    return f"{amount} {noun}{'' if count == 1 else 's'}"


def printable(label: object) -> str:
    """The label on one line of bounded length. What no format can show is spelled as in Python: \\n."""
    text = str(label)
    text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE else c for c in text)


def words(text: str) -> Formula:
    """Text that stays text, in maths mode too."""
    tokens = _LATEX_TOKEN.findall(text)
    return Formula(text, "".join(_LATEX_SPECIALS.get(token, rf"\text{{{token}}}") for token in tokens))


def label_of(x: object) -> str:
    """As a plain string, and with w[2]₁,₁ for a network's w²₁,₁, which would read as a square."""
    label = getattr(x, "label", None) or ""
    label = "".join(label) if isinstance(label, str) else str(label)
    return re.sub("(?<=^[wbza])[⁰¹²³⁴-⁹]+(?=[₀-₉])", lambda n: f"[{n[0].translate(_PLAIN_DIGITS)}]", label)


def name(label: object, copy: int = 0) -> Formula:
    """A label in a formula. Copy 2 of the label z is z⁽²⁾."""
    text, latex, _ = words(printable(label))
    if symbol := _SYMBOL.fullmatch(text):
        letter, upper, lower = (part.translate(_PLAIN_DIGITS) for part in symbol.groups(""))
        latex = letter.replace("ŷ", r"\hat{y}") + (upper and f"^{{{upper}}}") + (lower and f"_{{{lower}}}")
    if copy:
        text, latex = text + f"({copy})".translate(SUPERSCRIPT), f"{{{latex}}}^{{({copy})}}"
    if re.search("[-−+*/·^ ]", text):
        return Formula(text, latex, Binding.SUM)
    return Formula(text, latex, Binding.INDEXED if re.search("[⁰¹²³⁴-⁹]", text) else Binding.ATOM)


def partial(top: Formula, bottom: Formula, edge: int = 0) -> Formula:
    """∂top/∂bottom counts every route between the two, so an `edge` that is one of several has a number."""
    top, bottom = top.held(Binding.INDEXED), bottom.held(Binding.INDEXED)  # ∂y/∂x² would look second-order
    text, latex = f"∂{top.text}/∂{bottom.text}", rf"\frac{{\partial {top.latex}}}{{\partial {bottom.latex}}}"
    if edge:
        return Formula(f"({text}){str(edge).translate(SUBSCRIPT)}", rf"\left({latex}\right)_{{{edge}}}")
    return Formula(text, latex)


def call(function: str, arguments: Sequence[Formula]) -> Formula:
    head, inside = words(printable(function)), _joined(", ", arguments)
    return Formula(f"{head.text}({inside.text})", rf"{head.latex}\left({inside.latex}\right)")


def write(rule: Op, operands: Sequence[Formula]) -> Formula:
    """The op applied to the operands."""
    a, b = operands[0], operands[-1]
    match rule:
        case ops.identity:
            return a
        case ops.NEG:
            return _negative(a)
        case ops.ABS:
            return Formula(f"|{a.text}|", rf"\left|{a.latex}\right|")
        case ops.sqrt:
            return Formula(f"√{a.held(Binding.ATOM).text}", rf"\sqrt{{{a.latex}}}", Binding.POWER)
        case ops.sigmoid:
            return Formula(f"σ({a.text})", rf"\sigma\left({a.latex}\right)")
        case ops.where:
            return call(rule.name, [_test(a), *operands[1:]])
        case ops.SUB:
            return _joined(" − ", [a, b.held(Binding.QUOTIENT)], latex=" - ")
        case ops.ADD | ops.TOTAL:
            return added(operands)
        case ops.MUL:
            return _product(a, b)
        case ops.DIV:
            return _quotient(a, b)
        case ops.DOT | ops.CHAIN:
            return added([_product(w, x) for w, x in factor_pairs(operands)])
    if rule is AFFINE:
        return added([*[_product(w, x) for w, x in factor_pairs(operands)], b])
    if rule is MEAN:
        return _quotient(added(operands[:-1]), b)
    if rule.name == "mod" and len(operands) == 2:
        return _joined(" mod ", [x.held(Binding.POWER) for x in operands], latex=r" \bmod ")
    return _power(a, b) if rule in POWERS else call(rule.name, operands)


def added(terms: Sequence[Formula]) -> Formula:
    if len(terms) == 1:
        return terms[0]
    return _joined(" + ", [terms[0], *[term.held(Binding.QUOTIENT) for term in terms[1:]]])


def _joined(sign: str, parts: Sequence[Formula], latex: str | None = None) -> Formula:
    if len(parts) > _MOST_TERMS:
        parts = [*parts[:2], ELLIPSIS, parts[-1]]
    return Formula(
        sign.join(p.text for p in parts), (latex or sign).join(p.latex for p in parts), Binding.SUM
    )


def _test(a: Formula) -> Formula:
    """A comparison leaves only a 0 or a 1 in the graph, which would pass for one of the choices."""
    is_number = re.fullmatch("−?[0-9][0-9.e−]*", a.text)
    return words(f"test: {'false' if a.text == '0' else 'true'}") if is_number else a


def _negative(a: Formula) -> Formula:
    a = a.held(Binding.QUOTIENT)
    return Formula(f"−{a.text}", f"-{a.latex}", Binding.SUM)


def _product(a: Formula, b: Formula) -> Formula:
    a, b = a.held(Binding.PRODUCT), b.held(Binding.PRODUCT)
    is_multiple = a.text.isdecimal() and int(a.text) > 1 and b.text[0].isalpha() and "(" not in b.text
    side_by_side = is_multiple or b.text.startswith("(1 − ")  # 2r, ŷ(1 − ŷ)
    sign, latex = ("", r"\,") if side_by_side else ("·", r" \cdot ")
    return _joined(sign, [a, b], latex)._replace(binding=Binding.PRODUCT)


def _quotient(a: Formula, b: Formula) -> Formula:
    text = f"{a.held(Binding.PRODUCT).text}/{b.held(Binding.POWER).text}"
    return Formula(text, rf"\frac{{{a.latex}}}{{{b.latex}}}", Binding.QUOTIENT)


def _power(base: Formula, exponent: Formula) -> Formula:
    base = base.held(Binding.ATOM)
    whole = re.fullmatch("−?[0-9]+", exponent.text)
    raised = exponent.text.translate(SUPERSCRIPT) if whole else f"^{exponent.held(Binding.ATOM).text}"
    return Formula(base.text + raised, f"{{{base.latex}}}^{{{exponent.latex}}}", Binding.POWER)
