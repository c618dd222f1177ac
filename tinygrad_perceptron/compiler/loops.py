"""scan as a loop in machine code. Each is a function of its own, that reads and writes numbers' homes."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np

from ..autodiff.errors import TraceError
from .emit import Emitter
from .ir import Function, Reg
from .native import register_width
from .part import PartWriter, code_in_parts
from .phases import phases_of
from .schedule import schedule

MAX_CELLS = 250_000_000  # that loops keep for their ys, and for the way back

_LONGEST_INLINE = 1500  # operands. A longer step is cut into parts, and keeps its state in memory
_BUDGET = 3000
_BLOCK = 64  # steps that go through the phases together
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

    bodies, live = defaultdict(list), set(needed)
    for index in needed:
        bodies[scopes[index]].append(index)
    ports = defaultdict(list)
    for index in needed:
        if instructions[index].op in ("final", "series", "item"):
            ports[instructions[index].operands[0]].append(index)
    # A loop's results get their homes before any table or other loop can ask for them.
    loops = [
        _LoopWriter(emitter, index, bodies[instructions[index].position], live, ports)
        for index in needed
        if instructions[index].op == "loop"
    ]
    emitter.house_tables(needed)
    for loop in loops:  # inner ones come first
        instruction = instructions[loop.index]
        outside = sorted({x for x in loop.operands() if scopes[x] < instruction.position})
        instructions[loop.index] = instruction._replace(operands=tuple(outside))
        emitter.loop_code[loop.index] = loop.write()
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
        self, emitter: Emitter, index: int, body: list[int], live: Container[int], ports: dict[int, list[int]]
    ) -> None:
        plan = emitter.program.loops[emitter.instructions[index].position]
        self.emitter, self.plan, self.index, self.body = emitter, plan, index, body
        self.states = {x: plan.sources[x] for x in plan.states if x in live}  # the first and the next of each
        self.xs = {x: sources for x, sources in plan.sources.items() if x in live and x not in self.states}
        varies = index in emitter.varying
        self.lanes, self.place = (emitter.lanes, "frame") if varies else (1, "shared")
        self.names = ["shared", "frame", "data"] if varies else ["shared"]

        size = sum(len(emitter.instructions[index].operands) for index in body)
        emitter.loop_work += size * plan.length // 2
        self.is_inline = size <= _LONGEST_INLINE
        self.state_at = self._reserve(len(self.states))
        self.stored: list[tuple[int, int]] = []  # each y that is needed, and where its series starts
        self._house(ports)

    def _house(self, ports: dict[int, list[int]]) -> None:
        homes, instructions, lanes = self.emitter.homes, self.emitter.instructions, self.lanes
        of_states = {formal: (self.place, self.state_at + k * lanes) for k, formal in enumerate(self.states)}
        homes.update({} if self.is_inline else of_states)
        for port in ports[self.index]:
            if instructions[port].op == "final":
                homes[port] = of_states[instructions[port].position]
                continue
            homes[port] = self.place, (start := self._reserve(self.plan.length))
            self.stored.append((instructions[port].position, start))
            for item in ports[port]:
                homes[item] = self.place, start + instructions[item].position * lanes

    def operands(self) -> list[int]:
        used = [x for index in self.body for x in self.emitter.instructions[index].operands]
        given = [x for some in (*self.states.values(), *self.xs.values()) for x in some]
        return [*used, *given, *[y for y, _ in self.stored]]

    def write(self) -> Function:
        code = self.emitter.module.function("ptr " * len(self.names))
        writer = PartWriter(self.emitter, dict(zip(self.names, code.parameters)), self.lanes)
        (self._write_inline if self.is_inline else self._write_in_parts)(code, writer)
        return code.finish()

    def _write_inline(self, code: Function, writer: PartWriter) -> None:
        """The state stays in registers. Numbers pass from one phase to a later one through short buffers."""
        instructions, length, stored = self.emitter.instructions, self.plan.length, self.stored
        order, readers = self._schedule(self.body), self._readers(writer)
        nexts = {formal: following for formal, (_, following) in self.states.items()}
        phases = dict.fromkeys([*nexts, *self.xs, *order], 1)
        if self.place == "shared" and length >= _BLOCK:
            phases = phases_of(instructions, order, nexts, self.xs)
        last = max(phases.values(), default=1) | 1
        uses = [(x, phases[index]) for index in order for x in instructions[index].operands]
        uses += [(nexts[x], phases[x]) for x in nexts] + [(x, phases.get(x, 1) | 1) for x, _ in stored]
        passed = sorted({(x, phase) for x, phase in uses if phases.get(x, phase) < phase})
        buffers = {x: writer.places["shared"].at(self.emitter.reserve(_BLOCK)) for x in dict(passed)}

        def write_phase(phase: int, start: Reg, count: Reg, carried: list[Reg]) -> list[Reg]:
            """`carried` is the state, and then the alarm."""
            lanes = self.lanes if phase % 2 else register_width()
            turn_writer = PartWriter(self.emitter, writer.places, lanes)
            mine = {k: formal for k, formal in enumerate(nexts) if phases[formal] == phase}
            with code.loop(
                count, 1 if phase % 2 else lanes, [*[carried[k] for k in mine], carried[-1]]
            ) as turn:
                t = self._step_number(start + turn.index)
                given = [
                    *zip(mine.values(), turn.carried),
                    *[(x, read(t)) for x, read in readers if phase == 1],
                ]
                given += [(x, buffers[x].at(turn.index).load(lanes)) for x, user in passed if user == phase]
                for index, number in given:
                    turn_writer.define((index,), number)
                alarm = turn_writer.write_turn([i for i in order if phases[i] == phase], turn.carried[-1])
                for index in [x for x in buffers if phases[x] == phase]:
                    buffers[index].at(turn.index).store(turn_writer.number((index,)))
                self._store(turn_writer, [y for y in stored if phases.get(y[0], 1) | 1 == phase], t)
                turn.carried = [*[turn_writer.number((nexts[x],)) for x in mine.values()], alarm]
            changed = dict(zip([*mine, len(nexts)], turn.carried))
            return [changed.get(k, number) for k, number in enumerate(carried)]

        first = [*[writer.number((x,)) for x, _ in self.states.values()], code.literal(0.0, lanes=self.lanes)]
        with code.loop(length, size := _BLOCK if last > 1 else length, first) as block:
            count = (block.index.like(length) - block.index).at_most(size)
            for phase in range(1, last + 1):
                block.carried = write_phase(phase, block.index, count, block.carried)
        for k, number in enumerate(block.carried[:-1]):
            writer.places[self.place].at(self.state_at + k * self.lanes).store(number)
        self.emitter.require_finite(writer.places["shared"], block.carried[-1:])

    def _write_in_parts(self, code: Function, writer: PartWriter) -> None:
        """The next state is gathered apart, since the step may read the old one to its end."""
        emitter, stored = self.emitter, self.stored
        state_at, next_at = self.state_at, self._reserve(len(self.states))
        op = "keep" if self.place == "frame" else "store"
        cells = range(0, len(self.states) * self.lanes, self.lanes)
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
        return code_in_parts(self.emitter, order, _BUDGET, self.names, self.lanes)

    def _schedule(self, indices: list[int]) -> list[int]:
        order = schedule(self.emitter.instructions, indices)
        self.emitter.varying.update(order if self.place == "frame" else ())
        return order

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
