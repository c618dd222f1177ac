"""scan as a loop in machine code. Each is a function of its own, that reads and writes numbers' homes."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np

from ..autodiff.errors import TraceError
from .emit import Emitter
from .ir import Function, Reg
from .part import PartWriter
from .program import LoopPlan
from .schedule import schedule

MAX_CELLS = 250_000_000  # that loops keep for their ys, and for the way back

_LONGEST_INLINE = 1500  # operands. A longer step is cut into parts, and keeps its state in memory
_BUDGET = 3000
_OUTERMOST = 0


def needed_for(emitter: Emitter, roots: Iterable[int]) -> list[int]:
    """The instructions that the roots need, outside loops. Those inside are written now."""
    instructions, plans = emitter.instructions, emitter.program.loops
    if not plans:
        needed = _needed(emitter, roots, {})
        emitter.house_tables(needed)
        return needed

    scopes: list[int] = []  # the innermost loop whose steps each instruction depends on
    for op, operands, position in instructions:
        own = position if op == "formal" else plans[position].scope if op == "loop" else _OUTERMOST
        scopes.append(own or (max([scopes[x] for x in operands]) if operands else own))
    checks = defaultdict(list)
    for root in roots:
        checks[scopes[root]].append(root)
    needed = _needed(emitter, checks[_OUTERMOST], checks)
    emitter.house_tables(needed)

    bodies, live = defaultdict(list), set(needed)
    for index in needed:
        bodies[scopes[index]].append(index)
    ports = defaultdict(list)
    for index in needed:
        if instructions[index].op in ("final", "series", "item"):
            ports[instructions[index].operands[0]].append(index)
    for index in needed:  # inner loops come first
        if instructions[index].op == "loop":
            serial = instructions[index].position
            loop = _LoopWriter(emitter, plans[serial], index, bodies[serial], live)
            operands = tuple(sorted({x for x in loop.operands() if scopes[x] < serial}))
            instructions[index] = instructions[index]._replace(operands=operands)
            emitter.loop_code[index] = loop.write(ports)
    return bodies[_OUTERMOST]


def _needed(emitter: Emitter, roots: Iterable[int], checks: dict[int, list[int]]) -> list[int]:
    """A loop keeps only the parts of its state that something reads."""
    instructions, plans = emitter.instructions, emitter.program.loops
    needed, waiting = set(), list(roots)
    while waiting:
        if (index := waiting.pop()) in needed:
            continue
        needed.add(index)
        op, operands, position = instructions[index]
        waiting += operands
        if op in ("final", "series"):
            waiting.append(position)
        elif op == "formal":
            waiting += plans[position].sources[index]
        elif op == "loop":
            waiting += [
                check for check in checks.get(position, ()) if instructions[check].operands[0] < index
            ]
    return sorted(needed)


class _LoopWriter:
    def __init__(
        self, emitter: Emitter, plan: LoopPlan, index: int, body: list[int], live: Container[int]
    ) -> None:
        self.emitter, self.plan, self.index, self.body = emitter, plan, index, body
        self.states = {x: plan.sources[x] for x in plan.states if x in live}  # the first and the next of each
        self.xs = {x: sources for x, sources in plan.sources.items() if x in live and x not in self.states}
        self.ys = [x for x in plan.ys if x in live]
        varies = index in emitter.varying
        self.lanes, self.place = (emitter.lanes, "frame") if varies else (1, "shared")
        self.names = ["shared", "frame", "data"] if varies else ["shared"]

    def operands(self) -> list[int]:
        used = [x for index in self.body for x in self.emitter.instructions[index].operands]
        return [*used, *self.ys, *[x for some in (*self.states.values(), *self.xs.values()) for x in some]]

    def write(self, ports: dict[int, list[int]]) -> Function:
        emitter, instructions, lanes = self.emitter, self.emitter.instructions, self.lanes
        state_at = self._reserve(len(self.states))
        homes = {formal: (self.place, state_at + k * lanes) for k, formal in enumerate(self.states)}
        stored = []
        for port in ports[self.index]:
            if instructions[port].op == "final":
                emitter.homes[port] = homes[instructions[port].position]
                continue
            emitter.homes[port] = self.place, (start := self._reserve(self.plan.length))
            stored.append((instructions[port].position, start))
            for item in ports[port]:
                emitter.homes[item] = self.place, start + instructions[item].position * lanes

        size = sum(len(instructions[index].operands) for index in self.body)
        emitter.loop_work += size * self.plan.length // 2
        is_inline = size <= _LONGEST_INLINE
        emitter.homes |= {} if is_inline else homes
        code, writer = self._function()
        if is_inline:
            self._write_inline(code, writer, stored, [offset for _, offset in homes.values()])
        else:
            self._write_in_parts(code, writer, stored, state_at)
        return code.finish()

    def _write_inline(
        self, code: Function, writer: PartWriter, stored: list[tuple[int, int]], finals: list[int]
    ) -> None:
        order, readers = self._schedule(self.body), self._readers(writer)
        first = [writer.number((first,)) for first, _ in self.states.values()]
        with code.loop(self.plan.length, carried=[*first, code.literal(0.0, lanes=self.lanes)]) as turn:
            t = self._step_number(turn.index)
            for formal, number in [*zip(self.states, turn.carried), *[(x, read(t)) for x, read in readers]]:
                writer.define((formal,), number)
            alarm = writer.write_turn(order, turn.carried[-1])
            self._store(writer, stored, t)
            turn.carried = [*[writer.number((following,)) for _, following in self.states.values()], alarm]
        for offset, number in zip(finals, turn.carried):
            writer.places[self.place].at(offset).store(number)
        self.emitter.require_finite(writer.places["shared"], turn.carried[-1:])

    def _write_in_parts(
        self, code: Function, writer: PartWriter, stored: list[tuple[int, int]], state_at: int
    ) -> None:
        """The next state is gathered apart, since the step may read the old one to its end."""
        emitter, next_at = self.emitter, self._reserve(len(self.states))
        op, cells = (
            "keep" if self.place == "frame" else "store",
            range(0, len(self.states) * self.lanes, self.lanes),
        )
        begin = [emitter.sink(op, x, state_at + cell) for cell, (x, _) in zip(cells, self.states.values())]
        end = [emitter.sink(op, x, next_at + cell) for cell, (_, x) in zip(cells, self.states.values())]
        for number, _ in stored:
            emitter.home(number)
        parts = [self._parts(begin), self._parts(self._schedule([*self.body, *end]))]
        readers, here = self._readers(writer), writer.places[self.place]
        for part in parts[0]:
            code.call(part, *code.parameters)
        with code.loop(self.plan.length) as turn:
            t = self._step_number(turn.index)
            for formal, read in readers:
                writer.define((formal,), read(t))
            for part in parts[1]:
                code.call(part, *code.parameters)
            self._store(writer, stored, t)
            here.at(state_at).copy(here.at(next_at), code.integer(len(self.states) * self.lanes))

    def _parts(self, order: list[int]) -> list[Function]:
        functions = []
        for part in reversed(self.emitter.parts([order], _BUDGET)[0]):
            code, writer = self._function(pooled=part.reusable)
            writer.write(part.turns)
            functions.append(code.finish())
        return functions[::-1]

    def _schedule(self, indices: list[int]) -> list[int]:
        order = schedule(self.emitter.instructions, indices)
        self.emitter.varying.update(order if self.place == "frame" else ())
        return order

    def _function(self, pooled: bool = False) -> tuple[Function, PartWriter]:
        code = self.emitter.module.function("ptr " * len(self.names), pooled=pooled)
        return code, PartWriter(self.emitter, dict(zip(self.names, code.parameters)), self.lanes)

    def _step_number(self, turn: Reg) -> Reg:
        return turn.like(self.plan.length - 1) - turn if self.plan.reverse else turn

    def _store(self, writer: PartWriter, stored: list[tuple[int, int]], t: Reg) -> None:
        for number, start in stored:
            writer.places[self.place].at(t * self.lanes + start).store(writer.number((number,)))

    def _readers(self, writer: PartWriter) -> list[tuple[int, Callable[[Reg], Reg]]]:
        return [(formal, self._reader(writer, sources)) for formal, sources in self.xs.items()]

    def _reader(self, writer: PartWriter, sources: Sequence[int]) -> Callable[[Reg], Reg]:
        """A function that loads a series' number for a step."""
        emitter, code, lanes = self.emitter, writer.code, self.lanes
        op, _, position = emitter.instructions[sources[0]]
        if op == "data" and isinstance(numbers := emitter.program.data[position], np.ndarray):
            memory = code.integer(numbers.ctypes.data).cast("inttoptr", "ptr")
            return lambda t: memory.at(t).load().splat(lanes)
        if op == "data":
            kind, positions = emitter.program.data[position]
            place, start = emitter.home_of_source(kind, positions.start)
            stride = emitter.home_of_source(kind, positions.start + positions.step)[1] - start
        else:
            place, start = emitter.home(sources[0]) if op == "series" else self._lined_up(writer, sources)
            stride = 1 if place == "shared" else lanes
        return lambda t: writer.load(place, t * stride + start)

    def _lined_up(self, writer: PartWriter, numbers: Sequence[int]) -> tuple[str, int]:
        """Copy numbers from wherever they live to one stretch of memory."""
        code, start = writer.code, self._reserve(len(numbers))
        by_place = defaultdict(list)
        for t, index in enumerate(numbers):
            place, offset = self.emitter.home(index)
            by_place[place].append((offset, start + t * self.lanes))
        for place, moves in by_place.items():
            sources, targets = zip(*moves)
            with code.loop(len(moves)) as move:
                number = writer.load(place, code.lookup(sources, move.index))
                writer.places[self.place].at(code.lookup(targets, move.index)).store(number)
        return self.place, start

    def _reserve(self, count: int) -> int:
        sizes, start = self.emitter.sizes, self.emitter.sizes[self.place]
        sizes[self.place] += count * self.lanes
        if sum(sizes.values()) > MAX_CELLS:
            raise TraceError(f"too large to compile: scan would have to keep over {MAX_CELLS:,} numbers")
        return start
