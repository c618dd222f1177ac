"""Epochs of gradient descent on compiled code, with a way back when one goes wrong."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..compiler.descent import Descent
from ..compiler.packing import PackedRows
from ..compiler.table import Floats
from .kernels import kernel_for
from .model import Model
from .objective import Loss
from .optimizers import Optimizer


class Trainer:
    """It always holds the weights and the `cost` of the last epoch that ended with finite numbers."""

    def __init__(
        self,
        model: Model,
        weights: Floats,
        loss: Loss,
        optimizer: Optimizer,
        X: Floats,
        y: Floats,
        batch_size: int,
    ) -> None:
        self._model, self._loss, self._optimizer = model, loss, optimizer
        self._X, self._y, self._batch_size = X, y, batch_size
        self._packed = PackedRows(X, y) if batch_size == len(X) else None
        self._good = weights, np.array(optimizer.state).reshape(len(optimizer.state), -1).T
        self.cost = self._start(careful=False)
        if not math.isfinite(self.cost):
            self.cost = self._start(careful=True)

    def epoch(self, order: NDArray[np.int64], on_rows: Callable[[int], object]) -> bool:
        """Train on each row once. False, with nothing changed, if the numbers do not stay finite."""
        descent = self._descent
        if self._packed is None:
            for rows in descent.batches(self._X, self._y, order, self._batch_size):
                on_rows(rows)
        else:
            descent.step(self._sums)
            on_rows(len(order))
        cost = self._measure()
        if math.isfinite(cost) and np.isfinite(descent.weights).all():
            self._good, self.cost = (descent.weights.copy(), descent.state.copy()), cost
            return True
        if self._careful:
            return False
        self._start(careful=True)  # perhaps a zero had to win over inf or NaN
        return self.epoch(order, lambda rows: None)

    def write_back(self) -> None:
        """Give the model its weights, and the optimizer its state."""
        weights, state = self._good
        for parameter, weight in zip(self._model.parameters(), weights.tolist()):
            parameter.data = weight
        self._optimizer.state = state.T.tolist()

    def _start(self, careful: bool) -> float:
        self._careful = careful
        model, loss, y_width = self._model, self._loss, self._y.shape[1]
        if self._packed is None:
            lanes = 1 if self._batch_size == 1 else None  # one row cannot fill a vector
            kernel = kernel_for(model, "gradient", loss, y_width, lanes=lanes, careful=careful)
            self._cost_kernel = kernel_for(model, "cost", loss, y_width, careful=careful)
        else:
            kernel = kernel_for(model, "gradient and cost", loss, y_width, packed=True, careful=careful)
        self._descent = Descent(kernel, self._optimizer.update, self._optimizer.settings(), *self._good)
        return self._measure()

    def _measure(self) -> float:
        """The cost over all the rows. For a full batch, the same pass gives the next step's gradient."""
        if self._packed is None:
            return self._cost_kernel.run([self._descent.weights], self._X, self._y).item()
        self._sums, _ = self._descent.kernel.sum_packed([self._descent.weights], self._packed)
        return self._sums.item(-1)
