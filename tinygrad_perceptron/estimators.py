"""scikit-learn estimators: each checks and standardises the data, builds a model, and calls fit()."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .compiler import Floats, as_table, require_no_masks, require_same_index
from .nn.activations import Activation, canonical
from .nn.columns import input_names
from .nn.fit import History, fit
from .nn.mlp import MLP
from .nn.module import count
from .nn.optimizers import Adam
from .nn.perceptron import Perceptron

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError("the estimators need scikit-learn 1.6 or later: pip install scikit-learn") from error

__all__ = ["PerceptronClassifier", "PerceptronRegressor"]


class _Scaling:
    """Each column's mean and standard deviation, and how to build them into a layer."""

    def __init__(self, table: Floats) -> None:
        self.mean, spread = table.mean(axis=0), np.ptp(table, axis=0)
        varies = spread > 1e-13 * np.abs(self.mean)  # by more than rounding
        spread = np.where(varies, spread, 1.0)  # dividing by it first keeps the squares from overflowing
        self.deviation = varies * spread * ((table - self.mean) / spread).std(axis=0)
        # A constant column teaches nothing, so it gets a weight of 0.
        self.factor = np.divide(1.0, self.deviation, out=np.zeros_like(spread), where=varies)

    def standardize(self, table: Floats) -> Floats:
        standardized: Floats = (table - self.mean) * self.factor
        return standardized

    def fold_into_inputs(self, layer: list[Perceptron]) -> None:
        """w · (x − mean) / deviation + b is again a weighted sum of x."""
        for neuron in layer:
            for weight, factor, mean in zip(neuron.weights, self.factor, self.mean):
                weight.data *= factor
                neuron.bias.data -= weight.data * mean

    def fold_into_outputs(self, layer: list[Perceptron]) -> None:
        """So is (w · x + b) · deviation + mean."""
        for neuron, deviation, mean in zip(layer, self.deviation, self.mean):
            for parameter in neuron.parameters():
                parameter.data *= deviation
            neuron.bias.data += mean


class _Estimator(BaseEstimator):  # type: ignore[misc]
    model_: Perceptron | MLP

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (),
        activation: Activation = "relu",
        *,
        epochs: int = 500,
        lr: float = 0.05,
        batch_size: int | None = None,
        weight_decay: float = 0.001,
        standardize: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size
        self.weight_decay = weight_decay
        self.standardize = standardize
        self.random_state = random_state

    def _validate(self, X: Any, y: Any, **options: bool) -> tuple[Floats, Any]:
        require_same_index(X, y)
        table, targets = validate_data(self, X, y, dtype=np.float64, ensure_all_finite=False, **options)
        require_no_masks(X, "X", table.ndim)  # scikit-learn reads the numbers that they hide
        require_no_masks(y, "y", targets.ndim)
        if not np.isfinite(table).all():
            as_table(X, "X")  # raises, and unlike scikit-learn names the row and the column
        return table, targets

    def _train(
        self, X: Floats, y: Any, n_outputs: int, output: str, loss: str
    ) -> tuple[Perceptron | MLP, History]:
        """A model that takes raw inputs, and its history."""
        if not isinstance(self.standardize, bool | np.bool_):
            raise ValueError(f"standardize must be True or False; got {self.standardize!r}")
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        hidden = [count("each of hidden_layer_sizes", n) for n in np.ravel(self.hidden_layer_sizes).tolist()]
        sizes, activation = [X.shape[1], *hidden, n_outputs], canonical(self.activation)
        one_neuron = not hidden and n_outputs == 1
        model = Perceptron(sizes[0], output, seed) if one_neuron else MLP(sizes, activation, output, seed)
        optimizer = Adam(model.parameters(), lr=self.lr, weight_decay=self.weight_decay)
        if scaling := self.standardize and _Scaling(X):
            X = scaling.standardize(X)
        history = fit(
            model, X, y, self.epochs, batch_size=self.batch_size, loss=loss, optimizer=optimizer, seed=seed
        )
        if scaling:
            scaling.fold_into_inputs(_layers(model)[0])
        return model, history

    def _outputs(self, X: Any) -> Floats:
        check_is_fitted(self, "model_")
        table = validate_data(self, X, dtype=np.float64, reset=False)
        require_no_masks(X, "X", table.ndim)
        return self.model_.predict(table)


class _CheckedScore:
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy or, for a regressor, R²."""
        require_same_index(X, y)
        return float(super().score(X, y, sample_weight))  # type: ignore[misc]


class PerceptronClassifier(_CheckedScore, ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A sigmoid neuron, or a softmax layer for more than two classes, trained by Adam on the cross-entropy.

    hidden_layer_sizes  the widths of the hidden layers, if any, and `activation` theirs
    epochs, lr, batch_size, weight_decay  as in fit and Adam
    standardize         train on columns of mean 0 and deviation 1
    random_state        seeds the first weights and the order of the batches

    After fit, `model_` is a Perceptron or an MLP that takes raw inputs, `history_` is what fit returned, and
    `classes_` holds the labels in the order of the model's outputs.
    """

    def fit(self, X: Any, y: Any) -> Self:
        table, y = self._validate(X, y)
        check_classification_targets(y)
        classes, class_numbers = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            raise ValueError(f"y holds only one class, {classes.tolist()[0]!r}: a classifier needs two")
        if len(classes) == 2:
            model, history = self._train(table, class_numbers, 1, "sigmoid", "binary_cross_entropy")
        else:
            model, history = self._train(table, class_numbers, len(classes), "softmax", "cross_entropy")
        model.input_names = input_names(model, X)
        self.__dict__.update(model_=model, history_=history, classes_=classes)  # at once, in case of Ctrl-C
        return self

    def predict_proba(self, X: Any) -> Floats:
        """For each row, the probability of each of `classes_`."""
        outputs = self._outputs(X)
        return np.column_stack([1 - outputs, outputs]) if outputs.ndim == 1 else outputs

    def predict(self, X: Any) -> Any:
        """For each row, the most probable label."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]


class PerceptronRegressor(_CheckedScore, MultiOutputMixin, RegressorMixin, _Estimator):  # type: ignore[misc]
    """A linear neuron for each column of y, trained by Adam on the mean squared error.

    The parameters are PerceptronClassifier's. `standardize` scales the targets too: `model_` takes and gives
    raw numbers, but the costs in `history_` are those of the standardised targets.
    """

    def fit(self, X: Any, y: Any) -> Self:
        table, y = self._validate(X, y, multi_output=True, y_numeric=True)
        y = as_table(y, "y").reshape(len(table), -1)
        if scaling := self.standardize and _Scaling(y):
            y = scaling.standardize(y)
        model, history = self._train(table, y, y.shape[1], "identity", "mse")
        if scaling:
            scaling.fold_into_outputs(_layers(model)[-1])
        model.input_names = input_names(model, X)
        self.__dict__.update(model_=model, history_=history)
        return self

    def predict(self, X: Any) -> Floats:
        """The predictions: shape (rows,) or, with several targets, (rows, targets)."""
        return self._outputs(X)


def _layers(model: Perceptron | MLP) -> list[list[Perceptron]]:
    return model.layers if isinstance(model, MLP) else [[model]]
