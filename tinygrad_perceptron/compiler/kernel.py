"""Machine code that takes one row's stages over many rows, a block at a time, one row to a SIMD lane."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..autodiff.collector import cached_property
from .emit import Emitter
from .ir import Function, Reg
from .native import MachineCode, address_of
from .packing import PackedRows, packer
from .program import Program
from .retry import Care
from .stages import Outputs, emit_stages
from .table import Floats
from .threads import WORTH_A_THREAD, ahead, in_parts

# Both return the alarm.
_PACKED = "ptr ptr i64"  # workspace, packed rows, groups
_PACKED_TABLE = f"{_PACKED} ptr i64"  # …, where the first kept number goes, and the step to the next
_GATHERED = "ptr ptr ptr ptr i64 i64 double"  # workspace, X, y or the output, then as in packing.packer

_BLOCK_CELLS = 100_000  # a block's data and frames should stay in cache between stages
_MAX_GROUPS = 16
_IN_ORDER = np.arange(2**14, dtype=np.int64)  # the order of rows that are not shuffled
_IN_ORDER_ADDRESS = _IN_ORDER.ctypes.data


class Kernel:
    """It reads rows that are `packed` already, or else packs them as it goes and adds to its results."""

    def __init__(
        self,
        program: Program,
        outputs: Outputs,
        widths: tuple[int, int],
        lanes: int,
        care: Care,
        packed: bool,
    ) -> None:
        self.outputs, self._widths = outputs, widths
        emitter = Emitter(program, outputs.n_results, lanes, care, outputs.n_spare)
        emitter.n_columns = sum(widths) + 1
        writer = _Writer(emitter, outputs)
        self._pack = None if packed else packer(lanes)  # the code holds only its address
        code = writer.packed() if packed else writer.gathered(*widths, address_of(self._pack))
        # LLVM runs without the GIL, so the caller can meanwhile write its next kernel.
        ir, parameters = (
            str(code.module),
            _GATHERED if not packed else _PACKED_TABLE if outputs.kept else _PACKED,
        )
        self._compiled = ahead(lambda: MachineCode(ir).function("run", parameters, "double"), 50 * len(ir))
        self.work = writer.stages.work + emitter.n_columns  # for one row
        self.block_rows, self.aim_at = writer.groups * lanes, writer.stages.aim_at
        self.workspaces = emitter.workspaces()

    @cached_property
    def function(self) -> Callable[..., float]:
        return self._compiled()

    def sum_packed(
        self, arguments: Sequence[Any], leaves: Floats | None, rows: PackedRows
    ) -> tuple[Floats, bool]:
        """The sums, and whether they and all else were finite."""
        task = (
            self.function,
            arguments,
            leaves,
            rows,
        )  # waits for LLVM here, and not in a thread that it needs
        if (work := rows.n_rows * self.work) < WORTH_A_THREAD:
            return self._sum_groups(task, 0, rows.n_groups)
        return _add_up(in_parts(functools.partial(self._sum_groups, task), rows.n_groups, work))

    def map_packed(
        self, arguments: Sequence[Any], leaves: Floats | None, rows: PackedRows
    ) -> tuple[Floats, bool]:
        """The kept numbers. Each column of the table is in one piece, so the lanes are stored as they are."""
        function, length = self.function, rows.n_groups * rows.lanes
        table = np.empty((len(self.outputs.kept), length))

        def run_groups(start: int, stop: int) -> bool:
            workspace = self.workspaces.take(arguments, leaves)
            data, first = (
                rows.address + 8 * start * rows.group_size,
                table.ctypes.data + 8 * start * rows.lanes,
            )
            alarm = function(workspace.address, data, stop - start, first, length)
            self.workspaces.append(workspace)
            return alarm == 0

        return table.T[: rows.n_rows], all(in_parts(run_groups, rows.n_groups, rows.n_rows * self.work))

    def _sum_groups(self, task: Any, start: int, stop: int) -> tuple[Floats, bool]:
        function, arguments, leaves, rows = task
        workspace = self.workspaces.take(arguments, leaves)
        alarm = function(workspace.address, rows.address + 8 * start * rows.group_size, stop - start)
        sums = workspace.results.copy()
        self.workspaces.append(workspace)
        return sums, alarm == 0

    def run(
        self,
        arguments: Sequence[Any],
        leaves: Floats | None,
        X: Floats,
        y: Floats | None,
        share_cores: bool = True,
    ) -> tuple[Floats, bool]:
        """The means over X and y, or the table of kept numbers for X; and whether all went well."""
        assert (X.shape[1], 0 if y is None else y.shape[1]) == self._widths
        function = self.function
        table = np.empty((len(X), len(self.outputs.kept))) if y is None else y

        def run_rows(start: int, stop: int) -> tuple[Floats, bool]:
            workspace, alarm = self.workspaces.take(arguments, leaves), 0.0
            workspace.results.fill(0.0)
            for first in range(start, stop, len(_IN_ORDER)):
                count = min(stop - first, len(_IN_ORDER))
                pointers = X[first:].ctypes.data, table[first:].ctypes.data, _IN_ORDER_ADDRESS
                alarm += function(workspace.address, *pointers, count, count, 1 / len(X))
            sums = workspace.results.copy()
            self.workspaces.append(workspace)
            return sums, alarm == 0

        sums, fine = _add_up(in_parts(run_rows, len(X), len(X) * self.work, share_cores))
        return (table, fine) if y is None else (sums, fine and bool(np.isfinite(sums).all()))


def _add_up(parts: list[tuple[Floats, bool]]) -> tuple[Floats, bool]:
    if len(parts) == 1:
        return parts[0]
    with np.errstate(all="ignore"):  # the caller reports inf and NaN
        sums = functools.reduce(np.add, [sums for sums, _ in parts])
    return sums, all(fine for _, fine in parts) and bool(np.isfinite(sums).all())


class _Writer:
    def __init__(self, emitter: Emitter, outputs: Outputs) -> None:
        self.emitter, self.lanes, self.kept = emitter, emitter.lanes, len(outputs.kept)
        self.stages = emit_stages(emitter, outputs)
        self.group_size = emitter.n_columns * self.lanes
        # An odd number of vectors, or all frames would compete for the same sets of the cache.
        self.frame_size = (emitter.sizes["frame"] // self.lanes | 1) * self.lanes
        self.groups = max(1, min(_BLOCK_CELLS // (self.frame_size + self.group_size), _MAX_GROUPS))
        self.frames_at = emitter.reserve(self.groups * self.frame_size)

    def packed(self) -> Function:
        code = self.emitter.module.function(_PACKED_TABLE if self.kept else _PACKED, "run", "double")
        shared, data, groups, *table = code.parameters
        shared.at(self.emitter.results_at).clear(self.emitter.n_results)
        self._begin(code, shared)
        with code.loop(groups, self.groups) as first:
            block = (groups - first.index).at_most(self.groups)
            self._run_block(code, shared, data.at(first.index * self.group_size), block)
            if self.kept:
                with code.loop(self.kept) as column, code.loop(block) as group:
                    frame = shared.at(group.index * self.frame_size + self.frames_at)
                    target = table[0].at(column.index * table[1] + (first.index + group.index) * self.lanes)
                    target.store(frame.at(column.index * self.lanes).load(self.lanes))
        self._finish(code, shared)
        return code.finish(self.emitter.alarm(shared, on_results=True))

    def gathered(self, x_width: int, y_width: int, pack_address: int) -> Function:
        code = self.emitter.module.function(_GATHERED, "run", "double")
        shared, X, y, order, count, known, weight = code.parameters
        lanes, kept = self.lanes, self.kept
        pack = code.integer(pack_address).cast("inttoptr", "ptr")
        staging = shared.at(self.emitter.reserve(self.groups * self.group_size))
        self._begin(code, shared)
        with code.loop(count, self.groups * lanes) as first:
            rows, n_rows = order.at(first.index), (count - first.index).at_most(self.groups * lanes)
            code.call(pack, staging, X, x_width, y, y_width, rows, n_rows, known - first.index, weight)
            self._run_block(code, shared, staging, (n_rows + (lanes - 1)) // lanes)
            if kept:
                with code.loop(n_rows) as row, code.loop(kept) as output:
                    frame = shared.at(row.index // lanes * self.frame_size + self.frames_at)
                    number = frame.at(output.index * lanes + row.index % lanes).load()
                    y.at(rows.at(row.index).load(scalar="i64") * kept + output.index).store(number)
        self._finish(code, shared)
        return code.finish(self.emitter.alarm(shared, on_results=False))

    def _begin(self, code: Function, shared: Reg) -> None:
        self.emitter.reset_alarm(shared)
        shared.at(self.emitter.spare_at).clear(self.emitter.n_spare)
        shared.at(self.stages.lane_sums_at).clear(len(self.stages.lane_sums) * self.lanes)
        for function in self.stages.before:
            code.call(function, shared)

    def _run_block(self, code: Function, shared: Reg, data: Reg, groups: Reg) -> None:
        frames = shared.at(self.frames_at)
        for stage in self.stages.per_block:
            code.call(stage, shared, frames, data, groups, self.frame_size)

    def _finish(self, code: Function, shared: Reg) -> None:
        if self.stages.lane_sums:
            with code.loop(len(self.stages.lane_sums)) as i:
                lanes = shared.at(i.index * self.lanes + self.stages.lane_sums_at).load(self.lanes)
                cell = code.lookup(self.stages.lane_sums, i.index) + self.emitter.results_at
                shared.at(cell).add(lanes.sum_of_lanes())
        for function in self.stages.after:
            code.call(function, shared)
