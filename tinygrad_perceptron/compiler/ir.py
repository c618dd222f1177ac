"""A small writer of LLVM IR text. llvmlite's own builder takes longer than compiling the result."""

from __future__ import annotations

import array
import itertools
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass


def typed(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _instruction(for_floats: str, for_ints: str, gives: str = "") -> Callable[[Reg, Reg | float], Reg]:
    def method(self: Reg, other: Reg | float) -> Reg:
        op = for_floats if self.scalar == "double" else for_ints
        return self.code.emit(gives or self.scalar, self.lanes, f"{op} {self}, {self.like(other).name}")

    return method


class Reg:
    """A register or a literal. Python's operators write instructions."""

    __slots__ = ("code", "lanes", "name", "scalar")

    def __init__(self, code: Function, scalar: str, lanes: int, name: str) -> None:
        self.code, self.scalar, self.lanes, self.name = code, scalar, lanes, name

    @property
    def type(self) -> str:
        return typed(self.scalar, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Reg | float) -> Reg:
        return other if isinstance(other, Reg) else self.code.literal(other, self.scalar, self.lanes)

    __add__ = __radd__ = _instruction("fadd", "add")
    __mul__ = __rmul__ = _instruction("fmul", "mul")
    __sub__ = _instruction("fsub", "sub")
    __truediv__ = __floordiv__ = _instruction("fdiv", "udiv")
    __mod__ = _instruction("frem", "urem")
    __and__, __or__ = _instruction("", "and"), _instruction("", "or")
    __lshift__, __rshift__ = _instruction("", "shl"), _instruction("", "lshr")
    __lt__, __gt__ = _instruction("fcmp olt", "icmp slt", "i1"), _instruction("fcmp ogt", "icmp sgt", "i1")
    __le__ = _instruction("fcmp ole", "icmp sle", "i1")
    equals, differs = _instruction("fcmp oeq", "icmp eq", "i1"), _instruction("fcmp une", "icmp ne", "i1")
    # A product and a sum that are both written this way may be fused, and rounded once.
    times, plus = _instruction("fmul contract", ""), _instruction("fadd contract", "")

    def __neg__(self) -> Reg:
        return self.code.emit(self.scalar, self.lanes, f"fneg {self}")

    def select(self, a: Reg | float, b: Reg | float) -> Reg:
        model = (
            a if isinstance(a, Reg) else b if isinstance(b, Reg) else Reg(self.code, "double", self.lanes, "")
        )
        return self.code.emit(model.scalar, model.lanes, f"select {self}, {model.like(a)}, {model.like(b)}")

    def at_most(self, limit: Reg | float) -> Reg:
        """A NaN stays a NaN."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Reg | float) -> Reg:
        return (self < limit).select(limit, self)

    def cast(self, how: str, scalar: str) -> Reg:
        return self.code.emit(scalar, self.lanes, f"{how} {self} to {typed(scalar, self.lanes)}")

    def intrinsic(self, name: str) -> Reg:
        suffix = "f64" if self.lanes == 1 else f"v{self.lanes}f64"
        return self.code.call_external(f"llvm.{name}.{suffix}", self.lanes, self)

    def lane(self, index: int) -> Reg:
        return self.code.emit(self.scalar, 1, f"extractelement {self}, i32 {index}")

    def splat(self, lanes: int) -> Reg:
        if lanes == 1:
            return self
        first = f"insertelement {typed(self.scalar, lanes)} poison, {self}, i32 0"
        vector = self.code.emit(self.scalar, lanes, first)
        shuffle = f"shufflevector {vector}, {vector.type} poison, <{lanes} x i32> zeroinitializer"
        return self.code.emit(self.scalar, lanes, shuffle)

    def pick(self, lanes: range) -> Reg:
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.code.emit(self.scalar, len(lanes), f"shufflevector {self}, {self}, {mask}")

    def sum_of_lanes(self) -> Reg:
        total = self
        while (half := total.lanes // 2) > 1:
            total = total.pick(range(half)) + total.pick(range(half, 2 * half))
        return total if total.lanes == 1 else total.lane(0) + total.lane(1)

    # Pointers. Offsets count 8-byte cells.

    def at(self, offset: Reg | int) -> Reg:
        return self.code.emit("ptr", 1, f"getelementptr double, {self}, {self.code.integer(offset)}")

    def entry(self, index: Reg | int) -> Reg:
        """A number from a table of 32-bit offsets."""
        cell = self.code.emit("ptr", 1, f"getelementptr i32, {self}, {self.code.integer(index)}")
        return self.code.emit("i32", 1, f"load i32, {cell}").cast("sext", "i64")

    def load(self, lanes: int = 1, scalar: str = "double") -> Reg:
        return self.code.emit(scalar, lanes, f"load {typed(scalar, lanes)}, {self}, align 8")

    def store(self, value: Reg) -> None:
        self.code.lines.append(f"store {value}, {self}, align 8")

    def add(self, value: Reg) -> None:
        self.store(self.load(value.lanes).plus(value))

    def clear(self, cells: int) -> None:
        self.code.module.declarations["memset"] = "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
        self.code.lines.append(f"call void @llvm.memset.p0.i64({self}, i8 0, i64 {8 * cells}, i1 0)")

    def copy(self, source: Reg, cells: Reg) -> None:
        self.code.module.declarations["memcpy"] = "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"
        self.code.lines.append(f"call void @llvm.memcpy.p0.p0.i64({self}, {source}, {cells * 8}, i1 0)")

    def prefetch(self) -> None:
        self.code.module.declarations["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        self.code.lines.append(f"call void @llvm.prefetch.p0({self}, i32 0, i32 3, i32 1)")


@dataclass
class Loop:
    index: Reg
    carried: list[Reg]  # assign to this in the body; after the loop it holds the last values


class Function:
    """With a `pool`, its caller gives it its tables, so code that differs only in those is compiled once."""

    def __init__(
        self, module: Module, name: str, parameters: Sequence[str], returns: str, lanes: int
    ) -> None:
        self.module, self.name = module, name
        self.parameters = [Reg(self, scalar, lanes, f"%p{i}") for i, scalar in enumerate(parameters)]
        self.returns = typed(returns, lanes)
        self.lines: list[str] = []
        self._prologue = ["entry:"]
        self.pool: list[int] | None = None
        self._in_pool: dict[int, tuple[Sequence[int], Reg]] = {}  # a table's first entry, or else its start
        self._block, self._names = "entry", itertools.count()

    def emit(self, scalar: str, lanes: int, instruction: str) -> Reg:
        name = f"%r{next(self._names)}"
        self.lines.append(f"{name} = {instruction}")
        return Reg(self, scalar, lanes, name)

    def literal(self, number: float, scalar: str = "double", lanes: int = 1) -> Reg:
        text = "0x" + struct.pack(">d", number).hex() if scalar == "double" else str(number)
        if lanes > 1:  # llvmlite 0.44 has no `splat`
            text = f"<{', '.join([f'{scalar} {text}'] * lanes)}>"
        return Reg(self, scalar, lanes, text)

    def integer(self, number: Reg | int) -> Reg:
        return number if isinstance(number, Reg) else self.literal(number, "i64")

    def vector(self, scalars: Sequence[Reg]) -> Reg:
        if len(scalars) == 1:
            return scalars[0]
        vector = Reg(self, "double", len(scalars), "poison")
        for lane, scalar in enumerate(scalars):
            vector = self.emit("double", len(scalars), f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector

    def lookup(self, table: Sequence[int], index: Reg, pooled: bool = True, listed: bool = False) -> Reg:
        """table[index]. An evenly spaced table needs no memory, unless it is to be `listed` in the pool."""
        if self.pool is None or not pooled:
            if (step := spacing(table)) is None:
                return Reg(self, "ptr", 1, self.module.table(table)).entry(index)
            return index * step + table[0] if step else self.integer(table[0])
        step, pool = None if listed else spacing(table), Reg(self, "ptr", 1, "%pool")
        if id(table) not in self._in_pool:
            body, self.lines = self.lines, self._prologue
            first = self.integer(len(self.pool)) if step is None else pool.entry(len(self.pool))
            self._in_pool[id(table)], self.lines = (table, first), body
            self.pool += table if step is None else table[:1]
        first = self._in_pool[id(table)][1]
        return pool.entry(index + first) if step is None else index * step + first if step else first

    def call(self, function: Function | Reg, *arguments: Reg | int, returns: bool = False) -> Reg:
        given = [str(self.integer(a)) for a in arguments]
        if isinstance(function, Function) and function.pool is not None:
            given.append(f"ptr {self.module.table(function.pool)}")
        if returns:
            return self.emit("double", 1, f"call double {function.name}({', '.join(given)})")
        self.lines.append(f"call void {function.name}({', '.join(given)})")
        return self.literal(0.0)

    def call_for_result(self, name: str, lanes: int, *arguments: Reg) -> Reg:
        return self.emit(
            "double", lanes, f"call {typed('double', lanes)} @{name}({', '.join(map(str, arguments))})"
        )

    def call_external(self, name: str, lanes: int, *arguments: Reg) -> Reg:
        types = ", ".join(argument.type for argument in arguments)
        self.module.declarations[name] = f"declare {typed('double', lanes)} @{name}({types})"
        return self.call_for_result(name, lanes, *arguments)

    @contextmanager
    def loop(self, stop: Reg | int, step: Reg | int = 1, carried: Sequence[Reg] = ()) -> Iterator[Loop]:
        """for index in range(0, stop, step), with values carried from one turn to the next."""
        before, label = self._block, f"loop{next(self._names)}"
        self.lines += [f"br label %{label}", f"{label}:"]
        first, phi_line = [self.integer(0), *carried], len(self.lines)
        phis = [self.emit(value.scalar, value.lanes, f"phi {value.type}") for value in first]
        self.lines += [f"br {phis[0] < stop}, label %{label}.body, label %{label}.end", f"{label}.body:"]
        self._block = f"{label}.body"
        loop = Loop(phis[0], phis[1:])
        yield loop
        for line, (start, following) in enumerate(zip(first, [loop.index + step, *loop.carried]), phi_line):
            self.lines[line] += f" [{start.name}, %{before}], [{following.name}, %{self._block}]"
        self.lines += [f"br label %{label}", f"{label}.end:"]
        self._block, loop.carried = f"{label}.end", phis[1:]

    def finish(self, result: Reg | None = None) -> Function:
        parameters = ", ".join([*map(str, self.parameters), *["ptr %pool"] * (self.pool is not None)])
        lines = [f"({parameters}) nounwind {{", *self._prologue, *self.lines, f"ret {result or 'void'}", "}"]
        text = "\n".join(lines)
        if self.pool is not None:
            self.name = self.module.pooled.setdefault(text, self.name)
        self.module.definitions[self.name] = f"define {self.returns} {self.name}{text}"
        return self


def add_up(terms: Sequence[Reg]) -> Reg:
    """In pairs, so that the additions do not wait for each other."""
    half = len(terms) // 2
    return add_up(terms[:half]) + add_up(terms[half:]) if half else terms[0]


def spacing(table: Sequence[int]) -> int | None:
    """The step from each entry to the next, if there is just one."""
    step = table[1] - table[0] if len(table) > 1 else 0
    evenly = range(table[0], table[0] + step * len(table), step) if step else itertools.repeat(table[0])
    return step if type(table) is range or all(map(operator.eq, table, evenly)) else None


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.definitions: dict[str, str] = {}
        self.pooled: dict[str, str] = {}  # the name of each text
        self._tables: dict[bytes, str] = {}
        self._names = itertools.count()

    def function(
        self, parameters: str, name: str = "", returns: str = "void", lanes: int = 1, pooled: bool = False
    ) -> Function:
        """Start a function. `parameters` lists their types, such as "ptr i64"."""
        code = Function(self, f"@{name or f'part{next(self._names)}'}", parameters.split(), returns, lanes)
        code.pool = [] if pooled else None
        return code

    def table(self, entries: Sequence[int]) -> str:
        content = array.array("i", entries or [0]).tobytes()
        if content not in self._tables:
            name = self._tables[content] = f"@table{len(self._tables)}"
            text = "\\" + content.hex("\\")  # LLVM reads a string far faster than a list
            self.declarations[name] = f'{name} = private constant [{len(content)} x i8] c"{text}", align 4'
        return self._tables[content]

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions.values()])
