"""Instructions as straight-line IR, in scalars or in SIMD lanes."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TypeAlias

from . import vector_math
from .ir import Function, Loop, Module, Reg
from .native import WIDEST_VECTOR, Workspaces, padded, register_width
from .program import DOTS, Instruction, Program
from .schedule import Part, parts_of

Step: TypeAlias = tuple[int, ...]  # one number of a part's code, as the instruction that it is in each turn

_ON_NUMBERS: dict[str, Callable[..., Reg]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "lt": operator.lt,
    "le": operator.le,
    "eq": Reg.equals,
    "ne": Reg.differs,
    "abs": lambda x: x.intrinsic("fabs"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
}
_ON_TRUTHS = {"and": operator.and_, "or": operator.or_}
_SINKS = {"store": ("shared", Reg.store), "accumulate": ("shared", Reg.add), "keep": ("frame", Reg.store)}


class Emitter:
    """Writes a program's IR, and decides where its numbers live in memory.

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
            place, cells = ("frame", self.lanes) if index in self.varying else ("shared", 1)
            self.homes[index] = place, self.sizes[place]
            if op == "constant":
                self._constants[self.sizes[place]] = self.program.constants[position]
            self.sizes[place] += cells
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

    def scalar_code(self, order: Sequence[int]) -> list[Function]:
        """Functions of the workspace that, called in turn, run instructions that do not vary by row."""
        functions = []
        for part in reversed(self.parts(order)):
            code = self.module.function("ptr")
            self.write_part(part, {"shared": code.parameters[0]}, 1)
            functions.append(code.finish())
        return functions[::-1]

    def write_part(self, part: Part, places: Mapping[str, Reg], lanes: int) -> None:
        code = places["shared"].code
        with code.loop(len(part)) if len(part) > 1 else nullcontext(Loop(code.integer(0), [])) as turn:
            self.write_turn(part, turn.index, places, lanes)

    def write_turn(
        self,
        part: Part,
        turn: Reg,
        places: Mapping[str, Reg],
        lanes: int,
        loaded: Iterable[tuple[Step, Reg]] = (),
    ) -> Callable[[Step], Reg]:
        """Write one turn's instructions. Returns a function that gives the register of any of its numbers."""
        code, registers = turn.code, dict(loaded)
        steps: list[Step] = list(zip(*part))
        operands_of = {step: list(zip(*[self.instructions[i].operands for i in step])) for step in steps}
        for operands in operands_of.values():  # an earlier turn must store what a later one will load
            for operand in operands:
                if len(part) > 1 and operand not in operands_of:
                    self.homes_of(operand)

        def cell(place: str, offsets: Sequence[int]) -> Reg:
            return places[place].at(code.lookup(offsets, turn))

        def number(step: Step) -> Reg:
            if step in registers:
                found = registers[step]
                return found.select(1.0, 0.0) if found.scalar == "i1" else found
            constant = self._constant_in(step)
            if constant is not None:
                return code.literal(constant, lanes=lanes)
            place, offsets = self.homes_of(step)
            return (
                cell(place, offsets).load().splat(lanes)
                if place == "shared"
                else cell(place, offsets).load(lanes)
            )

        def truth(step: Step) -> Reg:
            is_test = step in registers and registers[step].scalar == "i1"
            return registers[step] if is_test else number(step).differs(0.0)

        for step, operands in operands_of.items():
            op = self.instructions[step[0]].op
            if op in _ON_NUMBERS:
                registers[step] = _ON_NUMBERS[op](*map(number, operands))
            elif op in DOTS:
                pairs = zip(operands, operands[len(operands) // 2 :])
                registers[step] = functools.reduce(
                    Reg.plus, (self.product(op, number(a), number(b)) for a, b in pairs)
                )
            elif op in _ON_TRUTHS:
                registers[step] = _ON_TRUTHS[op](*map(truth, operands))
            elif op == "where":
                registers[step] = truth(operands[0]).select(number(operands[1]), number(operands[2]))
            elif op in _SINKS:
                place, write = _SINKS[op]
                write(cell(place, [self.instructions[i].position for i in step]), number(*operands))
            else:
                registers[step] = vector_math.call(op, *map(number, operands))
            if not self.homes.keys().isdisjoint(step):
                cell(*self.homes_of(step)).store(number(step))
        return number

    def _constant_in(self, step: Step) -> float | None:
        """A constant that LLVM can fold away. Others cost less as cells of the workspace."""
        op, _, position = self.instructions[step[0]]
        if op == "constant" and len(set(step)) == 1 and self.program.constants[position] in (0, 1, -1, 2):
            return self.program.constants[position]
        return None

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
