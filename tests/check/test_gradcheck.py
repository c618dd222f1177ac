"""The forms of x, bad input, what a check leaves behind, and the report."""

import gc
import itertools
import math
import random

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
        ((tp.total, [1.0, 2.0], [1.0]), ValueError, r"shape \(1,\), but x calls for shape \(2,\)"),
        ((np.sum, np.ones((2, 3)), np.ones((3, 2))), ValueError, r"shape \(3, 2\), but .* shape \(2, 3\)"),
        ((np.sum, np.ones((2, 3)), np.ones(6)), ValueError, r"shape \(6,\), but .* shape \(2, 3\)"),
        ((np.sum, np.ones(2), 1.0), ValueError, r"shape \(\), but .* shape \(2,\)"),
        ((len, {"W": np.ones((2, 3))}, {"W": np.ones((3, 2))}), ValueError, r"\['W'\] has shape \(3, 2\)"),
        ((len, [np.ones((2, 3)), 1.0], [np.ones((3, 2)), 1.0]), ValueError, r"\[0\] has shape \(3, 2\)"),
        ((tp.sin,), TypeError, "either x or points"),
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


def test_leaves_are_restored_when_f_is_interrupted():
    w = tp.Value(3.0)
    w.grad = 7.0

    def f(_):
        if w.data != 3.0:
            raise KeyboardInterrupt
        return w * w

    with pytest.raises(KeyboardInterrupt):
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


GENERATOR, OWN_RANDOM = np.random.default_rng(0), random.Random(0)


@pytest.mark.parametrize(
    "draw", [random.random, lambda: np.random.rand(), lambda: GENERATOR.random(), OWN_RANDOM.random]
)
@pytest.mark.parametrize("chance", [0.05, 1e-9])
def test_a_function_that_drops_terms_at_random(draw, chance):
    for _ in range(10):
        report = tp.gradcheck(lambda xs: tp.total(x * x * (draw() > chance) for x in xs), [1.0, 2.0])
        assert report.verdict == "unsure"
        assert "f is random" in str(report)


def test_a_function_that_seeds_its_generator_is_not_random():
    def f(xs):
        OWN_RANDOM.seed(1)
        return tp.total(x * x * (OWN_RANDOM.random() > 0.5) for x in xs)

    assert tp.gradcheck(f, [1.0, 2.0, 3.0])


def test_the_table():
    headline, headings, row = str(tp.gradcheck(lambda p: p["w"] ** 2, {"w": 3.0}, [7.0])).splitlines()
    assert headline == "Gradient check: fail"
    assert headings.split() == ["input", "backprop", "claimed", "numeric", "error", "bar", "verdict"]
    name, backprop, claimed, numeric, _, verdict = row.split()
    assert (name, backprop, claimed, verdict) == ("w", "6", "7", "fail")
    assert float(numeric) == pytest.approx(6)


def test_a_long_table_is_summarised_worst_first():
    claim = {"W": np.ones((10, 10)), "b": np.ones(5)}
    claim["W"][0, 1], claim["W"][7, 3] = 1.1, 9.0
    report = tp.gradcheck(lambda p: p["W"].sum() + p["b"].sum(), {"W": np.eye(10), "b": np.ones(5)}, claim)
    lines = str(report).splitlines()
    assert [line.split()[0] for line in lines[2:4]] == ["W[7][3]", "W[0][1]"]
    assert lines[12:] == ["These are the worst 10 of the 105 in .rows.", "W: 2 fail, 98 pass", "b: 5 pass"]


def test_an_exception_nearby_is_the_edge_of_the_domain():
    def f(x):
        assert x >= 1, "too small"
        return x * x

    assert tp.gradcheck(f, 1.001)
    assert "too small" in str(tp.gradcheck(f, 1.0))


def test_a_column_may_stand_for_a_row():
    assert tp.gradcheck(np.sum, np.ones(3), np.ones((3, 1)))


@pytest.mark.parametrize("f", [tp.sin, math.sin])
def test_a_tolerance_is_relative(f):
    def scaled(x):
        return 1e-6 * f(x)

    assert tp.gradcheck(scaled, 1.0, 0.54e-6).verdict == "fail"  # cos 1 = 0.5403
    assert tp.gradcheck(scaled, 1.0, 0.54e-6, tolerance=1e-3)
    assert tp.gradcheck(scaled, 1.0, 0.541e-6, tolerance=1e-3).verdict == "fail"
    assert "wrong sign" in str(tp.gradcheck(scaled, 1.0, -0.54e-6, tolerance=1e-3))
    assert tp.gradcheck(scaled, 1.0, 0.54030231e-6, tolerance=1e-10).verdict == "fail"
    with pytest.raises(ValueError, match="between 0 and 1"):
        tp.gradcheck(scaled, 1.0, 0.54e-6, tolerance=5)


def test_several_points():
    report = tp.gradcheck(abs, points=[2.0, -3.0], analytic=lambda x: 1.0)
    assert [(row.name, row.verdict) for row in report.rows] == [
        ("x at points[0]", "pass"),
        ("x at points[1]", "fail"),
    ]
    assert report.culprit.inputs == ("x at points[1]",)
    tp.assert_gradients(abs, points=np.array([2.0, -3.0]), analytic=[1, -1])
    assert tp.gradcheck(tp.sin, points=[1.0], order=2).rows[1].name == "x, x at points[0]"
    with pytest.raises(ValueError, match="points has 2 entries"):
        tp.gradcheck(abs, points=[2.0, -3.0], analytic=[1])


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
