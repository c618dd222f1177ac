"""draw: a picture of a graph, with a card for each value."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from graphviz import Digraph

from ..autodiff.collector import collector_paused
from ..autodiff.value import Value
from .dot import legend, to_dot
from .explanation import Explanation, written_steps
from .folding import BUDGET, LEAST_BUDGET, MOST_BUDGET, spell_out_small_neuron, views
from .names import Names
from .notation import number, partial, words
from .paths import Paths
from .render import render
from .scene import Scene
from .steps import Graph, require_count, require_value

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
) -> Diagram:
    """Draw the graph under `root`, left to right ("LR") or top to bottom ("TB"). It leaves .grad alone.

    Gradients and slopes show after root.backward() or with a `highlight`, unless `backward` says otherwise.
    `highlight` marks the paths to that value and writes its chain rule underneath.
    A graph that needs more than `budget` cards is folded.
    """
    require_value("root", root)
    if highlight is not None:
        require_value("highlight", highlight)
    require_count("budget", budget, LEAST_BUDGET, MOST_BUDGET)
    if backward is None:
        backward = math.isfinite(root.data) and (root.grad == 1 or highlight is not None)

    graph = Graph(root, highlight, budget, backward=backward)
    spell_out_small_neuron(graph, budget)
    paths = None if highlight is None else Paths(graph, 1)
    scene = _first_that_fits(graph, paths, budget)
    notes, chain_rule = list(_notes(graph, scene, budget)), []
    if paths and backward:
        is_whole = len(scene.view.parts) == len(graph.steps)  # only then can the reader follow more paths
        explanation = Explanation(graph, Paths(graph, _MOST_PATHS) if is_whole else paths, scene.names)
        chain_rule = explanation.lines(brief=True)
        unseen = [step for step in explanation.definitions if step not in scene.view.named_steps]
        notes = (
            [f"where {', '.join(map(scene.names.definition, unseen))}"] * bool(unseen)
            + explanation.remarks
            + notes
        )
    return Diagram(to_dot(scene, direction, backward, notes, chain_rule))


def require_format(path: str | os.PathLike[str], formats: tuple[str, ...]) -> str:
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in formats:
        endings = ", ".join(f".{known}" for known in formats)
        raise ValueError(f"cannot save {os.fspath(path)!r}: unknown file format; end the name in {endings}")
    return file_format


def _first_that_fits(graph: Graph, paths: Paths | None, budget: int) -> Scene:
    written = written_steps(paths) if paths else []
    largest_path = {edge.step for edge in paths.largest[0]} if paths else set()
    for view in views(graph, budget, preferred={*largest_path, graph.focus}):
        if len(view.parts) <= budget:
            names = Names(view.steps, [*view.named_steps, *written])
            scene = Scene(graph, view, names, marked=paths.reach if paths else ())
            if scene.fits(budget):
                break
    return scene


def _notes(graph: Graph, scene: Scene, budget: int) -> Iterator[str]:
    if graph.backward:
        grad = partial(scene.names.of(graph.root), words("value")).text
        yield f"Backward pass: grad = {grad} follows the arrows, times the local slope on each."
    else:
        yield "Forward pass: values follow the arrows."
    yield legend(scene)
    if scene.view.folded:
        yield f"Folded {'; '.join(scene.view.folded)}."
        yield f"The graph has {graph.size:,} values. The budget is {budget} cards; {MOST_BUDGET} is the most."
    if graph.backward:
        yield from _note_on_stale_grad(graph, scene)


def _note_on_stale_grad(graph: Graph, scene: Scene) -> Iterator[str]:
    """A forgotten zero_grad() would otherwise make the picture seem to contradict .grad."""
    for card in scene.cards:
        leaf = graph.leaves.get(card.step) if card.step else None
        if card.step and leaf is not None and leaf.grad and not math.isclose(leaf.grad, card.step.grad):
            held = number(leaf.grad).text
            yield f"The .grad of {card.title} holds {held}: it adds up over calls of backward()."
            return
