"""One row's program as stages that each run over a block of rows: straight code, or a loop from matrix.py."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..autodiff.errors import TraceError
from .emit import Emitter
from .ir import Function
from .loops import needed_for
from .matrix import (
    Block,
    Gather,
    MatrixProduct,
    Scatter,
    find_gathers,
    find_matrix_products,
    find_outer_products,
)
from .part import PartWriter, scalar_code
from .schedule import Part, schedule
from .strips import writer_for

MAX_STRAIGHT_OPERATIONS = 300_000
_BUDGET = 1500  # operations outside loops
_BEFORE, _AFTER = -1, -2  # in place of a stage's number


@dataclass
class Outputs:
    """What a kernel gives: some numbers for each row, or results that are sums over the rows."""

    kept: Sequence[int] = ()
    n_results: int = 0
    n_spare: int = 0
    sums: Mapping[int, int] = field(default_factory=dict)  # for a cell, what each row adds to it
    scatters: Sequence[Scatter] = ()
    after: Mapping[int, int] = field(default_factory=dict)  # what is added once, from sums in spare cells
    finite: Sequence[int] = ()  # these raise the alarm if they are not


class Stages(NamedTuple):
    before: list[Function]  # what is the same for all rows: functions of the workspace
    per_block: list[Function]  # functions of the fields of a Block
    after: list[Function]
    lane_sums: list[int]  # the results that are summed lane by lane, in vectors from `lane_sums_at` on
    lane_sums_at: int
    aim_at: int  # see Scatter
    work: int  # operations for one row


def emit_stages(emitter: Emitter, outputs: Outputs) -> Stages:
    instructions, lanes = emitter.instructions, emitter.lanes
    outer, sums = find_outer_products(emitter, outputs.sums)
    lane_sums = list(sums) if lanes > 1 else []  # a single lane adds straight into the results
    lane_sums_at, aim_at = emitter.reserve(len(lane_sums) * lanes), emitter.reserve(2)
    emitter.constants |= {aim_at: emitter.results_at, aim_at + 1: 1.0}
    cells = [lane_sums_at + i * lanes if lane_sums else emitter.results_at + c for i, c in enumerate(sums)]
    sinks = [emitter.sink("accumulate", index, cell) for index, cell in zip(sums.values(), cells)]
    sinks += [emitter.sink("keep", index, i * lanes) for i, index in enumerate(outputs.kept)]
    emitter.sizes["frame"] = len(outputs.kept) * lanes  # kept numbers begin each frame
    emitter.varying.update(sinks)
    last = [emitter.sink("accumulate", index, emitter.results_at + c) for c, index in outputs.after.items()]
    roots = sinks + last + emitter.checks() + [emitter.sink("finite", index) for index in outputs.finite]
    roots += [x for product in outer for x in product.needs()]
    roots += [x for scatter in outputs.scatters for x in scatter.needs()]

    needed = needed_for(emitter, roots)
    gathers, products = find_gathers(emitter, needed), find_matrix_products(emitter, needed)
    writers: dict[int, Callable[[Block], None]] = {id(loop): partial(loop.emit, emitter) for loop in gathers}
    writers |= {id(loop): writer_for(emitter, loop) for loop in outer}
    writers |= {id(loop): writer_for(emitter, loop) for loop in products}
    loops: list[MatrixProduct | Gather] = [*gathers, *products]
    looped = {index for loop in loops for index in loop.results}
    order = schedule(instructions, needed, looped)
    if len(order) > MAX_STRAIGHT_OPERATIONS:
        raise TraceError(f"too large to compile: over {MAX_STRAIGHT_OPERATIONS:,} operations for one row")
    stage_of = _stage_numbers(emitter, order, looped, last)
    straight = defaultdict(list)
    for index in order:
        if index not in looped:
            straight[stage_of[index]].append(index)

    def straight_stage(part: Part, block: Block) -> None:
        with block.shared.code.loop(block.groups) as group:
            PartWriter(emitter, block.places(group.index), lanes).write(part.turns)

    # The scatters come last, when no row needs the tables any more.
    plan: list[tuple[Callable[[Block], None], bool]] = []
    loops_in = defaultdict(list)
    for loop in loops:
        loops_in[stage_of[loop.results[0]]].append(loop)
    numbers = range(max(stage_of.values(), default=0) + 1)
    for number, parts in zip(numbers, emitter.parts([straight[n] for n in numbers], _BUDGET)):
        plan += [(writers[id(loop)], True) for loop in loops_in[number]]
        plan += [(partial(straight_stage, part), part.reusable) for part in parts]
    plan += [(writers[id(product)], True) for product in outer]
    plan += [(partial(scatter.emit, emitter, aim_at=aim_at), True) for scatter in outputs.scatters]

    after, functions = scalar_code(emitter, straight[_AFTER]), []
    for stage, reusable in reversed(plan):
        code = emitter.module.function("ptr ptr ptr i64 i64", pooled=reusable)
        shared, frames, data, groups, frame_size = code.parameters
        stage(Block(shared, frames, data, groups, frame_size, emitter.n_columns * lanes))
        functions.append(code.finish())

    work = sum((len(instructions[index].operands) + 1) // 2 for index in order if stage_of[index] >= 0)
    work += sum(len(p.lefts) * len(p.cells) * len(p.cells[0]) for p in outer) + emitter.loop_work
    before = scalar_code(emitter, straight[_BEFORE])
    return Stages(before, functions[::-1], after, lane_sums, lane_sums_at, aim_at, work)


def _stage_numbers(
    emitter: Emitter, order: Sequence[int], looped: set[int], last: list[int]
) -> dict[int, int]:
    """A loop begins a stage, so what uses its results comes no earlier than that one."""
    instructions, varying = emitter.instructions, emitter.varying
    late = {*last, *[index for index, instruction in enumerate(instructions) if instruction.op == "sum"]}
    stage_of: dict[int, int] = {}
    for index in order:
        operands = instructions[index].operands
        if index in varying or not varying.isdisjoint(operands):
            varying.add(index)
            stage_of[index] = max([0, *[stage_of.get(x, 0) for x in operands]]) + (index in looped)
        elif index in late or not late.isdisjoint(operands):
            late.add(index)
            stage_of[index] = _AFTER
        else:
            stage_of[index] = _BEFORE
    return stage_of
