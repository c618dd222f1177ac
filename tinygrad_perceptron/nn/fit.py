"""fit: train a model by gradient descent."""

import contextlib
import math
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..autodiff.forms import as_floats
from ..autodiff.packed import data_of
from ..autodiff.value import Value
from ..compiler import Descent, Point, Rule
from .columns import Names, in_order_of, input_names
from .data import Samples, samples_for
from .diagnosis import TrainingWarning, Trouble, diagnose, diverged
from .module import Module, count, parameters_of
from .objective import (
    Loss,
    compile_objective,
    loss_for,
    require_no_inner_sigmoid,
    require_targets,
    suit_output_to,
)
from .optimizers import SGD, Adam, Optimizer, setting
from .perceptron import Network

Schedule: TypeAlias = Callable[[int], float]

_OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {"sgd": SGD, "adam": Adam}


@dataclass
class History:
    """costs[k] is the cost over all the rows after k epochs, so costs[0] is the cost before training.

    stop_reason is "completed", "converged" (the cost reached 0), "patience", "callback", or what went wrong:
    "diverged", "unreachable", "saturated", "stalled" or "slow". Then `advice` gives the cause and the remedy.
    """

    costs: list[float]
    stop_reason: str
    advice: str = ""
    validation_costs: list[float] = field(default_factory=list)
    best_epoch: int = 0  # has the lowest validation cost or, without validation, the lowest cost

    def __repr__(self) -> str:
        costs = f"{self.costs[0]:.4g} to {self.costs[-1]:.4g}"
        return f"<History: {self.stop_reason} after {len(self.costs) - 1} epochs, cost {costs}>"


def fit(
    model: Any,
    X: Any,
    y: Any,
    epochs: int = 100,
    lr: float | Schedule | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    loss: Loss = "mse",
    optimizer: str | type[Optimizer] | Optimizer = "sgd",
    seed: int | None = None,
    *,
    validation: tuple[Any, Any] | None = None,
    patience: int | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train any callable with parameters(), in place. By default by full-batch gradient descent on the MSE.

    lr          the learning rate, or a function of the epoch from 0; by default 0.1 for SGD, 0.001 for Adam
    batch_size  rows for each update: None for all, 1 for single samples
    shuffle     draw smaller batches in a new order each epoch, from `seed` or else from the random module
    loss        "mse", "binary_cross_entropy", "cross_entropy", "hinge", or loss(prediction, target)
    optimizer   "sgd", "adam", or one that was made with the parameters to train
    validation  (X, y) whose cost is measured after each epoch
    patience    stop after this many epochs without a new lowest cost, and keep the best epoch's weights
    callback    callback(history) runs after each epoch, and stops the run by returning true
    """
    parameters = parameters_of(model, "fit")
    if not callable(model):
        raise TypeError(f"fit calls model(x) on each row, but {type(model).__name__} has no __call__")
    if isinstance(model, Network):
        model.require_values()
    samples, loss = samples_for(model, X, y), loss_for(model, loss)
    names = input_names(model, X)
    held_out = None if validation is None else _held_out(model, validation, samples, names, y)
    epochs, n_rows = count("epochs", epochs, at_least=0), len(samples.X)
    batch_size = n_rows if batch_size is None else min(count("batch_size", batch_size), n_rows)
    patience = None if patience is None else count("patience", patience)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of the history; got {callback!r:.60}")
    seed = None if seed is None else count("seed", seed, at_least=0)
    optimizer = _optimizer_for(parameters, optimizer, None if callable(lr) else lr)

    orders = None
    if shuffle and batch_size < n_rows:
        orders = np.random.default_rng(random.getrandbits(128) if seed is None else seed)
    descent = Descent(samples.X, samples.y, batch_size, orders)
    run = _Run(model, loss, optimizer, samples, held_out, descent, patience, names)
    try:
        with _progress(epochs * n_rows) as descent.on_rows:
            run.train(epochs, lr if callable(lr) else None, callback)
        run.finish()
    except KeyboardInterrupt:
        run.finish()
        raise

    if trouble := run.trouble():
        warnings.warn(trouble.advice, TrainingWarning, stacklevel=2)
        run.history.stop_reason, run.history.advice = trouble
    return run.history


class _Run:
    """Training works on arrays. The model changes only in _write_back, so an error leaves it as it was."""

    def __init__(
        self,
        model: Any,
        loss: Loss,
        optimizer: Optimizer,
        samples: Samples,
        held_out: Samples | None,
        descent: Descent,
        patience: int | None,
        names: Names | None,
    ) -> None:
        self._model, self._loss, self._optimizer, self._patience = model, loss, optimizer, patience
        self._samples, self._held_out, self._lr = samples, held_out, optimizer.lr
        self._names = names if isinstance(model, Module) else None
        if self._names:  # an attribute that came later would have the model traced again
            vars(model).setdefault("input_names", None)
        self._rows = rows = compile_objective(model, loss, optimizer.parameters, samples)
        self._descent = descent
        self.last = self.best = self._read()

        require_targets(loss, rows.extra, samples.y)
        self.history = History([self._descent.start_cost(rows, self.last, in_background=False)()], "running")
        if not math.isfinite(self.history.costs[0]):
            rows.explain([self.last.weights], samples.X, samples.y)
        require_no_inner_sigmoid(model, loss, samples)
        if held_out:
            require_targets(loss, rows.extra, held_out.y, "validation y")
            self.history.validation_costs.append(rows.mean([self.last.weights], held_out.X, held_out.y))
            if not math.isfinite(self.history.validation_costs[0]):
                rows.explain([self.last.weights], held_out.X, held_out.y, rows_of="validation ")

        # A cost is ordinary if it is no more than the first, or than that of predicting zeros.
        y, n_outputs = samples.y, math.prod(rows.extra)
        of_zeros = 1 / n_outputs if y.shape[1] < n_outputs else float(np.einsum("ij,ij", y, y)) / y.size
        self._ordinary_cost = max(abs(self.history.costs[0]), of_zeros, 1e-12)

    def train(
        self, epochs: int, schedule: Schedule | None, callback: Callable[[History], object] | None
    ) -> None:
        def after_epoch(epoch: int) -> Point | None:
            self._lr = (
                setting(f"lr({epoch})", schedule(epoch), zero_allowed=True)
                if schedule
                else self._optimizer.lr
            )
            rule = Rule(*self._optimizer.rule(self._lr))
            return self._descent.epoch(self._rows, self.last, rule)

        history = self.history
        trained_ahead: list[Point | None] = []
        for epoch in range(epochs):
            if reason := self._reason_to_stop():
                history.stop_reason = reason
                return
            before, point = self.last, trained_ahead.pop() if trained_ahead else after_epoch(epoch)
            cost = math.nan
            if point:
                # Unless a callback may step in, another core measures this epoch while the next one trains.
                overlap = not callback and epoch + 1 < epochs and self._descent.has_batches
                self.last, get_cost = point, self._descent.start_cost(self._rows, point, overlap)
                trained_ahead += [after_epoch(epoch + 1)] if overlap else []
                cost = get_cost()
            if not math.isfinite(cost):
                self.last, history.stop_reason = before, "diverged"
                return
            self._record(cost)
            if callback and self._call(callback):
                history.stop_reason = "callback"
                return
        history.stop_reason = "converged" if history.costs[-1] == 0 else "completed"

    def _reason_to_stop(self) -> str:
        costs = self.history.costs
        if costs[-1] >= 1e6 * self._ordinary_cost:
            return "diverged"
        if self._loss == "rosenblatt" and costs[-1] == 0:
            return "converged"
        return (
            "patience"
            if self._patience and len(costs) - 1 - self.history.best_epoch >= self._patience
            else ""
        )

    def _record(self, cost: float) -> None:
        history = self.history
        history.costs.append(cost)
        if self._held_out:
            history.validation_costs.append(self._rows.mean([self.last.weights], *self._held_out[:2]))
        judged = history.validation_costs or history.costs
        if judged[-1] < judged[history.best_epoch]:
            self.best, history.best_epoch = self.last, len(judged) - 1

    def _call(self, callback: Callable[[History], object]) -> bool:
        """The callback may change the weights, the optimizer, or anything that the model reads."""
        self._write_back(self.last)
        stop = bool(callback(self.history))
        self._rows = compile_objective(self._model, self._loss, self._optimizer.parameters, self._samples)
        self.last = self._read()
        return stop

    def _read(self) -> Point:
        optimizer = self._optimizer
        weights = as_floats(data_of(optimizer.parameters))
        state = np.array([np.broadcast_to(numbers, weights.shape) for numbers in optimizer.state])
        return Point(weights, state, list(optimizer.clock))

    def finish(self) -> None:
        self._write_back(self.last if self._patience is None else self.best)

    def _write_back(self, point: Point) -> None:
        if self._names:
            vars(self._model)["input_names"] = self._names
        suit_output_to(self._loss, self._model)
        self._optimizer.move_to(point.weights.tolist(), list(point.state), point.clock)

    def trouble(self) -> Trouble | None:
        costs, reason = self.history.costs, self.history.stop_reason
        has_grown = costs[-1] > 2 * self._ordinary_cost
        if reason == "diverged" or has_grown:
            kept = "best" if self._patience else "last finite"
            return diverged(costs, self._lr, self._samples, self._loss, has_grown, kept)
        is_known = isinstance(self._model, Network) and self._model.is_built_in()
        if is_known and len(costs) > 1 and reason != "callback":
            cost = costs[self.history.best_epoch if self._patience else -1]
            return diagnose(self._model, self._loss, self._samples, costs, cost, self._lr)
        return None


def _held_out(model: Any, validation: Any, samples: Samples, names: Names | None, y: Any) -> Samples:
    if not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise TypeError(f"validation must be a pair (X, y); got {validation!r:.60}")
    held_out = samples_for(model, validation[0], in_order_of(y, validation[1]), "validation ", names)
    for name, table, other in zip("Xy", held_out[:2], samples[:2]):
        if (width := table.shape[1]) != other.shape[1]:
            raise ValueError(
                f"a row of validation {name} has {width} numbers, but a row of {name} has {other.shape[1]}"
            )
    return held_out


def _optimizer_for(parameters: list[Value], optimizer: Any, lr: float | None) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        if not set(parameters).issuperset(optimizer.parameters):
            raise ValueError("the optimizer must be made with this model's parameters(), or some of them")
        if lr is not None and lr != optimizer.lr:
            raise ValueError(f"fit was given lr={lr}, but the optimizer has lr={optimizer.lr}: give it once")
        return optimizer
    make = _OPTIMIZERS.get(optimizer.lower()) if isinstance(optimizer, str) else optimizer
    if not callable(make):
        raise ValueError(f"unknown optimizer {optimizer!r}: use 'sgd', 'adam', SGD(...) or Adam(...)")
    made: Optimizer = make(parameters) if lr is None else make(parameters, lr=lr)
    return made


@contextlib.contextmanager
def _progress(rows: int) -> Iterator[Callable[[int], object]]:
    """A bar that appears on a terminal once a run has taken a second."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda rows: None
        return
    from tqdm import tqdm

    with tqdm(total=rows, desc="fit", unit=" rows", unit_scale=True, delay=1, leave=False) as bar:
        yield bar.update
