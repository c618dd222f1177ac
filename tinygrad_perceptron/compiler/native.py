"""Compiling IR for this machine, and the memory that the code works in."""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from .table import Floats

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_C_TYPES = {"ptr": ctypes.c_void_p, "i64": ctypes.c_int64, "double": ctypes.c_double, "void": None}
CACHE_LINE, WIDEST_VECTOR = 8, 16  # in cells of 8 bytes


@functools.cache
def host() -> tuple[str, Mapping[str, bool]]:
    """The processor's name and features."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features()


def register_width() -> int:
    """Doubles to a SIMD register. This only tunes: LLVM makes any width work on any processor."""
    features = host()[1]
    return 8 if features.get("avx512f") else 4 if features.get("avx") else 2


def simd_lanes() -> int:
    return 2 * register_width()  # two registers, so that one is busy while the other waits


class MachineCode:
    """A compiled module. Its memory is freed when it and all its functions are dropped."""

    def __init__(self, ir: str) -> None:
        cpu, features = host()
        flags = ",".join(("+" if present else "-") + name for name, present in features.items())
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(cpu, flags, opt=1)
        self._context = llvm.create_context()  # the global one never frees its constants
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(ir, self._context), machine)
        self._engine.finalize_object()

    def function(self, name: str, parameters: str, returns: str = "void") -> Callable[..., Any]:
        """The function as a Python callable. It releases the GIL while it runs."""
        prototype = ctypes.CFUNCTYPE(_C_TYPES[returns], *[_C_TYPES[kind] for kind in parameters.split()])  # type: ignore[arg-type]
        function = prototype(self._engine.get_function_address(name))
        function.keep_alive = self  # type: ignore[attr-defined]
        return function

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before the context that it lives in


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def padded(cells: int, multiple: int = CACHE_LINE) -> int:
    return -(-cells // multiple) * multiple


def aligned_zeros(cells: int) -> Floats:
    """Memory that starts on a cache line, so that no vector straddles two."""
    memory = np.zeros(cells + CACHE_LINE)
    start = -memory.ctypes.data // 8 % CACHE_LINE
    return memory[start : start + cells]


class Workspace(NamedTuple):
    """All the memory of one running call. Its arguments come first."""

    address: int
    cells: Floats
    arguments: Floats
    leaves: Floats
    results: Floats


class Workspaces(list[Workspace]):
    """The idle workspaces of some code. A call takes one and appends it after, so threads can share code."""

    def __init__(self, size: int, constants: Mapping[int, float], *views: slice) -> None:
        self._size, self._constants, self._views = size, constants, views

    def take(self, pieces: Sequence[Any], leaves: Floats | None = None) -> Workspace:
        """A workspace with its arguments set from floats, lists and flat arrays."""
        try:
            workspace = self.pop()
        except IndexError:
            cells = aligned_zeros(self._size)
            cells[list(self._constants)] = list(self._constants.values())
            workspace = Workspace(cells.ctypes.data, cells, *[cells[view] for view in self._views])
        # Copying through NumPy converts any dtype or stride, and cannot pass the end.
        arguments, start = workspace.arguments, 0
        for piece in pieces:
            if type(piece) is float:
                arguments[start] = piece
                start += 1
            else:
                arguments[start : (start := start + len(piece))] = piece
        if leaves is not None:
            workspace.leaves[:] = leaves
        return workspace
