"""The chain rule for one gradient, written out: symbols, then formulas, then numbers."""

import functools
import itertools
from typing import Any, NamedTuple

from ..autodiff.collector import collector_paused
from ..autodiff.value import Value
from .folding import BUDGET
from .graph import Edge, Graph, Vertex, require_count, require_value, share
from .names import Names
from .notation import ELLIPSIS, Binding, Formula, counted, number, partial, words
from .paths import Paths
from .slopes import slope_formula

MOST_PATHS = 100
_ENDS = 4  # a long path shows this many factors at each end, and the rest as one
_BLANK, _PLUS, _EQUALS = Formula("", ""), Formula("+", "+"), Formula("=", "=")
_TIMES, _GIVES = Formula("·", r"\cdot"), Formula("→", r"\to")
_ON_EDGES = "A numbered slope is that of one edge, where several routes join the same two values."


@collector_paused()
def explain(
    root: Value, leaf: Value, *, max_paths: int = 5, named_only: bool = False, model: Any = None
) -> "Explanation":
    """∂root/∂leaf as a sum over paths. Print it, or show it in a notebook. It leaves .grad alone.

    With more than `max_paths` paths it writes out the largest, and what the others add up to.
    With `named_only` each factor leads from one labelled value to the next. `model` names its parameters.
    """
    require_value("root", root)
    require_value("leaf", leaf)
    require_count("max_paths", max_paths, 1, MOST_PATHS)
    graph = Graph(root, leaf, BUDGET, True, model)
    paths = Paths(graph, max_paths, named_only)
    shown = graph.vertices if len(graph.vertices) <= BUDGET else [graph.root, *written_vertices(paths)]
    return Explanation(graph, paths, Names(graph.vertices, shown))


class Factor(NamedTuple):
    symbol: Formula
    formula: Formula
    slope: float


class Path(NamedTuple):
    factors: list[Factor]
    product: float


class Line(NamedTuple):
    kind: str  # "symbols", "formulas", "numbers" or "total"
    cells: list[Formula]


class Explanation:
    """The products of `paths`, plus `remainder` for those of all `path_count` not listed, give `gradient`."""

    def __init__(self, graph: Graph, paths: Paths, names: Names) -> None:
        assert graph.focus is not None
        assert graph.focus.grad is not None
        self.gradient, self.path_count, self.remainder = graph.focus.grad, paths.count, paths.remainder
        numbers = paths.edges.numbers(_written_edges(paths))
        self.paths = [Path(_factors(path, names, numbers), _product(path)) for path in paths.largest]
        self._are_alike = all(_same_ops(paths.largest[0], path) for path in paths.largest[1:])
        self._subject = partial(names.of(graph.root), names.of(graph.focus))
        self.remarks = [_ON_EDGES] if any(numbers.values()) else []
        mentions = [cell for line in self.lines() for cell in line.cells]
        self.definitions = {
            vertex: (names.of(vertex), names.formulas[vertex]) for vertex in names.invented_in(mentions)
        }

    def lines(self, *, brief: bool = False) -> list[Line]:
        """A table whose columns line up.

        If `brief`, the largest path comes first, and its symbols and formulas stand for all that are like it.
        """
        paths = sorted(self.paths, key=lambda path: -abs(path.product)) if brief else self.paths
        written = paths[:1] if brief and self._are_alike else paths
        symbols = _sum("symbols", [[factor.symbol for factor in path.factors] for path in written])
        formulas = _sum("formulas", [[factor.formula for factor in path.factors] for path in written])
        if len(written) < self.path_count:
            for lines in (symbols, formulas):
                lines[-1].cells.extend([_PLUS, ELLIPSIS])
        lines = [*symbols, *formulas, *self._numbers(paths)]
        lines[0].cells[0] = self._subject
        return lines

    def _numbers(self, paths: list[Path]) -> list[Line]:
        products = [[number(factor.slope) for factor in path.factors] for path in paths]
        if self.path_count == 1:
            (line,) = _sum("numbers", products)
            return [Line("total", [*line.cells, _EQUALS, number(self.gradient)])]
        notes = [[number(path.product)] for path in paths]
        if unlisted := self.path_count - len(paths):
            products.append([ELLIPSIS])
            notes.append([number(self.remainder), words(f"({counted(unlisted, 'more path')})")])
        lines = _sum("numbers", products)
        width = max(len(line.cells) for line in lines)
        for line, note in zip(lines, notes):
            line.cells.extend([*[_BLANK] * (width - len(line.cells)), _GIVES, *note])
        return [*lines, Line("total", [_BLANK, _EQUALS, number(self.gradient)])]

    def latex(self) -> str:
        """The table, for maths mode."""
        rows = [
            [cell.latex and rf"\displaystyle {cell.latex}" for cell in line.cells] for line in self.lines()
        ]
        columns = "r" + "c" * (max(map(len, rows)) - 1)
        table = " \\\\[1.5ex]\n".join(" & ".join(row) for row in rows)
        parts = [f"\\begin{{array}}{{{columns}}}\n{table}\n\\end{{array}}"]
        parts += [
            rf"\text{{where }} {name.latex} = {formula.latex}" for name, formula in self.definitions.values()
        ]
        parts += [words(remark).latex for remark in self.remarks]
        return "\\begin{array}{l}\n" + " \\\\[1.5ex]\n".join(parts) + "\n\\end{array}"

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex()}\n$$"

    def __repr__(self) -> str:
        rows = [[cell.text for cell in line.cells] for line in self.lines()]
        widths = [max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
        table = [" ".join(map(str.center, row, widths)).rstrip() for row in rows]
        where = [f"where {name.text} = {formula.text}" for name, formula in self.definitions.values()]
        return "\n".join(table + where + self.remarks)


def _written_edges(paths: Paths) -> list[Edge]:
    return [edge for path in paths.largest for edge in path[: _ENDS + 1] + path[-_ENDS:]]


def written_vertices(paths: Paths) -> list[Vertex]:
    """Those that the written factors mention."""
    edges = _written_edges(paths)
    hops = [vertex for edge in edges for route in edge.routes for vertex, _ in route]
    beside = [x for vertex in hops if len(vertex.operands) <= 3 for x in vertex.sources]
    return [*hops, *beside, *[edge.source for edge in edges]]


def _factors(path: list[Edge], names: Names, numbers: dict[Edge, int]) -> list[Factor]:
    def factor(edge: Edge) -> Factor:
        symbol = partial(names.of(edge.target), names.of(edge.source), numbers[edge])
        return Factor(symbol, slope_formula(names, edge), edge.slope)

    if len(path) <= 2 * _ENDS + 1:
        return list(map(factor, path))
    middle = path[_ENDS:-_ENDS]
    skipped = Factor(ELLIPSIS, words(f"({counted(len(middle), 'factor')})"), _product(middle))
    return [*map(factor, path[:_ENDS]), skipped, *map(factor, path[-_ENDS:])]


def _same_ops(a: list[Edge], b: list[Edge]) -> bool:
    return len(a) == len(b) and all(x.target.rule is y.target.rule for x, y in zip(a, b))


def _product(edges: list[Edge]) -> float:
    return functools.reduce(share, [edge.slope for edge in edges], 1.0)


def _sum(kind: str, products: list[list[Formula]]) -> list[Line]:
    lines: list[Line] = []
    for factors in products:
        cells = [
            cell for factor in factors or [number(1)] for cell in (_TIMES, factor.held(Binding.QUOTIENT))
        ]
        lines.append(Line(kind, [_BLANK, _PLUS if lines else _EQUALS, *cells[1:]]))
    return lines
