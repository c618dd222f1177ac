"""Wide layers and tables as loops.

Dot products that share a list of operands are a matrix product, and so are the products that make up its
weights' gradient. Written out one by one, they take long to compile and do not fit the processor's caches.
Both are found in the instructions alone, so any model or loss gains.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .emit import Emitter
from .ir import Function, Reg
from .native import register_width
from .program import DOTS, Instruction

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
    """results[j] = Σₖ shared[cells[j][k]] · vector[k]"""

    op: str
    vector: tuple[int, ...]
    cells: Sequence[Sequence[int]]
    results: Sequence[int]

    def emit(self, emitter: Emitter, block: Block) -> None:
        code, lanes, cell_at = block.shared.code, emitter.lanes, _addressing(self.cells)
        place, vector = emitter.homes_of(self.vector)
        _, results = emitter.homes_of(self.results)
        with code.loop(block.groups) as group:
            places = block.places(group.index)
            # Each sum takes two registers, out of 32 with AVX-512 and otherwise 16.
            for rows in tiles(code, len(results), 8 if register_width() == 8 or lanes == 1 else 6):
                weights = [cell_at(block.shared, j) for j in rows]
                with code.loop(len(vector), carried=[code.literal(0.0, lanes=lanes)] * len(rows)) as k:
                    x = places[place].at(code.lookup(vector, k.index)).load(lanes)
                    k.carried = [
                        emitter.product(self.op, row(k.index).load().splat(lanes), x).plus(total)
                        for row, total in zip(weights, k.carried)
                    ]
                for j, total in zip(rows, k.carried):
                    places["frame"].at(code.lookup(results, j)).store(total)
                emitter.require_finite(block.shared, emitter.may_differ(self.op, k.carried))


@dataclass
class OuterProduct:
    """results[cells[j][k]] += Σₜ lefts[t][j] · rights[t][k], over the rows and the matrix's uses t"""

    cells: Sequence[Sequence[int]]
    lefts: list[Sequence[int]]
    rights: list[Sequence[int]]

    def needs(self) -> list[int]:
        return list(itertools.chain(*self.lefts, *self.rights))

    def emit(self, emitter: Emitter, block: Block) -> None:
        code, width = block.shared.code, min(emitter.lanes, register_width())
        sides = [emitter.homes_of(list(itertools.chain(*side))) for side in (self.lefts, self.rights)]
        sizes, cell_at = (len(self.lefts[0]), len(self.rights[0])), _addressing(self.cells)
        for ks in tiles(code, sizes[1], 4):
            for js in tiles(code, sizes[0], 4 if register_width() == 8 and width > 1 else 3):
                zeros = [code.literal(0.0, lanes=width)] * (len(js) * len(ks))
                with code.loop(len(self.lefts), carried=zeros) as use:
                    offsets = [
                        [code.lookup(table, use.index * size + i) for i in tile]
                        for (_, table), size, tile in zip(sides, sizes, (js, ks))
                    ]
                    with code.loop(block.groups, carried=use.carried) as group:
                        places = block.places(group.index)
                        for lane in range(0, emitter.lanes, width):
                            left, right = (
                                [places[place].at(lane).at(offset).load(width) for offset in tile]
                                for (place, _), tile in zip(sides, offsets)
                            )
                            group.carried = [
                                emitter.product("chain", a, b).plus(total)
                                for (b, a), total in zip(itertools.product(right, left), group.carried)
                            ]
                    use.carried = group.carried
                rows = [cell_at(block.shared.at(emitter.results_at), j) for j in js]
                for (k, row), total in zip(itertools.product(ks, rows), use.carried):
                    row(k).add(total.sum_of_lanes())


@dataclass
class Gather:
    """results[c] = table[row][columns[c]], where each lane has its own row"""

    table: int
    row: int
    columns: Sequence[int]
    results: Sequence[int]

    def emit(self, emitter: Emitter, block: Block) -> None:
        cells, width = emitter.tables[self.table]
        for cell, number in _row_by_row(emitter, block, cells, width, self.row, self.columns, self.results):
            number.store(block.shared.at(cell).load())


@dataclass
class Scatter:
    """results[cells[row][columns[c]]] += numbers[c]: the way back from a Gather."""

    cells: Sequence[int]
    width: int
    row: int
    columns: Sequence[int]
    numbers: Sequence[int]

    def needs(self) -> list[int]:
        return [self.row, *self.numbers]

    def emit(self, emitter: Emitter, block: Block, aim_at: int) -> None:
        """The workspace says, at `aim_at`, where the results begin and by what to scale the numbers."""
        target = block.shared.at(block.shared.at(aim_at).load().cast("fptosi", "i64"))
        scale = block.shared.at(aim_at + 1).load()
        for cell, number in _row_by_row(
            emitter, block, self.cells, self.width, self.row, self.columns, self.numbers
        ):
            target.at(cell).add(number.load().times(scale))


def _row_by_row(
    emitter: Emitter, block: Block, cells: Sequence[int], width: int, row: int, columns: Sequence[int],
    numbers: Sequence[int],
) -> Iterator[tuple[Reg, Reg]]:  # fmt: skip
    """Loops that give a cell of a table, and where the number that goes with it lives."""
    code, (place, offsets) = block.shared.code, emitter.homes_of(numbers)
    with code.loop(block.groups) as group, code.loop(emitter.lanes) as lane:
        places = block.places(group.index)
        index = places["frame"].at(code.lookup(emitter.homes_of([row])[1], lane.index) + lane.index)
        start, here = index.load().cast("fptosi", "i64") * width, places[place].at(lane.index)
        for tile in tiles(code, len(columns), 8):
            for c in tile:
                cell = code.lookup(cells, start + code.lookup(columns, c, pooled=False), pooled=False)
                yield cell, here.at(code.lookup(offsets, c))


def find_matrix_products(emitter: Emitter, candidates: Iterable[int]) -> list[MatrixProduct]:
    alike, varying = defaultdict(list), emitter.varying
    for index in candidates:
        instruction = emitter.instructions[index]
        if instruction.op in DOTS and len(instruction.operands) > 2 and index in varying:
            for weights, vector in itertools.permutations(instruction.halves()):
                if varying.isdisjoint(weights):
                    alike[instruction.op, vector].append((weights, index))
    homes_of = functools.cache(lambda weights: emitter.homes_of(weights)[1])
    return [
        MatrixProduct(op, vector, *zip(*sorted([(homes_of(weights), index) for weights, index in rows])))
        for (op, vector), rows in alike.items()
        if len(vector) * len(rows) >= _WORTH_A_LOOP and len(rows) > 1 and _in_one_place(emitter, vector)
    ]


def find_outer_products(
    emitter: Emitter, sums: Mapping[int, int]
) -> tuple[list[OuterProduct], dict[int, int]]:
    """The products among the sums, which map a cell to an instruction; and the sums that are left."""
    kinds, by_left = emitter.program.kinds, defaultdict(list)
    terms = {cell: _terms(emitter.instructions[index]) for cell, index in sums.items()}
    for cell, pairs in terms.items():
        for left, right in pairs:
            if right in emitter.varying and left in emitter.varying:
                by_left[left, kinds[right]].append((right, cell))
    by_rights = defaultdict(list)
    for (left, _), row in by_left.items():
        rights, cells = zip(*row)
        by_rights[rights, kinds[left]].append((left, cells))
    products: dict[tuple[object, ...], OuterProduct] = {}
    for (rights, kind), rows in by_rights.items():
        lefts, matrix = zip(*rows)
        product = products.setdefault((matrix, kind, kinds[rights[0]]), OuterProduct(matrix, [], []))
        product.lefts.append(lefts)
        product.rights.append(rights)
    found = [p for p in products.values() if len(p.lefts) * len(p.cells) * len(p.cells[0]) >= _WORTH_A_LOOP]

    counts: defaultdict[int, int] = defaultdict(int)
    for product in found:
        for cell in itertools.chain(*product.cells):
            counts[cell] += len(product.lefts)
    rest = {cell: index for cell, index in sums.items() if cell not in counts}
    if partly := [cell for cell, count in counts.items() if count < len(terms[cell])]:
        looped = {(a, kinds[right[0]]) for p in found for left, right in zip(p.lefts, p.rights) for a in left}
        for cell in partly:
            others = [(a, b) for a, b in terms[cell] if (a, kinds[b]) not in looped]
            rest[cell] = emitter.add(Instruction("chain", sum(zip(*others), ())))
    return found, rest


def find_gathers(emitter: Emitter, candidates: Iterable[int]) -> list[Gather]:
    alike = defaultdict(list)
    for index in candidates if emitter.lanes > 1 else ():
        op, operands, column = emitter.instructions[index]
        if op == "take" and index in emitter.varying:
            alike[operands].append((column, index))
    return [Gather(table, row, *zip(*takes)) for (table, row), takes in alike.items()]


def _terms(instruction: Instruction) -> list[tuple[int, int]]:
    return list(zip(*instruction.halves())) if instruction.op == "chain" else []


def _addressing(cells: Sequence[Sequence[int]]) -> Callable[[Reg, Reg], Callable[[Reg], Reg]]:
    """at(memory, j)(k) points to memory[cells[j][k]]. Most matrices need no table of all their cells."""
    columns = [cell - cells[0][0] for cell in cells[0]]
    starts = [row[0] for row in cells]
    is_regular = all([start + column for column in columns] == list(row) for start, row in zip(starts, cells))
    every = [] if is_regular else list(itertools.chain(*cells))

    def at(memory: Reg, j: Reg) -> Callable[[Reg], Reg]:
        code = memory.code
        if not is_regular:
            return lambda k: memory.at(code.lookup(every, j * len(columns) + k))
        row = memory.at(code.lookup(starts, j))
        return lambda k: row.at(code.lookup(columns, k, pooled=False))

    return at


def tiles(code: Function, count: int, size: int) -> Iterator[list[Reg]]:
    """The indices 0 to count − 1 in tiles: a loop over the full ones, and then the rest."""
    full = count - count % size
    if full:
        with code.loop(full, size) as tile:
            yield [tile.index + i for i in range(size)]
    if full < count:
        yield [code.integer(i) for i in range(full, count)]


def _in_one_place(emitter: Emitter, indices: Sequence[int]) -> bool:
    return set(map(emitter.place, indices)) in ({"data"}, {"frame"})
