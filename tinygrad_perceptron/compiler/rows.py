"""The compiler's door for data sets: a function of one row, run on many."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

import numpy as np

from ..autodiff.backward import gradients
from ..autodiff.errors import DomainError, TraceError, bad_gradient, describe
from ..autodiff.forms import as_floats
from ..autodiff.op import Number, current_trace
from ..autodiff.ops import CHAIN
from ..autodiff.sweep import graph_order
from ..autodiff.value import Value, data_of
from .emit import Retry
from .gradient import gradient_outputs
from .kernel import Kernel
from .native import simd_lanes
from .packing import PackedRows
from .program import Program
from .recording import Cache, Recording, Versions, record
from .stages import Outputs
from .table import Floats
from .trace import Trace, refuse
from .watch import Unwatched

T = TypeVar("T")

MAX_OPERATIONS = 1_000_000
WAY_OUT = "That is the limit for one row: use a smaller model."

# f(parameters, x, y) gives a list of numbers, and anything else that its caller wants to know.
RowFunction: TypeAlias = Callable[[list[Number], list[Number], list[Number]], tuple[list[Number], Any]]
Purpose: TypeAlias = Literal["map", "mean", "gradient", "mean and gradient"]


class RowCode(Unwatched):
    """The kernels of one graph, each compiled when it is first needed.

    A mean is that of the first result, and a gradient that of the last.
    """

    def __init__(self, program: Program, results: Sequence[Number], widths: tuple[int, int]) -> None:
        self._program, self._results, self._widths = program, results, widths
        self._kernels: dict[Hashable, Kernel] = {}

    def kernel(self, purpose: Purpose, careful: bool, one_row: bool = False) -> Kernel:
        if (kernel := self._kernels.get(key := (purpose, careful, one_row))) is None:
            with self._program.trace.running():
                widths = (self._widths[0], 0) if purpose == "map" else self._widths
                lanes = 1 if one_row else simd_lanes()
                kernel = self._kernels[key] = self._kernels.get(key) or Kernel(
                    self._program, self._outputs(purpose, careful), widths, lanes, careful,
                    packed=purpose == "mean and gradient",
                )  # fmt: skip
        return kernel

    def _outputs(self, purpose: Purpose, careful: bool) -> Outputs:
        program, results = self._program, self._results
        if purpose == "map":
            return Outputs(kept=program.indices_of(results))
        program.indices_of(results)
        if purpose == "mean":
            share = CHAIN(program.trace.columns[-1], results[0])  # the last column is the row's weight
            return Outputs(n_results=1, sums={0: program.indices_of([share])[0]})
        return gradient_outputs(program, results[-1], None if purpose == "gradient" else results[0], careful)


_recent_code: Cache[RowCode] = Cache(16)


def compile_rows(
    f: RowFunction,
    parameters: Sequence[Value],
    widths: tuple[int, int],
    versions: Versions["Rows"],
    key: Hashable,
    shared_code: Cache[RowCode] = _recent_code,
) -> "Rows":
    """f as machine code, with a gradient by `parameters`. Other outside Values are read at each use.

    `versions` keeps it under `key` while the state that f reads stays the same. Functions whose graphs
    are alike find each other's code in `shared_code`.
    """
    if current_trace.get():
        refuse("fit, predict and compiled costs cannot run inside compiled code", "Call the model on one row")
    rows = versions.current(key)
    if rows is None or not _same(rows.parameters, parameters):
        versions.note_new_trace(key)

        def run(trace: Trace) -> tuple[list[Number], Any]:
            arguments = trace.new_arguments(len(parameters), parameters)
            x, y, _ = [trace.new_columns(width) for width in (*widths, 1)]
            return f(arguments, x, y)

        recording = record(f, run, MAX_OPERATIONS, WAY_OUT)
        _require_no_old_results(recording.outside, parameters)
        graph = recording.fingerprint, widths
        code = shared_code.get(graph) or shared_code.keep(graph, RowCode(*recording[:2], widths))
        rows = Rows(f, parameters, recording, code)
        versions.keep(key, (recording.watch, rows))
    return rows


class Rows(Unwatched):
    """`weights` are numbers for the parameters, as a list of floats, lists and flat arrays."""

    def __init__(
        self, f: RowFunction, parameters: Sequence[Value], recording: Recording, code: RowCode
    ) -> None:
        self.parameters, self.extra, self.code = parameters, recording.extra, code
        self._f, self._outside, self._retry = f, recording.outside, Retry()

    def leaves(self) -> Floats | None:
        """The present numbers of the outside Values that are not parameters."""
        return as_floats(data_of(self._outside)) if self._outside else None

    def map(self, X: Floats) -> Floats:
        """The results for each row. They may be NaN; what the eager engine would refuse is an error."""

        def attempt(careful: bool, X: Floats, _: object = None) -> tuple[Floats, bool]:
            return self.code.kernel("map", careful).run([], self.leaves(), X, None)

        table, fine = self._retry.run(attempt, X)
        if not fine:
            self._raise_from_first_bad_row(lambda X, y: attempt(True, X)[1], X, X[:, :0], None)
        return table

    def mean(self, weights: Sequence[Any], X: Floats, y: Floats, share_cores: bool = True) -> float:
        """The mean of the first result. It is not finite if any row is undefined."""

        def attempt(careful: bool) -> tuple[Floats, bool]:
            return self.code.kernel("mean", careful).run(weights, self.leaves(), X, y, share_cores)

        sums, fine = self._retry.run(attempt)
        return sums.item() if fine else math.nan

    def mean_and_gradient(self, weights: Sequence[Any], rows: PackedRows) -> tuple[Floats, bool]:
        """The gradient with the mean after it, and whether they are defined. A gradient may be infinite."""
        sums, fine = self._sum_packed(self._retry.careful, weights, rows)
        if not fine:
            sums, fine = self._retry.run(self._sum_packed, weights, rows)
        if fine or np.isnan(sums).any() or not np.isinf(sums[:-1]).any():
            return sums, fine
        return sums, math.isfinite(self.mean(weights, *rows.unpack()))

    def _sum_packed(self, careful: bool, weights: Sequence[Any], rows: PackedRows) -> tuple[Floats, bool]:
        return self.code.kernel("mean and gradient", careful).sum_packed(weights, self.leaves(), rows)

    def explain(
        self, weights: Sequence[Any], X: Floats, y: Floats, gradient: bool = False, rows_of: str = ""
    ) -> NoReturn:
        """Raise the error that says why the mean, or its gradient, is undefined."""

        def is_fine(X: Floats, y: Floats) -> bool:
            if gradient:
                return self.mean_and_gradient(weights, PackedRows(X, y))[1]
            return math.isfinite(self.mean(weights, X, y))

        self._raise_from_first_bad_row(is_fine, X, y, np.hstack([*weights, []]).tolist(), rows_of)

    def _raise_from_first_bad_row(
        self,
        is_fine: Callable[[Floats, Floats], bool],
        X: Floats,
        y: Floats,
        weights: list[float] | None,
        rows_of: str = "",
    ) -> NoReturn:
        """Find the row by bisection, and run it on the eager engine, which says what went wrong."""
        start, stop = 0, len(X)
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (middle, stop) if is_fine(X[start:middle], y[start:middle]) else (start, middle)
        f, width = functools.partial(self._f, [Value(weight) for weight in weights or ()]), X.shape[1]
        try:
            results, _ = run_eagerly(lambda row: f(row[:width], row[width:]), [*X[start], *y[start]])
            if weights is not None:
                require_gradient(results[0])
        except (DomainError, ValueError, IndexError) as error:
            kind = next(kind for kind in (DomainError, ValueError, IndexError) if isinstance(error, kind))
            raise kind(f"in {rows_of}row {start}, {error}") from None
        raise DomainError("the cost or its gradient is undefined: +inf in some rows meets -inf in others")


def run_eagerly(f: Callable[[list[Number]], T], numbers: Sequence[float]) -> T:
    """Values follow IEEE 754 and remember where a NaN began, but f may insist on floats."""
    with np.errstate(all="ignore"):  # NumPy would warn of overflow that it sees in arrays of Values
        try:
            return f([Value(number) for number in numbers])
        except TypeError:
            return f([float(number) for number in numbers])


def require_gradient(result: Number) -> None:
    """Raise what backward() would, but leave .grad alone."""
    adjoints = gradients(result if isinstance(result, Value) else Value(result))
    if any(map(math.isnan, adjoints.values())):
        raise bad_gradient(adjoints)


def _same(a: Sequence[Value], b: Sequence[Value]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _require_no_old_results(outside: list[Value], parameters: Sequence[Value]) -> None:
    trained = set(map(id, parameters))
    for value in outside:
        if value.rule and not trained.isdisjoint(map(id, graph_order([value]))):
            raise TraceError(
                f"{describe(value)} was computed from the weights before this call, so it would not follow"
                " them as they train. Compute it in __call__."
            )
