"""Wide layers as loops.

Dot products that share a list of operands are a matrix product, and so are the products that make up its
weights' gradient. Written out one by one, they take long to compile and do not fit the processor's caches.
Both are found in the instructions alone, so any model or loss that uses `dot` gains.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .emit import Emitter
from .ir import Function, Reg
from .program import DOTS

_WORTH_A_LOOP = 48  # products


@dataclass
class Block:
    """The rows that a stage works on: `groups` groups, each with one row to a SIMD lane."""

    shared: Reg
    frames: Reg
    data: Reg
    groups: Reg
    frame_size: Reg
    data_size: int

    def places(self, group: Reg) -> dict[str, Reg]:
        frame, data = self.frames.at(group * self.frame_size), self.data.at(group * self.data_size)
        return {"shared": self.shared, "frame": frame, "data": data}


@dataclass
class MatrixProduct:
    """results[j] = Σₖ shared[row_starts[j] + columns[k]] · vector[k]"""

    op: str
    vector: tuple[int, ...]
    columns: tuple[int, ...]
    row_starts: Sequence[int]
    results: Sequence[int]

    def emit(self, emitter: Emitter, block: Block) -> None:
        code, lanes = block.shared.code, emitter.lanes
        place, vector = emitter.homes_of(self.vector)
        _, results = emitter.homes_of(self.results)
        with code.loop(block.groups) as group:
            places = block.places(group.index)
            for rows in _tiles(code, len(results), 6):  # six sums of two registers each, out of sixteen
                weights = [block.shared.at(code.lookup(self.row_starts, j)) for j in rows]
                with code.loop(len(vector), carried=[code.literal(0.0, lanes=lanes)] * len(rows)) as k:
                    x = places[place].at(code.lookup(vector, k.index)).load(lanes)
                    column = code.lookup(self.columns, k.index)
                    k.carried = [
                        emitter.product(self.op, row.at(column).load().splat(lanes), x).plus(total)
                        for row, total in zip(weights, k.carried)
                    ]
                for j, total in zip(rows, k.carried):
                    places["frame"].at(code.lookup(results, j)).store(total)


@dataclass
class OuterProduct:
    """results[row_starts[j] + columns[k]] += Σ left[j] · right[k], summed over the rows of data"""

    op: str
    right: tuple[int, ...]
    columns: tuple[int, ...]
    row_starts: Sequence[int]
    left: Sequence[int]

    def emit(self, emitter: Emitter, block: Block) -> None:
        code, width = block.shared.code, max(emitter.lanes // 2, 1)  # one register
        sides = emitter.homes_of(self.left), emitter.homes_of(self.right)
        for ks in _tiles(code, len(self.right), 4):
            for js in _tiles(code, len(self.left), 3):
                offsets = [[code.lookup(table, i) for i in tile] for (_, table), tile in zip(sides, (js, ks))]
                zeros = [code.literal(0.0, lanes=width)] * (len(js) * len(ks))
                with code.loop(block.groups, carried=zeros) as group:
                    places = block.places(group.index)
                    for lane in range(0, emitter.lanes, width):
                        left, right = (
                            [places[place].at(lane).at(offset).load(width) for offset in tile]
                            for (place, _), tile in zip(sides, offsets)
                        )
                        group.carried = [
                            emitter.product(self.op, a, b).plus(total)
                            for (b, a), total in zip(itertools.product(right, left), group.carried)
                        ]
                for (k, j), total in zip(itertools.product(ks, js), group.carried):
                    row = block.shared.at(code.lookup(self.row_starts, j) + emitter.results_at)
                    row.at(code.lookup(self.columns, k)).add(total.sum_of_lanes())


def find_matrix_products(emitter: Emitter, candidates: Iterable[int]) -> list[MatrixProduct]:
    rows = []
    for index in candidates:
        instruction = emitter.instructions[index]
        if instruction.op in DOTS and len(instruction.operands) > 2:
            for weights, vector in itertools.permutations(instruction.halves()):
                if emitter.varying.isdisjoint(weights) and _in_one_place(emitter, vector):
                    rows.append((instruction.op, vector, emitter.homes_of(weights)[1], index))
    return [MatrixProduct(*matrix) for matrix in _matrices(rows)]


def find_outer_products(emitter: Emitter, outputs: Sequence[int]) -> list[OuterProduct]:
    by_left = defaultdict(list)
    for position, index in enumerate(outputs):
        op, operands, _ = emitter.instructions[index]
        if op in DOTS and len(operands) == 2 and emitter.varying.issuperset(operands):
            left, right = operands
            by_left[op, left, emitter.place(right)].append((right, position))
    rows = []
    for (op, left, _), terms in by_left.items():
        rights, positions = zip(*terms)
        rows.append((op, rights, positions, left))
    products = [OuterProduct(*matrix) for matrix in _matrices(rows)]
    return [product for product in products if _in_one_place(emitter, product.left)]


def _matrices(rows: Iterable[tuple[str, tuple[int, ...], Sequence[int], int]]) -> Iterator[tuple[Any, ...]]:
    """Group rows that have the same op, the same vector, and cells that are spaced alike."""
    alike = defaultdict(list)
    for op, vector, cells, owner in rows:
        alike[op, vector, tuple([cell - cells[0] for cell in cells])].append((cells[0], owner))
    for (op, vector, columns), members in alike.items():
        if len(vector) * len(members) >= _WORTH_A_LOOP:
            yield op, vector, columns, *zip(*members)


def _tiles(code: Function, count: int, size: int) -> Iterator[list[Reg]]:
    """The indices 0 to count − 1 in tiles: a loop over the full ones, and then the rest."""
    full = count - count % size
    if full:
        with code.loop(full, size) as tile:
            yield [tile.index + i for i in range(size)]
    if full < count:
        yield [code.integer(i) for i in range(full, count)]


def _in_one_place(emitter: Emitter, indices: Sequence[int]) -> bool:
    return set(map(emitter.place, indices)) in ({"data"}, {"frame"})
