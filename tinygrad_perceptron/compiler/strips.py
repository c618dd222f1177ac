"""Matrix loops for a single row. With no other rows to fill the SIMD lanes, they run along the matrix.

That needs numbers that lie side by side in memory. Where they do not, matrix.py's own loops serve.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from .emit import Emitter
from .ir import Function, Reg, add_up, spacing
from .matrix import Block, MatrixProduct, OuterProduct, tiles
from .native import register_width

_STRIPS_AT_ONCE = 4


def writer_for(emitter: Emitter, loop: MatrixProduct | OuterProduct) -> Callable[[Block], None]:
    """Ask before any code is written, so that the loop's numbers get their homes side by side."""

    def in_a_row(indices: Sequence[int]) -> bool:
        return spacing(emitter.homes_of(indices)[1]) == 1

    if emitter.lanes == 1:
        rows_are_whole = all(spacing(row) == 1 for row in loop.cells)
        if isinstance(loop, OuterProduct):
            if rows_are_whole and all(map(in_a_row, loop.rights)):
                return partial(_outer_product, emitter, loop)
        elif rows_are_whole and in_a_row(loop.vector):
            return partial(_row_by_row, emitter, loop)
        elif all(spacing(column) == 1 for column in zip(*loop.cells)) and in_a_row(loop.results):
            return partial(_column_by_column, emitter, loop)
    return partial(loop.emit, emitter)


def _row_by_row(emitter: Emitter, product: MatrixProduct, block: Block) -> None:
    code, width, length = block.shared.code, register_width(), len(product.vector)
    (place, vector), (_, results) = emitter.homes_of(product.vector), emitter.homes_of(product.results)
    starts, full = [row[0] for row in product.cells], length - length % width
    with code.loop(block.groups) as group:
        places = block.places(group.index)
        x = places[place].at(code.lookup(vector[:1], group.index))
        for js in tiles(code, len(results), 4):
            rows = [block.shared.at(code.lookup(starts, j)) for j in js]

            def terms(start: Reg | int, lanes: int, rows: list[Reg] = rows) -> list[Reg]:
                strip = x.at(start).load(lanes)
                return [emitter.product(product.op, row.at(start).load(lanes), strip) for row in rows]

            with code.loop(full, width, [code.literal(0.0, lanes=width)] * len(rows)) as k:
                k.carried = list(map(Reg.plus, terms(k.index, width), k.carried))
            parts = zip(k.carried, *itertools.starmap(terms, _cover(full, length)))
            totals = [add_up([part.sum_of_lanes() for part in reversed(row)]) for row in parts]
            for j, total in zip(js, totals):
                places["frame"].at(code.lookup(results, j)).store(total)
            emitter.require_finite(block.shared, emitter.may_differ(product.op, totals))


def _column_by_column(emitter: Emitter, product: MatrixProduct, block: Block) -> None:
    code = block.shared.code
    (place, vector), (_, results) = emitter.homes_of(product.vector), emitter.homes_of(product.results)
    with code.loop(block.groups) as group:
        places = block.places(group.index)
        for strips in _strips(code, len(results)):
            with code.loop(len(vector), carried=[code.literal(0.0, lanes=lanes) for _, lanes in strips]) as k:
                x = places[place].at(code.lookup(vector, k.index)).load()
                column = block.shared.at(code.lookup(product.cells[0], k.index))
                k.carried = [
                    emitter.product(product.op, column.at(start).load(lanes), x.splat(lanes)).plus(total)
                    for (start, lanes), total in zip(strips, k.carried)
                ]
            for (start, _), total in zip(strips, k.carried):
                places["frame"].at(code.lookup(results[:1], start) + start).store(total)
            suspects = emitter.may_differ(product.op, k.carried)
            emitter.require_finite(block.shared, [total.sum_of_lanes() for total in suspects])


def _outer_product(emitter: Emitter, product: OuterProduct, block: Block) -> None:
    code, n_rows = block.shared.code, len(product.cells)
    left_place, lefts = emitter.homes_of(list(itertools.chain(*product.lefts)))
    right_place, rights = emitter.homes_of([numbers[0] for numbers in product.rights])
    starts = [emitter.results_at + row[0] for row in product.cells]
    with code.loop(block.groups) as group, code.loop(n_rows) as j:
        places, row = block.places(group.index), block.shared.at(code.lookup(starts, j.index))
        for strips in _strips(code, len(product.cells[0])):
            with code.loop(
                len(rights), carried=[row.at(start).load(lanes) for start, lanes in strips]
            ) as use:
                left = places[left_place].at(code.lookup(lefts, use.index * n_rows + j.index)).load()
                right = places[right_place].at(code.lookup(rights, use.index))
                use.carried = [
                    emitter.product("chain", left.splat(lanes), right.at(start).load(lanes)).plus(total)
                    for (start, lanes), total in zip(strips, use.carried)
                ]
            for (start, _), total in zip(strips, use.carried):
                row.at(start).store(total)


def _strips(code: Function, count: int) -> Iterator[list[tuple[Reg, int]]]:
    """The start and the width of each strip, a few at a time: a loop over full groups, and then the rest."""
    size = _STRIPS_AT_ONCE * register_width()
    if full := count - count % size:
        with code.loop(full, size) as group:
            yield [(group.index + start, lanes) for start, lanes in _cover(0, size)]
    if full < count:
        yield [(code.integer(start), lanes) for start, lanes in _cover(full, count)]


def _cover(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Registers, and then halves of one, that hold just these cells."""
    lanes = register_width()
    while start < stop:
        while start + lanes > stop:
            lanes //= 2
        yield start, lanes
        start += lanes
