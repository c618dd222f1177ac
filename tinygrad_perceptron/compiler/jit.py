"""jit: a function of numbers, as machine code."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..autodiff import ops
from ..autodiff.forms import as_floats
from ..autodiff.functions import without_gradient
from ..autodiff.op import Number, current_trace
from ..autodiff.value import Value, data_of
from .arguments import Form, assembler, int_flags, numbers_at, numbers_in, objects, split
from .calls import Calls
from .emit import Emitter, Retry
from .native import MachineCode, Workspaces
from .part import scalar_code
from .program import Program
from .recording import Cache, Recording, Versions, record
from .rows import MAX_OPERATIONS as MAX_WITH_WEIGHTS
from .rows import run_eagerly
from .schedule import schedule
from .table import Floats
from .trace import Trace, Traced
from .watch import Unwatched

MAX_OPERATIONS = 300_000
_WAY_OUT = "To sum a loss over the rows of a data set, use compile_cost."
_CACHED_FORMS = 32
_KEEP_INTS_WHOLE = {
    ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.DOT, ops.POW, ops.CONSTANT_POW, ops.SQUARE,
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
        self._counting = _Positions()  # the arguments whose ints f needs to know

    __wrapped__: Callable[..., Any]

    def __call__(self, x: Any, *args: Any) -> Any:
        pieces: list[Any] = []
        forms = _split_all(x, args, pieces, self._counting) if args else (split(x, pieces),)
        for piece in pieces:
            if type(piece) is Value:
                return self.__wrapped__(x, *args)
        if current_trace.get():
            return self.__wrapped__(x, *args)
        if (found := self._versions.get(forms)) and found[0].holds():
            return found[1].run(pieces)

        recording, pieces = self._record(x, args, forms), []
        forms = _split_all(x, args, pieces, self._counting)
        self._versions.note_new_trace(forms, _difference(forms, next(reversed(self._versions), None)))
        graph = recording.fingerprint
        code = self._code.get(graph) or self._code.keep(graph, _code_for(recording))
        version = _Version(self.__wrapped__, forms, recording, code)
        self._versions.keep(forms, (recording.watch, version))
        return version.run(pieces)

    def _record(self, x: Any, args: Sequence[Any], forms: tuple[Form, ...]) -> Recording:
        """Ints are traced if they can be. If not, find the arguments that f counts or indexes with."""
        with_ints = {position for position, form in enumerate(forms) if any(int_flags(form))}
        with contextlib.suppress(*[Exception] if with_ints else []):
            return _record(self.__wrapped__, forms)
        counting = self._counting | with_ints
        recording = _record(self.__wrapped__, _split_all(x, args, [], counting))
        for position in sorted(with_ints) if len(with_ints) > 1 else ():
            with contextlib.suppress(Exception):
                recording = _record(self.__wrapped__, _split_all(x, args, [], counting - {position}))
                counting.remove(position)
        self._counting.update(counting)
        return recording

    def __reduce__(self) -> Any:
        # As a decorator, this has taken f's place in its module, so pickle can find only this by that name.
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, name, None)
        return self.__qualname__ if found is self else (Jitted, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


class _Positions(set[int], Unwatched):
    pass


def _split_all(x: Any, args: Sequence[Any], pieces: list[Any], counting: set[int]) -> tuple[Form, ...]:
    forms: tuple[Form, ...] = (split(x, pieces),)
    for arg in args:
        forms += (split(arg, pieces, "constant" if len(forms) in counting else "traced"),)
    return forms


def _difference(forms: tuple[Form, ...], earlier: Any) -> str:
    for position, (form, other) in enumerate(zip(forms, earlier or ())):
        if form != other and form[1] == other[1]:
            return (
                f"argument {position} keeps changing, and its ints, bools or strings steer the code. Look up"
                " with take(table, i), and choose with where(test, a, b)"
            )
        if form != other:
            return f"argument {position} keeps changing its shape. Pad it to a few sizes, and mask with where"
    return ""


def _together(forms: tuple[Form, ...]) -> Form:
    return "sequence", sum(form[1] for form in forms), (forms, tuple)


def _record(f: Callable[..., Any], forms: tuple[Form, ...]) -> Recording:
    form = _together(forms)
    is_int = int_flags(form)

    def run(trace: Trace) -> tuple[list[Number], Form]:
        trace.has_ints = any(is_int)
        arguments = trace.new_arguments(form[1])
        result = f(*assembler(form)(objects(arguments)))
        result_form = split(result, [], "constant")
        results = trace.finished(numbers_at(result_form, result))
        if trace.has_ints and (trace.made_text or _gives_ints(trace, is_int, results)):
            raise TypeError("f needs its ints as ints")
        if trace.leaves:
            trace.as_row(results)
            trace.limit = MAX_WITH_WEIGHTS
        return results, result_form

    recording = record(f, run, MAX_OPERATIONS, _WAY_OUT)
    names = recording.watch.names
    asks_for_types = names & {"isinstance", "type"} and names & {"int", "integer", "Integral", "float"}
    if any(is_int) and (asks_for_types or "dtype" in names):
        raise TypeError("f needs its ints as ints")
    return recording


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
    is_row = recording.program.trace.is_row
    return (Calls if is_row else _Scalars)(recording.program, recording.results)


class _Scalars(Retry):
    """A graph as scalar code."""

    def __init__(self, program: Program, results: list[Number]) -> None:
        self._program, self._results = program, results
        self._code: list[Any] = [None, None]  # fast, careful

    def attempt(self, careful: bool, pieces: list[Any], outside: list[Value]) -> tuple[Floats, bool]:
        function, workspaces = self._code[careful] or self._compile(careful)
        workspace = workspaces.take(pieces, as_floats(data_of(outside)) if outside else None)
        alarm = function(workspace.address)
        results = workspace.results.copy()
        workspaces.append(workspace)
        return results, alarm == 0

    def _compile(self, careful: bool) -> tuple[Callable[[int], float], Workspaces]:
        with self._program.trace.running():
            outputs = self._program.indices_of(self._results)
            emitter = Emitter(self._program, len(outputs), 1, careful)
            sinks = [emitter.sink("store", index, emitter.results_at + i) for i, index in enumerate(outputs)]
            has_derivatives = self._program.has_derivatives
            order = schedule(emitter.instructions, sinks + emitter.checks(outputs if has_derivatives else ()))
            emitter.house_tables(order)
            code = emitter.module.function("ptr", "run", "double")
            emitter.reset_alarm(*code.parameters)
            for part in scalar_code(emitter, order):
                code.call(part, *code.parameters)
            has_derivatives |= any(emitter.instructions[i].op == "chain" for i in order)
            code.finish(emitter.alarm(code.parameters[0], on_results=has_derivatives))
            function = MachineCode(str(emitter.module)).function("run", "ptr", "double")
            self._code[careful] = compiled = function, emitter.workspaces()
            return compiled


class _Version:
    """f for one form of arguments, and one state of the world."""

    def __init__(
        self, f: Callable[..., Any], forms: tuple[Form, ...], recording: Recording, code: _Scalars | Calls
    ) -> None:
        self._f, self._arguments, self._code = f, _together(forms), code
        self._form, self._outside = recording.extra, recording.outside
        self._assemble = assembler(self._form)

    def run(self, pieces: list[Any]) -> Any:
        code = self._code
        results, fine = code.attempt(code.careful, pieces, self._outside)
        if fine:
            return self._assemble(results)
        results, fine = code.run(code.attempt, pieces, self._outside)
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
