"""Tracing a scan: its step runs once, and the graph of that step becomes the rule of one node."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..autodiff.errors import TraceError
from ..autodiff.floats import to_float
from ..autodiff.loop import FlatStep, Loop, Pick, Series
from ..autodiff.op import Node, Number
from ..autodiff.value import graph_order
from .traced import BY_ROW, Data, Traced, changes_of, refuse
from .watch import Watch

MAX_STEPS = 20_000_000


def traced_loop(
    trace: Any, step: FlatStep, state: list[Number], xs: list[Series], length: int, reverse: bool = False
) -> Traced:
    """`trace.loop`: step(state, x) takes and gives flat lists, and each of xs is a series."""
    if length > MAX_STEPS:
        raise TraceError(f"too large to compile: scan has over {MAX_STEPS:,} steps")
    number = next(trace.loop_numbers)
    formals = [trace.source("formal", number) for _ in range(len(state) + len(xs))]
    for formal in formals:
        formal.changes = BY_ROW + number
    next_state, ys = step(formals[: len(state)], formals[len(state) :])
    outputs, scope = trace.finished([*next_state, *ys]), BY_ROW + number
    require_closed_loops(outputs, scope)

    nodes = graph_order(outputs, lambda node: node.changes < scope)
    outside = [node for node in nodes if node.changes < scope]
    body, used = [node for node in nodes if node.changes == scope and node.rule], set(map(id, nodes))
    read = [(x, _series(trace, xs[i])) for i, x in enumerate(formals[len(state) :]) if id(x) in used]
    fixed = [*trace.finished(state), *outside]
    changes = changes_of([*fixed, *[x for _, xs in read for x in ([xs] if isinstance(xs, Traced) else xs)]])
    series = [_for_scope(xs, changes, length) for _, xs in read]
    rule = Loop(formals[: len(state)], outside, [x for x, _ in read], outputs, body, length, reverse, number)
    node: Traced = trace.apply(rule, rule.operands_for(fixed, series))
    trace.loops[number] = node
    return node


def _series(trace: Any, numbers: Series) -> Series:
    if isinstance(numbers, Traced):
        return numbers
    if isinstance(numbers, range):
        return Data(trace, np.arange(numbers.start, numbers.stop, numbers.step).astype(float))
    if getattr(numbers, "dtype", np.dtype(object)).kind in "biuf":
        return Data(trace, np.array(numbers, float))
    kinds = set(map(type, numbers := list(numbers)))
    if not any(issubclass(kind, Node) for kind in kinds):
        return Data(trace, np.array(numbers if kinds <= {float} else list(map(to_float, numbers))))
    if kinds == {Traced} and len(numbers) > 1 and not (numbers[0].rule or numbers[1].rule):
        (kind, first), (_, second) = numbers[0].source, numbers[1].source
        given = {"argument": trace.arguments, "column": trace.columns}.get(kind, [])
        evenly = given[first :: second - first][: len(numbers)] if second != first else []
        is_trained = (
            kind == "argument" and min(first, first + (second - first) * (len(numbers) - 1)) < trace.n_trained
        )
        if not is_trained and len(evenly) == len(numbers) and all(map(operator.is_, evenly, numbers)):
            return Data(trace, numbers)
    return trace.finished(numbers)


def _for_scope(series: Series, changes: int, length: int) -> Series:
    """A series' derivative can neither be added to another, nor be carried through an outer loop."""
    if not (isinstance(series, Traced) and isinstance(series.rule, Pick)):
        return series
    output, (loop,) = series.rule.port[0], series.operands
    if changes > max(loop.changes, BY_ROW):
        return [Pick(output, t)(loop) for t in range(length)]
    return Pick(output)(loop)


@contextlib.contextmanager
def without_side_effects(step: Callable[..., Any]) -> Iterator[None]:
    """A step that is traced once must be one that does the same each time."""
    watch = Watch(step)
    before = watch.generator_states()
    yield
    changed = [place.name for place in watch.changes()]
    changed += [name for name, state in watch.generator_states().items() if state != before[name]]
    if changed:
        refuse(
            f"scan's step changes {changed[0]}, but it is traced only once",
            "Put that in the state or in xs",
        )


def require_closed_loops(numbers: Sequence[Number], scope: int = BY_ROW) -> None:
    if changes_of(numbers) > scope:
        refuse("a number from inside scan's step is used after the loop", "Return it from the step, as y")
