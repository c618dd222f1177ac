"""The loops that take a program's stages over all the rows, a block at a time."""

from .emit import Emitter
from .ir import Function, Reg
from .native import address_of
from .packing import packer
from .stages import Stages

PACKED = "ptr ptr i64"  # workspace, packed rows, groups; returns the alarm
GATHERED = "ptr ptr ptr ptr i64 i64 double"  # workspace, X, y or the output, then as in packing.packer

_BLOCK_CELLS = 100_000  # a block's data and frames should stay in cache between stages
_MAX_GROUPS = 16


class RowLoops:
    def __init__(self, emitter: Emitter, stages: Stages) -> None:
        self.emitter, self.stages, self.lanes = emitter, stages, emitter.lanes
        self.group_size = emitter.program.n_columns * self.lanes
        # An odd number of vectors, or all frames would compete for the same sets of the cache.
        self.frame_size = (emitter.sizes["frame"] // self.lanes | 1) * self.lanes
        self.groups = max(1, min(_BLOCK_CELLS // (self.frame_size + self.group_size), _MAX_GROUPS))
        self.frames_at = emitter.reserve(self.groups * self.frame_size)

    def emit_packed(self) -> None:
        """Sum over rows that are already packed."""
        code = self.emitter.module.function(PACKED, "packed", "double")
        shared, data, groups = code.parameters
        self._begin(code, shared)
        with code.loop(groups, self.groups) as first:
            block = (groups - first.index).at_most(self.groups)
            self._run_block(code, shared, data.at(first.index * self.group_size), block)
        self._finish(code, shared)
        code.finish(self.emitter.alarm(shared))

    def emit_gathered(self, x_width: int, kept: int) -> None:
        """Pack rows as they are needed. Sum over them, or write out the `kept` numbers of each."""
        code = self.emitter.module.function(GATHERED, "gathered")
        shared, X, y, order, count, known, weight = code.parameters
        lanes, y_width = self.lanes, self.emitter.program.n_columns - x_width - 1
        pack = code.integer(address_of(packer(lanes))).cast("inttoptr", "ptr")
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
        code.finish()

    def _begin(self, code: Function, shared: Reg) -> None:
        shared.at(self.emitter.results_at).clear(self.emitter.n_results)
        shared.at(self.stages.lane_sums_at).clear(len(self.stages.lane_sums) * self.lanes)
        for function in self.stages.once:
            code.call(function, shared)

    def _run_block(self, code: Function, shared: Reg, data: Reg, groups: Reg) -> None:
        for stage in self.stages.per_block:
            code.call(stage, shared, shared.at(self.frames_at), data, groups, self.frame_size)

    def _finish(self, code: Function, shared: Reg) -> None:
        if self.stages.lane_sums:
            with code.loop(len(self.stages.lane_sums)) as i:
                total = (
                    shared.at(i.index * self.lanes + self.stages.lane_sums_at).load(self.lanes).sum_of_lanes()
                )
                shared.at(code.lookup(self.stages.lane_sums, i.index) + self.emitter.results_at).store(total)
