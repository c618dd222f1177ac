"""Tracing a function so that its code gives what the function would, and knowing when to trace again."""

import contextlib
import random
import sys
import types
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..autodiff.collector import process_lock
from ..autodiff.errors import TraceError
from ..autodiff.loop import Loop, Pick
from ..autodiff.op import Number
from ..autodiff.value import Value
from .program import program_for
from .trace import Trace
from .traced import BY_ROW, NEVER, Data, Taken, refuse
from .traced_loops import require_closed_loops
from .watch import Unwatched, Watch, state_of

T = TypeVar("T")

_TRACES_BEFORE_WARNING = 10

# Functions in C that read the world outside the process.
_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "localtime", "gmtime", "now", "utcnow"}
_WORLD = {*_CLOCKS, *[f"{name}_ns" for name in _CLOCKS], "today"}
_WORLD |= {"urandom", "getrandom", "open", "input", "fromfile"}
_MAY_REACH_THE_WORLD = _WORLD | {"random", "default_rng", "load", "loadtxt", "genfromtxt"}


class Recording(NamedTuple):
    trace: Trace
    results: list[Number]
    extra: Any  # whatever else the traced run returned
    outside: list[Value]  # what the trace's leaves stand for
    watch: Watch
    fingerprint: Hashable


def record(
    f: Callable[..., Any], run: Callable[[Trace], tuple[list[Number], Any]], limit: int, way_out: str
) -> Recording:
    """`run` calls f on a trace's numbers, and returns the numbers that came out, and anything else."""

    def attempt() -> Recording:
        watch = Watch(f)
        trace = Trace(limit, way_out, watch.results)
        watches.append(watch)
        with trace.running(), _no_randomness(watch):
            try:
                numbers, extra = run(trace)
            except IndexError as error:  # NumPy hides the refusal behind its own words
                raise trace.refusal or error from None
            if trace.refusal:
                raise trace.refusal
            names = watch.names
            asks_for_types = names & {"isinstance", "type"} and names & {
                "int",
                "integer",
                "Integral",
                "float",
            }
            if trace.has_ints and (trace.made_text or asks_for_types or "dtype" in names):
                raise TypeError("f needs its ints as ints")
            results = trace.finished(numbers)
            trace.require_size(len(results))
            require_closed_loops(results)
            trace.nodes = [node for node in trace.nodes if node.uses >= 0]  # most have gone into dots
            fingerprint = _fingerprint(trace, results)
            if trace.has_primitives():
                program_for(trace).indices_of(results)  # their formulas may read outside Values
                fingerprint = fingerprint, _Unique()
        return Recording(trace, results, extra, trace.seal(), watch, fingerprint)

    watches: list[Watch] = []
    try:
        first = attempt()
        if not first.watch.changes():
            return first
        # The function changed state that it reads. That is harmless in a cache or in scratch space.
        second = attempt()
        if not (changes := second.watch.changes()):
            return second
        if not _alike(first, second) or second.watch.summary() != Watch(f).summary():
            raise TraceError(
                f"the function changes {changes[0].name} and also reads it, but compiled code keeps nothing"
                " between calls. Pass the state in, and return the new state."
            )
    except BaseException:
        if watches:
            watches[0].restore()  # leave no traced number in the user's objects
        raise
    first.watch.restore()
    return second._replace(watch=Watch(f))


def _fingerprint(trace: Trace, results: Sequence[Number]) -> Hashable:
    """Equal for graphs that compile to the same code, derivatives included."""
    serials: dict[int, Any] = {}
    steps: list[Hashable] = [len(trace.arguments), trace.n_trained, len(trace.columns), len(trace.leaves)]

    def names(numbers: Sequence[Number]) -> tuple[Hashable, ...]:
        return tuple([x.hex() if type(x) is float else serials[id(x)] for x in numbers])

    def note(nodes: Sequence[Any]) -> None:
        for node in nodes:
            rule = node.rule
            if isinstance(node, Data):
                cells = node.cells
                steps.append(cells.tobytes() if node.changes == NEVER else (cells[0].source, cells[1].source))
            elif rule is None:
                steps.append(node.source[0] if node.changes > BY_ROW else node.source)
            elif isinstance(node, Taken) and node.changes <= BY_ROW:
                if id(node.table) not in serials:
                    serials[id(node.table)] = len(serials)
                    steps.append((node.table.width, names(node.table.cells)))
                steps.append((serials[id(node.table)], serials[id(node.row)], node.column))
            elif isinstance(rule, Loop):
                note([*rule.inputs[: rule.n_state], *rule.inputs[rule.n_fixed :], *rule.body])
                shape = rule.length, rule.reverse, rule.n_state, len(rule.ports)
                steps.append((shape, names(rule.inputs), names(rule.outputs), names(node.operands)))
            else:
                steps.append((rule.port if isinstance(rule, Pick) else rule, names(node.operands)))
            serials.setdefault(id(node), len(serials))

    note(trace.order(results))
    return *steps, names(results)


class _Unique:
    """Makes a fingerprint match no other."""


def _alike(a: Recording, b: Recording) -> bool:
    graphs = [r.fingerprint[0] if isinstance(r.fingerprint[-1], _Unique) else r.fingerprint for r in (a, b)]  # type: ignore[index]
    return graphs[0] == graphs[1] and list(map(id, a.outside)) == list(map(id, b.outside))


@contextlib.contextmanager
def _no_randomness(watch: Watch) -> Iterator[None]:
    """Refuse a run that draws from an outside generator, or reads a clock, a file or the system's entropy."""
    generators = dict(watch.generators)
    is_suspect = watch.calls_libraries or generators or not watch.names.isdisjoint(_MAY_REACH_THE_WORLD)
    if watch.calls_libraries:  # they may draw from the global generators
        generators |= {"random": random.random.__self__, "numpy.random": np.random.rand.__self__}  # type: ignore[attr-defined]
    before = {name: state_of(generator) for name, generator in generators.items()}
    with contextlib.ExitStack() as stack:
        calls = stack.enter_context(_calls_to_the_world()) if is_suspect else []
        yield
    for name, generator in generators.items():
        if state_of(generator) != before[name]:
            raise TraceError(
                f"the function draws random numbers from {name}, and compiled code would repeat the same ones"
                " for ever. Draw them outside, and pass them in as arguments or as columns of the data."
            )
    if calls:
        refuse(
            f"the function {calls[0]}, and compiled code would keep the first answer for ever",
            "Do that outside the function, and pass the numbers in",
        )


@contextlib.contextmanager
def _calls_to_the_world() -> Iterator[list[str]]:
    """This slows the trace, so it is kept for functions that could make such calls."""
    calls: list[str] = []

    def spy(frame: types.FrameType, event: str, callee: Any) -> None:
        if event == "c_call" and callee.__name__ in _WORLD:
            caller = frame.f_globals.get("__name__", "")
            if callee.__name__ in ("urandom", "getrandom"):
                calls.append("draws random numbers from the system")
            elif not caller.startswith(("logging", "importlib", "tokenize", "tqdm", "ipykernel", "jupyter")):
                calls.append(f"calls {callee.__name__}()")
        elif event == "call" and frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            calls.append("draws random numbers from a generator with no seed")

    profiler: Any = sys.getprofile()
    sys.setprofile(spy)
    try:
        yield calls
    finally:
        profiler.enable() if hasattr(profiler, "enable") else sys.setprofile(profiler)


class Cache(dict[Hashable, T], Unwatched):
    """A dict that drops its oldest entry when full. Reading it costs no more than reading any dict."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, process_lock()

    def keep(self, key: Hashable, entry: T) -> T:
        with self._lock():
            self[key] = entry
            if len(self) > self._size:
                del self[next(iter(self))]
        return entry


class Versions(Cache[tuple[Watch, T]], Generic[T]):
    """What was made from a function's recent recordings, each good for as long as its watch holds."""

    traces = 0

    def current(self, key: Hashable) -> T | None:
        found = self.get(key)
        return found[1] if found and found[0].holds() else None

    def note_new_trace(self, key: Hashable, other_cause: str = "") -> None:
        """Warn, once, about a function that is traced again and again."""
        cause = other_cause
        if (stale := self.get(key)) and (changes := stale[0].changes()):
            cause = (
                f"{changes[0].name} keeps changing. Make it an argument, or a Value and assign to its .data"
            )
        self.traces += bool(cause)
        if cause and self.traces == _TRACES_BEFORE_WARNING:
            package, frame, level = str(Path(__file__).parents[1]), sys._getframe(), 1
            while frame.f_back and frame.f_code.co_filename.startswith(package):
                frame, level = frame.f_back, level + 1
            warnings.warn(
                f"this function is compiled again and again, because {cause}.", RuntimeWarning, level
            )
