"""Data as people hold it: named columns, indexes, masks, and pandas' own types."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tinygrad_perceptron as tp

FRAME = pd.DataFrame({"a": [0.0, 1, 2, -1], "b": [1.0, 0, -1, -1]})
Y = 2 * FRAME["a"] - 3 * FRAME["b"]
SWAPPED = FRAME[["b", "a"]]


class Plane(tp.Module):
    def __init__(self):
        self.weights = [tp.Value(0), tp.Value(0)]

    def __call__(self, x):
        return tp.dot(self.weights, x)


def neuron():
    return tp.Perceptron(2, "identity", seed=0)


def network():
    return tp.MLP([2, 1], output="identity", seed=0)


def trained(build=neuron, X=FRAME):
    model = build()
    tp.fit(model, X, Y, epochs=1000)
    return model


@pytest.mark.parametrize("build", [neuron, network, Plane])
def test_columns_are_found_by_name(build, tmp_path):
    model = trained(build)
    tp.save(model, tmp_path / "model.json")
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    copies += [tp.load(tmp_path / "model.json", into=build())]
    copies += [] if build is Plane else [tp.load(tmp_path / "model.json")]
    for same in model, *copies:
        assert same.input_names == ("a", "b")
        for X in (
            SWAPPED,
            [row for _, row in SWAPPED.iterrows()],
            FRAME.to_numpy(),
            pd.DataFrame(FRAME.to_numpy()),
        ):
            assert same.predict(X) == pytest.approx(Y.tolist())


def test_a_series_is_one_row_whose_items_are_found_by_name():
    model, row = trained(), pd.Series({"b": 10, "a": 1})
    assert [model(row).data, model.logits(row).data, *model.predict(row)] == pytest.approx([-28] * 3)
    with pytest.raises(ValueError, match=r"lacks \['a'\] and also has \['c'\]"):
        model(row.rename({"a": "c"}))


def test_named_tuples_are_rows_whose_items_are_found_by_name():
    model, rows = trained(), list(SWAPPED.itertuples(index=False))
    assert [model(row).data for row in rows] == pytest.approx(Y.tolist())
    assert model.predict(iter(rows)) == pytest.approx(Y.tolist())


def test_a_frame_is_not_one_row():
    with pytest.raises(TypeError, match="one sequence of numbers"):
        neuron()(pd.DataFrame([[5, 7]]))


def test_numbered_columns_are_found_by_number():
    numbered = pd.DataFrame(FRAME.to_numpy())
    model = trained(X=numbered)
    assert model.predict(numbered[[1, 0]]) == pytest.approx(Y.tolist())
    assert model.predict(FRAME) == pytest.approx(Y.tolist())


def test_windows_of_a_series_are_rows_without_names():
    series = pd.Series([1.0, 2, 4], index=list("xyz"))
    model = tp.Perceptron(2, "identity", weights=[1, 10], bias=0)
    tp.fit(model, [series[:2], series[1:]], [21, 42], epochs=1)
    assert model.predict([series[1:], series[:2]]).tolist() == [42, 21]


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (FRAME.rename(columns={"b": "B"}), r"lacks \['b'\] and also has \['B'\]"),
        (FRAME.assign(target=Y), r"also has \['target'\]"),
        (FRAME[["a"]], r"lacks \['b'\]"),
        (FRAME[["a", "a"]], r"lacks \['b'\] and also has \['a'\]"),
    ],
)
@pytest.mark.parametrize("build", [neuron, Plane])
def test_other_names_are_an_error(build, X, cause):
    model = trained(build)
    for call in (
        model.predict,
        lambda X: tp.fit(model, X, Y),
        lambda X: tp.fit(build(), FRAME, Y, validation=(X, Y)),
    ):
        with pytest.raises(ValueError, match=cause):
            call(X)


def test_more_training_and_the_checks_find_columns_by_name():
    model = trained()
    assert tp.fit(model, SWAPPED, Y, epochs=0).costs == pytest.approx([0], abs=1e-20)
    assert tp.analytic_gradients(model, SWAPPED, Y) == pytest.approx([0, 0, 0], abs=1e-10)
    tp.fit(model, FRAME.to_numpy(), Y, epochs=0)
    assert model.input_names == ("a", "b")


def test_validation_columns_follow_those_of_the_training_data():
    model = tp.MLP([2, 2], output="identity", seed=0)
    history = tp.fit(model, FRAME, FRAME * [1, 2], epochs=3, validation=(SWAPPED, SWAPPED * [2, 1]))
    assert history.validation_costs == pytest.approx(history.costs)


def test_a_fit_that_fails_leaves_no_names():
    model = tp.Perceptron(2)
    with pytest.raises(ValueError, match="from 0 to 1"):
        tp.fit(model, FRAME, Y, loss="binary_cross_entropy")
    assert model.input_names is None


def test_keeping_the_names_does_not_trace_the_model_again():
    model, calls = Plane(), []

    def loss(prediction, y):
        calls.append(1)
        return (prediction - y) ** 2

    for _ in range(2):
        tp.fit(model, FRAME, Y, epochs=1, loss=loss)
    assert len(calls) == 1


PAIRINGS = {
    "fit": lambda X, y: tp.fit(neuron(), X, y),
    "validation": lambda X, y: tp.fit(neuron(), FRAME, Y, validation=(X, y)),
    "mse": lambda X, y: tp.mse(X["a"], y),
    "hinge": lambda X, y: tp.hinge(y > 0, logits=X["a"]),
    "cross_entropy": lambda X, y: tp.cross_entropy(y > 0, logits=X),
    "check_perceptron": lambda X, y: tp.check_perceptron(neuron(), X, y),
}


@pytest.mark.parametrize("pair", PAIRINGS.values(), ids=PAIRINGS)
def test_indexes_that_disagree_are_an_error(pair):
    with pytest.raises(ValueError, match="same index labels in another order: at row 0 these are 0 and 3"):
        pair(FRAME, Y[::-1])
    with pytest.raises(ValueError, match="different index labels: at row 1 these are 2 and 1"):
        pair(FRAME.drop(1), Y.drop(2))


def test_an_index_that_only_counts_the_rows_says_nothing():
    assert tp.fit(trained(), FRAME, Y.set_axis([7, 3, 9, 1]), epochs=0).costs == pytest.approx([0], abs=1e-20)
    assert tp.fit(trained(), FRAME[::-1], Y[::-1], epochs=0).costs == pytest.approx([0], abs=1e-20)


def test_a_loss_pairs_the_columns_of_two_frames_by_name():
    assert tp.mse(FRAME, SWAPPED) == tp.mse(FRAME, FRAME.add_prefix("true ")) == 0


MASKED = np.ma.masked_equal([[1, 2], [3, -999]], -999)


@pytest.mark.parametrize("X", [MASKED, list(MASKED), ([1, 2], MASKED[1]), MASKED.astype(object)])
@pytest.mark.parametrize(
    "use",
    [
        neuron().predict,
        Plane().predict,
        lambda X: tp.fit(neuron(), X, [0, 1]),
        lambda y: tp.fit(tp.MLP([1, 2]), [0, 1], y),
        lambda X: tp.compile_cost(lambda p, x, y: p * x[0], X),
        lambda X: tp.check_perceptron(neuron(), X, [0, 1]),
        lambda y: tp.mse([[0, 0], [0, 0]], y),
        lambda z: tp.cross_entropy([0, 1], logits=z),
    ],
)
def test_a_masked_number_is_missing(use, X):
    with pytest.raises(ValueError, match=r"row 1.* is missing \(masked\)"):
        use(X)


def test_a_mask_is_found_at_any_depth():
    with pytest.raises(ValueError, match=r"row 1, position \[0, 1, 1\] is missing"):
        Plane().predict([[MASKED.data.tolist()], [list(MASKED)]])
    with pytest.raises(ValueError, match=r"targets\[1\] is missing"):
        tp.mse([0, 0], list(MASKED[1]))
    with pytest.raises(TypeError, match="expected a real number"):
        neuron()(MASKED[1])


def test_a_mask_that_hides_nothing_changes_nothing():
    rows = np.ma.masked_equal([[1, 2], [3, 4]], -999)
    assert tp.Perceptron(2, "identity", weights=[1, 10], bias=0).predict(list(rows)).tolist() == [21, 43]
    assert tp.mse(rows, rows + 2) == 4


@pytest.mark.parametrize("y", [[0, np.nan], np.array([0, np.nan]), pd.Series([0, None], dtype="Int64")])
def test_a_loss_names_a_missing_target(y):
    with pytest.raises(ValueError, match="targets at row 1 is missing"):
        tp.mse([0, 0], y)


def mixed_frame(n_rows):
    counts = np.arange(n_rows)
    columns = {"bool": counts % 2 == 1, "category": 10 * (counts % 3), "Int64": counts, "boolean": counts > 2}
    return pd.DataFrame({dtype: pd.Series(cells, dtype=dtype) for dtype, cells in columns.items()})


@pytest.mark.parametrize("n_rows", [5, 5000])
def test_bool_categorical_and_nullable_columns(n_rows):
    model, X = tp.Perceptron(4, "identity", weights=[0.5, 2, 3, 0.25], bias=0), mixed_frame(n_rows)
    assert model.predict(X).tolist() == [i % 2 / 2 + i % 3 * 20 + 3 * i + (i > 2) / 4 for i in range(n_rows)]
    for position, column in enumerate(X.columns[1:], start=1):
        gap = X.copy()
        gap.loc[3, column] = None
        with pytest.raises(ValueError, match=rf"row 3, column {position} \('{column}'\) is (missing|<NA>)"):
            model.predict(gap)
    for text in X["Int64"].astype(str), X["Int64"].astype(str).astype("category"):
        with pytest.raises(ValueError, match=r"row 0, column 2 \('Int64'\) is '0', which is not a number"):
            model.predict(X.assign(Int64=text))


def test_a_mixed_frame_does_not_become_python_objects():
    model, X = tp.Perceptron(4), mixed_frame(100_000)
    model.predict(X)
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * 8 * X.size
