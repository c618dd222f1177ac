"""draw: a picture of a graph, with a card for each value."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphviz import Digraph

from ..autodiff.collector import collector_paused
from ..autodiff.value import Value
from .dot import caption, legend, to_dot
from .explanation import Explanation, written_vertices
from .folding import BUDGET, LEAST_BUDGET, MOST_BUDGET, spell_out_small_neuron, views
from .graph import Graph, require_count, require_value
from .names import Names
from .notation import number, partial, words
from .paths import Paths
from .render import render
from .scene import Scene

FORMATS = ("svg", "png", "pdf", "dot")
_MOST_PATHS = 4


class Diagram:
    """A picture that shows inline in a notebook. Changes to `graph` show in what it saves."""

    def __init__(self, graph: Digraph) -> None:
        self.graph = graph

    def svg(self) -> str:
        return render(self.graph, "svg").decode()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a .svg, .png, .pdf or .dot file."""
        path, file_format = Path(path), require_format(path, FORMATS)
        path.write_bytes(
            self.graph.source.encode() if file_format == "dot" else render(self.graph, file_format)
        )
        return path

    def _repr_svg_(self) -> str:
        return self.svg()


@collector_paused()
def draw(
    root: Value,
    highlight: Value | None = None,
    *,
    direction: str = "LR",
    budget: int = BUDGET,
    backward: bool | None = None,
    model: Any = None,
) -> Diagram:
    """Draw the graph under `root`, left to right ("LR") or top to bottom ("TB"). It leaves .grad alone.

    It shows the gradients that the nodes hold; `backward=True` computes them all, and False hides them.
    `highlight` computes them too, marks the paths to that value and writes its chain rule underneath.
    A graph that needs more than `budget` cards is folded. `model` names its parameters by its attributes.
    """
    require_value("root", root)
    if highlight is not None:
        require_value("highlight", highlight)
    require_count("budget", budget, LEAST_BUDGET, MOST_BUDGET)
    if backward is None and highlight is not None:
        backward = math.isfinite(root.data)

    graph = Graph(root, highlight, budget, backward, model)
    spell_out_small_neuron(graph, budget)
    paths = None if highlight is None else Paths(graph, 1)
    scene = _first_that_fits(graph, paths, budget)
    notes, chain_rule = list(_notes(graph, scene, budget)), []
    if paths and backward:
        is_whole = len(scene.view.parts) == len(graph.vertices)  # only then can the reader follow more paths
        explanation = Explanation(graph, Paths(graph, _MOST_PATHS) if is_whole else paths, scene.names)
        chain_rule = explanation.lines(brief=True)
        unseen = [scene.names.definition(x) for x in explanation.definitions if x not in scene.view.named]
        notes = [f"where {', '.join(unseen)}"] * bool(unseen) + explanation.remarks + notes
    picture = to_dot(scene, direction)
    picture.attr(label=caption(chain_rule, notes), labelloc="b")
    return Diagram(picture)


def require_format(path: str | os.PathLike[str], formats: tuple[str, ...]) -> str:
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in formats:
        endings = ", ".join(f".{known}" for known in formats)
        raise ValueError(f"cannot save {os.fspath(path)!r}: unknown file format; end the name in {endings}")
    return file_format


def _first_that_fits(graph: Graph, paths: Paths | None, budget: int) -> Scene:
    written = written_vertices(paths) if paths else []
    largest_path = {edge.target for edge in paths.largest[0]} if paths else set()
    for view in views(graph, budget, preferred={*largest_path, graph.focus}):
        if len(view.parts) <= budget:
            names = Names(view.vertices, [*view.named, *written])
            scene = Scene(view, names, marked=paths.edges if paths else ())
            if scene.fits(budget):
                break
    return scene


def _notes(graph: Graph, scene: Scene, budget: int) -> Iterator[str]:
    if not graph.backward:
        yield "Forward pass: values follow the arrows."
    else:  # unless the root's gradient is 1, the gradients are those of some other result
        grad = f" = {partial(scene.names.of(graph.root), words('value')).text}" * (graph.root.grad == 1)
        yield f"Backward pass: grad{grad} follows the orange arrows, times the local slope on each."
    yield legend(scene)
    if scene.view.folded:
        yield f"Folded {'; '.join(scene.view.folded)}."
        yield f"The graph has {graph.size:,} values. The budget is {budget} cards; {MOST_BUDGET} is the most."
    for leaf in [vertex for vertex in scene.view.named if vertex in graph.stale][:1]:
        name, held = scene.names.of(leaf).text, number(graph.stale[leaf]).text
        yield f"The .grad of {name} holds {held}, not what reaches it here: backward() adds to .grad."
