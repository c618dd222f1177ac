"""jit: a function of numbers, as machine code."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff import ops
from ..autodiff.collector import cached_property
from ..autodiff.errors import DomainError, wants_reasons
from ..autodiff.forms import as_floats
from ..autodiff.functions import without_gradient
from ..autodiff.op import Number, current_trace
from ..autodiff.packed import data_of
from ..autodiff.value import Value
from .arguments import (
    Form,
    Forms,
    Signature,
    assembler,
    int_flags,
    numbers_at,
    numbers_in,
    objects,
    split,
    together,
)
from .calls import Calls
from .emit import Emitter
from .loops import needed_for
from .native import MachineCode, Workspaces
from .part import scalar_code
from .program import program_for
from .recording import Cache, Recording, Versions, record
from .retry import Care, Retry
from .rows import MAX_OPERATIONS as MAX_WITH_WEIGHTS
from .rows import run_eagerly
from .schedule import schedule
from .shortcut import Latest, Shortcut, no_shortcut, shortcut_for
from .table import Floats
from .trace import Trace
from .traced import Traced

MAX_OPERATIONS = 300_000
_WAY_OUT = (
    "For a long loop, use scan, and add up in its state or with total(ys)."
    " To sum a loss over the rows of a data set, use compile_cost."
)
_CACHED_FORMS = 32
_KEEP_INTS_WHOLE = {
    ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.MOD, ops.DOT, ops.POW, ops.CONSTANT_POW, ops.SQUARE,
}  # fmt: skip


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    """Compile f(x, *args), or a transform of it, on its first call.

    The arguments' numbers, and the Values that f reaches from outside, are read at each call. Results that
    depend on those Values are Values. Other changes to what f reads compile it again. Given Values as
    arguments, it just runs f.
    """
    if not callable(f):
        raise TypeError(f"jit needs a function, got {f!r:.60}")
    return Jitted(f)


class Jitted:
    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._versions: Versions[_Version] = Versions(_CACHED_FORMS)
        self._code: Cache[_Scalars | Calls] = Cache(_CACHED_FORMS)
        self._signature, self._latest = Signature(), Latest()

    __wrapped__: Callable[..., Any]

    def __call__(self, x: Any, *args: Any) -> Any:
        shortcut = self._latest.shortcut
        if (result := shortcut(x, args)) is not None:
            return result
        pieces: list[Any] = []
        forms = self._signature.split(x, args, pieces) if args else (split(x, pieces),)
        for piece in pieces:
            if type(piece) is Value:
                return self.__wrapped__(x, *args)
        if current_trace.get():
            return self.__wrapped__(x, *args)
        if (found := self._versions.get(forms)) and found[0].holds():
            self._latest.shortcut = found[1].shortcut
            return found[1].run(pieces)

        recording, pieces = self._signature.trace(functools.partial(_record, self.__wrapped__), x, args), []
        forms = self._signature.split(x, args, pieces)
        self._versions.note_new_trace(forms, Signature.difference(forms, self._versions))
        graph = recording.fingerprint
        code = self._code.get(graph) or self._code.keep(graph, _code_for(recording))
        version = _Version(self.__wrapped__, forms, recording, code)
        self._versions.keep(forms, (recording.watch, version))
        return version.run(pieces)

    def __reduce__(self) -> Any:
        # As a decorator, this has taken f's place in its module, so pickle can find only this by that name.
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, name, None)
        return self.__qualname__ if found is self else (Jitted, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def _record(f: Callable[..., Any], forms: Forms) -> Recording:
    form = together(forms)
    is_int = int_flags(form)

    def run(trace: Trace) -> tuple[list[Number], Form]:
        trace.has_ints = any(is_int)
        arguments = trace.new_arguments(form[1])
        result = f(*assembler(form)(objects(arguments)))
        result_form = split(result, [], "constant")
        results = trace.finished(numbers_at(result_form, result))
        if trace.has_ints and _gives_ints(trace, is_int, results):
            raise TypeError("f needs its ints as ints")
        if trace.leaves:
            trace.as_row(results)
            trace.limit = MAX_WITH_WEIGHTS
        return results, result_form

    return record(f, run, MAX_OPERATIONS, _WAY_OUT)


def _gives_ints(trace: Trace, is_int: list[bool], results: list[Number]) -> bool:
    """Whether a result would be an int eagerly, which its user may count with."""
    whole = {id(node) for node, flag in zip(trace.arguments, is_int) if flag}
    for node in trace.order(results):
        if node.rule in _KEEP_INTS_WHOLE and all(
            id(x) in whole if isinstance(x, Traced) else x.is_integer() for x in node.operands
        ):
            whole.add(id(node))
    return not whole.isdisjoint(map(id, results))


def _code_for(recording: Recording) -> "_Scalars | Calls":
    return (Calls if recording.trace.is_row else _Scalars)(recording.trace, recording.results)


class _Scalars:
    """A graph as scalar code."""

    def __init__(self, trace: Trace, results: list[Number]) -> None:
        self._trace, self._results, self.retry = trace, results, Retry()
        self._code: dict[Care, tuple[Callable[[int], float], Workspaces]] = {}

    def run(self, pieces: list[Any], outside: list[Value]) -> tuple[Floats, bool]:
        results, fine, settled = self.retry.run(self._attempt, self._trace.has_derivatives, pieces, outside)
        return results, fine and settled

    def _attempt(
        self, care: Care, nudge: float, pieces: list[Any], outside: list[Value]
    ) -> tuple[Floats, bool]:
        function, workspaces = self._code.get(care) or self.compiled(care)
        workspace = workspaces.take(
            pieces, as_floats([*data_of(outside), nudge]) if outside or care is Care.FULL else None
        )
        alarm = function(workspace.address)
        results = workspace.results.copy()
        workspaces.append(workspace)
        return results, alarm == 0

    def compiled(self, care: Care) -> tuple[Callable[[int], float], Workspaces]:
        if care in self._code:
            return self._code[care]
        with self._trace.running():
            program = program_for(self._trace, nudges=care is Care.FULL)
            has_derivatives = self._trace.has_derivatives
            outputs = program.indices_of(self._results)
            emitter, sinks = Emitter(program, len(outputs), 1, care), []
            for cell, index in enumerate(outputs, start=emitter.results_at):
                if (constant := program.constant_at(index)) is None:
                    sinks.append(emitter.sink("store", index, cell))
                else:
                    emitter.constants[cell] = constant
            needed = needed_for(emitter, sinks + emitter.checks(outputs if has_derivatives else ()))
            order = schedule(emitter.instructions, needed)
            code = emitter.module.function("ptr", "run", "double")
            emitter.reset_alarm(*code.parameters)
            for part in scalar_code(emitter, order):
                code.call(part, *code.parameters)
            has_derivatives |= any(instruction.op == "chain" for instruction in program.instructions)
            code.finish(emitter.alarm(code.parameters[0], on_results=has_derivatives))
            function = MachineCode(str(emitter.module)).function("run", "ptr", "double")
            return self._code.setdefault(care, (function, emitter.workspaces()))


class _Version:
    """f for one form of arguments, and one state of the world."""

    def __init__(
        self, f: Callable[..., Any], forms: Forms, recording: Recording, code: _Scalars | Calls
    ) -> None:
        self._f, self._arguments, self._code = f, together(forms), code
        self._form, self._outside = recording.extra, recording.outside
        self._assemble, self._forms, self._watch = assembler(self._form), forms, recording.watch

    @cached_property
    def shortcut(self) -> Shortcut:
        if isinstance(self._code, Calls) or self._outside:
            return no_shortcut
        return shortcut_for(
            self._forms, [(self._form, 0)], self._watch.holds, *self._code.compiled(self._code.retry.first)
        )

    def run(self, pieces: list[Any]) -> Any:
        results, fine = self._code.run(pieces, self._outside)
        if not (fine or wants_reasons.get() or isinstance(self._code, Calls) or np.isfinite(results).all()):
            raise DomainError("the value or its gradient is undefined")
        return self._assemble(results if fine else self._run_eagerly(pieces))

    def _run_eagerly(self, pieces: list[Any]) -> Any:
        """Something was not finite. The eager engine raises the error, or knows the right answer."""
        result = run_eagerly(
            lambda numbers: self._f(*assembler(self._arguments)(objects(numbers))), numbers_in(pieces)
        )
        numbers = numbers_at(self._form, result)
        if isinstance(self._code, Calls):
            return self._code.array(
                [x if needs else without_gradient(x) for x, needs in zip(numbers, self._code.needs)]
            )
        return np.array([without_gradient(number) for number in numbers])
