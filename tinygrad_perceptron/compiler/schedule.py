"""Which instructions run, in what order, and which of them make a loop."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from .program import DOTS, SOURCES, Instruction

_TERMS = 8  # a longer dot product is cut up, so that its parts overlap in the processor
_LONGEST_PART = 300  # LLVM's time grows faster than a function's length
_SHORTEST_LOOP = 40  # or a short run inside the user's loop would hide that loop
_MOST_ECHOES = 64  # of a loop's first stretch within one turn
_LARGEST_CLUSTER = 40  # operands
_FEW_TERMS = 4
_FEWEST_TURNS = 3


class Part(NamedTuple):
    """The instructions of each turn of a loop: the same ops, on other operands. Straight code has one."""

    turns: list[Sequence[int]]
    reusable: bool = False  # other parts are likely to have the same body


def schedule(instructions: list[Instruction], needed: Iterable[int], whole: Container[int] = ()) -> list[int]:
    """The needed ones in order. Long dot products, but for those in `whole`, are cut up in place.

    Each instruction runs soon after its operands, while they are still in registers. Where the terms of a
    sum are independent, this puts each term's backward pass right behind its forward pass.
    """
    ranks: dict[int, tuple[int, int]] = {}  # the latest-starting chain that it continues; its place there

    def add(index: int, place: int | None) -> None:
        earlier = [ranks[x] for x in instructions[index].operands if x in ranks]
        chain, last_place = max(earlier, default=(len(ranks), 0))
        ranks[index] = chain, last_place if place is None else place

    for index in needed:
        op, operands, _ = instructions[index]
        if op in DOTS and len(operands) > 2 * _TERMS and index not in whole:
            for piece in _cut_up(instructions, index):
                add(piece, None)
        if op not in SOURCES:
            add(index, index)
    return sorted(ranks, key=ranks.__getitem__)


def _cut_up(instructions: list[Instruction], index: int) -> range:
    """Make a dot product a running sum of short ones. Returns the new instructions that it now needs."""
    first_new, dot = len(instructions), instructions[index]
    left, right = dot.halves()
    for start in range(0, len(left), _TERMS):
        instructions.append(Instruction(dot.op, left[start : start + _TERMS] + right[start : start + _TERMS]))
        if start:
            instructions.append(Instruction("add", (len(instructions) - 2, len(instructions) - 1)))
    instructions[index] = instructions.pop()
    return range(first_new, len(instructions))


def in_sequence(order: Sequence[int], shape_of: Callable[[int], Hashable]) -> list[Part]:
    """Cut the order into parts, and find the user's loops again: runs of the same shapes, over and over.

    As a loop, such a run compiles in no time and fits the processor's instruction cache.
    """
    letters: dict[Hashable, str] = {}
    text = "".join([letters.setdefault(shape_of(index), chr(len(letters))) for index in order])
    parts: list[Part] = []

    def add_straight(start: int, stop: int) -> None:
        parts.extend(
            Part([order[i : min(i + _LONGEST_PART, stop)]]) for i in range(start, stop, _LONGEST_PART)
        )

    done = 0
    for turns in _repeats(text):
        add_straight(done, turns.start)
        parts.append(Part([order[i : i + turns.step] for i in turns]))
        done = turns.stop
    add_straight(done, len(order))
    return parts


def _repeats(text: str) -> Iterator[range]:
    """Where each turn begins, for each stretch of the text that repeats."""
    again = [-1] * len(text)  # where the stretch that starts at each place is next seen
    seen: dict[str, int] = {}
    for start in reversed(range(len(text) - _SHORTEST_LOOP + 1)):
        head = text[start : start + _SHORTEST_LOOP]
        again[start], seen[head] = seen.get(head, -1), start

    def period_at(start: int) -> int:
        stop = again[start]
        for _ in range(_MOST_ECHOES):
            if stop < 0:
                break
            size = stop - start
            # Its last stretch is compared first, which is quick to refute.
            ends = [text[end - _SHORTEST_LOOP : end] for end in (stop, stop + size)]
            if size >= _SHORTEST_LOOP and ends[0] == ends[1] and text.startswith(text[start:stop], stop):
                return size
            stop = again[stop]
        return 0

    start = 0
    while start < len(text):
        if not (size := period_at(start)):
            start += 1
            continue
        body, stop = text[start : start + size], start + size
        while text.startswith(body, stop):
            stop += size
        yield range(start, stop, size)
        start = stop


def side_by_side(
    instructions: list[Instruction], order: Sequence[int], shape_of: Callable[[int], Hashable]
) -> list[Part]:
    """Make loops of formulas that look alike and do not need each other, wherever in the code they are.

    Their results pass through memory, but the code's size now depends on how many shapes there are, and not
    on the size of the model.
    """
    owners = _owners(instructions, order)
    depths: dict[int, int] = {}
    levels: defaultdict[int, defaultdict[Hashable, list[Sequence[int]]]]
    levels = defaultdict(lambda: defaultdict(list))
    for root in order:
        if owners[root] == root:
            members, wiring, inputs = _cluster(instructions, owners, root)
            depths[root] = depth = max([depths.get(x, 0) for x in inputs], default=0) + 1
            levels[depth][wiring, *map(shape_of, members)].append(members)

    parts: list[Part] = []
    leftovers: list[int] = []
    for depth in sorted(levels):
        if loops := [Part(turns, True) for turns in levels[depth].values() if len(turns) >= _FEWEST_TURNS]:
            parts += in_sequence(leftovers, shape_of) + loops
            leftovers = []
        leftovers += [
            i for turns in levels[depth].values() if len(turns) < _FEWEST_TURNS for t in turns for i in t
        ]
    return [Part(part.turns, True) for part in parts + in_sequence(leftovers, shape_of)]


def _owners(instructions: list[Instruction], order: Sequence[int]) -> dict[int, int]:
    """An instruction joins the cluster of its users if they are all in one. A cluster goes by its last."""
    owners: dict[int, int] = {}
    claims: dict[int, int | None] = {}
    sizes: defaultdict[int, int] = defaultdict(int)
    for index in reversed(order):
        operands, root = instructions[index].operands, claims.get(index)
        # Dot products come in many lengths, and each mix of them would be a shape of its own.
        is_alone = len(operands) > 2 * _FEW_TERMS
        if root is None or is_alone or sizes[root] + len(operands) > _LARGEST_CLUSTER:
            root = index
        owners[index] = root
        sizes[root] += _LARGEST_CLUSTER if is_alone else len(operands)
        for x in operands:
            claims[x] = root if claims.get(x, root) == root else None
    return owners


def _cluster(
    instructions: list[Instruction], owners: dict[int, int], root: int
) -> tuple[list[int], tuple[int, ...], list[int]]:
    """Its members in a standard order, where each one's operands come from, and the numbers that it needs."""
    members: dict[int, int] = {}
    inputs: dict[int, int] = {}
    wiring: list[int] = []

    def visit(index: int) -> None:
        operands = instructions[index].operands
        for x in operands:
            if x not in members and owners.get(x) == root:
                visit(x)
        wiring.extend([members[x] if x in members else inputs.setdefault(x, ~len(inputs)) for x in operands])
        members[index] = len(members)

    visit(root)
    return list(members), tuple(wiring), list(inputs)
