"""One row's program as stages that each run over a block of rows: straight code, or a matrix loop."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..autodiff.errors import TraceError
from .emit import Emitter
from .ir import Function
from .matrix import Block, find_matrix_products, find_outer_products
from .part import PartWriter, scalar_code
from .schedule import Part, needed_by, schedule

MAX_STRAIGHT_OPERATIONS = 300_000


class Stages(NamedTuple):
    once: list[Function]  # what is the same for all rows: functions of the workspace
    per_block: list[Function]  # functions of the fields of a Block
    lane_sums: list[int]  # the results that are summed lane by lane, in vectors from `lane_sums_at` on
    lane_sums_at: int
    work: int  # operations for one row


def emit_stages(emitter: Emitter, outputs: Sequence[int], summed: bool) -> Stages:
    """Code that sums the outputs over the rows or, if not `summed`, keeps them at the start of each frame."""
    instructions, varying, lanes = emitter.instructions, emitter.varying, emitter.lanes
    for index, (op, operands, _) in enumerate(instructions):
        if op == "column" or not varying.isdisjoint(operands):
            varying.add(index)

    outer = find_outer_products(emitter, outputs) if summed else []
    looped = {start + column for p in outer for start in p.row_starts for column in p.columns}
    unlooped = [position for position in range(len(outputs)) if position not in looped]
    lane_sums = unlooped if summed and lanes > 1 else []  # a single lane adds straight into the results
    lane_sums_at = emitter.reserve(len(lane_sums) * lanes)
    if summed:
        cells = [
            lane_sums_at + i * lanes if lane_sums else emitter.results_at + p for i, p in enumerate(unlooped)
        ]
        sinks = [
            emitter.sink("accumulate", outputs[position], cell) for position, cell in zip(unlooped, cells)
        ]
    else:
        sinks = [emitter.sink("keep", output, i * lanes) for i, output in enumerate(outputs)]
        emitter.sizes["frame"] = len(outputs) * lanes
    roots = sinks + [index for product in outer for index in (*product.left, *product.right)]

    matrices = find_matrix_products(emitter, needed_by(instructions, roots))
    in_matrices = {index for matrix in matrices for index in matrix.results}
    order = schedule(instructions, roots, in_matrices)

    # A matrix product ends a stage: what uses its results comes in a later one.
    varying.update(sinks)
    level: dict[int, int] = {}
    straight = defaultdict(list)
    for index in order:
        operands = instructions[index].operands
        if index in varying or not varying.isdisjoint(operands):
            varying.add(index)
            level[index] = max([level.get(x, 0) for x in operands]) + (index in in_matrices)
        if index not in in_matrices:
            straight[level.get(index, -1)].append(index)
    if len(order) > MAX_STRAIGHT_OPERATIONS:
        raise TraceError(
            f"too large to compile: over {MAX_STRAIGHT_OPERATIONS:,} operations for one row."
            " Write weighted sums with dot(ws, xs), which compiles to loops."
        )

    def straight_stage(part: Part, block: Block) -> None:
        with block.shared.code.loop(block.groups) as group:
            PartWriter(emitter, block.places(group.index), lanes).write(part)

    last_first: list[Callable[[Block], None]] = [partial(product.emit, emitter) for product in outer]
    for depth in reversed(range(max(level.values()) + 1)):
        last_first += [partial(straight_stage, part) for part in reversed(emitter.parts(straight[depth]))]
        last_first += [partial(m.emit, emitter) for m in matrices if level[m.results[0]] == depth]
    functions = []
    for stage in last_first:
        code = emitter.module.function("ptr ptr ptr i64 i64")
        shared, frames, data, groups, frame_size = code.parameters
        stage(Block(shared, frames, data, groups, frame_size, emitter.program.n_columns * lanes))
        functions.append(code.finish())

    work = sum((len(instructions[index].operands) + 1) // 2 for index in order) + len(looped)
    return Stages(scalar_code(emitter, straight[-1]), functions[::-1], lane_sums, lane_sums_at, work)
