"""What the cards and the caption of a picture say."""

import operator
import re

import pytest
from viz.pictured import Picture, perceptron

import tinygrad_perceptron as tp
from tinygrad_perceptron.autodiff.op import Op, UnaryOp
from tinygrad_perceptron.nn.activations import ACTIVATIONS


def test_the_caption_numbers_an_edge_that_is_one_of_several_routes():
    w = tp.Value(0.4, "w")
    text = Picture(tp.draw((3 * w + w).named("y"), w)).text
    assert "∂y/∂w = ∂y/∂(3w) · ∂(3w)/∂w + (∂y/∂w)₁ =" in text
    assert "A numbered slope is that of one edge" in text


def test_the_largest_path_stands_for_those_like_it():
    w = tp.Value(1, "w")
    text = Picture(tp.draw((0 * w).named("a") + (5 * w).named("b"), w)).text
    assert "∂f/∂w = ∂f/∂b · ∂b/∂w + … = 1 · 5 + … = 1 · 5 → 5 + 1 · 0 → 0 = 5" in text


def test_paths_through_other_ops_get_their_own_headings():
    model = perceptron()
    loss = tp.binary_cross_entropy([0], logits=[model.logits([2, 1])])
    text = Picture(tp.draw(loss, model.weights[0])).text
    assert "= 1 · (1 − y) · σ(z) · 1 · x₁ + 1 · y · σ(−z) · (−1) · 1 · x₁ = 1 · 1 · 0.69 ·" in text
    assert "v₂ = (1 − y)·softplus(z)" in text


@pytest.mark.parametrize(
    ("f", "data"),
    [
        (lambda a, b: a([1, 2]) * b([5, 7]), ["x₁⁽¹⁾ = 1", "x₁⁽²⁾ = 5"]),
        (lambda a, b: a([1, 2]) * b([1, 2]), ["x₁ = 1", "x₁ = 1"]),
        (lambda a, b: a([1, 2]) * a([1, 2]), ["x₁⁽¹⁾ = 1", "x₁⁽²⁾ = 1"]),
        (lambda a, b: a([1, 2]) * a([5, 7]) * b([5, 7]), ["x₁⁽¹⁾ = 1", "x₁⁽²⁾ = 5", "x₁⁽²⁾ = 5"]),
        (lambda a, b: a([1, 2]) * b([5, 7]) * tp.Constant(9, "x₁"), ["x₁ = 9", "x₁⁽²⁾ = 1", "x₁⁽³⁾ = 5"]),
    ],
)
def test_rows_are_numbered_by_their_data(f, data):
    text = Picture(tp.draw(f(perceptron(), perceptron()))).text
    assert sorted(re.findall(r"x₁\S* = \d", text)) == sorted(data)


def test_a_formula_is_no_name_if_a_label_reads_the_same():
    w = tp.Value(0.4, "w")
    assert "v₁ = 1 − w" in Picture(tp.draw((1 - w) * tp.Constant(7, "1 − w"))).cards


@pytest.mark.parametrize("activation", sorted(set(ACTIVATIONS) - {"identity", "sigmoid"}))
def test_an_activation_is_one_card(activation):
    model = tp.Perceptron(2, activation, seed=0)
    assert f"ŷ = {activation}(z)" in Picture(tp.draw(model([2, 1]))).cards


@pytest.mark.parametrize(
    ("test", "shown"), [(True, "test: true"), (False, "test: false"), (tp.Value(1, "t"), "t")]
)
def test_where_says_what_its_test_is(test, shown):
    assert f"f = where({shown}, w, 0)" in Picture(tp.draw(tp.where(test, tp.Value(0.4, "w"), 0))).cards


def test_data_that_several_values_use_stands_beside_each():
    k = tp.Constant(2, "k")
    assert Picture(tp.draw((tp.Value(1, "a") - k) * (tp.Value(3, "b") - k))).text.count("k = 2") == 2


def test_an_op_that_viz_has_never_seen_is_drawn_and_explained():
    a, b = tp.Value(7, "a"), tp.Value(3, "b")
    floor = UnaryOp("floor", lambda x: x // 1, lambda x: 0.0)
    mod = Op("mod", operator.mod, lambda a, b: (1.0, -floor(a / b)))
    assert "f = (a + 1) mod b" in Picture(tp.draw(mod(a + 1, b))).cards
    assert "f = 2·(a mod b)" in Picture(tp.draw(2 * mod(a, b))).cards
    assert "−floor(a/b)" in str(tp.explain(mod(a, b), b))
