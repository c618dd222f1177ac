"""The module that a program becomes, and where its numbers live in memory."""

import functools
from collections.abc import Hashable, Iterable, Sequence

from ..autodiff.collector import cached_property
from .ir import Function, Module, Reg, add_up, spacing
from .native import WIDEST_VECTOR, Workspaces, padded, register_width
from .program import COLUMN, Instruction, Program
from .retry import Care
from .schedule import Part, in_sequence, side_by_side


class Emitter:
    """What all the parts of one program's code share.

    A number's home is an offset in one of three places: "shared", the workspace, holds what is the same for
    all rows; "data" holds the rows' columns; "frame" holds what is computed from them. Code is written last
    part first, so a number gets a home when a later part asks for it, and others stay in registers.
    """

    def __init__(self, program: Program, n_results: int, lanes: int, care: Care, n_spare: int = 0) -> None:
        """`n_spare` more cells follow the results, from `padded(n_results, WIDEST_VECTOR)` on."""
        self.program, self.lanes, self.care = program, lanes, care
        self.instructions = list(program.instructions)
        self.module = Module()
        self.n_columns = 0  # of a packed row
        self.sizes = {"shared": 0, "frame": 0}
        self.homes: dict[int, tuple[str, int]] = {}
        self.varying = {index for index, kind in enumerate(program.kinds) if kind >= COLUMN}
        self.constants: dict[int, float] = {}  # what a new workspace holds
        self.tables: dict[int, tuple[Sequence[int], int]] = {}  # the homes of each one's cells, and its width
        self.loop_code: dict[int, Function] = {}
        self.loop_work = 0
        self._counts = len(program.trace.arguments), len(program.trace.leaves) + 1, n_results
        arguments_at, leaves_at, self.results_at = map(self.reserve, self._counts)
        self.n_results, self.spare_at, self.n_spare = n_results, self.reserve(n_spare), n_spare
        self._alarm_at = self.reserve(lanes)
        self._starts = {"argument": arguments_at, "leaf": leaves_at, "sum": self.results_at}

    def reserve(self, cells: int) -> int:
        """Shared memory in whole vectors, so that a vector loop may run past the last cell."""
        start = padded(self.sizes["shared"])
        self.sizes["shared"] = start + padded(cells, WIDEST_VECTOR)
        return start

    def sink(self, op: str, index: int, position: int = 0) -> int:
        """Add an instruction that writes a number out ("store", "accumulate" or "keep"), or checks it."""
        return self.add(Instruction(op, (index,), position))

    def add(self, instruction: Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1

    def checks(self, but: Iterable[int] = ()) -> list[int]:
        skipped = set(but)
        return [self.sink(op, index) for index, op in self.program.checks.items() if index not in skipped]

    def house_tables(self, indices: Iterable[int]) -> None:
        """Any cell of a table may be read, so all get their homes before code is written."""
        for index in indices:
            if self.instructions[index].op == "table":
                cells, width = self.program.tables[self.instructions[index].position]
                self.tables[index] = compact(self.homes_of(cells)[1]), width

    def home(self, index: int) -> tuple[str, int]:
        if index not in self.homes:
            op, _, position = self.instructions[index]
            if op in self._starts or op == "column":
                return self.home_of_source(op, position)
            place = self.place(index)
            self.homes[index] = place, self.sizes[place]
            if op == "constant":
                self.constants[self.sizes[place]] = self.program.constants[position]
            self.sizes[place] += self.lanes if place == "frame" else 1
        return self.homes[index]

    def home_of_source(self, kind: str, position: int) -> tuple[str, int]:
        return (
            ("data", position * self.lanes) if kind == "column" else ("shared", self._starts[kind] + position)
        )

    def homes_of(self, indices: Sequence[int]) -> tuple[str, list[int]]:
        """The place of numbers that share one, and their offsets."""
        return self.home(indices[0])[0], [self.home(index)[1] for index in indices]

    def place(self, index: int) -> str:
        if index not in self.varying:
            return "shared"
        return "data" if self.instructions[index].op == "column" else "frame"

    def workspaces(self) -> Workspaces:
        views = [slice(start, start + count) for start, count in zip(self._starts.values(), self._counts)]
        return Workspaces(self.sizes["shared"], self.constants, *views)

    def parts(self, orders: Sequence[Sequence[int]], budget: int) -> list[list[Part]]:
        """Each order as parts. If more than `budget` operations would be written out, it regroups them."""
        parts = [in_sequence(order, self._shape_of) for order in orders]
        written = [self.instructions[i] for some in parts for part in some for i in part.turns[0]]
        if sum([(len(instruction.operands) + 1) // 2 for instruction in written]) <= budget:
            return parts
        return [side_by_side(self.instructions, order, self._shape_of) for order in orders]

    def _shape_of(self, index: int) -> Hashable:
        """Turns of a loop must agree in their ops, in where each operand lives, and in their tables."""
        op, operands, _ = self.instructions[index]
        if op in ("table", "loop", "take"):
            return op, operands[0] if op == "take" else index, self.place(index)
        return op, *map(self.place, operands)

    # The versions, and the alarm

    @cached_property
    def flat(self) -> set[int]:
        """The numbers that only ever jump between constants, as the slopes of where and relu do."""
        flat: set[int] = set()
        for index, (op, operands, _) in enumerate(self.program.instructions):
            chosen = operands[1:] if op == "where" else operands
            if op == "constant" or (op in ("where", "sub", "mul", "neg") and flat.issuperset(chosen)):
                flat.add(index)
        return flat

    @cached_property
    def data_factors(self) -> dict[int, int]:
        """For a number that is 0 whenever some datum is 0, as dose / K is, that datum."""
        program, factors = self.program, {}
        for index, (op, operands, position) in enumerate(program.instructions):
            if index in program.varied:
                continue
            is_given = op == "column" or (op == "argument" and position >= program.trace.n_trained)
            if is_given or program.constant_at(index) == 0:
                factors[index] = index
            elif op in ("mul", "neg", "abs", "sqrt", "div", "pow"):
                found = [factors[x] for x in operands[: 2 if op == "mul" else 1] if x in factors]
                factors.update({index: found[0]} if found else {})
        return factors

    def product(self, op: str, a: Reg, b: Reg) -> Reg:
        if self.care < Care.FULL:
            return a.times(b)
        return (a.differs(0.0) & b.differs(0.0)).select(a * b, 0.0) if op == "chain" else a * b

    def may_differ(self, op: str, totals: list[Reg]) -> list[Reg]:
        """A fused sum can give inf where the eager one gives NaN, and a later op could hide that."""
        return totals if op == "dot" and self.care < Care.FULL else []

    def require_finite(self, shared: Reg, numbers: Sequence[Reg]) -> None:
        if numbers:
            shared.at(self._alarm_at).add(add_up(numbers).times(0.0))

    def reset_alarm(self, shared: Reg) -> None:
        shared.at(self._alarm_at).store(shared.code.literal(0.0, lanes=self.lanes))

    def alarm(self, shared: Reg, on_results: bool) -> Reg:
        """0 if all was finite that had to be, and NaN otherwise."""
        code, width = shared.code, register_width()
        alarm = shared.at(self._alarm_at).load(self.lanes).sum_of_lanes()
        if not on_results:
            return alarm
        sums = [code.literal(0.0, lanes=width)] * (WIDEST_VECTOR // width)
        with code.loop(self.n_results, WIDEST_VECTOR, sums) as loop:
            cells = shared.at(loop.index + self.results_at)
            loop.carried = [
                cells.at(i * width).load(width).times(0.0).plus(s) for i, s in enumerate(loop.carried)
            ]
        return functools.reduce(Reg.plus, loop.carried).sum_of_lanes() + alarm


def compact(table: Sequence[int]) -> Sequence[int]:
    """A range if it can be one, so that no later use has to go through it."""
    step = spacing(table)
    return range(table[0], table[-1] + step, step) if step else table
