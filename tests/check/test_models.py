"""Checks of perceptrons and networks."""

import mpmath
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer, load_iris

import tinygrad_perceptron as tp
from tinygrad_perceptron.autodiff import ops
from tinygrad_perceptron.nn.activations import ACTIVATIONS

DIFFERENTIABLE = [name for name, traits in ACTIVATIONS.items() if not traits.threshold]
EXACT = {
    "identity": lambda z: z,
    "hard_tanh": lambda z: max(-1, min(z, 1)),
    "sigmoid": mpmath.sigmoid,
    "tanh": mpmath.tanh,
    "relu": lambda z: max(z, 0),
    "leaky_relu": lambda z: max(z, z * 0.01),
    "elu": lambda z: z if z > 0 else mpmath.expm1(z),
    "softplus": lambda z: mpmath.log1p(mpmath.exp(z)),
}


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


IRIS, SPECIES = load_iris(return_X_y=True)
IRIS, VERSICOLOR = standardised(IRIS), SPECIES == 1


def test_the_tutorials_gradient():
    model, xs = tp.Perceptron(1, weights=[0.5], bias=0.5), [-2, -1, 0, 1, 2]
    found = tp.analytic_gradients(model, xs, [2 * x + 1 for x in xs])
    assert found == pytest.approx([-1.4624632022697255, 0.00404649976537258], rel=1e-12)


@pytest.mark.parametrize("z", [-40.0, -0.5, 0.25, 3.0, 40.0])
@pytest.mark.parametrize("activation", DIFFERENTIABLE)
def test_closed_forms_against_mpmath(activation, z):
    model = tp.Perceptron(1, activation, weights=[z / 2], bias=0.0)
    with mpmath.workdps(100):
        slope = float(mpmath.diff(lambda t: (EXACT[activation](t) - 0.3) ** 2, z))
    assert tp.analytic_gradients(model, [2.0], [0.3]) == pytest.approx([2 * slope, slope], rel=1e-13, abs=0)


@st.composite
def problems(draw):
    def numbers(count, limit):  # in hundredths: the tests of accuracy cover extreme sizes
        hundredths = st.integers(-100 * limit, 100 * limit).map(lambda k: k / 100)
        return draw(st.lists(hundredths, min_size=count, max_size=count))

    inputs, rows = draw(st.integers(1, 4)), draw(st.integers(1, 8))
    *weights, bias = numbers(inputs + 1, limit=1)
    model = tp.Perceptron(inputs, draw(st.sampled_from(DIFFERENTIABLE)), weights=weights, bias=bias)
    return model, [numbers(inputs, limit=1) for _ in range(rows)], numbers(rows, limit=2)


@given(problems())
def test_the_three_ways_agree(problem):
    model, X, y = problem
    if model.activation in ("relu", "leaky_relu", "elu", "hard_tanh"):
        assume(all(abs(model.logits(x).data - kink) > 1e-9 for x in X for kink in (-1, 0, 1)))
    report = tp.check_perceptron(model, X, y)
    assert report, report
    for row in report.rows:
        assert row.backprop == pytest.approx(row.claimed, rel=1e-12, abs=1e-13)
        assert row.numeric == pytest.approx(row.claimed, rel=1e-6, abs=1e-7)


def move_to_a_minimum(model, X, y):
    def cost(numbers):
        for parameter, number in zip(model.parameters(), numbers):
            parameter.data = number
        return tp.mse([model(x) for x in X], y).data, np.array(tp.analytic_gradients(model, X, y))

    cost(minimize(cost, [p.data for p in model.parameters()], jac=True, tol=1e-12).x)


@pytest.mark.parametrize("activation", ["identity", "sigmoid", "tanh", "softplus"])
def test_iris_at_the_start_and_at_a_minimum(activation):
    model = tp.Perceptron(4, activation, seed=0)
    assert tp.check_perceptron(model, IRIS, VERSICOLOR)
    move_to_a_minimum(model, IRIS, VERSICOLOR)
    report = tp.check_perceptron(model, IRIS, VERSICOLOR)
    assert report
    assert max(abs(row.backprop) for row in report.rows) < 1e-7


@pytest.mark.parametrize("miss", [0.0, 1e-15, 1e-12, 1e-9])
def test_a_perfect_fit(miss):
    model, xs = tp.Perceptron(2, "identity", weights=[2 + miss, miss], bias=1 - miss), [-2, -1, 0, 1, 2]
    assert tp.check_perceptron(model, [[x, x * x] for x in xs], [2 * x + 1 for x in xs])


def test_thirty_inputs_are_each_measured():
    X, y = load_breast_cancer(return_X_y=True)
    report = tp.check_perceptron(tp.Perceptron(30, seed=0), standardised(X), y)
    assert report
    assert all(row.numeric == pytest.approx(row.claimed, rel=1e-6) for row in report.rows)


def test_the_formula_is_independent_of_the_engine(monkeypatch):
    monkeypatch.setattr(ops.sigmoid, "slopes", ops.sigmoid.forward)
    report = tp.check_perceptron(tp.Perceptron(4, seed=0), IRIS, VERSICOLOR)
    assert (report.verdict, report.culprit.op, report.culprit.label) == ("fail", "sigmoid", "ŷ")
    assert all(row.claimed == pytest.approx(row.numeric, rel=1e-6) for row in report.rows)


@pytest.mark.parametrize("check", [tp.analytic_gradients, tp.check_perceptron])
@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (tp.MLP([1, 1]), [1], [1], "for a Perceptron, got MLP"),
        (tp.Perceptron(1, "step"), [1], [1], "step activation has no useful slope"),
        (tp.Perceptron(1, tp.sin), [1], [1], "activation of your own"),
        (tp.Perceptron(3), [[1, 2]], [1], "takes 3 inputs, but a row of X has 2"),
        (tp.Perceptron(1), [1, 2], [1], "2 rows, but y has 1"),
        (tp.Perceptron(1), [1], [[1, 2]], "one output"),
    ],
)
def test_bad_input(check, model, X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check(model, X, y)


class Network:
    """337 parameters: enough for the check to use random directions."""

    def __init__(self):
        self.model, self.calls = tp.MLP([2, 16, 16, 1], seed=0), 0
        self.parameters = self.model.parameters()

    def cost(self, _):
        self.calls += 1
        return tp.mse([self.model(x) for x in IRIS[::5, 2:]], VERSICOLOR[::5])


def test_a_network_takes_fewer_calls_than_it_has_parameters():
    network = Network()
    report = tp.gradcheck(network.cost, network.parameters)
    assert report
    assert len(report.rows) == 337 > network.calls


def test_a_trained_network():
    network = Network()
    optimizer = tp.Adam(network.parameters, lr=0.03)
    for _ in range(150):
        optimizer.zero_grad()
        network.cost(None).backward()
        optimizer.step()
    assert tp.gradcheck(network.cost, network.parameters)


@pytest.mark.parametrize("index", [0, 200, 336])
def test_a_millionth_in_one_parameter_of_a_network_shows(index):
    network = Network()
    network.cost(None).backward()
    parameter = network.parameters[index]
    leak = 1e-6 * parameter.grad
    assert leak
    report = tp.gradcheck(lambda p: network.cost(p) + leak * parameter.data, network.parameters)
    assert [row.name for row in report.rows if row.verdict != "pass"] == [parameter.label]
    assert report.culprit.kind == "cut"


def test_a_wrong_claim_for_one_parameter_of_a_network():
    network = Network()
    network.cost(None).backward()
    claims = [parameter.grad for parameter in network.parameters]
    claims[-1] *= 2
    report = tp.gradcheck(network.cost, network.parameters, claims)
    assert str(report.culprit) == "The claimed gradient for b[3]₁ has an extra factor of 2."


def test_a_network_with_a_wrong_rule_stops_early(monkeypatch):
    monkeypatch.setattr(ops.relu, "slopes", lambda z: 1.0)
    network = Network()
    report = tp.gradcheck(network.cost, network.parameters)
    assert report.culprit.op == "relu"
    assert "stopped early" in str(report)


@pytest.mark.parametrize("activation", DIFFERENTIABLE)
@pytest.mark.parametrize("kink", [-1.0, 0.0, 1.0])
def test_the_closed_form_has_the_engines_slope_at_a_kink(activation, kink):
    model = tp.Perceptron(1, activation, weights=[0.0], bias=kink)
    tp.mse(model([2.0]), 3.0).backward()
    assert tp.analytic_gradients(model, [[2.0]], [3.0]) == pytest.approx([p.grad for p in model.parameters()])


@pytest.mark.parametrize("z", [-40.0, 0.25, 40.0])
@pytest.mark.parametrize("y", [0, 0.3, 1])
def test_the_cross_entropys_closed_form_against_mpmath(y, z):
    model = tp.Perceptron(1, weights=[z / 2], bias=0.0)
    with mpmath.workdps(100):
        slope = float(mpmath.diff(lambda t: mpmath.log1p(mpmath.exp(t)) - y * t, z))
    found = tp.analytic_gradients(model, [2.0], [y], loss="binary_cross_entropy")
    assert found == pytest.approx([2 * slope, slope], rel=1e-13, abs=0)


def students_formula(w, b, X, y):
    errors = 1 / (1 + np.exp(-(X @ w + b))) - y
    return errors @ X / len(X), errors.mean()


@pytest.mark.parametrize("loss", ["binary_cross_entropy", "cross_entropy", tp.binary_cross_entropy])
def test_a_students_formula(loss):
    model = tp.Perceptron(4, seed=0)
    assert tp.check_perceptron(model, IRIS, VERSICOLOR, loss=loss)
    assert tp.check_perceptron(model, IRIS, VERSICOLOR, loss=loss, analytic=students_formula)
    assert tp.check_perceptron(model, IRIS, VERSICOLOR, analytic=students_formula).verdict == "fail"


def test_an_answer_worked_by_hand():
    model = tp.Perceptron(2, weights=[0.5, -0.3], bias=0.1)
    assert tp.check_perceptron(model, [[2, 1]], [1], analytic=[-0.265, -0.133, -0.133], tolerance=5e-3)
    with pytest.raises(ValueError, match=r"shape \(2,\), but x calls for shape \(3,\)"):
        tp.check_perceptron(model, [[2, 1]], [1], analytic=[-0.265, -0.133])


@pytest.mark.parametrize(
    ("activation", "loss", "y", "message"),
    [
        ("sigmoid", "hinge", 1, "loss must be"),
        ("tanh", "cross_entropy", 1, "needs the sigmoid"),
        ("sigmoid", "cross_entropy", 2, "targets from 0 to 1"),
    ],
)
def test_a_loss_that_does_not_fit(activation, loss, y, message):
    with pytest.raises(ValueError, match=message):
        tp.check_perceptron(tp.Perceptron(1, activation), [1], [y], loss=loss)


def test_a_cut_too_faint_to_show_in_the_whole_cost():
    weights = [tp.Value(0.01 * i) for i in range(400)]
    faint = tp.Value(1.0)

    def cost(_):
        large = tp.total(tp.dot(weights, [k] * 400) ** 2 for k in range(1, 4))
        return large + 1e-9 * tp.sin(faint + faint.data)

    assert tp.gradcheck(cost, [faint]).verdict in ("fail", "unsure")
