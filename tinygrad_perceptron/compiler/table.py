"""Users' data as float64 arrays, or an error that names the row and the column."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..autodiff.floats import is_number, to_float
from .threads import in_parts

Floats: TypeAlias = NDArray[np.float64]

_PIECE = 2**18


def as_table(data: Any, name: str, nested: bool = False) -> Floats:
    """A C-ordered array of finite numbers, which may share memory with `data`.

    It is flat or has rows and columns or, if `nested`, rows of any shape.
    """
    if isinstance(data, Iterator):
        data = list(data)
    if isinstance(data, str | bytes | Mapping | set) or (
        not isinstance(data, Sized) and not hasattr(data, "__array__")
    ):
        raise TypeError(f"{name} must be a list, an array or a data frame, got {type(data).__name__}")
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")
    try:
        table = np.asarray(data)
    except ValueError:
        raise ValueError(_ragged(data, name)) from None
    if table.ndim == 0 or (table.ndim > 2 and not nested):
        raise ValueError(f"{name} must be a list of numbers or of rows, but its shape is {table.shape}")
    if table.size == 0:
        raise ValueError(f"{name} has no {'columns' if len(table) else 'rows'}")

    if table.dtype.kind not in "biuf":
        cells = np.asarray(data, dtype=object)  # as given: one text cell makes asarray turn them all to text
        for index, cell in np.ndenumerate(cells):
            if table.dtype.kind in "mM" or not is_number(cell):
                raise ValueError(f"{_place(data, name, index)} is {cell!r:.60}, which is not a number")
        table = np.vectorize(to_float)(cells)
    table = np.ascontiguousarray(table, dtype=np.float64)

    if np.ma.is_masked(data):
        table = np.where(data.mask, np.nan, table)
    if not _is_finite(table.ravel()):
        index = tuple(np.argwhere(~np.isfinite(table))[0])
        problem = "infinite" if np.isinf(table[index]) else "missing (NaN)"
        raise ValueError(f"{_place(data, name, index)} is {problem}")
    return table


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


def _place(data: Any, name: str, index: tuple[int, ...]) -> str:
    place = f"{name} at row {index[0]}"
    if len(index) > 2:
        place += f", position {list(map(int, index[1:]))}"
    elif len(index) == 2:
        place += f", column {index[1]}"
        if hasattr(data, "columns"):
            place += f" ({list(data.columns)[index[1]]!r})"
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
