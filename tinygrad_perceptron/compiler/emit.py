"""The module that a program becomes, and where its numbers live in memory."""

import functools
from collections.abc import Sequence

from .ir import Module, Reg
from .native import WIDEST_VECTOR, Workspaces, padded, register_width
from .program import Instruction, Program
from .schedule import Part, parts_of


class Emitter:
    """What all the parts of one program's code share.

    A number's home is an offset in one of three places: "shared", the workspace, holds what is the same for
    all rows; "data" holds the rows' columns; "frame" holds what is computed from them. Code is written last
    part first, so a number gets a home when a later part asks for it, and others stay in registers.

    When `careful`, the chain rule's products let a zero win over inf and NaN, as the eager engine's do.
    Otherwise they give NaN, which the caller sees in the results; that is rare, and the code is faster.
    """

    def __init__(self, program: Program, n_results: int, lanes: int, careful: bool) -> None:
        self.program, self.lanes, self.careful = program, lanes, careful
        self.instructions = list(program.instructions)
        self.module = Module()
        self.sizes = {"shared": 0, "frame": 0}
        self.homes: dict[int, tuple[str, int]] = {}
        self.varying: set[int] = set()
        self._constants: dict[int, float] = {}
        self.reserve(program.n_arguments)
        self.results_at, self.n_results = self.reserve(n_results), n_results

    def reserve(self, cells: int) -> int:
        """Shared memory in whole vectors, so that a vector loop may run past the last cell."""
        start = padded(self.sizes["shared"])
        self.sizes["shared"] = start + padded(cells, WIDEST_VECTOR)
        return start

    def sink(self, op: str, index: int, position: int) -> int:
        """Add an instruction that writes a number out: "store", "accumulate" or "keep"."""
        self.instructions.append(Instruction(op, (index,), position))
        return len(self.instructions) - 1

    def home(self, index: int) -> tuple[str, int]:
        op, _, position = self.instructions[index]
        if op == "argument":
            return "shared", position
        if op == "column":
            return "data", position * self.lanes
        if index not in self.homes:
            place = self.place(index)
            self.homes[index] = place, self.sizes[place]
            if op == "constant":
                self._constants[self.sizes[place]] = self.program.constants[position]
            self.sizes[place] += self.lanes if place == "frame" else 1
        return self.homes[index]

    def homes_of(self, indices: Sequence[int]) -> tuple[str, list[int]]:
        """The place of numbers that share one, and their offsets."""
        return self.home(indices[0])[0], [self.home(index)[1] for index in indices]

    def place(self, index: int) -> str:
        if index not in self.varying:
            return "shared"
        return "data" if self.instructions[index].op == "column" else "frame"

    def workspaces(self) -> Workspaces:
        results = slice(self.results_at, self.results_at + self.n_results)
        return Workspaces(self.sizes["shared"], self._constants, self.program.n_arguments, results)

    def parts(self, order: Sequence[int]) -> list[Part]:
        """Turns of a loop must agree in their ops, and in where each operand lives."""
        instructions = [self.instructions[index] for index in order]
        return parts_of(order, [(op, *map(self.place, operands)) for op, operands, _ in instructions])

    def product(self, op: str, a: Reg, b: Reg) -> Reg:
        if op == "chain" and self.careful:
            return (a.differs(0.0) & b.differs(0.0)).select(a * b, 0.0)
        return a.times(b)

    def alarm(self, shared: Reg) -> Reg:
        """0 if all the results are finite, and NaN otherwise."""
        code, width = shared.code, register_width()
        sums = [code.literal(0.0, lanes=width)] * (WIDEST_VECTOR // width)
        with code.loop(self.n_results, WIDEST_VECTOR, sums) as loop:
            cells = shared.at(loop.index + self.results_at)
            loop.carried = [
                cells.at(i * width).load(width).times(0.0).plus(s) for i, s in enumerate(loop.carried)
            ]
        return functools.reduce(Reg.plus, loop.carried).sum_of_lanes()
