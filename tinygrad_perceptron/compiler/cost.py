"""compile_cost: the mean of a loss over a data set, and its gradient, as machine code."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff.collector import collector_paused
from ..autodiff.forms import flatten
from ..autodiff.op import Number, current_trace
from ..autodiff.value import Value
from .arguments import Form, assembler, objects, split
from .packing import PackedRows
from .recording import Cache, Versions
from .rows import RowCode, RowFunction, Rows, compile_rows
from .table import as_table, require_same_rows
from .watch import Unwatched

_CACHED_FORMS = 8


def compile_cost(loss: Callable[[Any, Any, Any], Any], X: Any, y: Any = None) -> "Cost":
    """Turn loss(params, x, y), for one row, into cost(params), which gives the mean loss and its gradient.

    x and y are numbers where X and y are flat, and arrays where they have columns. The data is copied now;
    the loss is compiled on the first call. The result suits scipy.optimize.minimize(cost, p0, jac=True).
    """
    if not callable(loss):
        raise TypeError(f"compile_cost needs a function loss(params, x, y), got {loss!r:.60}")
    return Cost(loss, X, y)


class Cost(Unwatched):
    def __init__(self, loss: Callable[[Any, Any, Any], Any], X: Any, y: Any) -> None:
        X, y = as_table(X, "X"), None if y is None else as_table(y, "y")
        targets = np.empty((len(X), 0)) if y is None else y
        require_same_rows(X, targets)
        self._loss, self._shapes = loss, (X.shape[1:], None if y is None else y.shape[1:])
        self._data = PackedRows(X.reshape(len(X), -1), targets.reshape(len(X), -1 if targets.size else 0))
        self._versions: Versions[Rows] = Versions(_CACHED_FORMS)
        self._code: Cache[RowCode] = Cache(_CACHED_FORMS)

    def __call__(self, params: Any) -> tuple[float, Any]:
        pieces: list[Any] = []
        form = split(params, pieces)
        for piece in pieces:
            if type(piece) is Value:
                raise TypeError("params must be plain numbers: for Values, pass [p.data for p in params]")
        found = self._versions.get(form)
        rows = found[1] if found and found[0].holds() and not current_trace.get() else self._compile(form)
        sums, defined = rows.mean_and_gradient(pieces, self._data)
        if not defined:
            rows.explain(pieces, *self._data.unpack(), gradient=True)
        return sums.item(-1), rows.extra(sums)

    @collector_paused()
    def _compile(self, form: Form) -> Rows:
        f, parameters = _row_loss(self._loss, form, self._shapes), [Value(0.0) for _ in range(form[1])]
        return compile_rows(f, parameters, self._data.widths, self._versions, form, self._code)

    def __reduce__(self) -> Any:
        tables = zip(self._data.unpack(), self._shapes)
        return Cost, (self._loss, *[None if shape is None else t.reshape(-1, *shape) for t, shape in tables])


def _row_loss(loss: Callable[[Any, Any, Any], Any], form: Form, shapes: tuple[Any, Any]) -> RowFunction:
    def f(params: list[Number], x: list[Number], y: list[Number]) -> tuple[list[Number], Any]:
        row = [
            None if shape is None else objects(cells) if shape else cells[0]
            for cells, shape in zip((x, y), shapes)
        ]
        assemble = assembler(form)  # also for the gradient
        losses = flatten(loss(assemble(objects(params)), *row), "the loss")
        if len(losses) != 1:
            raise TypeError(f"the loss must give one number for a row, not {len(losses)}")
        return losses, assemble

    return f
