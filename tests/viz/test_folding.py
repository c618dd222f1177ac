import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from viz.pictured import Picture, X, Y, graphs, perceptron

import tinygrad_perceptron as tp


def rows(count, width):
    source = random.Random(0)
    return [[source.gauss(0, 1) for _ in range(width)] for _ in range(count)]


def test_500_samples_show_once_with_the_gradient_of_all():
    w, b = tp.Value(0.5, "w"), tp.Value(0.5, "b")
    cost = tp.mse([tp.sigmoid(w * x + b) for x in list(range(-2, 3)) * 100], [-3, -1, 1, 3, 5] * 100)
    picture = Picture(tp.draw(cost, backward=True))
    assert picture.card_count == 9
    assert picture.cards["w"][3] == "−1.462"
    assert "sample 1 of 500" in picture.text
    assert "Folded 500 samples into one" in picture.text


def test_the_sample_shown_adds_most_to_the_highlighted_gradient():
    w = tp.Value(1, "w")
    picture = Picture(tp.draw(tp.mse([w * (9 if i == 70 else 1) for i in range(100)], [0] * 100), w))
    assert "sample 71 of 100" in picture.text
    assert "→ 1.62 + … → 1.98 (99 more paths) = 3.6" in picture.text


def test_a_larger_budget_unfolds():
    model = perceptron()
    cost = tp.mse([model(x) for x in rows(10, 2)], [1] * 10)
    assert "Folded" in tp.draw(cost).graph.source
    assert Picture(tp.draw(cost, budget=300)).card_count == 3 + 10 * 5 + 1


def test_a_network_shows_its_neurons_in_layers():
    model = tp.MLP([2, 4, 4, 1], "tanh", seed=0)
    picture = Picture(tp.draw(tp.mse([model(x) for x in X], Y)))
    layers = [[picture.position(f"a{layer}{i}") for i in "₁₂₃₄"] for layer in "¹²"]
    for layer in layers:
        assert len({x for x, _ in layer}) == 1
        assert layer == sorted(layer)
    assert layers[0][0][0] < layers[1][0][0] < picture.position("ŷ")[0]
    assert picture.cards["a²₁"][0] == "tanh, 5 parameters"
    assert all(f"layer {i}" in picture.text for i in (1, 2, 3))


def test_a_network_built_by_hand_folds_too():
    layers = [[list(map(tp.Value, row)) for row in rows(n, m + 1)] for m, n in [(2, 4), (4, 4), (4, 1)]]

    def network(x):
        x = list(map(tp.Value, x))
        for layer in layers:
            x = [sum((w * a for w, a in zip(ws, x)), b).relu() for b, *ws in layer]
        return x[0]

    picture = Picture(tp.draw(sum((network(x) - y) ** 2 for x, y in zip(X, Y))))
    assert picture.text.count("relu, 3 parameters") == 4
    assert picture.text.count("relu, 5 parameters") == 5
    assert "4 samples into one" in picture.text


@pytest.mark.parametrize(
    "loss",
    [
        lambda model, X: tp.mse([model(x) for x in X], rows(len(X), 10)),
        lambda model, X: tp.cross_entropy([1] * len(X), logits=[model.logits(x) for x in X]),
        lambda model, X: (
            tp.mse([model(x) for x in X], rows(len(X), 10)) + 0.1 * sum(p**2 for p in model.parameters())
        ),
    ],
    ids=["mse", "cross_entropy", "penalised"],
)
def test_a_wide_network_shows_a_card_for_each_layer(loss):
    picture = Picture(tp.draw(loss(tp.MLP([5, 32, 16, 10], seed=0), rows(6, 5))))
    assert picture.cards["layer 1"] == ["32 relu neurons", "192 parameters"]
    assert picture.cards["layer 2"] == ["16 relu neurons", "528 parameters"]
    assert picture.cards["layer 3"][1] == "170 parameters"
    assert "6 samples into one" in picture.text


def test_the_outputs_of_one_sample_are_not_taken_for_samples():
    picture = Picture(tp.draw(tp.mse(tp.MLP([2, 40, 3], seed=0)([1, 2]), [0, 1, 0])))
    assert picture.cards["layer 2"][0] == "3 sigmoid neurons"
    assert "sample" not in picture.text


def test_a_highlighted_weight_keeps_its_card():
    model = tp.MLP([2, 4, 4, 1], "tanh", seed=0)
    picture = Picture(tp.draw(tp.mse(model([1, 2]), [1]), highlight=model.parameters()[0]))
    assert "w¹₁,₁" in picture.cards
    assert "(3 more paths)" in picture.text


def test_a_deep_chain_keeps_its_ends():
    x = y = tp.Value(1, "x")
    for _ in range(20_000):
        y = -y
    picture = Picture(tp.draw(y, highlight=x))
    assert picture.cards["x"] == ["value", "1", "grad", "1"]
    assert f"{20_001 - (picture.card_count - 1):,} more values" in picture.cards


def test_a_long_sum():
    x = tp.Value(3, "x")
    picture = Picture(tp.draw(sum(x * 0.5 for _ in range(2000)), backward=True))
    assert picture.cards["f = sum(2,000 terms)"][1] == "3000"
    assert picture.cards["x"][3] == "1000"


def test_many_parallel_edges_are_one():
    assert Picture(tp.draw(tp.total([tp.Value(3, "x")] * 5000), backward=True)).slopes == ["×5000"]


def test_a_tangle_folds_within_the_budget():
    w = y = tp.Value(0.5, "w")
    for _ in range(200):
        y = y - w
    assert "more values" in tp.draw(y, budget=300).graph.source


@given(graphs(most=120), st.integers(8, 60), st.booleans())
def test_any_graph_keeps_to_the_budget(graph, budget, highlighted):
    root, leaf = graph
    source = tp.draw(root, leaf if highlighted else None, budget=budget).graph.source
    assert 1 <= source.count(" id=card") <= budget
