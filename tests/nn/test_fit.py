import copy
import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_iris, load_wine
from sklearn.preprocessing import scale

import tinygrad_perceptron as tp
from tinygrad_perceptron.nn.diagnosis import TrainingWarning

XS = [-2, -1, 0, 1, 2]
LINE = [2 * x + 1 for x in XS]
CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]
XOR = [0, 1, 1, 0]
DIABETES, CANCER = load_diabetes(return_X_y=True, scaled=False), load_breast_cancer(return_X_y=True)

quietly = pytest.mark.filterwarnings("ignore::tinygrad_perceptron.nn.diagnosis.TrainingWarning")


def numbers(model):
    return [p.data for p in model.parameters()]


def tutorial_model(activation="sigmoid"):
    return tp.Perceptron(1, activation, weights=[0.5], bias=0.5)


@quietly
@pytest.mark.parametrize(
    ("activation", "y", "batch_size", "epochs", "expected", "cost"),
    [  # from PyTorch in float64
        ("sigmoid", LINE, 1, 100, [4.314765453542131, 1.0599655593290185], 6.03279113582407),
        ("sigmoid", LINE, None, 100, [2.913021120249719, 0.591212433343367], 6.095225558554977),
        ("identity", LINE, 1, 100, [2, 1], 0),
        (
            "sigmoid",
            list(map(tp.sigmoid, LINE)),
            1,
            2000,
            [1.9999207168045172, 0.9999464683363738],
            3.9385e-11,
        ),
    ],
)
def test_the_tutorials_runs(activation, y, batch_size, epochs, expected, cost):
    model = tutorial_model(activation)
    history = tp.fit(model, XS, y, epochs=epochs, lr=0.1, batch_size=batch_size, shuffle=False)
    assert numbers(model) == pytest.approx(expected, rel=1e-13)
    assert history.costs[-1] == pytest.approx(cost, rel=1e-13, abs=1e-15)
    assert len(history.costs) == epochs + 1


@pytest.mark.parametrize(
    ("make", "expected"),
    [  # ten steps of torch.optim in float64
        (lambda p: tp.SGD(p, 0.1, momentum=0.9, weight_decay=0.01), [1.226923542576745, 0.9890958876933837]),
        (lambda p: tp.Adam(p, 0.1, (0.8, 0.99), weight_decay=0.01), [1.437051031965776, 1.1274389394542328]),
    ],
)
@quietly
def test_optimizers_match_pytorch_across_eager_and_compiled_steps(make, expected):
    model = tutorial_model("identity")
    optimizer = make(model.parameters())
    for _ in range(2):
        tp.fit(model, XS, LINE, epochs=3, optimizer=optimizer)
        for _ in range(2):
            optimizer.zero_grad()
            tp.mse([model(x) for x in XS], LINE).backward()
            optimizer.step()
    assert numbers(model) == pytest.approx(expected, rel=1e-13)


def masked_root(prediction, target):
    return tp.where(prediction > 0, tp.sqrt(prediction), (prediction - target) ** 2)


@quietly
@pytest.mark.parametrize("batch_size", [None, 1, 5, 12])
@pytest.mark.parametrize(
    ("model", "loss", "optimizer"),
    [
        (tp.Perceptron(4, seed=0), "mse", tp.SGD),
        (tp.Perceptron(4, "identity", seed=0), masked_root, tp.SGD),
        (tp.Perceptron(4, "sign", seed=0), "hinge", tp.SGD),
        (tp.MLP([4, 13, 9, 1], seed=0), "binary_cross_entropy", tp.Adam),
        (tp.MLP([4, 5, 2], "elu", "softmax", seed=0), "cross_entropy", tp.Adam),
    ],
)
def test_fit_matches_a_hand_written_loop(model, loss, optimizer, batch_size):
    def cost(rows):
        if callable(loss):
            return tp.mean(loss(by_hand(X[i]), y[i]) for i in rows)
        if loss == "mse":
            return tp.mse([by_hand(x) for x in X[rows]], y[rows])
        return getattr(tp, loss)(y[rows], logits=[by_hand.logits(x) for x in X[rows]])

    X, y = np.random.default_rng(0).normal(size=(23, 4)), np.arange(23) % 2
    compiled, by_hand = copy.deepcopy(model), copy.deepcopy(model)
    history = tp.fit(compiled, X, y, 3, 0.01, batch_size, loss=loss, optimizer=optimizer, seed=7)

    steps, orders, size = optimizer(by_hand.parameters(), lr=0.01), np.random.default_rng(7), batch_size or 23
    costs = [cost(np.arange(23)).data]
    for _ in range(3):
        order = orders.permutation(23)
        for start in range(0, 23, size):
            steps.zero_grad()
            cost(order[start : start + size]).backward()
            steps.step()
        costs.append(cost(order).data)
    assert numbers(compiled) == pytest.approx(numbers(by_hand), rel=1e-9, abs=1e-12)
    assert history.costs == pytest.approx(costs, rel=1e-10)


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize(("activation", "low"), [("step", 0), ("sign", -1)])
def test_rosenblatts_rule_learns_every_separable_gate(activation, low, batch_size):
    for gate in itertools.product([low, 1], repeat=4):
        if not gate[0] == gate[3] != gate[1] == gate[2]:
            for seed in range(5):
                model = tp.Perceptron(2, activation, seed)
                assert (
                    tp.fit(model, CORNERS, gate, batch_size=batch_size, seed=seed).stop_reason == "converged"
                )
                assert tuple(model.predict(CORNERS)) == gate


def test_one_step_of_rosenblatts_rule():
    model = tp.Perceptron(2, "step", weights=[1, 1], bias=0)
    tp.fit(model, [[2, 3]], [0], epochs=1, lr=0.5)
    assert numbers(model) == [0, -0.5, -0.5]


def test_a_hidden_layer_learns_xor():
    model = tp.MLP([2, 8, 1], "tanh", seed=0)
    assert tp.fit(model, CORNERS, XOR, 500, 0.05, optimizer="adam").stop_reason == "completed"
    assert model.predict(CORNERS).round().tolist() == XOR


def test_all_ways_to_hold_the_data_give_the_same_result():
    X, y = np.array([[0, 3], [1, 1], [2, 0], [3, 2], [1, 0]]), [0, 0, 1, 1, 1]
    inputs = [
        X.tolist(),
        tuple(map(tuple, X)),
        X.astype("f4"),
        np.asfortranarray(X),
        X.astype(">f8"),
        pd.DataFrame(X),
    ]
    targets = [y, np.array(y, bool), np.array(y)[:, None], pd.Series(y), pd.DataFrame(y), iter(y)]
    results = set()
    for data in zip(inputs, targets):
        model = tp.Perceptron(2, seed=0)
        tp.fit(model, *data, batch_size=2, seed=0)
        results.add(tuple(numbers(model)))
    assert len(results) == 1


@pytest.mark.parametrize(
    ("model", "X", "y", "options", "reason", "remedy"),
    [
        (tp.Perceptron(2, seed=0), CORNERS, XOR, {}, "stalled", "hidden layer"),
        (tp.Perceptron(2, seed=1), CORNERS, XOR, {"epochs": 5000, "lr": 1}, "stalled", "hidden layer"),
        (tp.Perceptron(2, "step", seed=0), CORNERS, XOR, {}, "stalled", "hidden layer"),
        (tutorial_model(), [0, 1], [-1, 1], {}, "unreachable", "cannot reach.*tanh"),
        (tutorial_model("sign"), [0, 1], [0, 1], {}, "unreachable", "only -1 and 1"),
        (tutorial_model("identity"), [100, 200], [200, 400], {"lr": 0.01}, "diverged", "rate.*scale"),
        (tutorial_model("identity"), [1e100, 1], [0, 0], {"batch_size": 1}, "diverged", "finite"),
        (tutorial_model("relu"), [-2, -3], [2, 4], {}, "saturated", "dead"),
        (tutorial_model(), [200, 800], [0, 1], {}, "saturated", "scale the inputs"),
        (
            tp.MLP([10, 8, 1], output="identity", seed=0),
            *DIABETES,
            {"batch_size": 1, "seed": 0},
            "stalled",
            "scale",
        ),
        (
            tp.MLP([30, 8, 1], seed=0),
            *CANCER,
            {"loss": "binary_cross_entropy"},
            "stalled",
            "scale the inputs",
        ),
    ],
)
def test_it_says_why_it_did_not_learn(model, X, y, options, reason, remedy):
    with pytest.warns(TrainingWarning, match=remedy):
        history = tp.fit(model, X, y, **options)
    assert history.stop_reason == reason
    assert all(map(math.isfinite, [*numbers(model), *history.costs]))


@pytest.mark.parametrize("load", [load_digits, load_iris, load_wine])
def test_real_classes_are_learnt_in_silence(load):
    X, y = load(return_X_y=True)
    model = tp.MLP([X.shape[1], 16, len(set(y))], seed=0)
    assert tp.fit(model, scale(X), y, loss="cross_entropy").stop_reason == "completed"
    np.testing.assert_allclose(model.predict(scale(X)).sum(axis=1), 1)
    assert np.mean(model.predict(scale(X)).argmax(axis=1) == y) > 0.85


def test_a_cost_well_below_that_of_a_constant_is_no_stall():
    history = tp.fit(tp.MLP([64, 16, 10], seed=0), *load_digits(return_X_y=True), loss="cross_entropy")
    assert history.costs[-1] < 0.8 * math.log(10)
    assert history.stop_reason == "completed"


@pytest.mark.parametrize(
    ("load", "loss", "options", "reason", "advice", "cure"),
    [
        (load_digits, "mse", {}, "saturated", "scale the inputs, which reach 16", {}),
        (load_wine, "cross_entropy", {}, "stalled", "no longer respond.*scale the inputs", {}),
        (load_wine, "cross_entropy", {"optimizer": "adam"}, "slow", "above the 1.09 of a constant", {}),
        (load_diabetes, "mse", {"optimizer": "adam"}, "slow", r"5.93e\+03 .*raise the rate", {"lr": 0.1}),
        (load_diabetes, "mse", {}, "stalled", "Lower the rate.*scale the targets", {"lr": 0.001}),
    ],
)
def test_advice_on_real_data_cures_the_trouble(load, loss, options, reason, advice, cure):
    def train(X, **more):
        return tp.fit(tp.MLP(sizes, output=output, seed=0), X, y, loss=loss, **options, **more)

    X, y = load(return_X_y=True)
    n_outputs, output = (1, "identity") if load is load_diabetes else (len(set(y)), None)
    sizes = [X.shape[1], 16, n_outputs]
    with pytest.warns(TrainingWarning, match=advice):
        history = train(X)
    assert history.stop_reason == reason
    cured = train(scale(X), epochs=1000, **cure)
    assert cured.stop_reason == "completed"
    assert cured.costs[-1] < 0.7 * history.costs[-1]


def test_one_neuron_on_three_classes_is_shown_the_classifier():
    with pytest.warns(TrainingWarning, match=r"MLP\(\[4, 3\]\) with loss='cross_entropy'"):
        tp.fit(tp.Perceptron(4, seed=0), *load_iris(return_X_y=True))


def test_the_random_module_seeds_whatever_has_no_seed():
    def run(seed):
        random.seed(seed)
        models = tp.Perceptron(2), tp.MLP([2, 3, 1]), tp.Perceptron(2, seed=0)
        return [tp.fit(model, CORNERS, XOR, epochs=3, batch_size=1).costs for model in models]

    assert run(0) == run(0)
    assert all(a != b for a, b in zip(run(0), run(1)))


def test_what_has_a_seed_or_needs_none_leaves_the_random_module_alone():
    before = random.getstate()
    tp.fit(tp.MLP([2, 1], seed=0), CORNERS, XOR, epochs=1, batch_size=1, seed=0)
    tp.fit(tutorial_model("identity"), XS, LINE, epochs=1)
    assert random.getstate() == before


@pytest.mark.parametrize("epochs", [1, 100, 20_000])
@pytest.mark.parametrize("loss", ["mse", "binary_cross_entropy", "hinge"])
def test_a_healthy_run_is_silent(loss, epochs):
    history = tp.fit(tp.Perceptron(2, seed=0), CORNERS, [0, 0, 0, 1], epochs, lr=0.5, loss=loss)
    assert history.stop_reason in ("completed", "converged")
    assert history.costs[-1] < history.costs[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"lr": lr}, "lr must be") for lr in (0, -1, math.nan, math.inf, "0.1")],
        ({"epochs": 1.5}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"loss": "mae"}, "unknown loss"),
        ({"optimizer": "lbfgs"}, "unknown optimizer"),
        ({"optimizer": tp.SGD([tp.Value(1)])}, "this model's"),
        ({"loss": "binary_cross_entropy"}, "y at row 0 is -3"),
        ({"y": [[1, 2]] * 5}, "1 outputs, but a row of y has 2"),
        ({"X": [1, 2, "x", 4, 5]}, "row 2"),
    ],
)
def test_bad_input_changes_nothing(options, message):
    model = tutorial_model()
    with pytest.raises(ValueError, match=message):
        tp.fit(model, **{"X": XS, "y": LINE, **options})
    assert numbers(model) == [0.5, 0.5]


def test_an_undefined_loss_names_the_row_and_the_op():
    with pytest.raises(tp.DomainError, match=r"row 0, .*log\(-3.0\)"):
        tp.fit(tutorial_model(), XS, LINE, loss=lambda prediction, y: prediction * tp.log(y))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_ctrl_c_keeps_the_last_whole_epoch(batch_size):
    model, three_epochs = tutorial_model("identity"), tutorial_model("identity")
    tp.fit(three_epochs, XS, LINE, epochs=3, batch_size=batch_size, seed=0)

    def rate(epoch):
        if epoch == 3:
            raise KeyboardInterrupt
        return 0.1

    with pytest.raises(KeyboardInterrupt):
        tp.fit(model, XS, LINE, lr=rate, batch_size=batch_size, seed=0)
    assert numbers(model) == numbers(three_epochs)


def test_a_class_that_is_ruled_out_costs_nothing():
    def loss(prediction, y):
        return tp.cross_entropy(y, logits=[prediction, 0.0, -math.inf])

    history = tp.fit(tp.Perceptron(1, "identity", weights=[0], bias=0), [1, -1], [0, 1], 1, loss=loss)
    assert history.costs[0] == pytest.approx(math.log(2))


def test_a_thread_can_train_after_the_main_one_has_ended():
    script = """
import threading, numpy as np, tinygrad_perceptron as tp
def train():
    threading.main_thread().join()
    X = np.random.default_rng(0).normal(size=(100_000, 30))
    print(tp.fit(tp.Perceptron(30, seed=0), X, X[:, 0] > 0, epochs=2, batch_size=64).stop_reason)
threading.Thread(target=train).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "completed"
