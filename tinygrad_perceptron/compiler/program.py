"""A traced graph as a flat list of machine instructions, each stored once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..autodiff import ops
from ..autodiff.limits import nudged
from ..autodiff.loop import Loop, Pick
from ..autodiff.op import NATIVE, Number
from ..autodiff.transforms import CHECKED, VARIED
from .trace import Trace
from .traced import BY_ROW, NEVER, TESTS, Data, Table, Taken, Traced

SOURCES = {"argument", "leaf", "column", "constant", "sum", "formal", "data"}  # they have no operands
DOTS = {"dot", "chain"}
_TESTS = {op.name for op in TESTS}  # their results are 0 or 1
_ROUNDER = 2.0**52  # adding this rounds a number that is not negative

# Where a number comes from. The first two are the same for all rows of data.
CONSTANT, SHARED, COLUMN, VARYING = range(4)


class Instruction(NamedTuple):
    op: str
    operands: tuple[int, ...] = ()  # earlier instructions
    position: int = 0  # which source or table it is, which column it takes, or where a sink writes

    def halves(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The two lists that a dot product multiplies."""
        half = len(self.operands) // 2
        return self.operands[:half], self.operands[half:]


class LoopPlan(NamedTuple):
    """A "formal" instruction stands for a part of the state or for an x, at whichever step is running."""

    length: int
    reverse: bool
    scope: int  # the number of the loop that it runs in, or 0
    states: list[int]
    sources: dict[int, Sequence[int]]  # a state's first and next number; an x's series, or all its numbers
    ys: list[int]


def program_for(trace: Trace, nudges: bool = False) -> "Program":
    """All versions of the code share one program, but for one that must nudge the inputs of derivatives."""
    nudges = nudges and trace.has_derivatives
    if trace.program is None or trace.program.nudges != nudges:
        if trace.program:
            trace.program.nudges = None  # it suits nobody from now on, even if a Ctrl-C comes
            for node in trace.program.nodes:
                node.index = None
        trace.program = Program(trace, nudges)
    return trace.program  # type: ignore[no-any-return]


class Program:
    """Use it while its trace is running: an op that is not native is replaced by its formula."""

    def __init__(self, trace: Trace, nudges: bool = False) -> None:
        self.trace, self.nudges = trace, nudges
        self.nodes: list[Traced] = []  # that point to its instructions
        self.varied: set[int] = set()  # what derivatives in the graph are taken by
        self.loops: dict[int, LoopPlan] = {}
        self.data: list[Any] = []  # for each series, an array, or the kind and the positions of its sources
        self.instructions: list[Instruction] = []
        self.kinds: list[int] = []
        self.constants: list[float] = []
        self.tables: list[tuple[list[int], int]] = []  # the cells and the width of each
        # Where the eager engine would raise: a number that must be "finite", or at least "defined".
        self.checks: dict[int, str] = {}
        self._known: dict[Instruction | str | int, int] = {}
        self._rows: dict[tuple[int, int], Traced] = {}
        self._size = self._lowered = 0
        self._nudge = trace.source("leaf", len(trace.leaves))  # the workspace has one cell more for it

    def constant(self, number: float) -> int:
        key = number.hex()  # unlike ==, this tells 0.0 from -0.0 and matches NaN
        if key not in self._known:
            self.constants.append(number)
            self._known[key] = self._append(Instruction("constant", (), len(self.constants) - 1), CONSTANT)
        return self._known[key]

    def constant_at(self, index: int) -> float | None:
        op, _, position = self.instructions[index]
        return self.constants[position] if op == "constant" else None

    def indices_of(self, numbers: Sequence[Number]) -> list[int]:
        """Their instructions. All other nodes get theirs too, in an order that keeps the user's loops."""
        for node in self.trace.nodes[self._lowered :]:
            if node.uses >= 0:
                self._index_of(node)
        indices = list(map(self._index_of, numbers))
        self._lowered = len(self.trace.nodes)
        return indices

    def _index_of(self, number: Number) -> int:
        if not isinstance(number, Traced):
            number = self.trace.lift(number)
            if type(number) is float:
                return self.constant(number)
        waiting = [number]
        while number.index is None:
            node = waiting.pop()
            if node.index is not None:
                continue
            self.nodes.append(node)
            if node.rule is None:
                node.index = self._lower_source(node)
            elif type(node) is Taken:
                node.index = self._lower_take(node)
            else:
                indices: Any = tuple(
                    [self.constant(x) if type(x) is float else x.index for x in node.operands]
                )
                if None in indices:
                    waiting += node, *[x for x, index in zip(node.operands, indices) if index is None][::-1]
                else:
                    node.index = self._lower(node, indices)
        return number.index  # type: ignore[no-any-return]

    def _lower_source(self, node: Traced) -> int:
        op, position = node.source
        if op == "formal":
            return self._append(Instruction(op, (), position), self._kind_of_loop(position))
        if isinstance(node, Data):
            position, cells = len(self.data), node.cells
            if node.changes != NEVER:
                (kind, first), (_, second) = cells[0].source, cells[1].source
                cells = kind, range(first, second, second - first)
            self.data.append(cells)
        return self._append(Instruction(op, (), position), COLUMN if node.changes == BY_ROW else SHARED)

    def _lower(self, node: Traced, operands: tuple[int, ...]) -> int:
        op = node.rule
        assert op is not None
        if op is CHECKED:
            slope, value = operands
            self.checks.setdefault(slope, "defined")
            self.checks[value] = "finite"
            return slope
        if op is VARIED:
            self.varied.add(operands[0])
        if op is VARIED and self.nudges:
            x, nudge = node.operands[0], self._nudge
            return self._index_of(ops.where(nudge == 0.0, x, nudged(x, nudge, len(self.instructions))))
        if isinstance(op, Loop | Pick):
            return (
                self._lower_loop(node, op, operands) if isinstance(op, Loop) else self._lower_pick(node, op)
            )
        if node.changes == NEVER and all(self.kinds[x] == CONSTANT for x in operands):
            return self.constant(op.forward(*map(self.constant_at, operands)))
        if op.compiled is NATIVE:
            return self._dot(op.name, operands) if op.name in DOTS else self.apply(op.name, operands)
        return self._index_of(op.compiled(*node.operands))  # type: ignore[operator]

    def apply(self, op: str, operands: tuple[int, ...], position: int = 0) -> int:
        """The index of op(*operands). Slopes repeat much of the forward pass, and here they find it."""
        first = self.instructions[operands[0]]
        if op == "abs" and first.op == "neg":
            operands = first.operands
        elif op == "ne" and first.op in _TESTS and self.constant_at(operands[1]) == 0:
            return operands[0]
        instruction = Instruction(op, operands, position)
        if (index := self._known.get(instruction)) is None:
            varies = max(map(self.kinds.__getitem__, operands)) >= COLUMN
            index = self._known[instruction] = self._append(instruction, VARYING if varies else SHARED)
        return index

    def _dot(self, op: str, operands: tuple[int, ...]) -> int:
        """Terms that could be a row of a matrix product get a dot product of their own, weights first."""
        if len(operands) <= 4:
            return self.apply(op, operands) if operands else self.constant(0.0)
        kinds, half = self.kinds, len(operands) // 2
        alike = defaultdict(list)
        for a, b in zip(operands, operands[half:]):
            a, b = (b, a) if kinds[b] < COLUMN <= kinds[a] else (a, b)
            alike[(kinds[a], kinds[b]) if kinds[a] < COLUMN <= kinds[b] else None].append((a, b))
        rows = [alike.pop(kind) for kind, terms in list(alike.items()) if kind and len(terms) > 2]
        if not rows:
            return self.apply(op, operands)
        if alike:
            rows.append([term for terms in alike.values() for term in terms])
        total, *others = [self.apply(op, sum(zip(*terms), ())) for terms in rows]
        for other in others:
            total = self.apply("add", (total, other))
        return total

    def _lower_take(self, node: Taken) -> int:
        row = self.row_of(node)
        if node.table.changes >= BY_ROW:  # every cell is computed anyway
            chosen, *others = node.operands[1:]
            for position, cell in enumerate(others, start=1):
                chosen = ops.where(row == position, cell, chosen)
            return self._index_of(chosen)
        return self.apply("take", (self._table(node.table), self._index_of(row)), node.column)

    def row_of(self, node: Taken) -> Traced:
        """The index if it is valid. Otherwise a check fails, and row 0 stands in."""
        index, n_rows = node.row, len(node.table.cells) // node.table.width
        if (key := (self._index_of(index), n_rows)) not in self._rows:
            valid = (index >= 0.0) & (index < n_rows) & (index + _ROUNDER - _ROUNDER == index)
            self.checks[self._index_of(ops.where(valid, 0.0, math.nan))] = "finite"
            self._rows[key] = ops.where(valid, index, 0.0)
        return self._rows[key]

    def _table(self, table: Table) -> int:
        """An instruction that does nothing, but comes after the cells that must be computed."""
        if id(table) not in self._known:
            cells = [self._index_of(cell) for cell in table.cells]
            computed = tuple([cell for cell in cells if self.instructions[cell].operands])
            position = len(self.tables)
            self.tables.append((cells, table.width))
            self._known[id(table)] = self._append(Instruction("table", computed, position), SHARED)
        return self._known[id(table)]

    def _kind_of_loop(self, number: int) -> int:
        """All that a loop computes varies by row if any of it does."""
        changes = self.trace.loops[number].changes if number in self.trace.loops else NEVER
        return (
            self._kind_of_loop(changes - BY_ROW)
            if changes > BY_ROW
            else VARYING
            if changes == BY_ROW
            else SHARED
        )

    def _lower_loop(self, node: Traced, loop: Loop, operands: tuple[int, ...]) -> int:
        """loops.py gives it its operands, once it is known which of its outputs are needed."""
        inputs, outputs = (list(map(self._index_of, some)) for some in (loop.inputs, loop.outputs))
        parts, n = loop.parts_of(operands), loop.n_state
        sources: dict[int, Sequence[int]] = dict(zip(inputs[:n], zip(parts, outputs)))
        for formal, part in list(zip(inputs, parts))[loop.n_fixed :]:
            sources[formal] = part if isinstance(part, list) else [part]
        scope = max(node.changes - BY_ROW, 0)
        self.loops[loop.number] = LoopPlan(loop.length, loop.reverse, scope, inputs[:n], sources, outputs[n:])
        return self._append(Instruction("loop", (), loop.number), self._kind_of_loop(loop.number))

    def _lower_pick(self, node: Traced, pick: Pick) -> int:
        (output, step), (source,) = pick.port, node.operands
        while (successor := source.rule.successor) and successor[0].changes == source.changes:
            source, output = successor[0], successor[1][output]
        loop = self._index_of(source)
        plan = self.loops[source.rule.number]
        if output < len(plan.states):
            return self.apply("final", (loop,), plan.states[output])
        series = self.apply("series", (loop,), plan.ys[output - len(plan.states)])
        return series if step is None else self.apply("item", (series,), step)

    def _append(self, instruction: Instruction, kind: int) -> int:
        self._size += (len(instruction.operands) + 1) // 2 or kind != CONSTANT
        if self._size > self.trace.limit:
            self.trace.require_size(self._size)
        self.instructions += [instruction]  # no call between these two, where a Ctrl-C could part them
        self.kinds += [kind]
        return len(self.instructions) - 1
