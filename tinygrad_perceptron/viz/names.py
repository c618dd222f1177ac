"""What each vertex is called: its label, or else its formula if that is short, or else v₁, v₂, …"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from ..autodiff import ops
from ..autodiff.floats import Constant
from ..autodiff.labels import SUBSCRIPT
from .graph import AFFINE, DOTS, MEAN, Vertex, terms
from .notation import ELLIPSIS, Formula, added, call, counted, label_of, name, number, words, write
from .repeats import output_numbers

_LONGEST_NAME, _MOST_OPS_IN_NAME = 18, 2
_LONGEST_FORMULA = 24
_LEFT_OUT = re.compile(rf"{ELLIPSIS.text}|\d terms?\)")  # as in a + … + z, or sum(5 terms)
_LAST_INDEX = re.compile(r"([,_]?[0-9₀-₉]+|\[\d+\])$")


class Names:
    """Names for the `shown` ones among the `vertices`."""

    def __init__(self, vertices: list[Vertex], shown: Collection[Vertex]) -> None:
        self._counts: Counter[str] = Counter()
        self._labels: dict[int, tuple[str, int]] = {}  # with its copy; by id(), as two Constants can be equal
        self._rows: dict[Vertex, int] = {}
        self._number_the_copies(vertices)
        self._number_the_rows(vertices)

        self._names: dict[Vertex, Formula] = {}
        self.formulas: dict[Vertex, Formula] = {}
        self._invented: list[Vertex] = []
        spare = (f"v{index}".translate(SUBSCRIPT) for index in itertools.count(1))
        unused = (label for label in spare if label not in self._counts)
        ops_in_name: Counter[Vertex] = Counter()
        for vertex in filter(set(shown).__contains__, vertices):
            formula = self.formulas[vertex] = self._formula(vertex)
            if vertex.label:
                continue
            size = 1 + sum(ops_in_name[source] for source in vertex.sources)
            is_result = vertex is vertices[-1]
            if vertex.rule and not is_result and size <= _MOST_OPS_IN_NAME and self._is_clear(vertex):
                self._names[vertex], ops_in_name[vertex] = formula, size
            else:
                self._names[vertex] = name("f" if is_result and "f" not in self._counts else next(unused))
                self._invented.append(vertex)

    def _is_clear(self, vertex: Vertex) -> bool:
        """Whether the vertex's formula is short, whole and unlike any other name."""
        formula = self.formulas[vertex]
        is_taken = formula in self._names.values() or formula.text in self._counts
        is_short = len(formula.text) <= _LONGEST_NAME and not _LEFT_OUT.search(formula.text)
        return is_short and not is_taken and vertex.rule is not ops.identity

    def _number_the_copies(self, vertices: list[Vertex]) -> None:
        """A label that repeats is r₁, r₂ for the outputs of one sample, and otherwise z⁽¹⁾, z⁽²⁾, …"""
        bearers: defaultdict[str, dict[int, Vertex]] = defaultdict(dict)
        for vertex in vertices:
            for x in (*vertex.operands, vertex) if Constant in map(type, vertex.operands) else (vertex,):
                if (x is vertex or type(x) is Constant) and x.label:
                    bearers[label_of(x)].setdefault(id(x), vertex)
        outputs = output_numbers(vertices[-1]) if any(len(xs) > 1 for xs in bearers.values()) else {}
        for label, xs in bearers.items():
            places = [outputs.get(x, 0) for x in xs.values()]
            by_output = all(places) and len(set(places)) > 1
            for key, place in zip(xs, places):
                full = label + ("," * label[-1].isdigit() + str(place).translate(SUBSCRIPT)) * by_output
                self._counts[full] += 1
                self._labels[key] = full, self._counts[full]

    def _number_the_rows(self, vertices: list[Vertex]) -> None:
        """Dot products of the same data share a number. If the same weights meet it again, it is new."""
        taken = self._counts[input_label(0)]  # the user's own x₁ keeps its numbers
        meetings: Counter[object] = Counter()
        rows: dict[object, int] = {}
        for vertex in vertices:
            if vertex.rule in DOTS:
                half = len(vertex.operands) // 2
                if float in map(type, data := vertex.operands[half : 2 * half]):
                    pair = vertex.operands[0], data
                    meetings[pair] += 1
                    self._rows[vertex] = rows.setdefault((data, meetings[pair]), taken + len(rows) + 1)
        if taken + len(rows) == 1:
            self._rows.clear()

    def _own_label(self, x: object) -> tuple[str, int]:
        label, copy = self._labels.get(id(x), ("", 0))
        return label, copy if self._counts[label] > 1 else 0

    def of(self, vertex: Vertex) -> Formula:
        """An ellipsis stands for a vertex that is out of sight."""
        label, copy = self._own_label(vertex)
        return name(label, copy) if label else self._names.get(vertex, ELLIPSIS)

    def invented_in(self, formulas: Iterable[Formula]) -> list[Vertex]:
        """The vertices that a reader must be told about: their made-up names occur here, or in each other."""
        text, found = " ".join(formula.text for formula in formulas), []
        for vertex in reversed(self._invented):
            if re.search(f"{self._names[vertex].text}(?![₀-₉])", text):
                found.append(vertex)
                text += f" {self.formulas[vertex].text}"
        return found[::-1]

    def definition(self, vertex: Vertex) -> str:
        return f"{self.of(vertex).text} = {self.formulas[vertex].text}"

    def title(self, vertex: Vertex) -> str:
        """The name and the formula, such as `ŷ = σ(z)`."""
        own = self.of(vertex)
        return own.text if vertex.rule is None or own == self.formulas[vertex] else self.definition(vertex)

    def operand(self, vertex: Vertex, position: int) -> Formula:
        x = vertex.operands[position]
        if type(x) is Vertex:
            return self.of(x)
        label, copy = self._label(vertex, position)
        return name(label, copy) if label else number(x)

    def data_positions(self, vertex: Vertex) -> list[int]:
        """Of the operands that have a name but no gradient."""
        constants = [i for i, x in enumerate(vertex.operands) if type(x) is not Vertex]
        return [i for i in constants if self._label(vertex, i)[0]]

    def _label(self, vertex: Vertex, position: int) -> tuple[str, int]:
        """An operand's label and copy. Plain numbers in the second half of a dot product are the inputs."""
        x, half = vertex.operands[position], len(vertex.operands) // 2
        if vertex.rule in DOTS and half <= position < 2 * half and not hasattr(x, "label"):
            return input_label(position - half), self._rows.get(vertex, 0)
        return self._own_label(x)

    def _formula(self, vertex: Vertex) -> Formula:
        count = len(vertex.operands)
        if vertex.rule is None:
            return number(vertex.value)
        if vertex.rule in DOTS and count > 3 and (vectors := self._dot_of_vectors(vertex)):
            return added([vectors, self.operand(vertex, count - 1)]) if vertex.rule is AFFINE else vectors
        if count <= 100:
            formula = write(vertex.rule, [self.operand(vertex, position) for position in range(count)])
            is_short = len(formula.text) <= _LONGEST_FORMULA and ELLIPSIS.text not in formula.text
            if is_short or vertex.rule not in (ops.TOTAL, MEAN):
                return formula
        if vertex.rule not in (ops.TOTAL, MEAN):
            return call(vertex.rule.name, [ELLIPSIS])
        function, summed = ("mean", vertex.operands[:-1]) if vertex.rule is MEAN else ("sum", vertex.operands)
        summed = terms(summed)
        stem = _stem(list(map(label_of, summed)))
        return call(function, [name(stem) if stem else words(counted(len(summed), "term"))])

    def _dot_of_vectors(self, vertex: Vertex) -> Formula | None:
        """w·x for w₁·x₁ + w₂·x₂ + …, if the labels allow it."""
        half, vectors = len(vertex.operands) // 2, []
        for start in (0, half):
            labels, copies = zip(*[self._label(vertex, position) for position in range(start, start + half)])
            if not (stem := _stem(labels)):
                return None
            vectors.append(name(stem, copies[0] if len(set(copies)) == 1 else 0))
        return write(ops.MUL, vectors)


def input_label(index: int) -> str:
    return f"x{index + 1}".translate(SUBSCRIPT)


def _stem(labels: Sequence[str]) -> str:
    """What the labels share, if they differ only in an index at the end: w for w₁, w₂ or w[0], w[1]."""
    stems = set(labels) if len(set(labels)) == 1 else {_LAST_INDEX.sub("", label) for label in labels}
    return stems.pop() if len(stems) == 1 else ""
