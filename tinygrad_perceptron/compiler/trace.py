"""Stand-in numbers that build the graph of a function, whatever numbers it is later given."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ..autodiff import ops
from ..autodiff.collector import collector_paused
from ..autodiff.errors import TraceError, describe
from ..autodiff.floats import is_number, to_float
from ..autodiff.forms import flatten, rebuild
from ..autodiff.functions import take
from ..autodiff.loop import FlatStep, Loop, Pick, Series
from ..autodiff.op import NATIVE, Node, Number, Op, UnaryOp, current_trace
from ..autodiff.packed import clock
from ..autodiff.primitive import Primitive
from ..autodiff.value import Value, among, graph_order
from .watch import Watch

# How often a number changes. A result changes as often as the most changeable of its operands.
# Beyond these, BY_ROW + n is "at each step of loop n". An inner loop has the higher number.
NEVER, BY_CALL, BY_ROW = range(3)

MAX_NUMBERS, MAX_STEPS = 2_000_000, 20_000_000
_FEWEST_PRODUCTS = 3  # in a sum that is worth turning into a dot product


def _test(name: str, holds: Callable[[float, float], object]) -> Op:
    return Op(name, lambda a, b: float(bool(holds(a, b))), lambda a, b: (0.0, 0.0), NATIVE)


LT, LE = _test("lt", operator.lt), _test("le", operator.le)
EQ, NE = _test("eq", operator.eq), _test("ne", operator.ne)
AND, OR = _test("and", lambda a, b: a and b), _test("or", lambda a, b: a or b)
TESTS = LT, LE, EQ, NE, AND, OR
DATA = UnaryOp("data", lambda x: x, lambda x: 0.0)  # eagerly a float
DETACH = UnaryOp("detach", lambda x: x, lambda x: 0.0)  # eagerly a Value
TAKE = Op(
    "take",
    lambda index, *column: take(column, index),
    lambda index, *column: (0.0, *[ops.select(index == k, 1.0, 0.0) for k in range(len(column))]),
)


def _operator(op: Op, *, reflected: bool = False) -> Callable[[Traced, Number], Any]:
    def method(self: Traced, other: Number) -> Any:
        if type(other) not in (Traced, Value, float) and not (isinstance(other, Traced) or is_number(other)):
            return NotImplemented  # an array gets its turn
        return self.trace.apply(op, (other, self) if reflected else (self, other))

    return method


def _logic(op: Op) -> Callable[[Traced, Number], Any]:
    join = _operator(op)

    def method(self: Traced, other: Number) -> Any:
        if self.trace.has_ints and self.rule not in TESTS:
            refuse("& and | join tests, and cannot work on the bits of a traced number", "Compare it first")
        return join(self, other)

    return method


class Traced(Node):
    """A number whose value will be known only when the compiled code runs."""

    __slots__ = ("changes", "index", "label", "operands", "rule", "source", "trace", "uses")
    rank = 1
    operands: tuple[Number, ...]
    source: tuple[str, int]  # where there is no rule: which argument, column, leaf or sum it is

    def __init__(self, trace: Trace, changes: int, rule: Op | None = None, operands: tuple[Number, ...] = ()):
        self.trace, self.changes, self.rule, self.operands = trace, changes, rule, operands
        self.uses = 0
        self.index: int | None = None  # of its instruction, once it has one

    @classmethod
    def record(cls, op: Op, operands: Sequence[Number]) -> Traced:
        trace: Trace = current_trace.get() or _refuse_stale()
        return trace.apply(op, operands)

    __add__, __radd__ = _operator(ops.ADD), _operator(ops.ADD, reflected=True)
    __mul__, __rmul__ = _operator(ops.MUL), _operator(ops.MUL, reflected=True)
    __lt__, __gt__ = _operator(LT), _operator(LT, reflected=True)
    __le__, __ge__ = _operator(LE), _operator(LE, reflected=True)
    __eq__, __ne__ = _operator(EQ), _operator(NE)
    __and__ = __rand__ = _logic(AND)
    __or__ = __ror__ = _logic(OR)

    def named(self, label: str) -> Traced:
        return self

    def detach(self) -> Traced:
        return self.apply(DETACH)

    def __bool__(self) -> NoReturn:
        refuse(
            "`if`, `and`, `or`, `not`, max() and min() cannot decide on a traced number",
            "Use where(test, a, b), maximum or minimum, and join tests with & and |",
        )

    def __float__(self) -> NoReturn:
        refuse("float() and math.* cannot read a traced number", "Use tinygrad_perceptron's functions")

    def __index__(self) -> NoReturn:
        refuse("a traced number cannot count or index", "Use take(table, index) or where(test, a, b)")

    def __hash__(self) -> NoReturn:
        refuse("a traced number cannot be a dict key or a set member", "Use take(table, index) or where")

    @property
    def data(self) -> NoReturn:
        refuse("a traced number has no .data", "Compute with the number itself, or use .detach()")

    def backward(self) -> NoReturn:
        refuse("a traced number has no backward()", "Use grad(f), or call backward() on the compiled result")

    def __repr__(self) -> str:
        self.trace.made_text = True
        return "<traced number>"

    def __format__(self, spec: str) -> str:
        return repr(self)


@dataclass
class Table:
    cells: list[Number]  # row after row
    width: int
    changes: int


class Taken(Traced):
    """One number of the row that take() chose. Machine code reads just that cell."""

    __slots__ = ("column", "row", "table")

    def __init__(self, table: Table, row: Traced, column: int) -> None:
        self.trace, self.changes, self.rule = row.trace, max(table.changes, row.changes), TAKE
        self.table, self.row, self.column, self.uses, self.index = table, row, column, 0, None

    @property
    def operands(self) -> tuple[Number, ...]:  # type: ignore[override]
        return self.row, *self.table.cells[self.column :: self.table.width]


class Data(Traced):
    """A series with no gradient, as one node: fixed numbers, or arguments or columns at even steps."""

    __slots__ = ("cells",)

    def __init__(self, trace: Trace, cells: Any) -> None:
        super().__init__(trace, NEVER if isinstance(cells, np.ndarray) else cells[0].changes)
        self.cells, self.source = cells, ("data", 0)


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
        self.lock = threading.RLock()  # its graph may grow later, when more code is compiled from it
        self.refusal: TraceError | None = None
        self.limit, self._way_out = limit, way_out
        self._started = next(clock)
        self._sums: list[Traced] = []
        self._loop_numbers = itertools.count(1)
        self._tables: dict[Hashable, Table] = {}
        self._stand_ins: dict[Value, Traced] = {}
        self._outside_results = set(outside_results)
        self._known = set(map(id, self._outside_results))  # where lifting stops

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = current_trace.set(self)
        try:
            with (
                self.lock,
                collector_paused(),
                np.errstate(all="ignore"),
            ):  # NumPy would warn of overflow in Values
                yield
        finally:
            current_trace.reset(token)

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
                node.changes = _changes(node.operands)
                continue
            if node.column == 0:
                node.table.changes = _changes(node.table.cells)
            node.changes = max(node.table.changes, node.row.changes)

    def require_size(self, operations: int) -> None:
        if operations > self.limit:
            raise TraceError(f"too large to compile: over {self.limit:,} operations. {self._way_out}")

    def apply(self, op: Op, operands: Sequence[Number]) -> Traced:
        if current_trace.get() is not self:
            _refuse_stale()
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
            node.operands = rest, Traced(self, _changes(products), ops.DOT, left + right)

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
            self._tables[key] = Table(cells, width, _changes(cells))
        new = [Taken(self._tables[key], self.lift(index), column) for column in range(width)]
        self.taken += new
        self.nodes += new
        return rebuild(rows[0], new)

    def loop(
        self, step: FlatStep, state: list[Number], xs: list[Series], length: int, reverse: bool = False
    ) -> Traced:
        """Run the step once, on new stand-ins, and make its graph the rule of one node."""
        if length > MAX_STEPS:
            raise TraceError(f"too large to compile: scan has over {MAX_STEPS:,} steps")
        number = next(self._loop_numbers)
        formals = [self.source("formal", number) for _ in range(len(state) + len(xs))]
        for formal in formals:
            formal.changes = BY_ROW + number
        next_state, ys = step(formals[: len(state)], formals[len(state) :])
        outputs, scope = self.finished([*next_state, *ys]), BY_ROW + number
        if _changes(outputs) > scope:
            _refuse_escape()

        nodes = graph_order(outputs, lambda node: node.changes < scope)
        outside = [node for node in nodes if node.changes < scope]
        body, used = [node for node in nodes if node.changes == scope and node.rule], set(map(id, nodes))
        read = [(x, self._series(xs[i])) for i, x in enumerate(formals[len(state) :]) if id(x) in used]
        fixed = [*self.finished(state), *outside]
        changes = _changes([*fixed, *[x for _, xs in read for x in ([xs] if isinstance(xs, Traced) else xs)]])
        series = [self._for_scope(xs, changes, length) for _, xs in read]
        rule = Loop(
            formals[: len(state)], outside, [x for x, _ in read], outputs, body, length, reverse, number
        )
        self.loops[number] = node = self.apply(rule, rule.operands_for(fixed, series))
        return node

    def _series(self, numbers: Series) -> Series:
        if isinstance(numbers, Traced):
            return numbers
        if isinstance(numbers, range):
            return Data(self, np.arange(numbers.start, numbers.stop, numbers.step).astype(float))
        if getattr(numbers, "dtype", np.dtype(object)).kind in "biuf":
            return Data(self, np.array(numbers, float))
        kinds = set(map(type, numbers := list(numbers)))
        if not any(issubclass(kind, Node) for kind in kinds):
            return Data(self, np.array(numbers if kinds <= {float} else list(map(to_float, numbers))))
        if kinds == {Traced} and len(numbers) > 1 and not (numbers[0].rule or numbers[1].rule):
            (kind, first), (_, second) = numbers[0].source, numbers[1].source
            given = {"argument": self.arguments, "column": self.columns}.get(kind, [])
            evenly = given[first :: second - first][: len(numbers)] if second != first else []
            is_trained = (
                kind == "argument"
                and min(first, first + (second - first) * (len(numbers) - 1)) < self.n_trained
            )
            if not is_trained and len(evenly) == len(numbers) and all(map(operator.is_, evenly, numbers)):
                return Data(self, numbers)
        return self.finished(numbers)

    def _for_scope(self, series: Series, changes: int, length: int) -> Series:
        """A series' derivative can neither be added to another, nor be carried through an outer loop."""
        if not (isinstance(series, Traced) and isinstance(series.rule, Pick)):
            return series
        output, (loop,) = series.rule.port[0], series.operands
        if changes > max(loop.changes, BY_ROW):
            return [Pick(output, t)(loop) for t in range(length)]
        return Pick(output)(loop)

    @contextlib.contextmanager
    def without_side_effects(self, step: Callable[..., Any]) -> Iterator[None]:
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

    def fingerprint(self, results: Sequence[Number]) -> Hashable:
        """Equal for graphs that compile to the same code, derivatives included."""
        serials: dict[int, Any] = {}
        steps: list[Hashable] = [len(self.arguments), self.n_trained, len(self.columns), len(self.leaves)]

        def names(numbers: Sequence[Number]) -> tuple[Hashable, ...]:
            return tuple([x.hex() if type(x) is float else serials[id(x)] for x in numbers])

        def note(nodes: Sequence[Any]) -> None:
            for node in nodes:
                rule = node.rule
                if isinstance(node, Data):
                    cells = node.cells
                    steps.append(
                        cells.tobytes() if node.changes == NEVER else (cells[0].source, cells[1].source)
                    )
                elif rule is None:
                    steps.append(node.source[0] if node.changes > BY_ROW else node.source)
                elif isinstance(node, Taken) and node.changes <= BY_ROW:
                    if id(node.table) not in serials:
                        serials[id(node.table)] = len(serials)
                        steps.append((node.table.width, names(node.table.cells)))
                    steps.append((serials[id(node.table)], serials[id(node.row)], node.column))
                elif isinstance(rule, Loop):
                    note([*rule.inputs[: rule.n_state], *rule.inputs[rule.n_fixed :], *rule.body])
                    shape = rule.length, rule.reverse, rule.n_state, len(rule.ports)
                    steps.append((shape, names(rule.inputs), names(rule.outputs), names(node.operands)))
                else:
                    steps.append((rule.port if isinstance(rule, Pick) else rule, names(node.operands)))
                serials.setdefault(id(node), len(serials))

        note(self.order(results))
        return *steps, names(results)

    def require_closed_loops(self, results: Sequence[Number]) -> None:
        if _changes(results) > BY_ROW:
            _refuse_escape()

    def has_primitives(self) -> bool:
        """Their formulas are the user's code, of which the graph shows nothing."""
        return any(isinstance(node.rule, Primitive) for node in self.nodes)

    # Where Values meet the trace

    def lift(self, number: Number) -> Number:
        """A float, or the node of this graph that stands for the number."""
        if isinstance(number, Traced):
            return number if number.trace is self else _refuse_stale()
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
            return self.apply(ops.identity, (value._data,))
        operands = [
            seen if not self.may_change(x) and getattr(x, "_data", seen) is not seen else x  # assigned since
            for x, seen in zip(value.operands, value.inputs)
        ]
        return self.apply(value.rule, operands)

    def _is_outside(self, value: Value) -> bool:
        return value in self._outside_results if value.rule else value.born < self._started

    def may_change(self, number: Number) -> bool:
        return isinstance(number, Traced) or (isinstance(number, Value) and self.lift(number).changes > NEVER)

    def data_of(self, value: Value) -> Number:
        return self.apply(DATA, (value,)) if self.may_change(value) else value._data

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


def _refuse_escape() -> NoReturn:
    refuse("a number from inside scan's step is used after the loop", "Return it from the step, as y")


def _changes(numbers: Iterable[Number]) -> int:
    return max([x.changes for x in numbers if type(x) is not float], default=NEVER)


def _is(number: Number, op: Op) -> bool:
    return type(number) is Traced and number.rule is op


def refuse(problem: str, way_out: str) -> NoReturn:
    package = Path(__file__).parents[1]
    frames = [f for f in traceback.extract_stack() if package not in Path(f.filename).parents]
    line = f'\n  File "{frames[-1].filename}", line {frames[-1].lineno}\n    {frames[-1].line}'
    error = TraceError(f"{problem}. {way_out}.{line}")
    if trace := current_trace.get():
        trace.refusal = error  # the function may catch it, and go on down a path that it never takes eagerly
    raise error


def _refuse_stale() -> NoReturn:
    refuse(
        "a traced number is used outside the call that made it: compiled code keeps nothing between calls",
        "Pass the state in, and return the new state",
    )
