"""A part of a program as IR, in scalars or in SIMD lanes."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from . import vector_math
from .emit import Emitter
from .ir import Function, Reg, add_up
from .program import DOTS
from .retry import Care

Step: TypeAlias = tuple[int, ...]  # one number of a loop's body, as the instruction that it is in each turn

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
_IN_MEMORY = {"table", "final", "series", "item"}  # they only name numbers that are already there
_SCALAR_BUDGET = 40_000  # operations outside loops. They run fastest that way, but compile slowly
_FOLDED = 0.0, 1.0, -1.0, 2.0  # LLVM simplifies these away; other constants cost less in the workspace


def scalar_code(emitter: Emitter, order: Sequence[int]) -> list[Function]:
    """Functions of the workspace that, called in turn, run instructions that do not vary by row."""
    return code_in_parts(emitter, order, _SCALAR_BUDGET, ["shared"], 1)


def code_in_parts(
    emitter: Emitter, order: Sequence[int], budget: int, places: Sequence[str], lanes: int
) -> list[Function]:
    """Functions that take a pointer to each of the places and, called in turn, run the instructions."""
    functions = []
    for part in reversed(emitter.parts([order], budget)[0]):
        code = emitter.module.function("ptr " * len(places), pooled=part.reusable)
        PartWriter(emitter, dict(zip(places, code.parameters)), lanes).write(part.turns)
        functions.append(code.finish())
    return functions[::-1]


class PartWriter:
    def __init__(self, emitter: Emitter, places: Mapping[str, Reg], lanes: int) -> None:
        self.emitter, self.places, self.lanes = emitter, places, lanes
        self.code = places["shared"].code
        self.turn = self.code.integer(0)
        self.registers: dict[Step, Reg] = {}
        self._in_place: vector_math.InPlace | None = None
        self._suspects: list[Reg] = []  # numbers that raise the alarm unless they are finite

    def write(self, part: Sequence[Sequence[int]]) -> None:
        """The instructions of each turn of a loop, or of straight code as one turn."""
        instructions = self.emitter.instructions
        body = {step: list(zip(*[instructions[i].operands for i in step])) for step in zip(*part)}
        if len(part) == 1:
            self._write_body(body)
            self.emitter.require_finite(self.places["shared"], self._suspects)
            return

        # What one turn computes for the next stays in a register, if the first turn's number exists before
        # the loop. Anything else comes from memory, so it needs a home before its step is written.
        one_turn_ago = {step[:-1]: step for step in body}
        outside = dict.fromkeys(x for operands in body.values() for x in operands if x not in body)
        carried = [x for x in outside if x[1:] in one_turn_ago and x[0] not in part[0]]
        for operand in outside:
            if operand not in carried:
                self.emitter.homes_of(operand)
        alarm = self.code.literal(0.0, lanes=self.lanes)
        turns = self.code.lookup([len(part)], self.turn)
        with self.code.loop(turns, carried=[*[self.number(x[:1]) for x in carried], alarm]) as loop:
            self.turn = loop.index
            self.registers.update(zip(carried, loop.carried))
            self._write_body(body)
            alarm = add_up([*self._suspects, loop.carried[-1]])
            loop.carried = [*[self.number(one_turn_ago[x[1:]]) for x in carried], alarm]
        self.emitter.require_finite(self.places["shared"], loop.carried[-1:] if self._suspects else [])

    def write_turn(self, order: Sequence[int], alarm: Reg) -> Reg:
        """Straight code inside somebody else's loop, which carries the alarm."""
        instructions, self._in_place = self.emitter.instructions, vector_math.InPlace()
        self._write_body({(i,): [(x,) for x in instructions[i].operands] for i in order})
        return add_up([*self._suspects, alarm])

    def _write_body(self, body: Mapping[Step, list[Step]]) -> None:
        instructions = self.emitter.instructions
        for step, operands in body.items():
            op = instructions[step[0]].op
            if op in _SINKS:
                place, write = _SINKS[op]
                number = self.number(*operands)
                if self.emitter.care is Care.MASKING and self._is_chain(*operands):
                    number += 0.0  # users need not see the −0
                write(self._cell(place, [instructions[i].position for i in step]), number)
            elif op in ("finite", "defined"):
                number = self.number(*operands)
                self._suspects.append(
                    (number if op == "finite" else number.at_most(1.0).at_least(-1.0)) * 0.0
                )
            elif op == "loop":
                code = self.emitter.loop_code[step[0]]
                self.code.call(code, *list(self.places.values())[: len(code.parameters)])
            elif op not in _IN_MEMORY:
                self.define(step, self._take(step) if op == "take" else self._compute(op, operands))

    def define(self, step: Step, number: Reg) -> None:
        self.registers[step] = number
        if not self.emitter.homes.keys().isdisjoint(step):
            self._cell(*self.emitter.homes_of(step)).store(self.number(step))

    def _compute(self, op: str, operands: list[Step]) -> Reg:
        if op in _ON_NUMBERS:
            return _ON_NUMBERS[op](*map(self.number, operands))
        if op in DOTS:
            pairs = zip(operands, operands[len(operands) // 2 :])
            if op == "chain" and self.emitter.care is Care.MASKING:
                return functools.reduce(Reg.plus, map(self._masked_product, pairs))
            terms = [self.emitter.product(op, *map(self.number, pair)) for pair in pairs]
            if op == "chain":
                return functools.reduce(Reg.plus, terms)
            total = functools.reduce(Reg.plus, terms, terms[0].like(0.0))
            self._suspects += self.emitter.may_differ(op, [total])
            return total
        if op in _ON_TRUTHS:
            result: Reg = _ON_TRUTHS[op](*map(self._truth, operands))
            return result
        if op == "where":
            return self._truth(operands[0]).select(*map(self.number, operands[1:]))
        if self._in_place:
            return self._in_place(op, operands[0], *map(self.number, operands))
        return vector_math.call(op, *map(self.number, operands))

    def _masked_product(self, factors: Sequence[Step]) -> Reg:
        """A 0 that stays 0 nearby wins, and is handed on as −0. Any other 0 is +0, and does not win."""
        a, b = map(self.number, factors)
        product = a * b + 0.0
        for step, number in zip(factors, (a, b)):
            if self.emitter.flat.issuperset(step):
                product = number.equals(0.0).select(-0.0, product)
            elif all(index in self.emitter.data_factors for index in step):
                data = tuple([self.emitter.data_factors[index] for index in step])
                if len(set(map(self.emitter.place, data))) == 1:
                    product = (number.equals(0.0) & self.number(data).equals(0.0)).select(-0.0, product)
            elif self._is_chain(step):
                product = number.cast("bitcast", "i64").equals(-(2**63)).select(-0.0, product)
        return product

    def _is_chain(self, step: Step) -> bool:
        return all(self.emitter.instructions[index].op == "chain" for index in step)

    def _take(self, step: Step) -> Reg:
        """Lane by lane. Outside scans, matrix.py's Gather does this for whole rows of the table."""
        takes = [self.emitter.instructions[i] for i in step]
        cells, width = self.emitter.tables[takes[0].operands[0]]
        rows = self.number(tuple([take.operands[1] for take in takes])).cast("fptosi", "i64")
        column = self.code.lookup([take.position for take in takes], self.turn)
        offsets = [
            self.code.lookup(cells, row * width + column, pooled=False)
            for row in (map(rows.lane, range(self.lanes)) if self.lanes > 1 else [rows])
        ]
        return self.code.vector([self.places["shared"].at(offset).load() for offset in offsets])

    def number(self, step: Step) -> Reg:
        if (found := self.registers.get(step)) is not None:
            return found.select(1.0, 0.0) if found.scalar == "i1" else found
        op, _, position = self.emitter.instructions[step[0]]
        constants = self.emitter.program.constants
        if op == "constant" and constants[position] in _FOLDED and len(set(step)) == 1:
            return self.code.literal(constants[position], lanes=self.lanes)
        place, offsets = self.emitter.homes_of(step)
        return self.load(place, self.code.lookup(offsets, self.turn, listed=True))

    def load(self, place: str, offset: Reg) -> Reg:
        cell = self.places[place].at(offset)
        return cell.load().splat(self.lanes) if place == "shared" else cell.load(self.lanes)

    def _truth(self, step: Step) -> Reg:
        found = self.registers.get(step)
        return found if found is not None and found.scalar == "i1" else self.number(step).differs(0.0)

    def _cell(self, place: str, offsets: Sequence[int]) -> Reg:
        # Listed, even offsets do not show in the code, so more loops come out the same.
        return self.places[place].at(self.code.lookup(offsets, self.turn, listed=True))
