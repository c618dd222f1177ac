"""Functions that turn f into its derivative. They nest, and they never write .grad.

Each result is called as g(x, *args) and differentiates by x, as SciPy expects.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from . import ops
from .arrays import array_of, is_array
from .backward import topological_order
from .errors import bad_gradient, bad_result
from .forms import flatten, rebuild
from .op import Node, Number, Op, UnaryOp, current_trace
from .packed import clock
from .sweep import derivatives, slopes_as_graph
from .value import Value, among, gradients, graph_order

# Compiled code cannot raise, so this asks it to watch its operands and hand over if one is not finite.
CHECKED = Op("checked", lambda slope, value: slope, lambda slope, value: (1.0, 0.0))
# This tells compiled code which numbers limits.py would nudge.
VARIED = UnaryOp("varied", lambda x: x, lambda x: 1.0)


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
        return array_of(list(table))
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
        trace.require_size(len(outputs) * len(inputs))
        outputs, inputs = trace.finished(outputs), trace.finished(inputs)
        for node in inputs:
            node.rule, trace.has_derivatives = VARIED, True
        rows = derivatives(outputs, inputs)
        # A plain number needs no check, but one in each row must ask for its output's.
        checked = [
            [CHECKED(d, output) if isinstance(d, Node) or i == 0 else d for i, d in enumerate(row)]
            for output, row in zip(outputs, rows)
        ]
        return result, outputs, checked

    roots = [_as_value(output) for output in outputs]
    for root in roots:
        if not math.isfinite(root.data):
            raise bad_result(root)

    as_graph = _depends_on_older_values(roots, inputs, start)
    if len(roots) == 1 and not as_graph:
        return result, [roots[0].data], [gradient_by(inputs, roots[0])]

    steep: list[Value] = []

    def slopes_of(node: Value) -> Sequence[Number]:
        slopes = slopes_as_graph(node) if as_graph else node.slopes
        if not math.isfinite(sum([x._number if type(x) is Value else x for x in slopes])):
            steep.append(node)
        return slopes

    rows = derivatives(roots, inputs, slopes_of)
    for root, row in zip(roots, rows):
        if steep or any(d != d for d in row):  # the sweep lets 0 win over inf, which may not be right
            gradient_by(inputs, root)
    if as_graph:
        return result, list(roots), [[ops.identity(_as_value(d)) for d in row] for row in rows]  # new nodes
    return result, [root.data for root in roots], rows


def gradient_by(inputs: Sequence[Value], result: Value) -> list[float]:
    """It raises what backward() would, but leaves .grad alone."""
    adjoints = gradients(result, inputs)
    gradient = [adjoints.get(node, 0.0) for node in inputs]
    if any(map(math.isnan, gradient)):
        raise bad_gradient(adjoints)
    return gradient


def _depends_on_older_values(roots: list[Value], inputs: list[Value], start: int) -> bool:
    given = {id(node) for node in inputs if node.rule is not None}
    # Stop at the Values that were given: behind them may lie a long history.
    nodes: Sequence[Any] = graph_order(roots, among(given)) if given else topological_order(*roots)
    return any(node.born < start if node.rule is None else id(node) in given for node in nodes)


def _as_value(number: Number) -> Value:
    return number if isinstance(number, Value) else Value(number)
