"""The graph as a reader sees it: a copy in the engine's order, in which w·x + b or a mean is one step."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

from ..autodiff import ops
from ..autodiff.backward import topological_order
from ..autodiff.op import Number, Op
from ..autodiff.value import Value, gradients


class Step:
    """One value. Its operands are Steps and plain floats, and `inputs` are their numbers as built."""

    __slots__ = ("grad", "inputs", "label", "operands", "rule", "uses", "value")

    def __init__(self, rule: Op | None, operands: Any, inputs: Any, value: float, grad: float) -> None:
        self.rule, self.operands, self.inputs, self.value, self.grad = rule, operands, inputs, value, grad
        self.label: str | None = None
        self.uses = 0

    @property
    def sources(self) -> list["Step"]:
        """The operands that have a gradient."""
        return [x for x in self.operands if type(x) is Step]

    @property
    def slopes(self) -> Sequence[float]:
        return self.rule.slopes_at(self.inputs) if self.rule else ()


def _fused(name: str, outer: Op, inner: Op) -> Op:
    """outer(inner(a, b, …), last) as one op, with its slopes taken from theirs."""

    def slopes(*operands: Number) -> list[Number]:
        by_inner, by_last = outer.slopes_at((inner(*operands[:-1]), operands[-1]))
        return [*[by_inner * slope for slope in inner.slopes_at(operands[:-1])], by_last]

    return Op(name, lambda *operands: outer(inner(*operands[:-1]), operands[-1]), slopes)


AFFINE = _fused("affine", ops.ADD, ops.DOT)
MEAN = _fused("mean", ops.DIV, ops.TOTAL)
SUMS = (ops.ADD, ops.TOTAL, MEAN)
DOTS = (ops.DOT, AFFINE)


class Graph:
    """The steps under `root`, each after its operands. `focus` is a node that must stay a step of its own.

    With more than `budget` nodes, a run of additions becomes one sum.
    """

    def __init__(self, root: Value, focus: Value | None, budget: int, *, backward: bool) -> None:
        grads = gradients(root) if backward else dict.fromkeys(topological_order(root), math.nan)
        if focus is not None and focus not in grads:
            raise ValueError(f"{root!r} does not depend on {focus!r}")
        copies = _copy(grads)
        self.backward, self.size = backward, len(copies)
        self.root, self.focus = copies[root], None if focus is None else copies[focus]
        self.leaves = {step: node for node, step in copies.items() if step.rule is None}
        self.steps = list(copies.values())
        self.merged_additions = self._merge_additions() if self.size > budget else 0
        self._fuse()

    def _is_scaffold(self, operand: Number, *rules: Op) -> bool:
        """Whether it only serves to build the one step that uses it."""
        return (
            type(operand) is Step
            and operand.rule in rules
            and operand.uses == 1
            and not operand.label
            and operand is not self.focus
        )

    def _merge_additions(self) -> int:
        merged = set()
        for step in self.steps:
            if step.rule is not ops.ADD:
                continue
            for side, run in enumerate(step.operands):
                if self._is_scaffold(run, ops.ADD, ops.TOTAL):
                    if type(run.operands) is tuple:
                        run.operands, run.inputs = list(run.operands), list(run.inputs)
                    run.operands.append(step.operands[1 - side])  # in place, so a long run takes linear time
                    run.inputs.append(step.inputs[1 - side])
                    step.rule, step.operands, step.inputs = ops.TOTAL, run.operands, run.inputs
                    merged.add(run)
                    break
        self._drop(merged)
        return len(merged)

    def _fuse(self) -> None:
        fused = set()
        for step in self.steps:
            if step.rule is ops.ADD and self._is_scaffold(step.operands[0], ops.DOT):
                step.rule = AFFINE
            elif step.rule is ops.DIV and self._is_scaffold(step.operands[0], ops.TOTAL) and _is_mean(step):
                step.rule = MEAN
            else:
                continue
            inner, last = step.operands
            step.operands, step.inputs = (*inner.operands, last), (*inner.inputs, step.inputs[1])
            fused.add(inner)
        self._drop(fused)

    def _drop(self, steps: set[Step]) -> None:
        self.steps = [step for step in self.steps if step not in steps]


def _copy(grads: dict[Value, float]) -> dict[Value, Step]:
    copies: dict[Value, Step] = {}
    for node, grad in grads.items():
        operands, inputs = list(node.operands), node.inputs
        for position, operand in enumerate(operands):
            if type(operand) is Value:
                source = operands[position] = copies[operand]
                source.uses += 1
                source.value = inputs[position]  # a leaf's .data may have been assigned since
        step = copies[node] = Step(node.rule, tuple(operands), inputs, node.data, grad)
        step.label = node.label
    return copies


def _is_mean(division: Step) -> bool:
    total, count = division.operands
    return type(count) is float and count == len(terms(total.operands))


def nearest_first(root: Step) -> Iterator[Step]:
    """The steps that are not leaves, by their distance from the root."""
    seen, queue = {root}, deque([root])
    while queue:
        yield (step := queue.popleft())
        new = [source for source in dict.fromkeys(step.sources) if source.rule and source not in seen]
        seen.update(new)
        queue += new


def has_detour(step: Step, source: Step, may_lead_there: Callable[[Step], bool] = bool) -> bool:
    """Whether the step also depends on this operand by way of another."""
    seen, queue = {source}, deque([step] if source.uses > 1 else [])
    while queue:
        sources = (user := queue.popleft()).sources
        if user is not step and source in sources:
            return True
        new = [x for x in dict.fromkeys(sources) if x not in seen and may_lead_there(x)]
        seen.update(new)
        queue += new
    return False


def terms(operands: Iterable[Number]) -> list[Number]:
    """The operands of a sum, without the 0 that Python's sum() starts from."""
    return [x for position, x in enumerate(operands) if position or type(x) is not float or x]


def factor_pairs(operands: Sequence[Number]) -> list[tuple[Number, Number]]:
    """The (w, x) pairs in the operands of a dot product, with or without a bias at the end."""
    half = len(operands) // 2
    return list(zip(operands[:half], operands[half:]))


def share(grad: float, slope: float) -> float:
    """What flows along an edge. As in the engine, an exact zero wins over inf and NaN."""
    return grad * slope if grad and slope else 0.0


def require_value(name: str, node: object) -> None:
    if not isinstance(node, Value):
        hint = ": pick one of them, or add them up with total()" if isinstance(node, list | tuple) else ""
        raise TypeError(f"{name} must be one Value, got {type(node).__name__}{hint}")


def require_count(name: str, count: object, least: int, most: int) -> None:
    if not isinstance(count, Integral) or not least <= int(count) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}; got {count!r}")
