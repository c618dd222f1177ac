"""An optimizer's update, and the loop over batches, as machine code."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .emit import Emitter
from .kernel import Kernel
from .loops import needed_for
from .native import WIDEST_VECTOR, MachineCode, Workspaces, address_of, aligned_zeros, padded, register_width
from .packing import PackedRows
from .part import PartWriter
from .program import Program
from .retry import Care
from .rows import Rows
from .schedule import schedule
from .table import Floats
from .threads import BETWEEN_INTERRUPTS, ahead
from .trace import Trace

_Order: TypeAlias = NDArray[np.int64]

# Weights, gradient, state, settings and clock, padded length, the vectors to update, their count
_UPDATE = "ptr ptr ptr ptr i64 ptr i64"
_BATCHES = f"{_UPDATE} ptr ptr ptr ptr i64 i64"  # …, the kernel, X, y, order, rows, batch size


class Rule(NamedTuple):
    """update(weight, grad, state, clock, settings) gives the next weight, state and clock."""

    update: Callable[..., Any]
    settings: list[float]
    factor: float | None = None  # if the update is no more than weight + factor · grad


@dataclass
class Point:
    """Where training stands: a state has a row for each number that is kept for each weight."""

    weights: Floats
    state: Floats
    clock: list[float]
    sums: Floats | None = None  # for a full batch, the gradient here, which came with the cost


class Descent:
    """Epochs of gradient descent on a data set. No Point is ever changed, so any can be returned to."""

    def __init__(
        self, X: Floats, y: Floats, batch_size: int, random: np.random.Generator | None = None
    ) -> None:
        """With `random`, batches are drawn in a new order each epoch."""
        self._X, self._y, self._batch_size, self.has_batches = X, y, batch_size, batch_size < len(X)
        self._packed = None if self.has_batches else PackedRows(X, y)
        self.on_rows: Callable[[int], object] = lambda count: None  # hears of progress
        self._orders, self._care = _orders(len(X), random if self.has_batches else None), Care.FAST
        self._memory: _Memory | None = None

    def start_cost(self, rows: Rows, point: Point, in_background: bool) -> Callable[[], float]:
        """Begin to measure the mean over all the rows. Call the result to get it."""
        if self._packed is not None:
            point.sums, defined = rows.attempt("mean and gradient", [point.weights], self._packed)
            cost = point.sums.item(-1)
            if not defined:  # the cost may be all right even if its gradient is not
                cost = rows.mean([point.weights], self._X, self._y)
            return lambda: cost
        work = len(self._X) * rows.code.kernel("mean", Care.FAST).work
        rows.code.kernel(
            "gradient", Care.FAST, one_row=self._batch_size == 1
        )  # written while LLVM compiles that
        task = functools.partial(rows.mean, [point.weights], self._X, self._y, not in_background)
        return ahead(task, work) if in_background else task

    def epoch(self, rows: Rows, point: Point, rule: Rule) -> Point | None:
        """The point after one pass over the rows, or None if the numbers do not stay finite."""
        if self._packed is not None and point.sums is None:
            self.start_cost(rows, point, in_background=False)
        order = next(self._orders)
        after, fine = self._epoch(self._care, rows, point, rule, order)
        if not fine and self._care is Care.FAST:
            # Weights sit exactly where 0 meets an infinite slope because they start there, so look just once.
            if self.has_batches:
                rows.attempt("gradient", [point.weights], (self._X, self._y))
            after, fine = self._epoch(Care.FULL, rows, point, rule, order)
            self._care = Care.FULL if fine else Care.FAST
        return after if fine else None

    def _epoch(self, care: Care, rows: Rows, point: Point, rule: Rule, order: _Order) -> tuple[Point, bool]:
        size, alarm = self._batch_size, 0.0
        if self.has_batches:
            kernel = rows.code.kernel("gradient", care, one_row=size == 1)
        else:
            kernel = rows.code.kernel("mean and gradient", Care.FAST)
        memory = self._memory
        if memory is None or memory.kernel is not kernel or memory.rule != rule.update:
            # A table can be updated where it is read, once the whole batch has read it.
            is_one_block = self.has_batches and size <= kernel.block_rows
            memory = self._memory = _Memory(kernel, point, rule, is_one_block and rule.factor is not None)
        memory.load(point, rule, rows.leaves())

        if point.sums is not None:
            memory.workspace.results[:] = point.sums
            memory.update(*memory.addresses)
            self.on_rows(len(order))
        else:
            at_once = size * (BETWEEN_INTERRUPTS // (kernel.work * (size + WIDEST_VECTOR) + memory.work) + 1)
            data = address_of(kernel.function), self._X.ctypes.data, self._y.ctypes.data
            for start in range(0, len(order), at_once):
                some = order[start : start + at_once]
                alarm += memory.batches(*memory.addresses, *data, some.ctypes.data, len(some), size)
                self.on_rows(len(some))
        after = memory.point()
        return after, alarm == 0 and bool(np.isfinite(after.weights).all())


def _orders(n_rows: int, random: np.random.Generator | None) -> Iterator[_Order]:
    """The order of the rows in each epoch. The next one is drawn while this one trains."""
    if random is None:
        yield from itertools.repeat(np.arange(n_rows, dtype=np.int64))
        return
    order = random.permutation(n_rows)
    while True:
        following = ahead(lambda: random.permutation(n_rows), work=50 * n_rows)
        yield order.astype(np.int64, copy=False)
        order = following()


class _Memory:
    """Weights and an optimizer's state where a kernel and an update can reach them."""

    def __init__(self, kernel: Kernel, point: Point, rule: Rule, in_place: bool) -> None:
        self.kernel, self.rule, self._n_settings = kernel, rule.update, len(rule.settings)
        self.update, self.batches, workspaces = _compile(
            rule.update, len(point.state), len(point.clock), len(rule.settings)
        )
        self._shared, self.workspace = workspaces.take([]), kernel.workspaces.take([])
        self.workspace.results.fill(0.0)
        count, length = len(point.weights), padded(len(point.weights), WIDEST_VECTOR)
        state = aligned_zeros(len(point.state) * length)
        self._state = state.reshape(-1, length)[:, :count]

        outputs, lanes = kernel.outputs, register_width()
        self._in_place = (
            in_place and outputs.n_spare == 1 and all(max(s.cells) < count for s in outputs.scatters)
        )
        cells = [cell for cell in outputs.sums if cell < count] if self._in_place else np.arange(count)
        self._vectors = np.unique(np.asarray(cells, np.int64) // lanes * lanes)
        self.work = len(self._vectors) * lanes
        self.addresses = (
            self.workspace.address, self.workspace.results.ctypes.data, state.ctypes.data,
            self._shared.address, length, self._vectors.ctypes.data, len(self._vectors),
        )  # fmt: skip

    def load(self, point: Point, rule: Rule, leaves: list[float]) -> None:
        self.workspace.arguments[:], self._state[:] = point.weights, point.state
        self._shared.arguments[:] = [*rule.settings, *point.clock]
        self.workspace.leaves[:] = [*leaves, 0.0]  # no nudge
        if self._in_place:
            self.workspace.cells[self.kernel.aim_at : self.kernel.aim_at + 2] = 0, rule.factor

    def point(self) -> Point:
        clock = self._shared.arguments[self._n_settings :].tolist()
        return Point(self.workspace.arguments.copy(), self._state.copy(), clock)


@functools.lru_cache(maxsize=16)
def _compile(
    rule: Callable[..., Any], state_size: int, clock_size: int, n_settings: int
) -> tuple[Any, Any, Workspaces]:
    trace = Trace(10_000, "That is the limit for an optimizer's update.")
    with trace.running():
        settings, clock = trace.new_arguments(n_settings), trace.new_arguments(clock_size)
        grad, weight, *state = columns = trace.new_columns(2 + state_size)
        new_weight, new_state, new_clock = rule(weight, grad, state, clock, settings)
        program = Program(trace)
        inputs, outputs = program.indices_of(columns), program.indices_of([0.0, new_weight, *new_state])
        ticks = program.indices_of(new_clock)
    lanes = register_width()
    emitter = Emitter(program, 0, lanes, Care.FULL)
    order = schedule(emitter.instructions, needed_for(emitter, [*outputs, *ticks]))
    per_weight = [index for index in order if index in emitter.varying]

    update = emitter.module.function(_UPDATE, "update")
    weights, gradient, states, shared, length, vectors, n_vectors = update.parameters
    once, writer = (PartWriter(emitter, {"shared": shared}, width) for width in (1, lanes))
    once.write([[index for index in order if index not in emitter.varying]])
    for index in _fixed_operands(emitter, per_weight):
        writer.registers[(index,)] = once.number((index,)).splat(lanes)
    for position, number in enumerate([once.number((tick,)) for tick in ticks], start=n_settings):
        shared.at(position).store(number)
    with update.loop(n_vectors) as turn:
        i = vectors.at(turn.index).load(scalar="i64")
        cells = [gradient.at(i), weights.at(i), *[states.at(length * k + i) for k in range(state_size)]]
        writer.registers |= {(index,): cell.load(lanes) for index, cell in zip(inputs, cells)}
        writer.write([per_weight])
        for cell, old, new in zip(cells, inputs, outputs):  # this also clears the gradient
            if new != old:
                cell.store(writer.number((new,)))
    update.finish()

    batches = emitter.module.function(_BATCHES, "batches", "double")
    *to_update, kernel, X, y, rows, count, batch_size = batches.parameters
    with batches.loop(count, batch_size, [batches.literal(0.0)]) as first:
        left = count - first.index
        size = left.at_most(batch_size)
        share = batches.literal(1.0) / size.cast("sitofp", "double")
        # The weights are the first cells of the kernel's workspace.
        alarm = batches.call(
            kernel, to_update[0], X, y, rows.at(first.index), size, left, share, returns=True
        )
        batches.call(update, *to_update)
        first.carried = [first.carried[0] + alarm]
    code = MachineCode(str(batches.finish(first.carried[0]).module))
    return (
        code.function("update", _UPDATE),
        code.function("batches", _BATCHES, "double"),
        emitter.workspaces(),
    )


def _fixed_operands(emitter: Emitter, indices: Sequence[int]) -> set[int]:
    return {x for index in indices for x in emitter.instructions[index].operands} - emitter.varying
