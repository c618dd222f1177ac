"""Costs: each is the mean of a loss over the samples. Each also takes a single sample."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from ..autodiff import ops
from ..autodiff.arrays import is_array
from ..autodiff.floats import is_number
from ..autodiff.functions import as_data, mean, surprises, total, without_gradient
from ..autodiff.op import Node, Number, current_trace
from ..autodiff.sweep import sum_of_products
from ..autodiff.value import Value
from .columns import in_order_of

_Numbers: TypeAlias = tuple[list[Number], tuple[int, ...]]  # flat, and their shape

# Which targets each loss allows. The tests also work on arrays.
TARGET_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "binary_cross_entropy": (lambda y: (y >= 0) & (y <= 1), "binary_cross_entropy needs targets from 0 to 1"),
    "cross_entropy": (lambda y: (y >= 0) & (y <= 1), "cross_entropy needs probabilities from 0 to 1"),
    "hinge": (lambda y: (abs(y) == 1) | (y == 0), "hinge needs targets -1 and 1, or 0 and 1"),
}


def mse(predictions: Any, targets: Any) -> Number:
    """The mean squared error, C = (1/n) Σ (y − ŷ)²."""
    return _cost([_named(y - prediction, "r") ** 2 for prediction, y in _pairs(predictions, targets)])


def binary_cross_entropy(targets: Any, *, logits: Any) -> Number:
    """The mean of −y log σ(z) − (1 − y) log(1 − σ(z)), for targets from 0 to 1."""
    pairs = _pairs(logits, targets)
    valid = _allowed([y for _, y in pairs], *TARGET_RULES["binary_cross_entropy"])
    return _cost([_binary_loss(z, y) for z, y in pairs], valid)


def hinge(targets: Any, *, logits: Any) -> Number:
    """The mean of max(0, 1 − y·z), for targets −1 and +1. A target of 0 counts as −1."""
    pairs = _pairs(logits, targets)
    valid = _allowed([y for _, y in pairs], *TARGET_RULES["hinge"])
    return _cost([ops.relu(1 - as_data(ops.where(y > 0, 1.0, -1.0), "y") * z) for z, y in pairs], valid)


def cross_entropy(targets: Any, *, logits: Any) -> Number:
    """The mean of −log softmax(z)[y]. A target is a class number from 0, or a probability for each class."""
    (scores, shape), (shares, target_shape) = _matched(logits, targets, "logits")
    if not shape or shape[-1] < 2:
        raise ValueError(
            "cross_entropy needs a logit for each class; with one logit use binary_cross_entropy"
        )
    n_classes = shape[-1]
    if _squeezed(target_shape) == _squeezed(shape[:-1]):
        rule = f"class numbers must be 0 to {n_classes - 1}"
        valid = _allowed(shares, lambda y: total([y == k for k in range(n_classes)]) > 0, rule)
        shares = [ops.where(y == k, 1.0, 0.0) for y in shares for k in range(n_classes)]
    elif _squeezed(target_shape) == _squeezed(shape):
        valid = _allowed(shares, *TARGET_RULES["cross_entropy"])
    else:
        raise ValueError(f"logits of shape {shape} do not match targets of shape {target_shape}")

    losses = []
    for start in range(0, len(scores), n_classes):
        row, row_shares = scores[start : start + n_classes], shares[start : start + n_classes]
        # A share of 0 wins over a class that is ruled out with a logit of −inf.
        losses.append(sum_of_products(list(zip(surprises(row), row_shares))))
    return _cost(losses, valid)


def _binary_loss(z: Number, y: Number) -> Number:
    # In CHAIN a share of 0 wins over an infinite logit. Otherwise pictures show plain products.
    is_finite = not current_trace.get() and math.isfinite(without_gradient(z))
    times = operator.mul if is_finite else ops.CHAIN
    return times(y, ops.softplus(-z)) + times(as_data(1 - y, "1 − y"), ops.softplus(z))


def _cost(losses: list[Number], valid: Any = True) -> Number:
    losses = [_named(loss, "L") for loss in losses]
    return ops.select(valid, losses[0] if len(losses) == 1 else _named(mean(losses), "C"), math.nan)


def _named(number: Number, label: str) -> Number:
    return number.named(label) if isinstance(number, Value) else number


def _pairs(outputs: Any, targets: Any) -> list[tuple[Number, Number]]:
    """Match outputs with targets one to one. Nothing is broadcast, so a column and a flat list are alike."""
    (outputs, shape), (targets, target_shape) = _matched(outputs, targets, "predictions")
    if _squeezed(shape) != _squeezed(target_shape):
        raise ValueError(f"predictions of shape {shape} do not match targets of shape {target_shape}")
    return [(out, as_data(y, "y")) for out, y in zip(outputs, targets)]


def _matched(outputs: Any, targets: Any, name: str) -> tuple[_Numbers, _Numbers]:
    """The numbers of both, by the rules that fit has for its data."""
    if hasattr(outputs, "iloc") and hasattr(targets, "iloc"):
        from ..compiler import require_same_index

        require_same_index(outputs, targets, (name, "targets"))
        targets = in_order_of(outputs, targets)
    numbers, shape = _numbers(targets, "targets")
    for index, y in enumerate(numbers):
        if isinstance(y, float) and math.isnan(y):
            raise ValueError(
                f"targets at row {index * math.prod(shape[:1]) // len(numbers)} is missing (NaN)"
            )
    return _numbers(outputs, name), (numbers, shape)


def _numbers(x: Any, name: str) -> _Numbers:
    """The numbers in nested lists, arrays or data frames, and their shape."""
    if isinstance(x, Node | float) or is_number(x):
        return [x], ()
    if hasattr(x, "__array__"):
        if hasattr(x, "mask") or not is_array(x):
            from ..compiler import as_array  # loads LLVM, which plain arrays can do without

            x = as_array(x, name)
        return _numbers(x.tolist(), name)
    if isinstance(x, str | bytes | Mapping | set) or not isinstance(x, Iterable):
        raise TypeError(f"{name} must be a number or a sequence, got {type(x).__name__}: {x!r:.60}")
    rows = [_numbers(row, f"{name}[{index}]") for index, row in enumerate(x)]
    if not rows:
        raise ValueError(f"{name} is empty")
    for index, (_, shape) in enumerate(rows):
        if shape != rows[0][1]:
            raise ValueError(f"{name}[{index}] has shape {shape}, but {name}[0] has shape {rows[0][1]}")
    return [number for numbers, _ in rows for number in numbers], (len(rows), *rows[0][1])


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _allowed(targets: list[Number], holds: Callable[[Number], Any], rule: str) -> Any:
    """True, or an error. Traced targets give a test instead, and compiled code gives NaN where it fails."""
    valid: Any = True
    for index, y in enumerate(targets):
        if isinstance(test := holds(y), Node):
            valid = test if valid is True else valid & test
        elif not test:
            raise ValueError(f"{rule}, but target {index} is {y:g}")
    return valid
