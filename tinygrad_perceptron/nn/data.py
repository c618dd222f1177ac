"""Running a model on a data set: the form that its rows take, and the code that is kept for it."""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..autodiff.errors import TraceError
from ..autodiff.forms import flatten
from ..autodiff.op import Number
from ..autodiff.value import Value
from ..compiler import (
    Floats,
    RowFunction,
    Rows,
    Versions,
    as_table,
    compile_rows,
    require_same_index,
    require_same_rows,
)
from .columns import Names, in_order, input_names, is_named_row, is_series, names_of, positions_of

_VERSIONS = 8  # that are kept for one model
_of_other_models: Versions[Rows] = Versions(_VERSIONS)  # only a Module has a place of its own for them


class RowForm(NamedTuple):
    """A model gets each row as the data holds it: a number, lists or an array."""

    shape: tuple[int, ...]
    is_array: bool = False

    def build(self, cells: list[Number]) -> Any:
        row = np.fromiter(cells, object, len(cells)).reshape(self.shape)
        return row if self.is_array and self.shape else row.tolist()


class Samples(NamedTuple):
    X: Floats  # (rows, numbers in a row), whatever the form
    y: Floats
    x_form: RowForm
    y_form: RowForm


def inputs_for(model: Any, X: Any, name: str = "X", names: Names | None = None) -> tuple[Floats, RowForm]:
    """Named columns are put in the order of `names`, or else in the order that the model was trained on."""
    if type(X) is not np.ndarray:
        X = _by_name(model, X, name, names)
    if hasattr(model, "_as_rows"):  # a Perceptron or an MLP knows the length of its rows
        table = model._as_rows(as_table(X, name), name)
        return table, RowForm(table.shape[1:])
    table = as_table(X, name, nested=True)
    is_array = hasattr(X, "__array__") or (isinstance(X, list | tuple) and hasattr(X[0], "__array__"))
    return table.reshape(len(table), -1), RowForm(table.shape[1:], is_array)


def _by_name(model: Any, X: Any, name: str, names: Names | None) -> Any:
    if isinstance(X, (list, tuple)):
        if not (X and is_named_row(X[0])):
            return X
        names = names or input_names(model)
        return [in_order(row, names, f"row {index} of {name}") for index, row in enumerate(X)]
    if isinstance(X, Iterator):
        return _by_name(model, list(X), name, names)
    if is_series(X) and not (hasattr(model, "_as_rows") and model.n_inputs > 1):  # a column, not one row
        return X
    positions = positions_of(names or input_names(model), names_of(X), name)
    return X if positions is None else as_table(X, name).take(positions, axis=-1)


def samples_for(model: Any, X: Any, y: Any, prefix: str = "", names: Names | None = None) -> Samples:
    inputs, x_form = inputs_for(model, X, f"{prefix}X", names)
    targets = as_table(y, f"{prefix}y", nested=True)
    require_same_rows(inputs, targets, prefix)
    require_same_index(X, y, (f"{prefix}X", f"{prefix}y"))
    y_form = RowForm(targets.shape[1:] if targets[0].size > 1 else ())
    return Samples(inputs, targets.reshape(len(targets), -1), x_form, y_form)


def compile_for(
    model: Any, f: RowFunction, parameters: list[Value], widths: tuple[int, int], key: Hashable
) -> Rows:
    """f is traced again only if the model, or something else that f reads, has changed."""
    if not hasattr(type(model), "_compiled"):
        return compile_rows(f, parameters, widths, _of_other_models, (id(model), key))
    if not hasattr(model, "_compiled"):
        object.__setattr__(model, "_compiled", Versions(_VERSIONS))
    return compile_rows(f, parameters, widths, model._compiled, key)


def on_row(f: Callable[[Any], Any], form: RowForm, cells: list[Number], one: type[list[Any]] = list) -> Any:
    """f(row). A flat X is a column, whose rows f may want as numbers or as lists of one."""
    try:
        return f(form.build(cells))
    except TypeError as error:
        if form.shape or isinstance(error, TraceError):
            raise
    return f(one(cells))


def predict(model: Any, X: Any, form: RowForm | None = None) -> Floats:
    table, own_form = inputs_for(model, X)
    form = form or own_form

    def outputs(_: object, x: list[Number], y: object) -> tuple[list[Number], tuple[int, ...]]:
        output = on_row(model, form, x, _RowOrColumn)
        numbers = flatten(output, "the model's output")
        return numbers, shape_of(output, len(numbers))

    rows = compile_for(model, outputs, [], (table.shape[1], 0), form)
    return rows.map(table).reshape(len(table), *rows.extra)


def shape_of(output: Any, size: int) -> tuple[int, ...]:
    """The shape of `size` nested numbers: () for one, and flat if their nesting is not that of an array."""
    try:
        shape = np.shape(np.array(output, dtype=object))
    except ValueError:
        shape = ()
    return () if size == 1 else shape if math.prod(shape) == size else (size,)


class _RowOrColumn(list[Any]):
    """With no targets to count, a flat X may be one row. Then zip would use one weight without a word."""

    def __iter__(self) -> NoReturn:
        raise ValueError("X is flat, but the model takes a sequence: pass [X] for one row, or a list of rows")

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index) if index in (0, -1) else self.__iter__()
