"""One run of a function on stand-in numbers, and where the Values that it reads meet them."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..autodiff import ops
from ..autodiff.collector import collector_paused, process_lock
from ..autodiff.errors import TraceError, describe
from ..autodiff.floats import to_float
from ..autodiff.forms import flatten, rebuild
from ..autodiff.op import Number, Op, current_trace
from ..autodiff.packed import clock
from ..autodiff.primitive import Primitive
from ..autodiff.value import Value, among, graph_order
from .traced import BY_CALL, BY_ROW, DATA, NEVER, Data, Table, Taken, Traced, changes_of, refuse, refuse_stale
from .traced_loops import traced_loop, without_side_effects

MAX_NUMBERS = 2_000_000
_FEWEST_PRODUCTS = 3  # in a sum that is worth turning into a dot product


class Trace:
    """One run of a function. Its graph starts from `arguments`, `columns` and the outside Values that it met.

    Ops on Values alone run eagerly even now. Their graph is lifted into this one when it meets a traced
    number, or when the function looks at its data.
    """

    def __init__(self, limit: int, way_out: str, outside_results: Iterable[Value] = ()) -> None:
        """`outside_results` are the Values from before the trace that are not leaves."""
        self.arguments: list[Traced] = []
        self.columns: list[Traced] = []
        self.leaves: list[Traced] = []  # these stand for `outside`
        self.outside: list[Value] = []
        self.nodes: list[Traced] = []  # in the order of their making
        self.taken: list[Taken] = []
        self.loops: dict[int, Traced] = {}  # by their numbers
        self.n_trained = 0  # of the arguments, from the first on
        self.has_derivatives = self.has_ints = self.made_text = self.sealed = self.is_row = False
        self.program: Any = None  # whose instructions the nodes point to
        self.lock = process_lock()  # its graph may grow later, when more code is compiled from it
        self.refusal: TraceError | None = None
        self.limit, self._way_out = limit, way_out
        self._started = next(clock)
        self._sums: list[Traced] = []
        self.loop_numbers = itertools.count(1)
        self._tables: dict[Hashable, Table] = {}
        self._stand_ins: dict[Value, Traced] = {}
        self._outside_results = set(outside_results)
        self._known = set(map(id, self._outside_results))  # where lifting stops

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        outer = current_trace.get()
        try:
            current_trace.set(self)
            with self.lock(), collector_paused(), np.errstate(all="ignore"):  # or NumPy warns of Values
                yield
        finally:
            current_trace.set(outer)

    def new_arguments(self, count: int, values: Sequence[Value] = ()) -> list[Traced]:
        """Numbers that each call gives. They stand in for `values`, if there are any."""
        self.arguments += (new := self._new_sources("argument", len(self.arguments), count))
        self._stand_ins.update(zip(values, new))
        return new

    def new_columns(self, count: int) -> list[Traced]:
        self.columns += (new := self._new_sources("column", len(self.columns), count))
        return new

    def _new_sources(self, kind: str, first: int, count: int) -> list[Traced]:
        if count > MAX_NUMBERS:
            raise TraceError(
                f"too large to compile: over {MAX_NUMBERS:,} numbers in one call or row. {self._way_out}"
            )
        return [self.source(kind, position) for position in range(first, first + count)]

    def source(self, kind: str, position: int) -> Traced:
        node = Traced(self, BY_ROW if kind == "column" else BY_CALL)
        node.source = kind, position
        return node

    def as_row(self, results: Sequence[Number]) -> None:
        """Make the arguments a row of data, and the outside Values the arguments."""
        self.columns, self.arguments, self.leaves, self.is_row = self.arguments, self.leaves, [], True
        self.n_trained = len(self.arguments)
        for kind, changes, sources in ("column", BY_ROW, self.columns), ("argument", BY_CALL, self.arguments):
            for position, node in enumerate(sources):
                node.source, node.changes = (kind, position), changes
        for node in self.order([*self.nodes, *results]):
            if isinstance(node, Data) and node.changes != NEVER:
                node.changes = BY_ROW
            if node.rule is None:
                continue
            if not isinstance(node, Taken):
                node.changes = changes_of(node.operands)
                continue
            if node.column == 0:
                node.table.changes = changes_of(node.table.cells)
            node.changes = max(node.table.changes, node.row.changes)

    def require_size(self, operations: int) -> None:
        if operations > self.limit:
            raise TraceError(f"too large to compile: over {self.limit:,} operations. {self._way_out}")

    def apply(self, op: Op, operands: Sequence[Number]) -> Traced:
        if current_trace.get() is not self:
            refuse_stale()
        changes, lifted = NEVER, []
        for x in operands:
            if type(x) is not float:
                if type(x) is not Traced or x.trace is not self:
                    x = self._stand_ins[x] if type(x) is Value and x in self._stand_ins else self.lift(x)
                if type(x) is not float:
                    x.uses += 1
                    if x.changes > changes:
                        changes = x.changes
            lifted.append(x)
        node = Traced(self, changes, op, tuple(lifted))
        self.nodes.append(node)
        if op is ops.ADD:
            self._sums.append(node)
            self.require_size(len(self.nodes) // 2)  # two nodes may yet become one term of a dot product
        elif len(self.nodes) > 2 * self.limit:
            self.require_size(len(self.nodes))
        return node

    def finished(self, numbers: Iterable[Number]) -> list[Number]:
        """The numbers as floats and nodes of this graph, in which sums of products have become dots."""
        lifted = [self.lift(number) for number in numbers]
        while self._sums:
            if (node := self._sums.pop()).uses >= 0:
                self._gather_products(node)
        return lifted

    def _gather_products(self, node: Traced) -> None:
        """Make a·b + c·d + … one node, as dot would. The nodes that it skips get a negative count of uses."""
        products, skipped = [], []
        rest: Number = node
        while _is(rest, ops.ADD) and (rest is node or rest.uses == 1):
            earlier, product = rest.operands if _is(rest.operands[1], ops.MUL) else rest.operands[::-1]
            if not _is(product, ops.MUL):
                break
            products.append(product)
            skipped.append(rest)
            rest = earlier
        if _is(rest, ops.MUL):
            products.append(rest)
            rest = 0.0
        if len(products) < _FEWEST_PRODUCTS:
            return
        for part in skipped[1:] + products:
            part.uses = -1 if part.uses == 1 else part.uses
        left, right = zip(*[product.operands for product in reversed(products)])
        if type(rest) is float and rest == 0:
            node.rule, node.operands = ops.DOT, left + right
        else:
            node.operands = rest, Traced(self, changes_of(products), ops.DOT, left + right)

    def take(self, rows: Any, index: Traced) -> Any:
        if len(rows) == 0:
            raise IndexError("take needs a table that is not empty")
        cells, width = flatten(rows, "the table"), len(flatten(rows[0]))
        if not (isinstance(rows, np.ndarray) and rows.ndim > 1):
            for position, row in enumerate(rows):
                if (size := len(flatten(row))) != width:
                    raise ValueError(f"row {position} of the table has {size} numbers, but row 0 has {width}")
        key = width, *[cell.hex() if type(cell) is float else id(cell) for cell in cells]
        if key not in self._tables:
            cells = [self.lift(cell) for cell in cells]
            self._tables[key] = Table(cells, width, changes_of(cells))
        new = [Taken(self._tables[key], self.lift(index), column) for column in range(width)]
        self.taken += new
        self.nodes += new
        return rebuild(rows[0], new)

    loop = traced_loop
    without_side_effects = staticmethod(without_side_effects)

    def order(self, results: Sequence[Number]) -> list[Traced]:
        """The nodes that the results and the lookups need, each after its operands."""
        roots, tables = [], set()
        for node in self.taken:
            if node.changes > BY_ROW:  # it is part of a loop's rule
                continue
            if id(node.table) not in tables:
                tables.add(id(node.table))
                roots += node.table.cells
            roots += node.row, node
        return graph_order([*roots, *results], lambda node: type(node) is Taken)

    def has_primitives(self) -> bool:
        """Their formulas are the user's code, of which the graph shows nothing."""
        return any(isinstance(node.rule, Primitive) for node in self.nodes)

    # Where Values meet the trace

    def lift(self, number: Number) -> Number:
        """A float, or the node of this graph that stands for the number."""
        if isinstance(number, Traced):
            return number if number.trace is self else refuse_stale()
        if not isinstance(number, Value):
            return to_float(number)
        if number not in self._stand_ins:
            values: Sequence[Any] = graph_order([number], among(self._known)) if number.rule else [number]
            for value in values:
                if value not in self._stand_ins:
                    self._stand_ins[value] = self._stand_in_for(value)
                    self._known.add(id(value))
        return self._stand_ins[number]

    def _stand_in_for(self, value: Value) -> Traced:
        if isinstance(value.rule, _Wrapped):
            return self.lift(value.rule.number)  # type: ignore[no-any-return]
        if self._is_outside(value):
            if self.sealed:
                refuse(f"only a derivative's formula reads {describe(value)}", "Make it an operand of the op")
            self.outside.append(value)
            self.leaves.append(self.source("leaf", len(self.leaves)))
            return self.leaves[-1]
        if value.rule is None:
            return self.apply(ops.identity, (value._number,))
        operands = [
            seen
            if not self.may_change(x) and getattr(x, "_number", seen) is not seen
            else x  # assigned since
            for x, seen in zip(value.operands, value.inputs)
        ]
        return self.apply(value.rule, operands)

    def _is_outside(self, value: Value) -> bool:
        return value in self._outside_results if value.rule else value.born < self._started

    def may_change(self, number: Number) -> bool:
        return isinstance(number, Traced) or (isinstance(number, Value) and self.lift(number).changes > NEVER)

    def data_of(self, value: Value) -> Number:
        return self.apply(DATA, (value,)) if self.may_change(value) else value._number

    def initial_data(self, value: Value, data: Number) -> float:
        """Value(x) for a traced x stands for x."""
        if not isinstance(data, Traced):
            return to_float(data)
        value.rule, value._many = _Wrapped(data), ((), ())
        return math.nan

    def before_assignment(self, value: Value) -> None:
        if self.may_change(value):
            refuse(f"compiled code cannot assign to {describe(value)}", "Do that outside the function")
        self._known.discard(id(value))
        del self._stand_ins[value]

    def before_backward(self, value: Value) -> None:
        if self.may_change(value):
            self.lift(value).backward()

    def seal(self) -> list[Value]:
        """Hand over the outside Values. Code that models share must keep none of them alive."""
        outside, self.outside, self.sealed = self.outside, [], True
        if not self.has_primitives():
            self._stand_ins, self._outside_results, self._known = {}, set(), set()
        return outside


class _Wrapped(Op):
    """The op of a Value that was made from a traced number."""

    __slots__ = ("number",)

    def __init__(self, number: Traced) -> None:
        super().__init__("traced", lambda: math.nan, tuple)
        self.number = number


def _is(number: Number, op: Op) -> bool:
    return type(number) is Traced and number.rule is op
