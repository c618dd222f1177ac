"""Mathematical text, such as ∂L/∂w₁: writing its indices, and printing it where there is no Unicode."""

import re
import sys
import unicodedata

# Tables for str.translate
SUBSCRIPT = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
SUPERSCRIPT = str.maketrans("0123456789−()", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁽⁾")

_SYMBOL = re.compile(r"(?P<low>[₀-₎ᵢⱼₖₙₜ]+(,[₀-₉]+)*)|(?P<high>[⁰¹²³⁴-⁾]+)|[^\x00-\x7f]")
_IN_ASCII = {
    "−": "-", "·": "*", "×": "x", "±": "+/-", "∂": "d", "′": "'", "″": "''", "√": "sqrt", "∞": "inf",
    "‖": "||", "→": "->", "≈": "~", "≤": "<=", "≥": ">=", "≠": "!=", "…": "...",
    "ŷ": "y_hat", "σ": "sigma", "Σ": "sum",
}  # fmt: skip


def for_stdout(text: str) -> str:
    """The text, with ASCII for each symbol that sys.stdout lacks: a pipe on Windows gets dL/dw_1."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def spell(match: re.Match[str]) -> str:
        symbol = match[0]
        if symbol.encode(encoding, "ignore").decode(encoding) == symbol:
            return symbol
        if match.lastgroup:
            index = unicodedata.normalize("NFKC", symbol).replace("−", "-")
            return ("_" if match["low"] else "^") + index
        return _IN_ASCII.get(symbol) or symbol.encode("ascii", "backslashreplace").decode()

    return _SYMBOL.sub(spell, text)


class Text(str):
    """A label or a message that the library writes. It equals the plain string, but always prints."""

    __slots__ = ()

    def __str__(self) -> str:
        return for_stdout(super().__str__())

    def __repr__(self) -> str:
        return for_stdout(super().__repr__())

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)
