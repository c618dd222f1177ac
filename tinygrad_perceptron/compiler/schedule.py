"""Which instructions run, and in what order."""

from collections.abc import Container, Iterable

from .program import DOTS, SOURCES, Instruction

_TERMS = 8  # a longer dot product is cut up, so that its parts overlap in the processor


def needed_by(instructions: list[Instruction], roots: Iterable[int]) -> list[int]:
    needed = set(roots)
    for index in reversed(range(len(instructions))):
        if index in needed:
            needed.update(instructions[index].operands)
    return sorted(needed)


def schedule(instructions: list[Instruction], roots: Iterable[int], whole: Container[int] = ()) -> list[int]:
    """What the roots need, in order. Long dot products, but for those in `whole`, are cut up in place."""
    order: list[int] = []
    for index in needed_by(instructions, roots):
        if instructions[index].op in DOTS and index not in whole:
            instructions[index] = _cut_up(instructions[index], instructions, order)
        if instructions[index].op not in SOURCES:
            order.append(index)

    # Run each instruction soon after its operands, while they are still in registers. Where the terms of a
    # sum are independent, this puts each term's backward pass right behind its forward pass.
    anchors: dict[int, int] = {}
    for position, index in enumerate(order):
        anchors[index] = max(
            [anchors[x] for x in instructions[index].operands if x in anchors], default=position
        )
    return sorted(order, key=anchors.__getitem__)


def _cut_up(dot: Instruction, instructions: list[Instruction], order: list[int]) -> Instruction:
    left, right = dot.halves()
    if len(left) <= _TERMS:
        return dot
    parts = []
    for part in slice(len(left) // 2), slice(len(left) // 2, None):
        instructions.append(_cut_up(Instruction(dot.op, left[part] + right[part]), instructions, order))
        order.append(len(instructions) - 1)
        parts.append(order[-1])
    return Instruction("add", tuple(parts))
