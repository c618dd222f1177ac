"""fit: train a model by gradient descent."""

import contextlib
import itertools
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..autodiff.errors import DomainError
from ..compiler.cost import compile_cost
from ..compiler.table import Floats
from ..compiler.threads import ahead
from .data import samples_for
from .diagnosis import TrainingWarning, Trouble, diagnose, diverged
from .kernels import weights_of
from .model import Model, count
from .objective import Loss, loss_for, sample_loss, targets_for
from .optimizers import SGD, Adam, Optimizer
from .trainer import Trainer

_OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {"sgd": SGD, "adam": Adam}


@dataclass
class History:
    """costs[k] is the cost over all the rows after k epochs, so costs[0] is the cost before training.

    stop_reason is "completed", "converged" (the cost reached 0), or what went wrong: "diverged",
    "unreachable", "saturated" or "stalled". Then `advice` gives the cause and the remedy.
    """

    costs: list[float]
    stop_reason: str
    advice: str = ""

    def __repr__(self) -> str:
        costs = f"{self.costs[0]:.4g} to {self.costs[-1]:.4g}"
        return f"<History: {self.stop_reason} after {len(self.costs) - 1} epochs, cost {costs}>"


def fit(
    model: Model,
    X: Any,
    y: Any,
    epochs: int = 100,
    lr: float | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    loss: Loss = "mse",
    optimizer: str | type[Optimizer] | Optimizer = "sgd",
    seed: int | None = None,
) -> History:
    """Train `model` in place. By default this is full-batch gradient descent on the MSE.

    lr          the learning rate; by default the optimizer's own, 0.1 for SGD and 0.001 for Adam
    batch_size  rows for each update: None for all, 1 for single samples
    shuffle     draw smaller batches in a new order each epoch, from `seed`
    loss        "mse", "binary_cross_entropy", "cross_entropy", "hinge", or loss(prediction, target)
    optimizer   "sgd", "adam", or one that was made with model.parameters()
    """
    if not isinstance(model, Model):
        raise TypeError(f"fit needs a Perceptron or an MLP as its first argument, got {model!r:.60}")
    X, y = samples_for(model, X, y)
    loss = loss_for(model, loss)
    y = targets_for(model, loss, y)
    epochs = count("epochs", epochs, at_least=0)
    batch_size = len(X) if batch_size is None else min(count("batch_size", batch_size), len(X))
    random = np.random.default_rng(None if seed is None else count("seed", seed, at_least=0))
    orders = _orders(len(X), random, shuffle and batch_size < len(X))
    weights = weights_of(model)
    optimizer = _optimizer_for(model, optimizer, lr)

    trainer = Trainer(model, weights, loss, optimizer, X, y, batch_size)
    costs = [trainer.cost]
    if not math.isfinite(trainer.cost):
        _explain_undefined_cost(model, weights, loss, X, y)
    ordinary_cost = max(abs(costs[0]), float(np.einsum("ij,ij", y, y)) / y.size, 1e-12)
    finite = True
    try:
        with _progress(epochs * len(X)) as on_rows:
            while len(costs) <= epochs and costs[-1] < 1e6 * ordinary_cost:
                if loss == "rosenblatt" and costs[-1] == 0:
                    break
                if not (finite := trainer.epoch(next(orders), on_rows)):
                    break
                costs.append(trainer.cost)
    finally:  # also on Ctrl-C
        trainer.write_back()

    trouble: Trouble | None = None
    if not finite or costs[-1] > 2 * ordinary_cost:
        trouble = diverged(costs, optimizer.lr, X, finite)
    elif epochs:
        trouble = diagnose(model, loss, X, y, costs)
    if trouble is None:
        return History(costs, "converged" if costs[-1] == 0 else "completed")
    warnings.warn(trouble.advice, TrainingWarning, stacklevel=2)
    return History(costs, *trouble)


def _orders(rows: int, random: np.random.Generator, shuffle: bool) -> Iterator[NDArray[np.int64]]:
    """The order of the rows in each epoch. The next one is drawn while this one trains."""
    if not shuffle:
        yield from itertools.repeat(np.arange(rows, dtype=np.int64))
    order = random.permutation(rows)
    while True:
        following = ahead(lambda: random.permutation(rows), work=50 * rows)
        yield order.astype(np.int64, copy=False)
        order = following()


def _optimizer_for(model: Model, optimizer: Any, lr: float | None) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        if list(map(id, optimizer.parameters)) != list(map(id, model.parameters())):
            raise ValueError("the optimizer must be made with this model's parameters()")
        if lr is not None and lr != optimizer.lr:
            raise ValueError(f"fit was given lr={lr}, but the optimizer has lr={optimizer.lr}: give it once")
        return optimizer
    make = _OPTIMIZERS.get(optimizer.lower()) if isinstance(optimizer, str) else optimizer
    if not callable(make):
        raise ValueError(f"unknown optimizer {optimizer!r}: use 'sgd', 'adam', SGD(...) or Adam(...)")
    made: Optimizer = make(model.parameters()) if lr is None else make(model.parameters(), lr=lr)
    return made


def _explain_undefined_cost(model: Model, weights: Floats, loss: Loss, X: Floats, y: Floats) -> None:
    """Raise the DomainError that names the row and the op."""

    def row_loss(numbers: Any, x: Any, target: Any) -> Any:
        return sample_loss(model.with_parameters(numbers), loss, list(x), list(target))[0]

    compile_cost(row_loss, X, y)(weights)
    raise DomainError("the cost is not finite at the model's present weights")


@contextlib.contextmanager
def _progress(rows: int) -> Iterator[Callable[[int], object]]:
    """A bar that appears on a terminal once a run has taken a second."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda rows: None
        return
    from tqdm import tqdm

    with tqdm(total=rows, desc="fit", unit=" rows", unit_scale=True, delay=1, leave=False) as bar:
        yield bar.update
