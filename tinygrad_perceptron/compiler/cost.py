"""compile_cost: the mean of a loss over a data set, and its derivatives, as machine code."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff.collector import collector_paused
from ..autodiff.forms import flatten
from ..autodiff.op import Number, current_trace
from ..autodiff.value import Value
from .arguments import Forms, Signature, assembler, int_flags, objects, split, together
from .packing import PackedRows
from .recording import Cache, Versions
from .rows import RowCode, RowFunction, Rows, compile_rows
from .shortcut import Shortcut, no_shortcut, shortcut_for
from .table import Floats, as_table, require_same_index, require_same_rows
from .threads import WORTH_A_THREAD
from .watch import Unwatched

_CACHED_FORMS = 8


def compile_cost(loss: Callable[..., Any], X: Any, y: Any = None) -> "Cost":
    """Turn loss(params, x, y, *args), for one row, into cost(params, *args): the mean loss and its gradient.

    x and y are numbers where X and y are flat, and arrays where they have columns. The data is copied now;
    the loss is compiled on the first call. The result suits scipy.optimize.minimize(cost, p0, jac=True).
    """
    if not callable(loss):
        raise TypeError(f"compile_cost needs a function loss(params, x, y), got {loss!r:.60}")
    return Cost(loss, X, y)


class Cost(Unwatched):
    def __init__(self, loss: Callable[..., Any], X: Any, y: Any) -> None:
        require_same_index(X, y)
        X, y = as_table(X, "X"), None if y is None else as_table(y, "y")
        targets = np.empty((len(X), 0)) if y is None else y
        require_same_rows(X, targets)
        self._loss, self._shapes = loss, (X.shape[1:], None if y is None else y.shape[1:])
        self._data = PackedRows(X.reshape(len(X), -1), targets.reshape(len(X), -1 if targets.size else 0))
        self._signature = Signature()
        self._shortcut: Shortcut = no_shortcut
        self._rows_of_shortcut: Rows | None = None
        self._versions: Versions[Rows] = Versions(_CACHED_FORMS)
        self._code: Cache[RowCode] = Cache(_CACHED_FORMS)

    def __call__(self, params: Any, *args: Any) -> tuple[float, Any]:
        shortcut = self._shortcut
        if (result := shortcut(params, args)) is not None:
            return result  # type: ignore[no-any-return]
        rows, numbers = self._rows(params, args)
        sums = rows.compute("mean and gradient", numbers, self._data)
        if rows is not self._rows_of_shortcut:
            self._rows_of_shortcut, self._shortcut = rows, self._shortcut_to(rows, params, args)
        return sums.item(-1), rows.extra(sums)

    def _shortcut_to(self, rows: Rows, params: Any, args: tuple[Any, ...]) -> Shortcut:
        kernel, data = rows.code.kernel("mean and gradient", rows.code.retry.first), self._data
        if rows.leaves() or data.n_rows * kernel.work >= WORTH_A_THREAD:
            return no_shortcut
        forms = self._signature.split(params, args, [])
        results = [(("number", 1, None), forms[0][1]), (forms[0], 0)]
        return shortcut_for(
            forms, results, rows.watch.holds, kernel.function, kernel.workspaces, data.address, data.n_groups
        )

    def hessian(self, params: Any, *args: Any) -> Floats:
        """The mean's second derivatives, by the numbers of params in order."""
        rows, numbers = self._rows(params, args)
        hessian, upper = np.empty((n := len(rows.parameters), n)), np.tri(n, dtype=bool).T
        hessian[upper] = hessian.T[upper] = rows.compute("hessian", numbers, self._data)[:-1]
        return hessian

    def values(self, params: Any, *args: Any) -> Floats:
        """The loss of each row. Where it is undefined, it is NaN."""
        rows, numbers = self._rows(params, args)
        return rows.compute("values", numbers, self._data)[:, 0]

    def jacobian(self, params: Any, *args: Any) -> Floats:
        """The gradient of each row's loss, with a column for each number of params."""
        rows, numbers = self._rows(params, args)
        return rows.compute("jacobian", numbers, self._data)

    def _rows(self, params: Any, args: tuple[Any, ...]) -> tuple[Rows, list[Any]]:
        pieces: list[Any] = []
        forms = self._signature.split(params, args, pieces) if args else (split(params, pieces),)
        for piece in pieces:
            if type(piece) is Value:
                raise TypeError("a cost takes plain numbers: for Values, pass [p.data for p in params]")
        found = self._versions.get(forms)
        if found and found[0].holds() and not current_trace.get():
            return found[1], pieces
        if not found:
            self._versions.note_new_trace(forms, Signature.difference(forms, self._versions))
        rows, pieces = self._signature.trace(self._compile, params, args), []
        self._signature.split(params, args, pieces)
        return rows, pieces

    @collector_paused()
    def _compile(self, forms: Forms) -> Rows:
        f, parameters = _row_loss(self._loss, forms, self._shapes), [Value(0.0) for _ in range(forms[0][1])]
        others = int_flags(together(forms[1:]))
        return compile_rows(f, parameters, self._data.widths, self._versions, forms, self._code, others)

    def __reduce__(self) -> Any:
        tables = zip(self._data.unpack(), self._shapes)
        return Cost, (self._loss, *[None if shape is None else t.reshape(-1, *shape) for t, shape in tables])


def _row_loss(loss: Callable[..., Any], forms: Forms, shapes: tuple[Any, Any]) -> RowFunction:
    shapes = shapes if shapes[1] is not None or _takes_y(loss, len(forms) - 1) else shapes[:1]  # type: ignore[assignment]

    def f(numbers: list[Number], x: list[Number], y: list[Number]) -> tuple[list[Number], Any]:
        row = [
            None if shape is None else objects(cells) if shape else cells[0]
            for cells, shape in zip((x, y), shapes)
        ]
        params, *args = assembler(together(forms))(objects(numbers))
        losses = flatten(loss(params, *row, *args), "the loss")
        if len(losses) != 1:
            raise TypeError(f"the loss must give one number for a row, not {len(losses)}")
        return losses, assembler(forms[0])  # for the gradient

    return f


def _takes_y(loss: Callable[..., Any], n_args: int) -> bool:
    """With no y, a loss gets None in its place if it needs that, or if it has a parameter of that name."""
    signature = inspect.signature(loss)
    try:
        signature.bind(*range(2 + n_args))
    except TypeError:
        return True
    names = list(signature.parameters)
    return names[2:3] == ["y"] or len(names) == 1  # loss(*row)
