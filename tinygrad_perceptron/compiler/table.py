"""Users' data as float64 arrays, or an error that names the row and the column."""

import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..autodiff.floats import is_number, to_float
from .threads import in_parts

Floats: TypeAlias = NDArray[np.float64]

_PIECE = 2**18
_ROWS_IN_CACHE = 2048
_SMALL_FRAME = 1000  # up to so many cells convert faster as objects than pandas can list their types


def as_table(data: Any, name: str, nested: bool = False) -> Floats:
    """A C-ordered array of finite numbers, which may share memory with `data`.

    It is flat or has rows and columns or, if `nested`, rows of any shape.
    """
    if type(data) not in (np.ndarray, list):
        data = list(data) if isinstance(data, Iterator) else data
        _require_rows(data, name)
    table = as_array(data, name)
    if table.ndim == 0 or (table.ndim > 2 and not nested):
        raise ValueError(f"{name} must be a list of numbers or of rows, but its shape is {table.shape}")
    if table.size == 0:
        raise ValueError(f"{name} has no {'columns' if len(table) else 'rows'}")

    if table.dtype.kind not in "biuf":
        table = _from_objects(data, name, table.dtype.kind in "mM")
    table = np.ascontiguousarray(table, dtype=np.float64)
    if not _is_finite(table.ravel()):
        index = tuple(np.argwhere(~np.isfinite(table))[0])
        problem = "infinite" if np.isinf(table[index]) else "missing (NaN)"
        raise ValueError(f"{_place(data, name, index)} is {problem}")
    return table


def _require_rows(data: Any, name: str) -> None:
    if isinstance(data, str | bytes | Mapping | set) or not (
        isinstance(data, Sized) or hasattr(data, "__array__")
    ):
        raise TypeError(f"{name} must be a list, an array or a data frame, got {type(data).__name__}")
    if hasattr(type(data), "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")


def as_array(data: Any, name: str) -> NDArray[Any]:
    """np.asarray, which by itself would drop masks, and make an object of each cell in a mixed frame."""
    if type(data) is np.ndarray:
        return data
    if (
        hasattr(data, "iloc")
        and data.ndim == 2
        and math.prod(data.shape) > _SMALL_FRAME
        and _mixes_numbers(data)
    ):
        return _side_by_side([column.to_numpy(np.float64) for _, column in data.items()])
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(_ragged(data, name)) from None
    require_no_masks(data, name, array.ndim)
    return array


def _mixes_numbers(frame: Any) -> bool:
    """Whether all columns hold numbers, be they bool, nullable or categorical, but not of one NumPy type."""
    types = set(frame.dtypes)
    if len(types) == 1 and isinstance(next(iter(types)), np.dtype):
        return False
    return all(
        (dtype.categories.dtype if dtype.name == "category" else dtype).kind in "biuf" for dtype in types
    )


def _side_by_side(columns: list[Floats]) -> Floats:
    table = np.empty((len(columns[0]), len(columns)))
    for start in range(0, len(table), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        np.stack([column[rows] for column in columns], axis=1, out=table[rows])
    return table


def require_no_masks(data: Any, name: str, ndim: int) -> None:
    if (index := _first_masked(data, ndim)) is not None:
        raise ValueError(f"{_place(data, name, index)} is missing (masked)")


def _first_masked(data: Any, depth: int) -> tuple[int, ...] | None:
    """Lists of cells are not searched, because NumPy reads a masked cell as NaN."""
    if isinstance(data, np.ma.MaskedArray):
        return tuple(np.argwhere(data.mask)[0]) if np.ma.is_masked(data) else None
    if depth < 2 or not isinstance(data, Sequence):
        return None
    if depth == 2 and set(map(type, data)) <= {list, tuple, np.ndarray}:
        return None
    for row, part in enumerate(data):
        if (index := _first_masked(part, depth - 1)) is not None:
            return row, *index
    return None


def _from_objects(data: Any, name: str, holds_times: bool) -> Floats:
    cells = np.asarray(data, dtype=object)  # as given: one text cell makes asarray turn them all to text
    one_of_each_type = dict(zip(map(type, cells.flat), cells.flat)).values()
    if holds_times or not all(map(is_number, one_of_each_type)):
        index, cell = next(found for found in np.ndenumerate(cells) if holds_times or not is_number(found[1]))
        raise ValueError(f"{_place(data, name, index)} is {cell!r:.60}, which is not a number")
    return np.fromiter(map(to_float, cells.flat), np.float64, cells.size).reshape(cells.shape)


def _is_finite(cells: Floats) -> bool:
    """A piece at a time, so that the answers stay in the cache and take no memory to speak of."""

    def check(start: int, stop: int) -> bool:
        return all(np.isfinite(cells[i : min(i + _PIECE, stop)]).all() for i in range(start, stop, _PIECE))

    return (
        bool(np.isfinite(cells).all())
        if len(cells) <= _PIECE
        else all(in_parts(check, len(cells), len(cells)))
    )


def require_same_rows(X: Floats, y: Floats, prefix: str = "") -> None:
    if len(X) != len(y):
        raise ValueError(f"{prefix}X has {len(X)} rows, but {prefix}y has {len(y)}")


def require_same_index(X: Any, y: Any, names: tuple[str, str] = ("X", "y")) -> None:
    """Rows are paired by position, so pandas' labels must not say that they belong together otherwise."""
    if not (hasattr(X, "iloc") and hasattr(y, "iloc")):
        return
    if len(X) != len(y) or X.index.equals(y.index):  # unequal lengths have their own message
        return
    is_reordered = set(X.index) == set(y.index)
    if not is_reordered and any(list(part.index) == list(range(len(part))) for part in (X, y)):
        return  # one was made from an array, and its index says nothing
    for row, (ours, theirs) in enumerate(zip(X.index, y.index)):
        if ours != theirs:
            how = "the same index labels in another order" if is_reordered else "different index labels"
            raise ValueError(
                f"{names[0]} and {names[1]} have {how}: at row {row} these are {ours!r} and {theirs!r}. Pair"
                " the rows by label with .loc[...], or by position with .to_numpy()"
            )


def _place(data: Any, name: str, index: tuple[int, ...]) -> str:
    place = f"{name} at row {index[0]}" if index else name
    if len(index) > 2:
        place += f", position {list(map(int, index[1:]))}"
    elif len(index) == 2:
        place += f", column {index[1]}"
        if hasattr(data, "columns"):
            names = data.column_names if hasattr(type(data), "column_names") else data.columns  # Arrow's
            place += f" ({list(names)[index[1]]!r})"
    return place


def _ragged(rows: Any, name: str) -> str:
    sizes = [len(row) if isinstance(row, Sized) else None for row in rows]
    told = [f"{size} numbers" if size is not None else "a bare number" for size in sizes]
    for index, size in enumerate(sizes):
        if size != sizes[0]:
            return (
                f"{name} is ragged: row {index} has {told[index]}, but row 0 has {told[0]}. Pad the rows"
                " to one length and mask the padding with where, or use jit in a loop of your own"
            )
    return f"{name} is ragged inside its rows: some cells are lists, or lists of unequal length"
