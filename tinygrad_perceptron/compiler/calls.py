"""A compiled function of outside Values, as nodes of the eager graph.

Each result is one Value whose operands are the outside Values. To the compiler, the call's numbers are one
row of data and those Values are its weights, so the slopes come from the code that fit would use.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autodiff import ops
from ..autodiff.forms import as_floats
from ..autodiff.functions import take
from ..autodiff.op import Node, Number, Op
from ..autodiff.packed import data_of
from ..autodiff.sweep import derivatives
from ..autodiff.transforms import gradient_by
from ..autodiff.value import Value
from .arguments import objects
from .retry import Outcome
from .rows import RowCode
from .table import Floats
from .trace import Trace
from .traced import DATA, TESTS, Data, Taken, Traced

_GROUPS = 1024  # of outside Values. A result's operands are the groups that it depends on


class Calls:
    def __init__(self, trace: Trace, results: list[Number]) -> None:
        self._trace = trace
        self._results, self._width = results, len(trace.columns)
        self._order = trace.order(results)
        self.needs = self._needs()
        with trace.running():
            seeds, _ = trace.new_columns(len(results)), trace.new_columns(1)
            objective = ops.CHAIN(*seeds, *results)
        self._forward = RowCode(trace, results, (self._width, 0))
        self._backward = RowCode(trace, [objective], (self._width, len(results)))

    def _needs(self) -> list[list[int]]:
        """For each result, the positions of the Values that it may depend on. With none, it is a float."""
        arguments = self._trace.arguments
        size = math.ceil(len(arguments) / _GROUPS)
        masks = {id(node): 1 << position // size for position, node in enumerate(arguments)}

        def mask_of(numbers: Sequence[Number]) -> int:
            return functools.reduce(int.__or__, {masks.get(id(x), 0) for x in numbers}, 0)

        for node in self._order:
            if isinstance(node, Taken):
                if id(node.table) not in masks:
                    masks[id(node.table)] = mask_of(node.table.cells)
                masks[id(node)] = masks[id(node.table)]
            elif node.rule and node.rule not in (DATA, *TESTS):
                masks[id(node)] = mask_of(node.operands)
        positions = functools.cache(lambda mask: [i for i in range(len(arguments)) if mask >> i // size & 1])
        return [positions(mask_of([result])) for result in self._results]

    def run(self, pieces: list[Any], outside: list[Value]) -> tuple[Any, bool]:
        data = data_of(outside)
        weights, row = as_floats(data), np.hstack([*pieces, []], dtype=float)[None]
        count = len(self._trace.arguments)  # any more are read by primitives alone
        table, fine, settled = self._forward.run(
            "map", [weights[:count]], data[count:], (row, None), one_row=True
        )
        results, fine = table[0].tolist(), fine and settled
        for position, needs in enumerate(self.needs):
            if needs:
                operands, inputs = outside, data
                if len(needs) < len(outside):
                    operands, inputs = [outside[i] for i in needs], [data[i] for i in needs]
                fine &= math.isfinite(results[position])  # or backward() could not name the op
                op = _Result(self, position, row, weights, tuple(inputs))
                results[position] = Value.computed(op, operands, op.inputs, results[position])
        return self.array(results), fine

    def array(self, results: list[Number]) -> Any:
        return objects(results) if any(self.needs) else np.array(results)

    def gradient(self, position: int, row: Floats, weights: Floats) -> Outcome:
        seeds, count = np.zeros((1, len(self._results))), len(self._trace.arguments)
        seeds[0, position] = 1.0
        leaves = weights[count:].tolist()
        return self._backward.run("gradient", [weights[:count]], leaves, (row, seeds), one_row=True)

    def replay(self, position: int, row: Floats, weights: Sequence[Number]) -> Number:
        """The result on the eager engine, for higher derivatives and for errors that name an op."""
        trace = self._trace
        numbers = dict(zip(map(id, [*trace.arguments, *trace.leaves]), weights))
        numbers |= zip(map(id, trace.columns), row[0].tolist())

        def number(x: Number) -> Number:
            return numbers[id(x)] if isinstance(x, Traced) else x

        for node in self._order:
            if isinstance(node, Taken):
                cell = take(range(node.column, len(node.table.cells), node.table.width), number(node.row))
                numbers[id(node)] = number(node.table.cells[cell])
            elif isinstance(node, Data):
                numbers[id(node)] = [number(cell) for cell in node.cells]
            elif node.rule:
                numbers[id(node)] = node.rule(*map(number, node.operands))
        return number(self._results[position])


class _Result(Op):
    """One result of one call, as a function of the outside Values."""

    __slots__ = ("_calls", "_position", "_row", "_weights", "inputs")

    def __init__(self, calls: Calls, position: int, row: Floats, weights: Floats, inputs: tuple[float, ...]):
        self._calls, self._position, self._row, self._weights = calls, position, row, weights
        self.inputs, self.is_gentle = inputs, False
        self.name = "jit"  # forward and slopes are methods: kept in slots, they would make a cycle

    def forward(self, *inputs: Number) -> Number:
        weights = self._weights.tolist()
        for position, number in zip(self._calls.needs[self._position], inputs):
            weights[position] = number
        return self._calls.replay(self._position, self._row, weights)

    def slopes(self, *inputs: Number) -> Sequence[Number]:
        if type(inputs[0]) is float and inputs == self.inputs:
            gradient, fine, settled = self._calls.gradient(self._position, self._row, self._weights)
            if settled and (fine or not np.isnan(gradient).any()):
                needs = self._calls.needs[self._position]
                return (gradient[:-1] if len(needs) == len(gradient) - 1 else gradient[needs]).tolist()  # type: ignore[no-any-return]
        if not all(isinstance(x, Value | float) for x in inputs):
            raise TypeError("the slopes of compiled code have no formula")
        nodes: list[Any] = [ops.identity(x) if isinstance(x, Node) else Value(x) for x in inputs]
        result = self.forward(*nodes)
        slopes = gradient_by(nodes, result if isinstance(result, Value) else Value(result))
        return derivatives([result], nodes)[0] if isinstance(inputs[0], Node) else slopes
