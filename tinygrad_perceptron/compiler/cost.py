"""compile_cost: the mean of a loss over a data set, and its gradient, as machine code."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..autodiff.collector import collector_paused
from ..autodiff.errors import DomainError
from ..autodiff.forms import flatten
from ..autodiff.op import Node, Number
from ..autodiff.transforms import value_and_grad
from ..autodiff.value import Value
from .arguments import Form, assemble, numbers_in, objects, split
from .cache import Cache
from .packing import PackedRows
from .rows import RowKernel, RowTrace
from .table import Floats, as_table, require_same_rows

_CACHED_FORMS = 8


def compile_cost(loss: Callable[[Any, Any, Any], Any], X: Any, y: Any = None) -> "Cost":
    """Turn loss(params, x, y), for one row, into cost(params), which gives the mean loss and its gradient.

    x and y are numbers where X and y are flat, and arrays where they have columns. The data is copied now;
    the loss is compiled on the first call. The result suits scipy.optimize.minimize(cost, p0, jac=True).
    """
    if not callable(loss):
        raise TypeError(f"compile_cost needs a function loss(params, x, y), got {loss!r:.60}")
    return Cost(loss, X, y)


class Cost:
    def __init__(self, loss: Callable[[Any, Any, Any], Any], X: Any, y: Any) -> None:
        X, y = as_table(X, "X"), None if y is None else as_table(y, "y")
        targets = np.empty((len(X), 0)) if y is None else y
        require_same_rows(X, targets)
        self._loss, self._shapes = loss, (X.shape[1:], None if y is None else y.shape[1:])
        self._rows = PackedRows(X.reshape(len(X), -1), targets.reshape(len(X), -1 if targets.size else 0))
        self._kernels: Cache[tuple[RowKernel, Callable[[], RowKernel]]] = Cache(_CACHED_FORMS)

    def __call__(self, params: Any) -> tuple[float, Any]:
        pieces: list[Any] = []
        form = split(params, pieces)
        for piece in pieces:
            if isinstance(piece, Node):
                raise TypeError("params must be plain numbers: for Values, pass [p.data for p in params]")
        kernel, careful = self._kernels.get(form) or self._compile(form)
        sums, finite = kernel.sum_packed(pieces, self._rows)
        if not finite:
            if kernel is not careful():  # perhaps a zero must win over inf or NaN
                sums, _ = careful().sum_packed(pieces, self._rows)
            if _undefined(sums):
                self._raise_from_first_bad_row(careful(), form, pieces)
            self._kernels.keep(form, (careful(), careful))
        return sums.item(-1), assemble(form, sums)

    @collector_paused()
    def _compile(self, form: Form) -> tuple[RowKernel, Callable[[], RowKernel]]:
        trace = RowTrace(form[1], *self._rows.widths)
        loss = self._row_loss(form, trace.parameters, trace.x, trace.y)
        outputs = [*trace.share_of_gradient(loss), trace.share_of_mean(loss)]
        build = functools.partial(RowKernel, trace.program, outputs, len(trace.x), packed=True)
        return self._kernels.keep(form, (build(), functools.cache(lambda: build(careful=True))))

    def _row_loss(self, form: Form, params: list[Any], x: list[Any], y: list[Any]) -> Number:
        row = [
            None if shape is None else objects(cells) if shape else cells[0]
            for cells, shape in zip((x, y), self._shapes)
        ]
        with np.errstate(all="ignore"):  # NumPy would warn of overflow that it sees in arrays of Values
            losses = flatten(self._loss(assemble(form, objects(params)), *row), "the loss")
        if len(losses) != 1:
            raise TypeError(f"the loss must give one number for a row, not {len(losses)}")
        return losses[0]

    def _raise_from_first_bad_row(self, kernel: RowKernel, form: Form, pieces: list[Any]) -> NoReturn:
        """Find the row by bisection, and run it on the eager engine, which says what went wrong."""
        start, stop = 0, self._rows.n_groups
        while stop - start > 1:
            middle = (start + stop) // 2
            sums, _ = kernel.sum_groups(pieces, self._rows, start, middle)
            start, stop = (start, middle) if _undefined(sums) else (middle, stop)

        def eager_loss(params: list[Value], x: Floats, y: Floats) -> Number:
            return self._row_loss(form, params, list(map(Value, x)), list(map(Value, y)))

        for number, x, y in zip(*self._rows.unpack(start, stop)):
            try:
                value_and_grad(eager_loss)(numbers_in(pieces), x, y)
            except (DomainError, ValueError) as error:
                kind = DomainError if isinstance(error, DomainError) else ValueError
                raise kind(f"in row {number}, {error}") from None
        raise DomainError("the cost or its gradient is undefined: +inf in some rows meets -inf in others")

    def __reduce__(self) -> Any:
        _, *tables = self._rows.unpack(0, self._rows.n_groups)
        X, y = (None if shape is None else t.reshape(-1, *shape) for t, shape in zip(tables, self._shapes))
        return Cost, (self._loss, X, y)


def _undefined(sums: Floats) -> bool:
    """An infinite gradient is allowed; a NaN gradient, or a value that is not finite, is not."""
    return bool(np.isnan(sums).any() or np.isinf(sums[-1]))
