import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from viz.pictured import AWKWARD_LABELS, Picture

import tinygrad_perceptron as tp
from tinygrad_perceptron.viz.notation import words

MARKUP = st.sampled_from([*"\\<>&;#\"'{}[]|$%_^~- NGlnx", "&lt;", "&#38;", "</b>", "]]>"])
LETTERS = st.characters(categories=["L", "N", "P", "S"])
LABELS = st.lists(MARKUP | LETTERS, min_size=1, max_size=8).map("".join)


def sum_of_leaves(labels):
    leaves = [tp.Value(1, label) for label in labels]
    return tp.total(leaves).named("all of them together"), leaves[0]


@settings(max_examples=15)
@given(st.lists(LABELS, min_size=10, max_size=20, unique=True))
@example(AWKWARD_LABELS)
def test_labels_come_through_dot_and_svg_as_typed(labels):
    assert set(labels) <= set(Picture(tp.draw(*sum_of_leaves(labels))).cards)


def test_data_and_op_names_are_text_too():
    odd = tp.primitive(r"<\N>", lambda a, b: a * b, lambda a, b: (b, a))
    cards = Picture(tp.draw(odd(tp.Value(1, "w"), tp.Constant(2, "<b>")))).cards
    assert set(cards) == {"w", "<b> = 2", r"f = <\N>(w, <b>)"}


@pytest.mark.filterwarnings("ignore:no installed font has")
def test_awkward_labels_make_a_png_and_a_pdf(tmp_path):
    diagram = tp.draw(*sum_of_leaves(AWKWARD_LABELS))
    assert diagram.save(tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert diagram.save(tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_what_cannot_be_shown_is_spelled_out():
    cards = Picture(tp.draw(*sum_of_leaves(["a\nb", "\0", "\ud800", "w" * 1000]))).cards
    assert {r"a\nb", r"\x00", r"\ud800", "w" * 79 + "…"} <= set(cards)


def read_latex(latex):
    """The text that it typesets, if it uses nothing but \\text and harmless symbols."""
    symbols = {r"{\backslash}": "\\", r"\hat{\ }": "^", r"{\sim}": "~"}
    token = (
        r"\\text\{([^\\{}$&#%_^~]+)\}|\\([{}$&#%_])|\{([<>|])\}|(" + "|".join(map(re.escape, symbols)) + ")"
    )
    assert re.fullmatch(f"(?:{token})*", latex)
    return "".join("".join(plain) + symbols.get(symbol, "") for *plain, symbol in re.findall(token, latex))


@given(LABELS | st.sampled_from(AWKWARD_LABELS))
def test_labels_come_through_latex_as_typed(label):
    assert read_latex(words(label).latex) == label


@pytest.mark.parametrize("label", AWKWARD_LABELS)
def test_explain_shows_labels_as_typed(label):
    x = tp.Value(2, label)
    explanation = tp.explain(x * x, x)
    assert label in str(explanation)
    assert words(label).latex in explanation.latex()
