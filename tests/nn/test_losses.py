"""The losses on logits: their tails, and that a model predicts what they train."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import tinygrad_perceptron as tp
from tinygrad_perceptron.nn.activations import ACTIVATIONS
from tinygrad_perceptron.nn.diagnosis import TrainingWarning

LOGITS = [sign * z for z in (1e-300, 1e-9, 0.3, 5, 30, 45, 700, 1e300, math.inf) for sign in (1, -1)]


def exact_binary_cross_entropy(y, z):
    with mpmath.workdps(400):
        y, z = mpmath.mpf(y), mpmath.mpf(z)
        terms = [share * mpmath.log1p(mpmath.exp(x)) for share, x in ((y, -z), (1 - y, z)) if share]
        return [float(sum(terms)), float((1 - y) / (1 + mpmath.exp(-z)) - y / (1 + mpmath.exp(z)))]


def exact_hinge(y, z):
    sign = 1 if y > 0 else -1
    return [max(0, 1 - sign * z), -sign if sign * z < 1 else 0]


@pytest.mark.parametrize(
    ("loss", "exact", "y"),
    [
        *[(tp.binary_cross_entropy, exact_binary_cross_entropy, y) for y in (0, 1, 0.1, 1e-20, 1 - 2**-50)],
        *[(tp.hinge, exact_hinge, y) for y in (-1, 0, 1)],
    ],
)
def test_value_and_slope_in_the_tails(loss, exact, y):
    both = tp.value_and_grad(lambda z, y: loss(y, logits=z))
    compiled, cost = tp.jit(both), tp.compile_cost(lambda z, x, y: loss(y, logits=z * x), [1] * 3, [y] * 3)
    for z in LOGITS:
        if exact(y, z)[0] == math.inf:  # like any infinite result, it has no gradient
            assert loss(y, logits=z) == tp.jit(lambda z: loss(y, logits=z))(z) == math.inf
            continue
        expected = pytest.approx(exact(y, z), rel=1e-13, abs=0)
        assert list(both(z, y)) == expected
        assert list(compiled(z, float(y))) == expected
        assert list(tp.jit(lambda z: both(z, y))(z)) == expected
        assert list(cost(z)) == expected


def test_an_outside_logit_may_become_infinite():
    z = tp.Value(0.0)
    loss = tp.jit(lambda scale: scale * tp.binary_cross_entropy(1, logits=z))
    assert loss(1.0).data == pytest.approx(math.log(2))
    z.data = math.inf
    assert loss(1.0).data == 0


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("z", [30, 700, math.inf])
def test_fit_on_confident_logits(z, batch_size):
    class Shifted(tp.Module):
        def __init__(self):
            self.shift = tp.Value(0)

        def logits(self, x):
            return z + self.shift

        def __call__(self, x):
            return tp.sigmoid(self.logits(x))

    model, (cost, slope) = Shifted(), exact_binary_cross_entropy(1, z)
    history = tp.fit(model, [0, 0], [1, 1], 1, 0.5, batch_size, loss="binary_cross_entropy")
    expected = [cost, -slope if batch_size else -slope / 2]
    assert [history.costs[0], model.shift.data] == pytest.approx(expected, rel=1e-13, abs=0)


# With no inputs to go by, the best prediction is the share of each class.
X, CLASSES, SHARES = [[0]] * 4, [0, 1, 1, 2], [0.25, 0.5, 0.25]
quietly = pytest.mark.filterwarnings("ignore:training stalled")


class Scaled(tp.MLP):
    def logits(self, x):
        return super().logits([2 * x[0]])


@quietly
@pytest.mark.parametrize("kind", [tp.MLP, Scaled])
def test_an_mlp_predicts_what_its_loss_trains(kind, tmp_path):
    model = kind([1, 3], seed=0)
    for loss, output in ("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid"):
        tp.fit(model, X, CLASSES, epochs=500, lr=2.0, loss=loss)
        tp.save(model, tmp_path / "model.json")
        loaded = [tp.load(tmp_path / "model.json")] if kind is tp.MLP else []
        for same in model, tp.load(tmp_path / "model.json", into=kind([1, 3])), *loaded:
            assert same.output == output
            assert same.predict([[0]])[0] == pytest.approx(SHARES)
            assert [y.data for y in same([0])] == pytest.approx(SHARES)


class Wrapper(tp.Module):
    def __init__(self, output=None):
        self.net = tp.MLP([1, 3], output=output, seed=0)

    def logits(self, x):
        return self.net.logits(x)

    def __call__(self, x):
        return self.net(x)


@quietly
def test_an_mlp_inside_a_model(tmp_path):
    model = Wrapper()
    with pytest.raises(ValueError, match="predicts a sigmoid of each: build net with output='softmax'"):
        tp.fit(model, X, CLASSES, loss="cross_entropy")
    tp.fit(model.net, X, CLASSES, lr=2.0, loss="cross_entropy")
    tp.fit(model, X, CLASSES, lr=2.0, loss="cross_entropy")
    tp.save(model, tmp_path / "model.json")
    for output in None, "softmax":
        assert tp.load(tmp_path / "model.json", into=Wrapper(output)).predict([[0]])[0] == pytest.approx(
            SHARES
        )
    with pytest.raises(ValueError, match="output of net must be softmax, but is 'sigmoid'"):
        tp.load(tmp_path / "model.json", into=Wrapper("sigmoid"))


def test_a_fit_that_fails_leaves_the_output_alone():
    model = tp.MLP([1, 3])
    with pytest.raises(ValueError, match="class numbers 0 to 2"):
        tp.fit(model, X, [0, 1, 2, 3], loss="cross_entropy")
    assert model.output == "sigmoid"


def own_sigmoid(z):
    return 1 / (1 + (-z).exp())


SUITABLE = {
    "cross_entropy": ["softmax", "identity"],
    "binary_cross_entropy": ["sigmoid", own_sigmoid, "identity", "step"],
    "hinge": ["identity", "sign", "step", "sigmoid", own_sigmoid, "tanh", "hard_tanh"],
}


@pytest.mark.parametrize(
    ("loss", "output"), list(itertools.product(SUITABLE, [*ACTIVATIONS, "softmax", own_sigmoid, tp.sin]))
)
def test_every_pairing_predicts_its_classes_or_is_refused(loss, output):
    model, rows = tp.MLP([3, 3], output=output, seed=0), np.eye(3)
    if output in SUITABLE[loss]:
        tp.fit(model, rows, [0, 1, 2], lr=1.0, loss=loss)
        assert model.predict(rows).argmax(axis=1).tolist() == [0, 1, 2]
    else:
        with pytest.raises(ValueError, match="would not predict what it learns"):
            tp.fit(model, rows, [0, 1, 2], loss=loss)


@pytest.mark.parametrize(("activation", "y"), [("sigmoid", [-1, 1]), ("step", [-1, 1]), ("sign", [0, 1])])
def test_hinge_says_when_predictions_cannot_equal_the_labels(activation, y):
    with pytest.warns(TrainingWarning, match="cannot reach"):
        tp.fit(tp.Perceptron(1, activation, seed=0), [-1, 1], y, loss="hinge")
