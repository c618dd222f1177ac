"""Compiling IR for this machine, and the memory that the code works in.

llvmlite guards LLVM with a lock and finalizers that are written in Python, where a Ctrl-C would leave the
lock taken or be lost. So every use of it is `uninterrupted`.
"""

import ctypes
import functools
import re
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ..autodiff.collector import held_during_fork
from .table import Floats
from .threads import finish_jobs, uninterrupted

uninterrupted(llvm.initialize_native_target)
uninterrupted(llvm.initialize_native_asmprinter)

_C_TYPES = {"ptr": ctypes.c_void_p, "i64": ctypes.c_int64, "double": ctypes.c_double, "void": None}
CACHE_LINE, WIDEST_VECTOR = 8, 16  # in cells of 8 bytes

# Where Python's math finds its C functions. Left alone on Windows, LLVM takes those of the older msvcrt.
_C_LIBRARIES = [ctypes.CDLL(name) for name in (["ucrtbase", "ntdll"] if sys.platform == "win32" else [None])]
# LLVM adds calls of its own: for memory, for instructions that a processor lacks, and to grow Windows' stack.
_CALLED_BY_LLVM = {"memcpy", "memset", "bzero", "floor", "fmod", "__chkstk"}

# What each MachineCode owns, in the order of freeing, under a weak reference that dies with it.
_owned: dict[int, tuple[weakref.ref[Any], llvm.ExecutionEngine, llvm.ContextRef]] = {}


@functools.cache
def host() -> tuple[str, Mapping[str, bool]]:
    """The processor's name and features."""
    return uninterrupted(lambda: (llvm.get_host_cpu_name(), llvm.get_host_cpu_features()))


def register_width() -> int:
    """Doubles to a SIMD register. This only tunes: LLVM makes any width work on any processor."""
    features = host()[1]
    return 8 if features.get("avx512f") else 4 if features.get("avx") else 2


def simd_lanes() -> int:
    return 2 * register_width()  # two registers, so that one is busy while the other waits


class MachineCode:
    """A compiled module. Once it and all its functions are dropped, the next compile frees its memory."""

    def __init__(self, ir: str) -> None:
        # The collector clears weak references while a finalizer may still call the code, but ignores arrays.
        self._sign_of_life = np.empty(0)
        self._engine = uninterrupted(lambda: self._compile(ir))

    def _compile(self, ir: str) -> llvm.ExecutionEngine:
        _free_dropped_code()
        for name in c_functions(ir):
            _bind(name)
        cpu, features = host()
        flags = ",".join(("+" if present else "-") + name for name, present in features.items())
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(cpu, flags, opt=1)
        context = new_context()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(ir, context), machine)
        _owned[id(engine)] = weakref.ref(self._sign_of_life), engine, context
        engine.finalize_object()
        return engine

    def function(self, name: str, parameters: str, returns: str = "void") -> Callable[..., Any]:
        """The function as a Python callable. It releases the GIL while it runs."""
        prototype = ctypes.CFUNCTYPE(_C_TYPES[returns], *[_C_TYPES[kind] for kind in parameters.split()])  # type: ignore[arg-type]
        function = prototype(uninterrupted(lambda: self._engine.get_function_address(name)))
        function.keep_alive = self  # type: ignore[attr-defined]
        return function


def new_context() -> llvm.ContextRef:
    """One for each module, because the global one never frees its constants."""
    if llvm.llvm_version_info < (16,):  # llvmlite 0.44 reads `ptr` only on request, and numba must not get it
        return llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))
    return llvm.create_context()


def c_functions(ir: str) -> set[str]:
    """The names of all that the module's machine code may call outside itself."""
    return {*re.findall(r"declare \w+ @(\w+)\(", ir), *_CALLED_BY_LLVM}


@functools.cache
def _bind(name: str) -> None:
    if found := [library[name] for library in _C_LIBRARIES if hasattr(library, name)]:
        llvm.add_symbol(name, address_of(found[0]))
    elif name not in _CALLED_BY_LLVM:
        raise OSError(f"cannot compile {name}: this machine's C library has no such function")


def _free_dropped_code() -> None:
    with llvm.ffi.lib._lock:  # against another thread that frees
        for key, (sign_of_life, engine, context) in _owned.copy().items():
            if sign_of_life() is None:
                del _owned[key]
                engine.close()
                context.close()


def _llvm_at_rest() -> Any:
    """A child could not use what LLVM had half changed, so a fork waits for it."""
    finish_jobs()
    return llvm.ffi.lib._lock


held_during_fork.append(_llvm_at_rest)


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
