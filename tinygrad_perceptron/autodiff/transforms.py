"""Functions that turn f into its derivative. They nest, and they never write .grad.

Each result is called as g(x, *args) and differentiates by x, as SciPy expects.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from . import ops
from .backward import gradients, topological_order
from .errors import bad_gradient, bad_result
from .forms import flatten, is_array, rebuild
from .op import Node, Number, Op, current_trace
from .sweep import derivatives, graph_order
from .value import Value, clock

# Compiled code cannot raise, so this asks it to watch its operands and hand over if one is not finite.
CHECKED = Op("checked", lambda slope, value: slope, lambda slope, value: (1.0, 0.0))


def value_and_grad(f: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """g(x, *args) gives f's value, and its gradient in the form of x."""
    return partial(_value_and_grad, f)  # unlike a closure, this pickles when f does


def grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """g(x, *args) gives the gradient of f, which returns one number, in the form of x."""
    return partial(_grad, f)


def jacobian(f: Callable[..., Any]) -> Callable[..., Any]:
    """g(x, *args)[i][j] is the derivative of f's result i by x[j]."""
    return partial(_jacobian, f)


def hessian(f: Callable[..., Any]) -> Callable[..., Any]:
    """g(x, *args)[i][j] is the second derivative of f by x[i] and x[j]."""
    return jacobian(grad(f))


def _value_and_grad(f: Callable[..., Any], x: Any, *args: Any) -> tuple[Any, Any]:
    _, values, rows = _differentiate(f, x, args)
    if len(values) != 1:
        raise TypeError(f"grad needs a function that returns one number, not {len(values)}: use jacobian")
    return values[0], rebuild(x, rows[0])


def _grad(f: Callable[..., Any], x: Any, *args: Any) -> Any:
    return _value_and_grad(f, x, *args)[1]


def _jacobian(f: Callable[..., Any], x: Any, *args: Any) -> Any:
    result, _, rows = _differentiate(f, x, args)
    table = rebuild(result, [rebuild(x, row) for row in rows])
    if is_array(x) and isinstance(table, list | tuple):  # SciPy wants one 2-D array
        return x.__array_namespace__().asarray(table)
    return table


def _differentiate(
    f: Callable[..., Any], x: Any, args: Sequence[Any]
) -> tuple[Any, list[Number], list[list[Number]]]:
    """What f returned, the numbers in that, and for each of them its derivatives by the numbers in x."""
    start = next(clock)
    numbers = flatten(x)
    # Fresh nodes keep this derivative apart from any other that is being taken by the same numbers.
    inputs: list[Any] = [ops.identity(n) if isinstance(n, Node) else Value(n) for n in numbers]
    result = f(rebuild(x, inputs), *args)
    outputs = flatten(result, "the function's result")

    trace = current_trace.get()
    if trace and any(map(trace.may_change, [*numbers, *outputs])):
        outputs, inputs = trace.finished(outputs), trace.finished(inputs)
        rows = derivatives(outputs, inputs)
        return result, outputs, [[CHECKED(d, output) for d in row] for output, row in zip(outputs, rows)]

    roots = [_as_value(output) for output in outputs]
    for root in roots:
        if not math.isfinite(root.data):
            raise bad_result(root)

    if _depends_on_older_values(roots, inputs, start):
        rows = [[_as_value(d) for d in row] for row in derivatives(roots, inputs)]
        values: list[Number] = roots
    else:
        rows, values = _float_derivatives(roots, inputs), [root.data for root in roots]
    for root, row in zip(roots, rows):
        if any(d != d for d in row):
            raise bad_gradient(gradients(root))
    return result, values, rows


def _depends_on_older_values(roots: list[Value], inputs: list[Value], start: int) -> bool:
    given = {id(node) for node in inputs if node.rule is not None}
    # Stop at the Values that were given: behind them may lie a long history.
    nodes: Sequence[Any] = graph_order(roots, given) if given else topological_order(*roots)
    return any(node.born < start if node.rule is None else id(node) in given for node in nodes)


def _float_derivatives(roots: list[Value], inputs: list[Value]) -> list[list[float]]:
    if len(roots) != 1:
        return derivatives(roots, inputs, attrgetter("slopes"))
    found = gradients(roots[0])
    return [[found.get(node, 0.0) for node in inputs]]


def _as_value(number: Number) -> Value:
    return number if isinstance(number, Value) else Value(number)
