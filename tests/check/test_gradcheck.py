"""The forms of x, bad input, what a check leaves behind, and the report."""

import gc
import itertools
import math

import numpy as np
import pytest

import tinygrad_perceptron as tp


@pytest.mark.parametrize(
    ("x", "f", "names"),
    [
        (2, lambda x: x * x, ["x"]),
        ((1.0, 2.0), lambda x: x[0] * x[1], ["x[0]", "x[1]"]),
        (np.array([[1.0], [2.0]]), lambda x: np.exp(x).sum(), ["x[0][0]", "x[1][0]"]),
        ({"w": [1.0, 2.0], "b": 3.0}, lambda p: tp.total(p["w"]) * p["b"], ["w[0]", "w[1]", "b"]),
        ([tp.Value(1.0, "gain"), 2.0], lambda x: x[0] * x[1], ["gain", "x[1]"]),
    ],
)
def test_forms_of_x(x, f, names):
    report = tp.gradcheck(f, x)
    assert report
    assert [row.name for row in report.rows] == names


def test_a_claim_is_matched_by_key():
    assert tp.gradcheck(lambda p: p["a"] + 2 * p["b"], {"a": 1.0, "b": 1.0}, {"b": 2.0, "a": 1.0})


LEAF = tp.Value(1.0)
BUILT = LEAF * 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((BUILT, LEAF), TypeError, "f must be a function"),
        ((lambda _: BUILT, LEAF), ValueError, "built earlier"),
        ((lambda _: tp.Value(2.0) * 3, LEAF), ValueError, "ignores all of x"),
        ((lambda _: 1.0, [1.0, 2.0], [0, 0]), ValueError, "ignores all of x"),
        ((tp.total, []), ValueError, "no numbers"),
        ((tp.total, [1.0, "2"]), TypeError, r"x\[1\]"),
        ((tp.total, [1.0, math.nan]), ValueError, r"x\[1\] is nan"),
        ((tp.total, [LEAF, BUILT]), ValueError, r"x\[1\] is the result of mul"),
        ((tp.total, [LEAF, LEAF]), ValueError, r"x\[0\] and x\[1\] are the same"),
        ((lambda x: x, [1.0, 2.0]), TypeError, "one number, not 2"),
        ((lambda x: None, 1.0), TypeError, "f's result"),
        ((math.sin, 1.0), TypeError, "analytic="),
        ((tp.total, [1.0, 2.0], [1.0]), ValueError, "has 1 numbers, but x calls for 2"),
        ((lambda p: p["a"], {"a": 1.0}, {"b": 1.0}), ValueError, "entries for b, but x has a"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        tp.gradcheck(*arguments)


def test_bad_order():
    with pytest.raises(ValueError, match="order must be 1 or 2"):
        tp.gradcheck(tp.sin, 1.0, order=3)


def test_leaves_are_restored_even_if_f_runs_backward():
    w, other = tp.Value(3.0), tp.Value(2.0)
    w.grad, other.grad = 7.0, 8.0

    def f(_):
        (w * w).backward()
        return w * other

    assert tp.gradcheck(f, [w])
    assert (w.data, w.grad, other.data, other.grad) == (3.0, 7.0, 2.0, 8.0)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_leaves_are_restored_when_f_raises(error):
    w = tp.Value(3.0)
    w.grad = 7.0

    def f(_):
        if w.data != 3.0:
            raise error
        return w * w

    with pytest.raises(error):
        tp.gradcheck(f, w)
    assert (w.data, w.grad) == (3.0, 7.0)
    assert gc.isenabled()


def test_f_cannot_change_the_callers_array():
    def f(x):
        x *= 2
        return math.fsum(x)

    x = np.array([1.0, 2.0])
    assert tp.gradcheck(f, x, [2.0, 2.0])
    assert x.tolist() == [1.0, 2.0]


@pytest.mark.parametrize("calls_alike", [1, 4])
def test_a_function_that_is_not_deterministic(calls_alike):
    calls = itertools.count()
    report = tp.gradcheck(lambda x: x * (1 + next(calls) // calls_alike), 1.0)
    assert report.verdict == "unsure"
    assert "not deterministic" in str(report)


def test_the_table():
    headline, headings, row = str(tp.gradcheck(lambda p: p["w"] ** 2, {"w": 3.0}, [7.0])).splitlines()
    assert headline == "Gradient check: fail"
    assert headings.split() == ["input", "backprop", "claimed", "numeric", "error", "bar", "verdict"]
    name, backprop, claimed, numeric, _, verdict = row.split()
    assert (name, backprop, claimed, verdict) == ("w", "6", "7", "fail")
    assert float(numeric) == pytest.approx(6)


def test_a_long_table_shows_the_failures():
    report = tp.gradcheck(tp.total, [1.0] * 100, [1.0] * 99 + [1.5])
    lines = str(report).splitlines()
    assert lines[2].startswith("x[99]")
    assert "60 more" in lines[-1]


def test_labels_stay_text_in_html():
    page = tp.gradcheck(lambda w: w.detach(), tp.Value(1.0, "</script><b>&amp;"))._repr_html_()
    assert "</script>" not in page
    assert page.count("&lt;/script&gt;&lt;b&gt;&amp;amp;") == 2  # in the table and in the culprit


def test_assert_gradients():
    tp.assert_gradients(tp.sin, 1.0, math.cos)
    with pytest.raises(AssertionError, match=r"(?s)Gradient check: fail.*numeric.*wrong sign"):
        tp.assert_gradients(tp.cos, 1.0, math.sin)
    with pytest.raises(AssertionError, match="kink"):
        tp.assert_gradients(tp.relu, 0.0)
