"""Which instructions run, and in what order."""

import re
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import TypeAlias

from .program import DOTS, SOURCES, Instruction

_TERMS = 8  # a longer dot product is cut up, so that its parts overlap in the processor
_LONGEST_PART = 300  # LLVM's time grows faster than a function's length
_SHORTEST_LOOP = 40  # or a short run inside the user's loop would hide that loop
_REPEATS = re.compile(rf"(.{{{_SHORTEST_LOOP},{_LONGEST_PART}}}?)\1+", re.DOTALL)

# The instructions of each turn of a loop: the same ops, on other operands. Straight code has one turn.
Part: TypeAlias = list[Sequence[int]]


def needed_by(instructions: list[Instruction], roots: Iterable[int]) -> list[int]:
    needed = set(roots)
    for index in reversed(range(len(instructions))):
        if index in needed:
            needed.update(instructions[index].operands)
    return sorted(needed)


def schedule(instructions: list[Instruction], roots: Iterable[int], whole: Container[int] = ()) -> list[int]:
    """What the roots need, in order. Long dot products, but for those in `whole`, are cut up in place.

    Each instruction runs soon after its operands, while they are still in registers. Where the terms of a
    sum are independent, this puts each term's backward pass right behind its forward pass.
    """
    ranks: dict[int, tuple[int, int]] = {}  # the latest-starting chain that it continues; its place there

    def add(index: int, place: int | None) -> None:
        earlier = [ranks[x] for x in instructions[index].operands if x in ranks]
        chain, last_place = max(earlier, default=(len(ranks), 0))
        ranks[index] = chain, last_place if place is None else place

    for index in needed_by(instructions, roots):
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


def parts_of(order: Sequence[int], shapes: Sequence[Hashable]) -> list[Part]:
    """Cut the order into parts, and find the user's loops again: runs of the same shapes, over and over.

    As a loop, such a run compiles in no time and fits the processor's instruction cache.
    """
    letters: dict[Hashable, str] = {}
    text = "".join([letters.setdefault(shape, chr(ord("A") + len(letters))) for shape in shapes])
    parts: list[Part] = []

    def add_straight(start: int, stop: int) -> None:
        parts.extend([order[i : min(i + _LONGEST_PART, stop)]] for i in range(start, stop, _LONGEST_PART))

    done = 0
    for run in _REPEATS.finditer(text):
        add_straight(done, run.start())
        period, done = len(run[1]), run.end()
        parts.append([order[i : i + period] for i in range(run.start(), done, period)])
    add_straight(done, len(order))
    return parts
