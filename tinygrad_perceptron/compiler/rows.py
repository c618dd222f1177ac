"""Machine code that runs one row's program on many rows, one row to a SIMD lane."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autodiff.collector import collector_paused
from ..autodiff.functions import total
from ..autodiff.op import Number
from ..autodiff.ops import CHAIN, minimum
from ..autodiff.sweep import derivatives
from .emit import Emitter
from .native import MachineCode, simd_lanes
from .packing import PackedRows
from .program import Program
from .row_loops import GATHERED, PACKED, RowLoops
from .stages import emit_stages
from .table import Floats
from .threads import in_parts
from .trace import Trace, Traced

MAX_OPERATIONS = 1_000_000

_IN_ORDER = np.arange(2**14, dtype=np.int64)  # the order of rows that are not shuffled
_IN_ORDER_ADDRESS = _IN_ORDER.ctypes.data


class RowTrace(Trace):
    """A trace of one row, whose numbers are `parameters`, `x` and `y`."""

    def __init__(self, n_parameters: int, x_width: int, y_width: int) -> None:
        super().__init__(MAX_OPERATIONS, "That is the limit for one row: use a smaller model.")
        self.parameters = self.arguments(n_parameters)
        self.x, self.y = self.columns(x_width), self.columns(y_width)
        self._weight: Traced = self.columns(1)[0]

    def share_of_mean(self, loss: Number) -> int:
        """The row's share of the mean loss: NaN if a derivative taken inside the loss is undefined."""
        checked = [Traced(self, index) for index in self.program.checked_values]
        checked += [minimum(abs(Traced(self, index)), 1.0) for index in self.program.checked_slopes]
        return self.index_of(CHAIN(self._weight, loss + 0.0 * total(checked) if checked else loss))

    def share_of_gradient(self, loss: Number) -> list[int]:
        return [self.index_of(d) for d in derivatives([loss], self.parameters, seed=self._weight)[0]]


class RowKernel:
    """Gives the sums of `outputs` over the rows if `summed`, and otherwise a table of them."""

    @collector_paused()
    def __init__(
        self,
        program: Program,
        outputs: Sequence[int],
        x_width: int,
        *,
        summed: bool = True,
        packed: bool = False,
        lanes: int | None = None,
        careful: bool = False,
    ) -> None:
        self._kept = 0 if summed else len(outputs)
        self._widths = x_width, program.n_columns - x_width - 1
        emitter = Emitter(program, len(outputs) - self._kept, lanes or simd_lanes(), careful)
        stages = emit_stages(emitter, outputs, summed)
        loops = RowLoops(emitter, stages)
        if packed:
            loops.emit_packed()
            self.function = MachineCode(str(emitter.module)).function("packed", PACKED, "double")
        else:
            loops.emit_gathered(x_width, self._kept)
            self.function = MachineCode(str(emitter.module)).function("gathered", GATHERED)
        self.work = stages.work + program.n_columns  # for one row
        self.workspaces = emitter.workspaces()

    def sum_packed(self, arguments: Sequence[Any], rows: PackedRows) -> tuple[Floats, bool]:
        """The sums, and whether they are all finite."""
        task = functools.partial(self.sum_groups, arguments, rows)
        parts = in_parts(task, rows.n_groups, rows.n_rows * self.work)
        if len(parts) == 1:
            return parts[0]
        sums = _add_up([sums for sums, _ in parts])
        return sums, bool(np.isfinite(sums).all())

    def sum_groups(
        self, arguments: Sequence[Any], rows: PackedRows, start: int, stop: int
    ) -> tuple[Floats, bool]:
        workspace = self.workspaces.take(arguments)
        alarm = self.function(workspace.address, rows.address + 8 * start * rows.group_size, stop - start)
        sums = workspace.results.copy()
        self.workspaces.append(workspace)
        return sums, alarm == 0

    def run(self, arguments: Sequence[Any], X: Floats, y: Floats | None = None) -> Floats:
        """The means over the rows of X and y, or the table of outputs for X."""
        assert (X.shape[1], 0 if y is None else y.shape[1]) == self._widths
        table = np.empty((len(X), self._kept)) if y is None else y

        def run_rows(start: int, stop: int) -> Floats:
            workspace, sums = self.workspaces.take(arguments), []
            for first in range(start, stop, len(_IN_ORDER)):
                count = min(stop - first, len(_IN_ORDER))
                pointers = X[first:].ctypes.data, table[first:].ctypes.data, _IN_ORDER_ADDRESS
                self.function(workspace.address, *pointers, count, count, 1 / len(X))
                sums.append(workspace.results.copy())
            self.workspaces.append(workspace)
            return _add_up(sums)

        parts = in_parts(run_rows, len(X), len(X) * self.work)
        return table if self._kept else _add_up(parts)


def _add_up(parts: list[Floats]) -> Floats:
    if len(parts) == 1:
        return parts[0]
    with np.errstate(all="ignore"):  # the caller reports inf and NaN
        return functools.reduce(np.add, parts)
