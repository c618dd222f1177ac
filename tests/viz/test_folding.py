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
    layers = [[picture.position(f"a[{layer}]{i}") for i in "₁₂₃₄"] for layer in "12"]
    for layer in layers:
        assert [x for x, _ in layer] == pytest.approx([layer[0][0]] * 4, abs=1)
        assert layer == sorted(layer, key=lambda position: position[1])
    assert layers[0][0][0] < layers[1][0][0] < picture.position("ŷ")[0]
    assert picture.cards["a[2]₁"][0] == "tanh, 5 parameters"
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
    assert "w[1]₁,₁" in picture.cards
    assert "(3 more paths)" in picture.text


def test_a_deep_chain_keeps_its_ends():
    x = y = tp.Value(1, "x")
    for _ in range(20_000):
        y = -y
    picture = Picture(tp.draw(y, highlight=x))
    assert picture.cards["x"] == ["value", "1", "grad", "1"]
    assert "steps 1 to 19,999" in picture.text


def test_a_long_sum():
    x = tp.Value(3, "x")
    picture = Picture(tp.draw(sum(x * 0.5 for _ in range(2000)), backward=True))
    assert picture.cards["f = sum(2,000 terms)"][1] == "3000"
    assert picture.cards["x"][3] == "1000"


def test_many_parallel_edges_are_one():
    assert Picture(tp.draw(tp.total([tp.Value(3, "x")] * 5000), backward=True)).slopes == ["×5000"]


def test_a_tangle_folds_within_the_budget():
    source = random.Random(0)
    w = y = tp.Value(0.5, "w")
    for _ in range(200):
        y = source.choice([tp.maximum, tp.minimum, lambda a, b: a - b])(y, w)
    assert "more values" in tp.draw(y, budget=300).graph.source


@pytest.mark.parametrize("steps", [12, 50])
@pytest.mark.parametrize("input_first", [False, True])
def test_a_recurrence_shows_its_last_step(steps, input_first):
    w, u, h = tp.Value(0.5, "w"), tp.Value(1, "u"), tp.Value(0, "h₀")
    for _ in range(steps):
        h = tp.relu(u * 3 + w * h if input_first else w * h + u * 3).named("h")
    picture = Picture(tp.draw(h, backward=True))
    assert picture.card_count == 7
    assert f"steps 1 to {steps - 1} value {6 * (1 - 0.5 ** (steps - 1)):.4g} grad 0.5" in picture.text
    assert picture.cards["u"][3] == f"{6 * (1 - 0.5**steps):.4g}"


def test_a_recurrence_with_a_loss_at_each_step_is_not_taken_for_samples():
    w, v, h, outputs = tp.Value(0.5, "w"), tp.Value(2, "v"), tp.Value(1), []
    for x in range(20):
        outputs.append(v * (h := tp.tanh(w * h + x)))
    text = Picture(tp.draw(tp.mse(outputs, [1] * 20))).text
    assert "a recurrence of 20 steps" in text
    assert "sample" not in text


def test_a_state_of_two_values_and_no_parameters():
    x, v = tp.Value(1, "x₀"), tp.Value(0, "v₀")
    for _ in range(30):
        x, v = x + 0.1 * v, v - 0.1 * x
    assert "a recurrence of 30 steps" in Picture(tp.draw(x * v)).text


def test_a_deep_network_is_no_recurrence():
    assert "recurrence" not in tp.draw(tp.MLP([2] * 12, "tanh", seed=0)([1, 2])[0]).graph.source


def matrix(count, width):
    return [list(map(tp.Value, row)) for row in rows(count, width)]


class Linear(tp.Module):
    def __init__(self, inputs, outputs):
        self.weight, (self.bias,) = matrix(outputs, inputs), matrix(1, outputs)

    def __call__(self, x):
        return [tp.dot(row, x) + b for row, b in zip(self.weight, self.bias)]


class Stack(tp.Module):
    def __init__(self, width):
        self.hidden, self.head = Linear(2, width), Linear(width, 1)

    def __call__(self, x):
        return self.head([tp.tanh(z) for z in self.hidden(x)])[0]


def test_a_modules_parameters_are_called_by_their_paths():
    model = Stack(2)
    output, weight = model([1, 2]), model.hidden.weight[1][0]
    picture = Picture(tp.draw(output, model=model))
    assert {"hidden.weight[1][0]", "head.bias[0]"} <= set(picture.cards)
    assert "hidden.weight[1]·x + hidden.bias[1]" in picture.text
    assert str(tp.explain(output, weight, model=model)).startswith("∂f/∂hidden.weight[1][0] =")
    assert "head.bias[0]" in tp.animate(output, model=model).html
    assert weight.label is None


def test_a_label_stays_unless_parameters_share_it():
    model = tp.Module()
    model.left, model.right, model.gain = perceptron(), perceptron(), tp.Value(2, "g")
    cards = Picture(tp.draw(model.left([1, 2]) * model.right([1, 2]) * model.gain, model=model)).cards
    assert {"g", "left.bias", "right.weights[0]"} <= set(cards)


def test_a_modules_layers_are_called_by_their_attributes():
    model = Stack(40)
    cards = Picture(tp.draw(tp.mse([model(x) for x in X], Y), model=model)).cards
    assert cards["hidden"] == ["40 tanh neurons", "120 parameters"]
    assert cards["head"] == ["1 linear neuron", "41 parameters"]


def test_a_recurrent_module_folds_to_one_step_of_one_sample():
    model = tp.Module()
    model.W, (model.u, model.b) = matrix(40, 40), matrix(2, 40)

    def run(xs):
        h = [0.0] * 40
        for x in xs:
            h = [tp.tanh(tp.dot(w, h) + u * x + b) for w, u, b in zip(model.W, model.u, model.b)]
        return h[0] * h[1] * tp.total(h)

    picture = Picture(tp.draw(tp.mse(list(map(run, rows(3, 9))), [0, 1, 0]), model=model))
    assert picture.cards["W, u, b"] == ["40 tanh neurons", "1,680 parameters"]
    assert "steps 1 to 8" in picture.cards
    assert "sample 1 of 3" in picture.text


def test_a_module_without_neurons_folds_by_its_attributes():
    model = tp.Module()
    model.centres, model.widths = matrix(2, 50)
    bumps = [tp.exp(-((c - 1) ** 2) / w**2) for c, w in zip(model.centres, model.widths)]
    picture = Picture(tp.draw(tp.logsumexp(bumps), model=model, backward=True))
    assert "50 parameters" in picture.cards["centres"]
    assert "50 parameters" in picture.text.split("widths")[1]


@given(graphs(most=120), st.integers(8, 60), st.booleans())
def test_any_graph_keeps_to_the_budget(graph, budget, highlighted):
    root, leaf = graph
    source = tp.draw(root, leaf if highlighted else None, budget=budget).graph.source
    assert 1 <= source.count(" id=card") <= budget
