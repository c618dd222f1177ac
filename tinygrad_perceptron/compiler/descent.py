"""An optimizer's update, and the loop over batches, as machine code."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .emit import Emitter
from .native import WIDEST_VECTOR, MachineCode, Workspaces, address_of, aligned_zeros, padded, register_width
from .part import PartWriter
from .rows import RowKernel
from .schedule import schedule
from .table import Floats
from .threads import BETWEEN_INTERRUPTS
from .trace import Trace

_UPDATE = "ptr ptr ptr ptr i64"  # weights, gradient, state, settings, padded length
_BATCHES = f"{_UPDATE} ptr ptr ptr ptr i64 i64"  # …, the kernel, X, y, order, rows, batch size

UpdateRule = Callable[[Any, Any, Sequence[Any], Sequence[Any]], Any]


@functools.lru_cache(maxsize=16)
def _compile(rule: UpdateRule, state_size: int, n_settings: int) -> tuple[Any, Any, Workspaces]:
    trace = Trace(10_000, "That is the limit for an optimizer's update.")
    settings, (weight, grad, *state) = trace.arguments(n_settings), trace.columns(2 + state_size)
    new_weight, new_state = rule(weight, grad, state, settings)
    outputs = [trace.index_of(number) for number in (new_weight, *new_state)]
    lanes = register_width()
    emitter = Emitter(trace.program, 0, lanes, careful=True)

    update = emitter.module.function(_UPDATE, "update")
    weights, gradient, states, shared, length = update.parameters
    with update.loop(length, lanes) as i:
        cells = [weights.at(i.index), *[states.at(length * k + i.index) for k in range(state_size)]]
        writer = PartWriter(emitter, {"shared": shared}, lanes)
        for number, cell in zip([grad, weight, *state], [gradient.at(i.index), *cells]):
            writer.registers[(number.index,)] = cell.load(lanes)
        writer.write([schedule(emitter.instructions, outputs)])
        for cell, output in zip(cells, outputs):
            cell.store(writer.number((output,)))
    update.finish()

    batches = emitter.module.function(_BATCHES, "batches")
    *to_update, kernel, X, y, order, count, batch_size = batches.parameters
    with batches.loop(count, batch_size) as first:
        left = count - first.index
        rows = left.at_most(batch_size)
        share = batches.literal(1.0) / rows.cast("sitofp", "double")
        # The weights are the first cells of the kernel's workspace.
        batches.call(kernel, to_update[0], X, y, order.at(first.index), rows, left, share)
        batches.call(update, *to_update)
    code = MachineCode(str(batches.finish().module))
    return code.function("update", _UPDATE), code.function("batches", _BATCHES), emitter.workspaces()


class Descent:
    """Weights and an optimizer's state in native memory, with the code that moves them.

    The kernel's first outputs are the gradient.
    """

    def __init__(
        self, kernel: RowKernel, rule: UpdateRule, settings: list[float], weights: Floats, state: Floats
    ) -> None:
        self.kernel = kernel
        self._update, self._batches, workspaces = _compile(rule, len(state), len(settings))
        self._settings, self._workspace = workspaces.take([settings]), kernel.workspaces.take([weights])
        length = padded(len(weights), WIDEST_VECTOR)
        memory = aligned_zeros(len(state) * length)
        self.weights, self.state = self._workspace.arguments, memory.reshape(-1, length)[:, : len(weights)]
        self.state[:] = state
        gradient = self._workspace.results.ctypes.data
        self._to_update = (
            self._workspace.address,
            gradient,
            memory.ctypes.data,
            self._settings.address,
            length,
        )

    def step(self, sums: Floats) -> None:
        """One update, from sums that the kernel gave."""
        self._workspace.results[:] = sums
        self._update(*self._to_update)

    def batches(self, X: Floats, y: Floats, order: NDArray[np.int64], size: int) -> Iterator[int]:
        """Update after each `size` rows of `order`. It pauses now and then, and yields the rows just done."""
        at_once = size * (BETWEEN_INTERRUPTS // (self.kernel.work * (size + WIDEST_VECTOR)) + 1)
        kernel = address_of(self.kernel.function)
        for start in range(0, len(order), at_once):
            rows = order[start : start + at_once]
            self._batches(
                *self._to_update, kernel, X.ctypes.data, y.ctypes.data, rows.ctypes.data, len(rows), size
            )
            yield len(rows)
