"""Shaping a data set to fit a model."""

from typing import Any

from ..compiler.table import Floats, as_table, require_same_rows
from .model import Model


def inputs_for(model: Model, X: Any) -> Floats:
    """X as (rows, inputs). A flat X is one column for a model of one input, and one row otherwise."""
    table = as_table(X, "X")
    if table.ndim == 1:
        table = table.reshape((-1, 1) if model.n_inputs == 1 else (1, -1))
    if table.shape[1] != model.n_inputs:
        raise ValueError(f"the model takes {model.n_inputs} inputs, but a row of X has {table.shape[1]}")
    return table


def samples_for(model: Model, X: Any, y: Any) -> tuple[Floats, Floats]:
    """X as (rows, inputs) and y as (rows, targets)."""
    inputs, targets = inputs_for(model, X), as_table(y, "y")
    require_same_rows(inputs, targets)
    return inputs, targets.reshape(len(targets), -1)
