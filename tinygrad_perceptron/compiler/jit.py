"""jit: a function of numbers, as machine code."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autodiff.collector import collector_paused
from ..autodiff.functions import without_gradient
from ..autodiff.op import Node
from ..autodiff.value import Value
from .arguments import Form, assemble, numbers_at, numbers_in, objects, split
from .cache import Cache
from .emit import Emitter
from .native import MachineCode
from .part import scalar_code
from .schedule import schedule
from .trace import Trace

MAX_OPERATIONS = 300_000
_CACHED_FORMS = 32


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    """Compile f(x, *args), or a transform of it, on its first call.

    Floats and arrays of floats are read at each call, and so is every number in x. Ints, bools, strings
    and None in *args are constants: a new one, or a new shape, compiles again. Given Values, it just runs f.
    """
    if not callable(f):
        raise TypeError(f"jit needs a function, got {f!r:.60}")
    return Jitted(f)


class Jitted:
    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f = f
        self._compiled: Cache[_Compiled] = Cache(_CACHED_FORMS)

    def __call__(self, x: Any, *args: Any) -> Any:
        pieces: list[Any] = []
        forms: tuple[Form, ...] = (split(x, pieces),)
        for arg in args:
            forms += (split(arg, pieces, True),)
        for piece in pieces:
            if isinstance(piece, Node):
                return self._f(x, *args)
        compiled = self._compiled.get(forms) or self._compiled.keep(forms, _Compiled(self._f, forms))
        return compiled.run(pieces)

    def __reduce__(self) -> Any:
        # As a decorator, this has taken f's place in its module, so pickle can find only this by that name.
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, name, None)
        return self.__qualname__ if found is self else (Jitted, (self._f,))

    def __repr__(self) -> str:
        return f"jit({self._f!r})"


class _Compiled:
    """f for one form of arguments."""

    @collector_paused()
    def __init__(self, f: Callable[..., Any], forms: tuple[Form, ...]) -> None:
        self._f = f
        self._arguments: Form = "sequence", sum(form[1] for form in forms), (forms, tuple)
        trace = Trace(MAX_OPERATIONS, "To sum a loss over the rows of a data set, use compile_cost.")
        result = self._run_on(trace.arguments(self._arguments[1]))
        self._form = split(result, [], True)
        self._program = trace.program
        self._outputs = [trace.index_of(number) for number in numbers_at(self._form, result)]
        self._outputs += sorted(
            (trace.program.checked_values | trace.program.checked_slopes) - {*self._outputs}
        )
        self._careful = False
        self._compile()

    def _run_on(self, nodes: list[Any]) -> Any:
        with np.errstate(all="ignore"):  # NumPy would warn of overflow that it sees in arrays of Values
            return self._f(*assemble(self._arguments, objects(nodes)))

    def _compile(self) -> None:
        emitter = Emitter(self._program, len(self._outputs), 1, self._careful)
        sinks = [
            emitter.sink("store", index, emitter.results_at + i) for i, index in enumerate(self._outputs)
        ]
        order = schedule(emitter.instructions, sinks)
        code = emitter.module.function("ptr", "run", "double")
        for part in scalar_code(emitter, order):
            code.call(part, *code.parameters)
        has_derivatives = self._program.checked_values or any(
            emitter.instructions[i].op == "chain" for i in order
        )
        code.finish(emitter.alarm(*code.parameters) if has_derivatives else code.literal(0.0))
        self._code = MachineCode(str(emitter.module)).function("run", "ptr", "double"), emitter.workspaces()

    def run(self, pieces: list[Any]) -> Any:
        function, workspaces = self._code
        workspace = workspaces.take(pieces)
        alarm = function(workspace.address)
        results = workspace.results.copy()
        workspaces.append(workspace)
        return assemble(self._form, self._run_eagerly(pieces) if alarm else results)

    def _run_eagerly(self, pieces: list[Any]) -> Any:
        """Something was not finite. The eager engine raises the error, or knows the right answer."""
        result = self._run_on([Value(number) for number in numbers_in(pieces)])
        numbers = [without_gradient(number) for number in numbers_at(self._form, result)]
        if not self._careful and all(map(math.isfinite, numbers)):  # a zero had to win over inf or NaN
            self._careful = True
            self._compile()
        return np.array(numbers)
