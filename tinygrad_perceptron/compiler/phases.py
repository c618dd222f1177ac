"""Finding the work in a scan's step that no later step waits for.

In a likelihood, the logarithm of a variance is added to the cost, but never changes the next variance. So a
block of steps can run in phases: odd ones step by step, and even ones with a step in each SIMD lane.
"""

from collections.abc import Iterable, Mapping, Sequence

from .program import Instruction

_CHEAP = {"add", "sub", "mul", "neg", "abs", "chain", "where", "lt", "le", "eq", "ne", "and", "or"}
# Spare lanes hold stale numbers, which must neither raise the alarm nor serve as addresses.
_STEP_BY_STEP = {"dot", "finite", "defined", "take"}


def phases_of(
    instructions: Sequence[Instruction], order: Sequence[int], states: Mapping[int, int], xs: Iterable[int]
) -> dict[int, int]:
    """The phase, from 1 on, of each instruction, state and x. `states` gives each one's next number."""
    phases = dict.fromkeys([*states, *xs, *order], 1)
    recurring = _recurring(instructions, order, states)
    # While a slow recurrence waits for its own results, the processor does the other work anyway.
    is_slow = any(instructions[index].op not in _CHEAP | {"dot"} for index in recurring)
    if is_slow or any(instructions[index].op == "loop" for index in order):
        return phases
    while True:
        for index in order:
            op, operands, _ = instructions[index]
            phase = max([phases.get(x, 1) for x in operands])
            if index in recurring or op in _STEP_BY_STEP:
                phase |= 1
            elif op not in _CHEAP:
                phase += phase % 2
            phases[index] = phase
        late = {x: phase for x, new in states.items() if (phase := phases.get(new, 1) | 1) > phases[x]}
        if not late:
            return phases
        phases |= late


def _recurring(
    instructions: Sequence[Instruction], order: Sequence[int], states: Mapping[int, int]
) -> set[int]:
    """The instructions that depend on their own earlier results. Sets of states are bit masks."""
    bits = {state: 1 << k for k, state in enumerate(states)}
    depends = dict(bits)
    while True:
        for index in order:
            depends[index] = 0
            for x in instructions[index].operands:
                depends[index] |= depends.get(x, 0)
        grown = {x: depends[x] | depends.get(new, 0) for x, new in states.items()}
        if grown.items() <= depends.items():
            break
        depends |= grown

    feeds = dict.fromkeys([*order, *states.values()], 0)
    for state, new in states.items():
        feeds[new] |= bits[state]
    for index in reversed(order):
        for x in instructions[index].operands:
            feeds[x] = feeds.get(x, 0) | feeds[index]
    return {index for index in order if depends[index] & feeds[index]}
