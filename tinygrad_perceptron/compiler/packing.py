"""Rows of data laid out for SIMD code.

Rows are packed in groups: for each column, the values of `lanes` rows side by side. The columns are X's,
y's, and the row's weight in sums. The spare lanes of the last group repeat a real row, with weight 0.
"""

import functools
from collections.abc import Callable

import numpy as np

from .ir import Module
from .native import CACHE_LINE, MachineCode, aligned_zeros, simd_lanes
from .table import Floats
from .threads import in_parts

_PARAMETERS = "ptr ptr i64 ptr i64 ptr i64 i64 double"
_PREFETCH_ROWS = 16  # shuffled rows are scattered, so ask for them well ahead


@functools.cache
def packer(lanes: int) -> Callable[..., None]:
    """pack(packed, X, x_width, y, y_width, order, count, known, weight) packs the rows order[:count].

    It may look ahead to order[:known].
    """
    code = Module().function(_PARAMETERS, "pack")
    packed, X, x_width, y, y_width, order, count, known, weight = code.parameters
    with code.loop(count, lanes) as first:
        positions = [first.index + lane for lane in range(lanes)]
        rows = [order.at(p.at_most(count - 1)).load(scalar="i64") for p in positions]
        later = [order.at((p + _PREFETCH_ROWS).at_most(known - 1)).load(scalar="i64") for p in positions]
        group = packed.at(first.index * (x_width + y_width + 1))
        for table, width in (X, x_width), (y, y_width):
            starts, later_starts = ([table.at(row * width) for row in some] for some in (rows, later))
            with code.loop(width + (CACHE_LINE - 1), CACHE_LINE) as column:
                for start in later_starts:
                    start.at(column.index.at_most(width - 1)).prefetch()
            if lanes == 1:
                group.copy(starts[0], width)
            else:
                with code.loop(width) as column:
                    group.at(column.index * lanes).store(
                        code.vector([s.at(column.index).load() for s in starts])
                    )
            group = group.at(width * lanes)
        group.store(code.vector([(p < count).select(weight, 0.0) for p in positions]))
    return MachineCode(str(code.finish().module)).function("pack", _PARAMETERS)


class PackedRows:
    """A packed copy of a data set, with weights that make a sum the mean."""

    def __init__(self, X: Floats, y: Floats) -> None:
        self.lanes, self.n_rows = (lanes := simd_lanes()), len(X)
        self.widths = X.shape[1], y.shape[1]
        self.n_groups, self.group_size = -(-self.n_rows // lanes), (sum(self.widths) + 1) * lanes
        self._cells = aligned_zeros(self.n_groups * self.group_size).reshape(self.n_groups, -1, lanes)
        self.address = self._cells.ctypes.data
        pack, order = packer(lanes), np.arange(self.n_rows, dtype=np.int64)

        def pack_groups(start: int, stop: int) -> None:
            rows, tables = (
                order[start * lanes : stop * lanes],
                (X.ctypes.data, X.shape[1], y.ctypes.data, y.shape[1]),
            )
            pack(
                self._cells[start].ctypes.data,
                *tables,
                rows.ctypes.data,
                len(rows),
                len(rows),
                1 / self.n_rows,
            )

        in_parts(pack_groups, self.n_groups, self._cells.size)

    def unpack(self) -> tuple[Floats, Floats]:
        rows = self._cells.transpose(0, 2, 1).reshape(-1, self._cells.shape[1])[: self.n_rows]
        return rows[:, : self.widths[0]].copy(), rows[:, self.widths[0] : -1].copy()
