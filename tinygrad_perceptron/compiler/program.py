"""A traced function as a flat list of instructions, each stored once."""

from collections.abc import Hashable
from typing import NamedTuple

TESTS = {"lt", "le", "eq", "ne", "and", "or"}  # their results are 0 or 1
SOURCES = {"argument", "column", "constant"}  # they have no operands
DOTS = {"dot", "chain"}


class Instruction(NamedTuple):
    op: str
    operands: tuple[int, ...] = ()  # earlier instructions
    position: int = 0  # which argument, column or constant a source is, or where a sink writes

    def halves(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The two lists that a dot product multiplies."""
        half = len(self.operands) // 2
        return self.operands[:half], self.operands[half:]


class Program:
    """Arguments are the same for every row of data; columns differ from row to row."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.constants: list[float] = []
        self.n_arguments = self.n_columns = 0
        # For each derivative taken: its function's value, which must be finite, and itself, not to be NaN.
        self.checked_values: set[int] = set()
        self.checked_slopes: set[int] = set()
        self._known: dict[Instruction | str, int] = {}

    def argument(self) -> int:
        self.n_arguments += 1
        return self._append(Instruction("argument", (), self.n_arguments - 1))

    def column(self) -> int:
        self.n_columns += 1
        return self._append(Instruction("column", (), self.n_columns - 1))

    def constant(self, number: float) -> int:
        key = number.hex()  # unlike ==, this tells 0.0 from -0.0 and matches NaN
        if key not in self._known:
            self._known[key] = self._append(Instruction("constant", (), len(self.constants)))
            self.constants.append(number)
        return self._known[key]

    def constant_at(self, index: int) -> float | None:
        op, _, position = self.instructions[index]
        return self.constants[position] if op == "constant" else None

    def apply(self, op: str, operands: tuple[int, ...]) -> int:
        """The index of op(*operands). Slopes repeat much of the forward pass, and here they find it."""
        first = self.instructions[operands[0]]
        if op == "abs" and first.op == "neg":
            operands = first.operands
        elif op == "ne" and first.op in TESTS and self.constant_at(operands[1]) == 0:
            return operands[0]
        instruction = Instruction(op, operands)
        if instruction not in self._known:
            self._known[instruction] = self._append(instruction)
        return self._known[instruction]

    def fingerprint(self) -> Hashable:
        return tuple(self.instructions), tuple(map(float.hex, self.constants))

    def _append(self, instruction: Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1
