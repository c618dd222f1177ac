"""The compiler's door for data sets: a function of one row, run on many."""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

import numpy as np

from ..autodiff.errors import DomainError, TraceError, bad_result, describe, wants_reasons
from ..autodiff.forms import as_floats
from ..autodiff.limits import nudged
from ..autodiff.op import Number, current_trace
from ..autodiff.ops import CHAIN
from ..autodiff.packed import assign, data_of
from ..autodiff.transforms import gradient_by, hessian
from ..autodiff.value import Value, graph_order
from .gradient import gradient_outputs, hessian_outputs, jacobian_outputs
from .kernel import Kernel
from .native import simd_lanes
from .packing import PackedRows
from .program import Program, program_for
from .recording import Cache, Recording, Versions, record
from .retry import Care, Outcome, Retry
from .stages import Outputs
from .table import Floats
from .trace import Trace
from .traced import refuse
from .watch import Unwatched

T = TypeVar("T")

MAX_OPERATIONS = 1_000_000
WAY_OUT = "That is the limit for one row: use a smaller model, or scan for a long loop."

# f(parameters, x, y) gives a list of numbers, and anything else that its caller wants to know.
RowFunction: TypeAlias = Callable[[list[Number], list[Number], list[Number]], tuple[list[Number], Any]]
Data: TypeAlias = PackedRows | tuple[Floats, Floats | None]  # X and y
Purpose: TypeAlias = Literal["map", "mean", "gradient", "values", "mean and gradient", "jacobian", "hessian"]

_ORDERS = {
    "map": 0,
    "mean": 0,
    "gradient": 1,
    "values": 0,
    "mean and gradient": 1,
    "jacobian": 1,
    "hessian": 2,
}
_PACKED = "values", "mean and gradient", "jacobian", "hessian"  # these take PackedRows


class RowCode(Unwatched):
    """The kernels of one graph, each compiled when it is first needed.

    A mean is that of the first result, and a gradient that of the last.
    """

    def __init__(self, trace: Trace, results: Sequence[Number], widths: tuple[int, int]) -> None:
        self.trace, self._results, self._widths = trace, results, widths
        self.retry = Retry()
        self._kernels: dict[Hashable, Kernel] = {}

    def kernel(self, purpose: Purpose, care: Care, one_row: bool = False) -> Kernel:
        if (kernel := self._kernels.get(key := (purpose, care, one_row))) is None:
            with self.trace.running():
                widths = (self._widths[0], 0) if purpose == "map" else self._widths
                program, lanes = program_for(self.trace, care is Care.FULL), 1 if one_row else simd_lanes()
                kernel = self._kernels[key] = self._kernels.get(key) or Kernel(
                    program,
                    self._outputs(program, purpose, care),
                    widths,
                    lanes,
                    care,
                    purpose in _PACKED,
                )
        return kernel

    def _outputs(self, program: Program, purpose: Purpose, care: Care) -> Outputs:
        results = self._results
        if purpose in ("map", "values"):
            return Outputs(kept=program.indices_of(results))
        if purpose in ("jacobian", "hessian"):
            return (jacobian_outputs if purpose == "jacobian" else hessian_outputs)(program, results[0])
        if purpose == "mean":
            share = CHAIN(program.trace.columns[-1], results[0])  # the last column is the row's weight
            return Outputs(n_results=1, sums={0: program.indices_of([share])[0]})
        return gradient_outputs(program, results[-1], None if purpose == "gradient" else results[0], care)

    def run(
        self, purpose: Purpose, weights: Sequence[Any], leaves: list[float], data: Data,
        one_row: bool = False, share_cores: bool = True,
    ) -> Outcome:  # fmt: skip
        """`weights` are numbers for the arguments, as a list of floats, lists and flat arrays."""
        has_derivatives = self.trace.has_derivatives or _ORDERS[purpose] > 0
        return self.retry.run(
            self._attempt, has_derivatives, purpose, weights, leaves, data, one_row, share_cores
        )

    def _attempt(
        self, care: Care, nudge: float, purpose: Purpose, weights: Sequence[Any], leaves: list[float],
        data: Data, one_row: bool, share_cores: bool,
    ) -> tuple[Floats, bool]:  # fmt: skip
        kernel = self._kernels.get((purpose, care, one_row)) or self.kernel(purpose, care, one_row)
        if nudge and _ORDERS[purpose]:
            flat, n = np.hstack([*weights, []]), self.trace.n_trained
            weights = [nudged(flat[:n], nudge, np.arange(n)), flat[n:]]
        others = as_floats([*leaves, nudge]) if leaves or care is Care.FULL else None
        if isinstance(data, PackedRows):
            return (kernel.map_packed if kernel.outputs.kept else kernel.sum_packed)(weights, others, data)
        return kernel.run(weights, others, *data, share_cores)


_recent_code: Cache[RowCode] = Cache(16)


def compile_rows(
    f: RowFunction,
    parameters: Sequence[Value],
    widths: tuple[int, int],
    versions: Versions["Rows"],
    key: Hashable,
    shared_code: Cache[RowCode] = _recent_code,
    others: Sequence[bool] = (),
) -> "Rows":
    """f as machine code, with a gradient by `parameters`. Other outside Values are read at each use.

    `versions` keeps it under `key` while the state that f reads stays the same. Functions whose graphs
    are alike find each other's code in `shared_code`. After the parameters, f may take `others`, which
    have no gradient: for each, whether it is an int.
    """
    if current_trace.get():
        refuse("fit, predict and compiled costs cannot run inside compiled code", "Call the model on one row")
    rows = versions.current(key)
    if rows is None or not _same(rows.parameters, parameters):
        versions.note_new_trace(key)

        def run(trace: Trace) -> tuple[list[Number], Any]:
            arguments = trace.new_arguments(len(parameters) + len(others), parameters)
            trace.n_trained, trace.has_ints = len(parameters), any(others)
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
        self._f, self._outside, self.watch = f, recording.outside, recording.watch

    def leaves(self) -> list[float]:
        """The present numbers of the outside Values that are not parameters."""
        return data_of(self._outside) if self._outside else []

    def map(self, X: Floats) -> Floats:
        """The results for each row. They may be NaN; what the eager engine would refuse is an error."""
        return self.compute("map", [], (X, None))

    def mean(self, weights: Sequence[Any], X: Floats, y: Floats, share_cores: bool = True) -> float:
        """The mean of the first result. It is not finite if any row is undefined."""
        sums, defined = self.attempt("mean", weights, (X, y), share_cores)
        return sums.item() if defined else math.nan

    def compute(self, purpose: Purpose, weights: Sequence[Any], data: Data, rows_of: str = "") -> Floats:
        """The numbers, or the error that says why they are undefined."""
        numbers, defined = self.attempt(purpose, weights, data)
        return numbers if defined else self._raise(purpose, weights, data, rows_of, numbers)

    def _raise(
        self, purpose: Purpose, weights: Sequence[Any], data: Data, rows_of: str, numbers: Floats
    ) -> NoReturn:
        if not wants_reasons.get() and not np.isfinite(numbers).all():
            raise DomainError("the cost or its gradient is undefined")

        def is_fine(some: Data) -> bool:
            return self.attempt(purpose, weights, some)[1]

        for row in itertools.islice(_bad_rows(is_fine, purpose, *_tables(data)), 1):
            self._run_eagerly(purpose, weights, data, row, rows_of)
        raise DomainError("the cost or its gradient is undefined: +inf in some rows meets -inf in others")

    def explain(self, weights: Sequence[Any], X: Floats, y: Floats, rows_of: str = "") -> None:
        """Raise the error that says why the mean is undefined."""
        self.compute("mean", weights, (X, y), rows_of)

    def attempt(
        self, purpose: Purpose, weights: Sequence[Any], data: Data, share_cores: bool = True
    ) -> tuple[Floats, bool]:
        """The numbers, and whether they are defined. A derivative may be infinite."""
        numbers, fine, settled = self.code.run(purpose, weights, self.leaves(), data, False, share_cores)
        if not fine and _ORDERS[purpose] and np.isinf(numbers).any() and not np.isnan(numbers).any():
            fine = math.isfinite(self.mean(weights, *_tables(data)))
        if fine and not settled:
            self._settle(purpose, weights, _tables(data))
        return numbers, fine

    def _settle(self, purpose: Purpose, weights: Sequence[Any], data: tuple[Floats, Any]) -> None:
        def is_settled(some: Data) -> bool:
            return self.code.run(purpose, weights, self.leaves(), some)[2]

        for row in _bad_rows(is_settled, purpose, *data):
            self._run_eagerly(purpose, weights, data, row)

    def _run_eagerly(
        self, purpose: Purpose, weights: Sequence[Any], data: Data, row: int, rows_of: str = ""
    ) -> None:
        """The eager engine raises if it has anything against this row."""
        (X, y), numbers, n = _tables(data), np.hstack([*weights, []]).tolist(), len(self.parameters)
        cells = [*X[row], *([] if y is None else y[row])]

        def results(parameters: list[Number]) -> list[Number]:
            def on_row(cells: list[Number]) -> list[Number]:
                return self._f([*parameters, *numbers[n:]], cells[: X.shape[1]], cells[X.shape[1] :])[0]

            return run_eagerly(on_row, cells)

        # A model reads its own weights, and a cost those that it is given.
        before, given = data_of(self.parameters), [Value(number) for number in numbers[:n]]
        try:
            assign(self.parameters, numbers[:n])
            if purpose == "hessian":
                hessian(lambda parameters: results(parameters)[0])(numbers[:n])
            found = [x if type(x) is Value else Value(x) for x in results(given)]
            if purpose not in ("map", "values") and not math.isfinite(found[0].data):
                raise bad_result(found[0])
            if _ORDERS[purpose]:
                gradient_by([*given, *self.parameters], found[-1])
        except (DomainError, ValueError, IndexError) as error:
            kind = next(kind for kind in (DomainError, ValueError, IndexError) if isinstance(error, kind))
            raise kind(f"in {rows_of}row {row}, {error}") from None
        finally:
            assign(self.parameters, before)


def _tables(data: Data) -> tuple[Floats, Any]:
    return data.unpack() if isinstance(data, PackedRows) else data


def _bad_rows(is_fine: Callable[[Data], bool], purpose: Purpose, X: Floats, y: Any) -> Iterator[int]:
    """Find them by bisection, in order."""
    waiting = [(0, len(X))]
    while waiting:
        start, stop = waiting.pop()
        some = X[start:stop], None if y is None else y[start:stop]
        if not is_fine(PackedRows(*some) if purpose in _PACKED else some):  # type: ignore[arg-type]
            if stop - start == 1:
                yield start
            else:
                waiting += (middle := (start + stop) // 2, stop), (start, middle)


def run_eagerly(f: Callable[[list[Number]], T], numbers: Sequence[float]) -> T:
    """Values follow IEEE 754 and remember where a NaN began, but f may insist on floats."""
    with np.errstate(all="ignore"):  # NumPy would warn of overflow that it sees in arrays of Values
        try:
            return f([Value(number) for number in numbers])
        except TypeError:
            return f([float(number) for number in numbers])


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
