"""A traced scan as one node, whose derivative is another such node.

No op's derivative is written here. The derivative's step runs the loop's own step again, and sweeps it.

A *series* has a number for each step. It is a list of numbers, or one node that stands for them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from .op import Node, Number, Op, current_trace
from .sweep import Arrivals, Junction, Seed, sum_of_products, sweep
from .value import among, graph_order

Series: TypeAlias = Any
FlatStep: TypeAlias = Callable[[list[Number], list[Number]], tuple[list[Number], list[Number]]]
# Where an edge joins a loop: which input or output, and at which step, or None for the whole of it.
Port: TypeAlias = tuple[int, int | None]


class Pick(Op):
    """One port of a loop's outputs."""

    __slots__ = ("port",)

    def __init__(self, output: int, step: int | None = None) -> None:
        self.name, self.port = "pick", (output, step)

    def __call__(self, loop: Any, /) -> Number:
        if isinstance(loop, Node):
            return loop.apply(self)
        output, step = self.port
        return loop[output] if step is None else loop[output][step]

    def slopes_at(self, operands: Sequence[Number]) -> list[Port]:
        return [self.port]


def is_series(node: Node) -> bool:
    """Whether it is a whole series that a loop gives, and not one number."""
    if not isinstance(node.rule, Pick):
        return False
    (output, step), (loop,) = node.rule.port, node.operands
    return step is None and output >= loop.rule.n_state


class Loop(Junction):
    """The graph of one step, from `inputs` to `outputs`.

    The inputs are the state, then the nodes from outside that the step uses, then one number of each series.
    The outputs are the next state, then the ys, then the state itself, which the way back needs. From
    outside, the first are seen after the last step, and the others as series.
    """

    __slots__ = (
        "body",
        "inputs",
        "length",
        "n_fixed",
        "n_state",
        "number",
        "outputs",
        "ports",
        "reverse",
        "successor",
    )

    def __init__(
        self, state: list[Any], outside: list[Any], xs: list[Any], outputs: list[Number], body: list[Node],
        length: int, reverse: bool, number: int,
    ) -> None:  # fmt: skip
        self.name, self.body, self.length, self.reverse = "scan", body, length, reverse
        self.number = number  # among the loops of its trace
        self.inputs, self.outputs = [*state, *outside, *xs], [*outputs, *state]
        self.n_state, self.n_fixed = len(state), len(state) + len(outside)
        self.ports: list[Port] = []  # of each operand
        # A later loop that gives all of this one's outputs too, and where. Machine code needs only that.
        self.successor: tuple[Node, list[int]] | None = None

    def operands_for(self, fixed: list[Number], xs: list[Series]) -> list[Number]:
        operands = list(fixed)
        self.ports = [(i, None) for i in range(len(fixed))]
        for i, series in enumerate(xs, start=len(fixed)):
            self.ports += [(i, None)] if isinstance(series, Node) else [(i, t) for t in range(self.length)]
            operands += [series] if isinstance(series, Node) else series
        return operands

    def parts_of(self, operands: Sequence[Any]) -> list[Any]:
        """The reverse of operands_for: a number or a series for each input."""
        parts, start = [], 0
        for _ in self.inputs:
            is_whole = self.ports[start][1] is None
            parts.append(operands[start] if is_whole else list(operands[start : start + self.length]))
            start += 1 if is_whole else self.length
        return parts

    def slopes_at(self, operands: Sequence[Number]) -> list[Port]:
        return self.ports

    def step(self, inputs: Sequence[Number]) -> list[Number]:
        """The outputs for other inputs."""
        numbers = dict(zip(map(id, self.inputs), inputs))
        for node in self.body:
            numbers[id(node)] = node.rule(*[numbers.get(id(x), x) for x in node.operands])  # type: ignore[misc]
        return [numbers.get(id(x), x) for x in self.outputs]

    def __call__(self, /, *operands: Number) -> Any:
        """The same loop on other operands: a node in a trace, and otherwise a list of the outputs."""
        parts, n = self.parts_of(operands), self.n_state
        state, outside, xs = parts[:n], parts[n : self.n_fixed], parts[self.n_fixed :]

        def step(state: list[Number], x: list[Number]) -> tuple[list[Number], list[Number]]:
            outputs = self.step([*state, *outside, *x])
            return outputs[:n], outputs[n : len(outputs) - n]

        if trace := current_trace.get():
            return trace.loop(step, state, xs, self.length, self.reverse)
        rows: list[Any] = [None] * self.length
        for t in range(self.length)[:: -1 if self.reverse else 1]:
            before, (state, ys) = state, step(state, [series[t] for series in xs])
            rows[t] = *ys, *before
        return [*state, *zip(*rows)]

    # Derivatives

    def cross(
        self, node: Node, arrivals: Arrivals, exits: Sequence[Port], forward: bool
    ) -> dict[int, list[Number]]:
        n_numbers = self.n_fixed if forward else self.n_state
        given = {index: self._gather(terms, n_numbers) for index, terms in arrivals.items()}
        parts = self.parts_of(node.operands)
        wanted = {i for i, _ in exits}
        loop, places = self._push(parts, given) if forward else self._pull(node, parts, given, wanted)
        return {
            index: [Pick(places[index, i], step)(loop) if (index, i) in places else 0.0 for i, step in exits]
            for index in given
        }

    def _gather(self, terms: list[tuple[Number, Port]], n_numbers: int) -> dict[int, list[Any]]:
        """For each input or output, the numbers or the series that add up to its derivative."""
        found: defaultdict[int, list[Any]] = defaultdict(list)
        by_step: defaultdict[int, list[Number]] = defaultdict(lambda: [0.0] * self.length)
        for derivative, (i, step) in terms:
            if step is None:
                found[i].append(derivative)
            else:
                by_step[i][step] = _sum([by_step[i][step], derivative])
        for i, series in by_step.items():
            found[i].append(series)
        return {i: [_sum(parts)] if i < n_numbers else parts for i, parts in found.items()}

    def _push(self, parts: list[Any], given: dict[int, dict[int, list[Any]]]) -> tuple[Node, dict[Any, int]]:
        """One loop that carries the state together with its derivatives."""
        n, n_fixed, n_outputs = self.n_state, self.n_fixed, len(self.outputs)
        moved = {index: self._moved_by(inputs) for index, inputs in given.items()}
        carried = [(index, k) for index in given for k in sorted(moved[index]) if k < n]
        emitted = [(index, o) for index in given for o in self._outputs_of(moved[index]) if o >= n]
        fixed, streamed = _by_kind(given, n, n_fixed)

        def step(state: list[Number], x: list[Number]) -> tuple[list[Number], list[Number]]:
            n_xs = len(parts) - n_fixed
            outputs = self.step(inputs := [*state[:n], *parts[n:n_fixed], *x[:n_xs]])
            seeds = [(inputs[k], index, d) for (index, k), d in zip(carried, state[n:])]
            seeds += [(inputs[i], index, d) for index, i, d in fixed]
            seeds += [(inputs[i], index, d) for (index, i, _), d in zip(streamed, x[n_xs:])]
            found = _sweep_step(inputs, set().union(*moved.values()), outputs, seeds, forward=True)
            next_state, ys = ([found[o].get(index, 0.0) for index, o in some] for some in (carried, emitted))
            return [*outputs[:n], *next_state], [*outputs[n:], *ys]

        state = [*parts[:n], *[given[index].get(k, [0.0])[0] for index, k in carried]]
        xs = [*parts[n_fixed:], *[series for _, _, series in streamed]]
        loop = current_trace.get().loop(step, state, xs, self.length, self.reverse)
        self.successor = loop, [o if o < n else o + len(carried) for o in range(n_outputs)]
        return loop, _numbered(carried, n) | _numbered(emitted, n_outputs + len(carried))

    def _pull(
        self, node: Node, parts: list[Any], given: dict[int, dict[int, list[Any]]], wanted: set[int]
    ) -> tuple[Node, dict[Any, int]]:
        """A loop that runs the other way, on the states that this one went through."""
        n, n_fixed, moved = self.n_state, self.n_fixed, self._moved_by(wanted)
        felt = {index: sorted(self._felt_by(outputs) & moved) for index, outputs in given.items()}
        carried = [(index, i) for index in given for i in felt[index] if i < n_fixed]
        emitted = [(index, i) for index in given for i in felt[index] if i >= n_fixed]
        last = {(index, k): d for index in given for k, (d, *_) in given[index].items() if k < n}
        carried += [key for key in last if key[1] in moved and key[1] not in felt[key[0]]]
        streamed = _by_kind(given, n, n)[1]

        def step(state: list[Number], x: list[Number]) -> tuple[list[Number], list[Number]]:
            n_xs = n + len(parts) - n_fixed
            outputs = self.step(inputs := [*x[:n], *parts[n:n_fixed], *x[n:n_xs]])
            seeds = [(outputs[k], index, d) for (index, k), d in zip(carried, state) if k < n]
            seeds += [(outputs[o], index, d) for (index, o, _), d in zip(streamed, x[n_xs:])]
            found = _sweep_step(inputs, moved, outputs, seeds, forward=False)
            shares, ys = ([found[i].get(index, 0.0) for index, i in some] for some in (carried, emitted))
            # A state's derivative is replaced at each step, and that of a node from outside adds up.
            return [d if i < n else total + d for (_, i), total, d in zip(carried, state, shares)], ys

        history = [Pick(o)(node) for o in range(len(self.outputs) - n, len(self.outputs))]
        xs = [*history, *parts[n_fixed:], *[series for _, _, series in streamed]]
        state = [last.get(key, 0.0) for key in carried]
        loop = current_trace.get().loop(step, state, xs, self.length, not self.reverse)
        return loop, _numbered([*carried, *emitted], 0)

    # Which derivatives can be other than 0, after any number of steps

    def _reach(self) -> list[set[int]]:
        """For each output, the inputs that it depends on within one step."""
        masks = {id(node): 1 << i for i, node in enumerate(self.inputs)}
        for node in self.body:
            masks[id(node)] = 0
            for operand in node.operands:
                masks[id(node)] |= masks.get(id(operand), 0)
        return [set(_bits(masks.get(id(x), 0))) for x in self.outputs]

    def _outputs_of(self, inputs: set[int]) -> list[int]:
        return [o for o, reach in enumerate(self._reach()) if not reach.isdisjoint(inputs)]

    def _moved_by(self, inputs: Iterable[int]) -> set[int]:
        """Those inputs, and the states that they come to move."""
        moved, reach = set(inputs), self._reach()
        while more := {k for k in range(self.n_state) if k not in moved and not reach[k].isdisjoint(moved)}:
            moved |= more
        return moved

    def _felt_by(self, outputs: Iterable[int]) -> set[int]:
        """The inputs that those outputs depend on."""
        felt: set[int] = set()
        waiting, reach = list(outputs), self._reach()
        while waiting:
            new = reach[waiting.pop()] - felt
            felt |= new
            waiting += [k for k in new if k < self.n_state]
        return felt


def _sweep_step(
    inputs: list[Node], moved: set[int], outputs: list[Number], seeds: list[Seed], forward: bool
) -> list[dict[int, Number]]:
    stops = set(map(id, inputs))
    order = [node for node in graph_order(outputs, among(stops)) if id(node) not in stops]
    return sweep(order, [inputs[i] for i in sorted(moved)], seeds, outputs if forward else inputs, forward)


def _by_kind(
    given: dict[int, dict[int, list[Any]]], n_state: int, n_numbers: int
) -> tuple[list[Any], list[Any]]:
    """The derivatives beyond the state's, as (index, position, derivative): the numbers, and the series."""
    terms = [(index, i, d) for index in given for i, ds in given[index].items() if i >= n_state for d in ds]
    return [term for term in terms if term[1] < n_numbers], [term for term in terms if term[1] >= n_numbers]


def _numbered(keys: list[Any], start: int) -> dict[Any, int]:
    return {key: position for position, key in enumerate(keys, start)}


def _sum(numbers: list[Number]) -> Number:
    return sum_of_products([(number, 1.0) for number in numbers])


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (highest := mask.bit_length() - 1)
        mask ^= 1 << highest
