import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine, make_circles
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import tinygrad_perceptron as tp
from tinygrad_perceptron.estimators import PerceptronClassifier, PerceptronRegressor
from tinygrad_perceptron.nn.diagnosis import TrainingWarning


# Many checks fit random labels, where training rightly says that it stalled. Elsewhere a warning is an error.
@pytest.mark.filterwarnings("ignore:training stalled")
@parametrize_with_checks([PerceptronClassifier(), PerceptronRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_the_defaults_are_accurate_on_raw_data(load):
    assert cross_val_score(PerceptronClassifier(random_state=0), *load(return_X_y=True), cv=5).mean() >= 0.96


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_without_hidden_layers_the_classifier_is_logistic_regression(load):
    X, y = load(return_X_y=True)
    ours = PerceptronClassifier(weight_decay=0.01, random_state=0).fit(X, y)
    # Our weight decay includes the bias, so it counts as one more column.
    scaled = np.column_stack([StandardScaler().fit_transform(X), np.ones(len(X))])
    # The cost is convex, so its minimum is where the closed-form gradient vanishes.
    model, n_classes = ours.model_, len(ours.classes_)
    neurons = model.layers[0] if n_classes > 2 else [model]
    weights = np.array([[p.data for p in neuron.parameters()] for neuron in neurons]).T
    weights = np.vstack([weights[:-1] * X.std(axis=0)[:, None], weights[-1] + X.mean(axis=0) @ weights[:-1]])
    errors = (ours.predict_proba(X) - np.eye(n_classes)[y])[:, -len(neurons) :]
    np.testing.assert_allclose(scaled.T @ errors / len(X), -0.01 * weights, atol=1e-6)


def test_without_hidden_layers_the_regressor_is_ridge_regression():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    reference = make_pipeline(StandardScaler(), Ridge(alpha=0.001 * len(X) / 2)).fit(X, y)
    ours = PerceptronRegressor(random_state=0).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), reference.predict(X), atol=0.01)


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_the_model_takes_and_gives_raw_numbers(unit):
    X = np.random.default_rng(0).normal([1000, -5], [200, 0.01], size=(50, 2))
    y = np.column_stack([X @ [3, 4e4] + 7e5, X @ [-1e-6, 0.02] + 1])
    model = PerceptronRegressor(weight_decay=0, random_state=0).fit(X * unit, y * unit).model_
    weights = [[w.data for w in neuron.weights] for neuron in model.layers[0]]
    np.testing.assert_allclose(weights, [[3, 4e4], [-1e-6, 0.02]], rtol=1e-6)
    np.testing.assert_allclose([n.bias.data / unit for n in model.layers[0]], [7e5, 1], rtol=1e-6)


@pytest.mark.parametrize("hidden", [(), 3, (3, 2)])
def test_folding_matches_scaling_beforehand(hidden):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    options = {"activation": "tanh", "epochs": 30, "random_state": 0}
    folded = PerceptronRegressor(hidden, **options).fit(X, y)
    scaled = StandardScaler().fit_transform(X)
    plain = PerceptronRegressor(hidden, standardize=False, **options).fit(scaled, (y - y.mean()) / y.std())
    np.testing.assert_allclose(
        folded.model_.predict(X), plain.predict(scaled) * y.std() + y.mean(), rtol=1e-6
    )


@pytest.mark.parametrize("column", [[0.0], [0.1], [1.7e18], [0.3, 0.1 + 0.2]])
def test_a_constant_column_is_ignored(column):
    x = np.linspace(-1, 1, 30)
    regressor = PerceptronRegressor(weight_decay=0, random_state=0)
    regressor.fit(np.column_stack([x, np.resize(column, 30)]), 2 * x + 1)
    assert regressor.model_.weights[1].data == 0
    assert regressor.predict([[3, 999]]) == pytest.approx([7])


@pytest.mark.parametrize("hidden", [(), 3])
def test_a_constant_target_is_predicted_exactly(hidden):
    regressor = PerceptronRegressor(hidden, random_state=0).fit([[1], [2], [3]], [5, 5, 5])
    assert regressor.predict([[100]]).tolist() == [5]


def test_string_labels_and_a_saved_model(tmp_path):
    iris = load_iris()
    X, y = pd.DataFrame(iris.data, columns=iris.feature_names), iris.target_names[iris.target]
    classifier = PerceptronClassifier(random_state=0).fit(X[::-1], y[::-1])
    assert classifier.classes_.tolist() == ["setosa", "versicolor", "virginica"]
    assert classifier.score(X, y) > 0.96
    tp.save(classifier.model_, tmp_path / "iris.json")
    np.testing.assert_array_equal(tp.load(tmp_path / "iris.json").predict(X), classifier.predict_proba(X))


@pytest.mark.filterwarnings("ignore:training stalled")
def test_a_grid_search_finds_that_circles_need_a_hidden_layer():
    X, y = make_circles(120, noise=0.05, factor=0.5, random_state=0)
    search = GridSearchCV(PerceptronClassifier(random_state=0), {"hidden_layer_sizes": [(), (8,)]}, cv=2)
    search.fit(X, y)
    assert search.best_estimator_.model_.sizes == (2, 8, 1)
    assert search.best_score_ > 0.95


def test_training_warnings_come_through():
    with pytest.warns(TrainingWarning, match="hidden layer"):
        classifier = PerceptronClassifier(random_state=0).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert classifier.history_.stop_reason == "stalled"


def test_random_state_decides_the_weights_and_the_batches():
    X, y = load_iris(return_X_y=True)
    costs = [
        PerceptronClassifier(epochs=3, batch_size=16, random_state=seed).fit(X, y).history_.costs
        for seed in (1, np.random.RandomState(1), 2)
    ]
    assert costs[0] == costs[1] != costs[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes must be a whole number"),
        ({"hidden_layer_sizes": 2.5}, "hidden_layer_sizes must be a whole number"),
        ({"activation": "logistic"}, "unknown activation"),
        ({"lr": 0}, "lr must be"),
        ({"epochs": -1}, "epochs must be"),
        ({"standardize": "no"}, "standardize must be"),
    ],
)
def test_a_bad_parameter_is_named_and_nothing_is_fitted(options, cause):
    classifier = PerceptronClassifier(**options)
    with pytest.raises(ValueError, match=cause):
        classifier.fit([[0], [1]], [0, 1])
    with pytest.raises(NotFittedError):
        classifier.predict([[0]])


def test_a_missing_cell_is_named():
    X = pd.DataFrame({"age": [30, 40, 50], "height": [1.7, np.nan, 1.8]})
    with pytest.raises(ValueError, match=r"row 1, column 1 \('height'\) is missing \(NaN\)"):
        PerceptronClassifier().fit(X, [0, 1, 0])


@pytest.mark.parametrize("kind", [PerceptronClassifier, PerceptronRegressor])
def test_names_indexes_and_masks(kind):
    X, y = pd.DataFrame({"a": [0.0, 1, 2, 3], "b": [1.0, 0, 0, 2]}), pd.Series([0, 0, 1, 1])
    estimator, masked = kind(random_state=0).fit(X, y), list(np.ma.masked_equal(X, 3))
    assert estimator.model_.predict(X[["b", "a"]]).round().tolist() == y.tolist()
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(X[["b", "a"]])
    for method in estimator.score, kind().fit:
        with pytest.raises(ValueError, match="same index labels in another order"):
            method(X, y[::-1])
    for call in kind(random_state=0).fit(X.to_numpy(), y).predict, lambda X: kind().fit(X, y):
        with pytest.raises(ValueError, match=r"row 3, column 0 is missing \(masked\)"):
            call(masked)
    with pytest.raises(ValueError, match="y at row 2 is missing"):
        kind().fit(X, np.ma.masked_equal([0, 1, -999, 1], -999))


def test_one_class_is_refused():
    with pytest.raises(ValueError, match="only one class, 'cat'"):
        PerceptronClassifier().fit([[0], [1]], ["cat", "cat"])
