"""Instructions as straight-line IR, in scalars or in SIMD lanes."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from . import vector_math
from .ir import Function, Module, Reg
from .native import WIDEST_VECTOR, Workspaces, padded, register_width
from .program import DOTS, Instruction, Program

# LLVM's time grows faster than a function's length, so long code is cut into parts of this many operands.
_PART_SIZE = 800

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

    def workspaces(self) -> Workspaces:
        results = slice(self.results_at, self.results_at + self.n_results)
        return Workspaces(self.sizes["shared"], self._constants, self.program.n_arguments, results)

    def parts(self, order: Sequence[int]) -> Iterator[Sequence[int]]:
        """`order` in parts, last first."""
        stop, size = len(order), 0
        for start in reversed(range(len(order))):
            size += len(self.instructions[order[start]].operands)
            if size >= _PART_SIZE or start == 0:
                yield order[start:stop]
                stop, size = start, 0

    def scalar_code(self, order: Sequence[int]) -> list[Function]:
        """Functions of the workspace that, called in turn, run instructions that do not vary by row."""
        functions = []
        for part in self.parts(order):
            code = self.module.function("ptr")
            self.straight_line(part, {"shared": code.parameters[0]}, 1)
            functions.append(code.finish())
        return functions[::-1]

    def straight_line(
        self,
        part: Sequence[int],
        places: Mapping[str, Reg],
        lanes: int,
        loaded: Iterable[tuple[int, Reg]] = (),
    ) -> Callable[[int], Reg]:
        """Write the instructions. Returns a function that gives the register of any of them."""
        shared, registers = places["shared"], dict(loaded)

        def number(index: int) -> Reg:
            if index in registers:
                found = registers[index]
                return found.select(1.0, 0.0) if found.scalar == "i1" else found
            op, _, position = self.instructions[index]
            if op == "constant" and self.program.constants[position] in (0.0, 1.0, -1.0, 2.0):
                return shared.code.literal(self.program.constants[position], lanes=lanes)  # LLVM folds these
            place, offset = self.home(index)
            cell = places[place].at(offset)
            return cell.load().splat(lanes) if place == "shared" else cell.load(lanes)

        def truth(index: int) -> Reg:
            is_test = index in registers and registers[index].scalar == "i1"
            return registers[index] if is_test else number(index).differs(0.0)

        for index in part:
            op, operands, position = instruction = self.instructions[index]
            if op in _ON_NUMBERS:
                registers[index] = _ON_NUMBERS[op](*map(number, operands))
            elif op in DOTS:
                products = (self.product(op, number(a), number(b)) for a, b in zip(*instruction.halves()))
                registers[index] = functools.reduce(Reg.plus, products)
            elif op in _ON_TRUTHS:
                registers[index] = _ON_TRUTHS[op](*map(truth, operands))
            elif op == "where":
                registers[index] = truth(operands[0]).select(number(operands[1]), number(operands[2]))
            elif op == "store":
                shared.at(position).store(number(*operands))
            elif op == "accumulate":
                shared.at(position).add(number(*operands))
            elif op == "keep":
                places["frame"].at(position).store(number(*operands))
            else:
                registers[index] = vector_math.call(op, *map(number, operands))
            if index in self.homes:
                place, offset = self.homes[index]
                places[place].at(offset).store(number(index))
        return number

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
