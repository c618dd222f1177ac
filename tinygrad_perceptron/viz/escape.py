"""A label is text, never markup. Here is one escaper for each language; HTML has `html.escape`."""

import html
import json
import re
import unicodedata

LONGEST_LABEL = 80
_UNPRINTABLE = {"Cc", "Cs", "Cn", "Zl", "Zp"}  # controls, surrogates, unassigned codes and line breaks

# MathJax, KaTeX and LaTeX disagree on escapes inside \text{}, and agree on these outside it.
_LATEX_SPECIALS = {
    "\\": r"{\backslash}", "{": r"\{", "}": r"\}", "$": r"\$", "&": r"\&", "#": r"\#", "%": r"\%",
    "_": r"\_", "^": r"\hat{\ }", "~": r"{\sim}", "<": "{<}", ">": "{>}", "|": "{|}", "-": r"\text{-}",
}  # fmt: skip
_LATEX_TOKEN = re.compile("[{0}]|[^{0}]+".format(re.escape("".join(_LATEX_SPECIALS))))


def printable(label: object) -> str:
    """The label on one line of bounded length. What no format can show is spelled as in Python: \\n."""
    text = str(label)
    text = text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE else c for c in text)


def for_dot(text: str) -> str:
    """For an HTML-like label, in which Graphviz still expands \\N and \\G."""
    return html.escape(text).replace("\\", "\\\\")


def for_latex(text: str) -> str:
    """For maths mode."""
    return "".join(_LATEX_SPECIALS.get(token, rf"\text{{{token}}}") for token in _LATEX_TOKEN.findall(text))


def for_script(data: object) -> str:
    """As JSON that cannot end the <script> element around it."""
    return json.dumps(data, ensure_ascii=False).replace("<", "\\u003c")
