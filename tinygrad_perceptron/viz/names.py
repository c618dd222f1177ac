"""What each step is called: its label, or else its formula if that is short, or else v₁, v₂, …"""

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from ..autodiff import ops
from ..autodiff.floats import Constant
from ..autodiff.labels import SUBSCRIPT
from .notation import ELLIPSIS, Formula, added, call, counted, name, number, words, write
from .steps import AFFINE, DOTS, MEAN, Step, terms

_LONGEST_NAME, _MOST_OPS_IN_NAME = 18, 2
_LONGEST_FORMULA = 24
_LEFT_OUT = re.compile(rf"{ELLIPSIS.text}|\d terms?\)")  # as in a + … + z, or sum(5 terms)


class Names:
    """Names for the `shown` steps. A label that occurs several times in `steps` is numbered: z⁽¹⁾, z⁽²⁾, …"""

    def __init__(self, steps: list[Step], shown: Collection[Step]) -> None:
        self._counts: Counter[object] = Counter()
        self._copies: dict[int, int] = {}  # by id(), because two Constants can be equal
        self._rows: dict[Step, int] = {}
        self._number_the_copies(steps)
        self._number_the_rows(steps)

        self._names: dict[Step, Formula] = {}
        self.formulas: dict[Step, Formula] = {}
        self._invented: list[Step] = []
        spare = (f"v{index}".translate(SUBSCRIPT) for index in itertools.count(1))
        unused = (label for label in spare if label not in self._counts)
        ops_in_name: Counter[Step] = Counter()
        for step in filter(set(shown).__contains__, steps):
            formula = self.formulas[step] = self._formula(step)
            if step.label:
                continue
            size = 1 + sum(ops_in_name[source] for source in step.sources)
            if step.rule and step is not steps[-1] and size <= _MOST_OPS_IN_NAME and self._is_clear(step):
                self._names[step], ops_in_name[step] = formula, size
            else:
                self._names[step] = name(
                    "f" if step is steps[-1] and "f" not in self._counts else next(unused)
                )
                self._invented.append(step)

    def _is_clear(self, step: Step) -> bool:
        """Whether the step's formula is short, whole and unlike any other name."""
        formula = self.formulas[step]
        is_taken = (
            formula in self._names.values() or formula.text in self._counts or step.rule is ops.identity
        )
        return len(formula.text) <= _LONGEST_NAME and not _LEFT_OUT.search(formula.text) and not is_taken

    def _number_the_copies(self, steps: list[Step]) -> None:
        counts, copies = self._counts, self._copies
        for step in steps:
            for x in (*step.operands, step) if Constant in map(type, step.operands) else (step,):
                if (label := getattr(x, "label", None)) and id(x) not in copies:
                    counts[label] = copies[id(x)] = counts[label] + 1

    def _number_the_rows(self, steps: list[Step]) -> None:
        """Dot products of the same data share a number. If the same weights meet it again, it is new."""
        taken = self._counts[input_label(0)]  # the user's own x₁ keeps its numbers
        meetings: Counter[object] = Counter()
        rows: dict[object, int] = {}
        for step in steps:
            if step.rule in DOTS:
                half = len(step.operands) // 2
                if float in map(type, data := step.operands[half : 2 * half]):
                    pair = step.operands[0], data
                    meetings[pair] += 1
                    self._rows[step] = rows.setdefault((data, meetings[pair]), taken + len(rows) + 1)
        if taken + len(rows) == 1:
            self._rows.clear()

    def _copy(self, x: Step | Constant) -> int:
        return self._copies.get(id(x), 0) if self._counts[x.label] > 1 else 0

    def of(self, step: Step) -> Formula:
        """An ellipsis stands for a step that is out of sight."""
        return (
            name(step.label, self._copy(step))
            if id(step) in self._copies
            else self._names.get(step, ELLIPSIS)
        )

    def invented_in(self, formulas: Iterable[Formula]) -> list[Step]:
        """The steps that a reader must be told about: their made-up names occur here, or in each other."""
        text, found = " ".join(formula.text for formula in formulas), []
        for step in reversed(self._invented):
            if re.search(f"{self._names[step].text}(?![₀-₉])", text):
                found.append(step)
                text += f" {self.formulas[step].text}"
        return found[::-1]

    def definition(self, step: Step) -> str:
        return f"{self.of(step).text} = {self.formulas[step].text}"

    def title(self, step: Step) -> str:
        """The name and the formula, such as `ŷ = σ(z)`."""
        own = self.of(step)
        return own.text if step.rule is None or own == self.formulas[step] else self.definition(step)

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
            return input_label(position - half), self._rows.get(step, 0)
        return "", 0

    def _formula(self, step: Step) -> Formula:
        count = len(step.operands)
        if step.rule is None:
            return number(step.value)
        if step.rule in DOTS and count > 3 and (vectors := self._dot_of_vectors(step)):
            return added([vectors, self.operand(step, count - 1)]) if step.rule is AFFINE else vectors
        if count <= 100:
            formula = write(step.rule, [self.operand(step, position) for position in range(count)])
            is_short = len(formula.text) <= _LONGEST_FORMULA and ELLIPSIS.text not in formula.text
            if is_short or step.rule not in (ops.TOTAL, MEAN):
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


def _stem(labels: Sequence[object]) -> str:
    """What the labels share, if they differ only in an index at the end: w for w₁, w₂."""
    distinct = [str(label) for label in set(labels)]
    stem = os.path.commonprefix(distinct)  # noqa: RUF071 (these are not paths)
    only_indices = all(c.isdigit() for label in distinct for c in label[len(stem) :])
    return stem.rstrip(",_") if only_indices else ""
