import copy
import math
import pickle

import numpy as np
import pytest
from reference import backprop

import tinygrad_perceptron as tp

AT_MINUS_TWO_AND_HALF = {
    "identity": (-2, 0.5),
    "step": (0, 1),
    "sign": (-1, 1),
    "hard_tanh": (-1, 0.5),
    "sigmoid": (1 / (1 + math.exp(2)), 1 / (1 + math.exp(-0.5))),
    "tanh": (math.tanh(-2), math.tanh(0.5)),
    "relu": (0, 0.5),
    "leaky ReLU": (-0.02, 0.5),
    "elu": (math.exp(-2) - 1, 0.5),
    "softplus": (math.log(1 + math.exp(-2)), math.log(1 + math.exp(0.5))),
    tp.sin: (math.sin(-2), math.sin(0.5)),
}


@pytest.mark.parametrize(("activation", "expected"), AT_MINUS_TWO_AND_HALF.items())
def test_activations_eager_and_compiled(activation, expected):
    model = tp.Perceptron(1, activation, weights=[2], bias=1)
    assert [model([x]).data for x in (-1.5, -0.25)] == pytest.approx(expected, rel=1e-14)
    assert model.predict([-1.5, -0.25]).tolist() == pytest.approx(expected, rel=1e-14)
    assert model.logits([-1.5]).data == -2


def test_the_tutorials_first_cost_and_gradient():
    model, xs = tp.Perceptron(1, weights=[0.5], bias=0.5), [-2, -1, 0, 1, 2]
    cost = tp.mse([model(x) for x in xs], [2 * x + 1 for x in xs])
    cost.backward()
    expected = [7.2882192723554695, -1.4624632022697255, 0.00404649976537258]
    assert [cost.data, model.weights[0].grad, model.bias.grad] == pytest.approx(
        expected, rel=1e-13, abs=1e-15
    )


@pytest.mark.parametrize("sizes", [[3, 1, 2], [2, 4, 8, 2], [2, 3, 9, 3], [5, 23, 7, 3]])
def test_an_mlp_matches_numpy(sizes):
    model, X = tp.MLP(sizes, "tanh", "softmax", seed=0), np.random.default_rng(0).normal(size=(203, sizes[0]))
    signal = X
    for layer in model.layers:
        z = signal @ np.array([[w.data for w in n.weights] for n in layer]).T + [n.bias.data for n in layer]
        signal = np.tanh(z)
    expected = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-13)
    np.testing.assert_allclose([y.data for y in model(X[0])], expected[0], rtol=1e-13)


@pytest.mark.parametrize(("activation", "variance"), [("relu", 2 / 100), ("tanh", 2 / 160)])
def test_first_weights_have_the_variance_of_he_or_glorot(activation, variance):
    layer = tp.MLP([100, 60, 1], activation, seed=0).layers[0]
    assert np.var([w.data for neuron in layer for w in neuron.weights]) == pytest.approx(variance, rel=0.05)


def test_predict_sees_every_change_to_the_model():
    scale = [1.0]
    model = tp.Perceptron(1, lambda z: scale[0] * z, weights=[1], bias=0)
    assert model.predict([2]) == 2
    scale[0], model.bias.data = 3.0, 1
    assert model.predict([2]) == 9
    model.activation = "step"
    assert model.predict([2]) == 1


def test_predict_notices_a_missing_weight():
    model = tp.Perceptron(2)
    model.predict([1, 2])
    model.weights.pop()
    with pytest.raises(ValueError, match="1 and 2"):
        model.predict([1, 2])


def test_predict_on_threads():
    X = np.random.default_rng(0).normal(size=(100_003, 20))
    np.testing.assert_allclose(
        tp.Perceptron(20, "identity", weights=[1] * 20, bias=0).predict(X), X.sum(1), atol=1e-13
    )


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_only_the_copy_gets_gradients(clone):
    model = tp.MLP([2, 2, 1], tp.tanh, seed=0)
    model.predict([1, 2])
    twin = clone(model)
    twin([1, 2])[0].backward()
    assert twin([1, 2]) == model([1, 2]) == tp.MLP([2, 2, 1], "tanh", seed=0)([1, 2])
    assert all(p.grad for p in twin.parameters())
    assert not any(p.grad for p in model.parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.Perceptron(3)([1, 2]), "3 inputs, but got 2"),
        (lambda: tp.Perceptron(3).predict([[1, 2]]), "3 inputs, but a row of X has 2"),
        (lambda: tp.Perceptron(0), "n_inputs"),
        (lambda: tp.Perceptron(2, weights=[1]), "2 weights, but got 1"),
        (lambda: tp.Perceptron(2, "sigmod"), "unknown activation 'sigmod'.*sigmoid"),
        (lambda: tp.MLP([2]), "at least one layer"),
        (lambda: tp.MLP([2, 1], output="softmax"), "always 1"),
        (lambda: tp.mse([], []), "empty"),
        (lambda: tp.mse([1, 2], [1, 2, 3]), r"\(2,\).*\(3,\)"),
        (lambda: tp.mse([[1, 2], [3]], [1, 2]), r"predictions\[1\]"),
        (lambda: tp.binary_cross_entropy([-1], logits=[0]), "from 0 to 1"),
        (lambda: tp.hinge([2], logits=[0]), "-1 and 1"),
        (lambda: tp.cross_entropy([0, 2], logits=[[0, 0], [0, 0]]), "0 to 1, but target 1 is 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_mse_does_not_broadcast():
    assert tp.mse([[1], [3]], [1, 3]) == tp.mse(np.array([1, 3]), np.array([[1], [3]])) == 0


@pytest.mark.parametrize(
    ("loss", "logits", "expected"),
    [
        (lambda z: tp.binary_cross_entropy([0], logits=z), [0], [math.log(2), 0.5]),
        (lambda z: tp.binary_cross_entropy([0, 1], logits=z), [800, -800], [800, 0.5, -0.5]),
        (lambda z: tp.binary_cross_entropy([1], logits=z), [40], [math.exp(-40), -math.exp(-40)]),
        (lambda z: tp.hinge([1, -1, 0], logits=z), [3, 0.5, 0.5], [1, 0, 1 / 3, 1 / 3]),
        (lambda z: tp.cross_entropy(1, logits=z), [0, math.log(3)], [math.log(4 / 3), 0.25, -0.25]),
        (lambda z: tp.cross_entropy([[0.5, 0.5]], logits=[z]), [900, 900], [math.log(2), 0, 0]),
        (lambda z: tp.cross_entropy([0], logits=[[*z, -math.inf]]), [1], [0, 0]),
    ],
)
def test_losses_match_their_closed_forms(loss, logits, expected):
    assert backprop(loss, logits) == pytest.approx(expected, rel=1e-12, abs=1e-30)


@pytest.mark.parametrize("loss", [tp.binary_cross_entropy, tp.cross_entropy, tp.hinge])
def test_logits_are_keyword_only(loss):
    with pytest.raises(TypeError):
        loss([0.5, 0.5], [0, 1])
