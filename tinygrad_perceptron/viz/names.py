"""What each step is called: its label, or else its formula if that is short, or else v₁, v₂, …"""

import itertools
import os
from collections import Counter
from collections.abc import Collection, Sequence

from ..autodiff import ops
from ..autodiff.floats import Constant
from ..autodiff.op import Number
from .notation import ELLIPSIS, SUBSCRIPT, Formula, added, call, counted, name, number, words, write
from .steps import AFFINE, DOTS, MEAN, Graph, Step, terms

_LONGEST_NAME = 12
_LONGEST_FORMULA = 20


class Names:
    """Names for the `shown` steps. A label that occurs several times is numbered in order: z⁽¹⁾, z⁽²⁾, …"""

    def __init__(self, graph: Graph, shown: Collection[Step]) -> None:
        self._counts: Counter[object] = Counter()
        self._copies: dict[int, int] = {}  # by id(), because two Constants can be equal
        self._rows: dict[Step, int] = {}
        self._number_the_copies(graph.steps)

        self._names: dict[Step, Formula] = {}
        self.formulas: dict[Step, Formula] = {}
        self.invented: list[Step] = []
        spare = (f"v{index}".translate(SUBSCRIPT) for index in itertools.count(1))
        unused = (label for label in spare if label not in self._counts)
        taken: set[str] = set()
        for step in filter(set(shown).__contains__, graph.steps):
            formula = self.formulas[step] = self._formula(step)
            if step.label:
                continue
            is_clear = len(formula.text) <= _LONGEST_NAME and "…" not in formula.text
            if (
                step is graph.root
                or step.rule in (None, ops.identity)
                or not is_clear
                or formula.text in taken
            ):
                formula = name("f" if step is graph.root and "f" not in self._counts else next(unused))
                self.invented.append(step)
            self._names[step] = formula
            taken.add(formula.text)

    def _number_the_copies(self, steps: list[Step]) -> None:
        counts, copies = self._counts, self._copies
        for step in steps:
            if step.rule in DOTS and step.operands:
                counts[step.operands[0]] = self._rows[step] = counts[step.operands[0]] + 1
            for x in (*step.operands, step) if Constant in map(type, step.operands) else (step,):
                if (label := getattr(x, "label", None)) and id(x) not in copies:
                    counts[label] = copies[id(x)] = counts[label] + 1

    def _copy(self, x: Step | Constant) -> int:
        return self._copies[id(x)] if self._counts[x.label] > 1 else 0

    def of(self, step: Step) -> Formula:
        return name(step.label, self._copy(step)) if step.label else self._names.get(step, ELLIPSIS)

    def title(self, step: Step) -> str:
        """The name and the formula, such as `ŷ = σ(z)`."""
        own, formula = self.of(step).text, self.formulas[step].text
        return own if step.rule is None or own == formula else f"{own} = {formula}"

    def operand(self, step: Step, position: int) -> Formula:
        x = step.operands[position]
        if type(x) is Step:
            return self.of(x)
        label, copy = self._label(step, position)
        return name(label, copy) if label else number(x)

    def data_positions(self, step: Step) -> list[int]:
        """Of the operands that have a name but no gradient."""
        return [i for i, x in enumerate(step.operands) if type(x) is not Step and self._label(step, i)[0]]

    def _label(self, step: Step, position: int) -> tuple[str, int]:
        """An operand's label and copy. Plain numbers in the second half of a dot product are the inputs."""
        x, half = step.operands[position], len(step.operands) // 2
        if getattr(x, "label", None):
            return str(x.label), self._copy(x)
        if step.rule in DOTS and half <= position < 2 * half and type(x) is not Step:
            return input_label(position - half), self._rows[step] * (self._counts[step.operands[0]] > 1)
        return "", 0

    def _formula(self, step: Step) -> Formula:
        count = len(step.operands)
        if step.rule is None:
            return number(step.value)
        if step.rule in DOTS and count > 3 and (vectors := self._dot_of_vectors(step)):
            return added([vectors, self.operand(step, count - 1)]) if step.rule is AFFINE else vectors
        if count <= 100:
            formula = write(step.rule, [self.operand(step, position) for position in range(count)])
            if step.rule not in (ops.TOTAL, MEAN) or len(formula.text) <= _LONGEST_FORMULA:
                return formula
        if step.rule not in (ops.TOTAL, MEAN):
            return call(step.rule.name, [ELLIPSIS])
        function, summed = ("mean", step.operands[:-1]) if step.rule is MEAN else ("sum", step.operands)
        summed = terms(summed)
        stem = _stem([getattr(x, "label", None) or "" for x in summed])
        return call(function, [name(stem) if stem else words(counted(len(summed), "term"))])

    def _dot_of_vectors(self, step: Step) -> Formula | None:
        """w·x for w₁·x₁ + w₂·x₂ + …, if the labels allow it."""
        half, vectors = len(step.operands) // 2, []
        for start in (0, half):
            labels, copies = zip(*[self._label(step, position) for position in range(start, start + half)])
            if not (stem := _stem(labels)):
                return None
            vectors.append(name(stem, copies[0] if len(set(copies)) == 1 else 0))
        return write(ops.MUL, vectors)


def input_label(index: int) -> str:
    return f"x{index + 1}".translate(SUBSCRIPT)


def _stem(labels: Sequence[Number]) -> str:
    """What the labels share, if they differ only in an index at the end: w for w₁, w₂."""
    distinct = [str(label) for label in set(labels)]
    stem = os.path.commonprefix(distinct)
    only_indices = all(c.isdigit() for label in distinct for c in label[len(stem) :])
    return stem.rstrip(",_") if only_indices else ""
