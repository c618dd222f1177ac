"""Matching the columns of a data frame, or the items of one of its rows, with a model's inputs by name."""

import reprlib
from collections import Counter
from typing import Any, TypeAlias

Names: TypeAlias = tuple[str, ...]


def names_of(data: Any) -> Names | None:
    """The names of a frame's columns, or of the items of a Series that stands for one row."""
    if hasattr(data, "iloc"):
        return tuple(map(str, data.axes[-1].tolist()))
    labels = getattr(data, "column_names", None) or getattr(data, "columns", None)  # Arrow, Polars
    return None if labels is None else tuple(map(str, labels))


def is_series(data: Any) -> bool:
    return getattr(data, "ndim", None) == 1 and hasattr(data, "iloc")


def input_names(model: Any, X: Any = None) -> Names | None:
    """The columns that the model has been trained on, or else those of the frame X."""
    if (names := getattr(model, "input_names", None)) is not None:
        return tuple(map(str, names))
    return None if is_series(X) else names_of(X)


def is_named_row(row: Any) -> bool:
    """As iterrows and itertuples give them."""
    return hasattr(row, "_fields") or is_series(row)


def in_order(row: Any, names: Names | None, name: str) -> Any:
    """A row with its items in the order of `names`, if it has names of its own."""
    if is_series(row):
        positions = positions_of(names, names_of(row), name)
        return row if positions is None else row.iloc[positions]
    # A tuple's fields cannot spell every column's name, so other names there are no error.
    if names and sorted(names) == sorted(getattr(row, "_fields", ())):
        return [getattr(row, field) for field in names]
    return row


def in_order_of(frame: Any, other: Any) -> Any:
    """`other`, in the frame's order if it has the same columns. Outputs and targets need not share names."""
    if not all(hasattr(part, "iloc") and part.ndim == 2 for part in (frame, other)):
        return other
    ours, theirs = names_of(frame) or (), names_of(other) or ()
    positions = positions_of(ours, theirs, "y") if set(ours) == set(theirs) else None
    return other if positions is None else other.iloc[:, positions]


def positions_of(wanted: Names | None, found: Names | None, name: str) -> list[int] | None:
    """Where each wanted name is among those found, or None if the numbers are to be taken as they come."""
    if wanted is None or found is None or wanted == found:
        return None
    position = {label: index for index, label in enumerate(found)}
    if position.keys() == set(wanted) and len(position) == len(found) == len(wanted):
        return [position[label] for label in wanted]
    if _are_only_numbered(wanted) or _are_only_numbered(found):
        return None

    missing, extra = Counter(wanted) - Counter(found), Counter(found) - Counter(wanted)
    faults = [f"lacks {reprlib.repr(list(missing))}"] if missing else []
    faults += [f"also has {reprlib.repr(list(extra))}"] if extra else []
    raise ValueError(
        f"{name} does not have the columns that the model is trained on: it"
        f" {' and '.join(faults) or 'has repeated names in another order'}. Select or rename the columns, or"
        " pass .to_numpy() to take them by position"
    )


def _are_only_numbered(names: Names) -> bool:
    """As pandas labels the columns of an array."""
    return names == tuple(map(str, range(len(names))))
