"""animate: the forward pass and then the backward pass, one step at a time, in one HTML file."""

import html
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, TypedDict
from xml.etree import ElementTree

from ..autodiff.backward import topological_order
from ..autodiff.value import Value
from .diagram import require_format
from .dot import legend, to_dot
from .folding import BUDGET, MOST_BUDGET, Card, View, spell_out_small_neuron
from .graph import Graph, require_value, share
from .names import Names
from .notation import Binding, counted, number, partial, write
from .paths import Edges
from .render import render
from .scene import Scene
from .slopes import slope_formula

MOST_VALUES = MOST_BUDGET // 2
_TALLEST_INLINE, _HEIGHT_OF_CONTROLS = 600, 220  # pixels


class Frame(TypedDict):
    """One step of the player. Cards, links and cells go by the ids that dot.py gives them."""

    phase: str
    sentence: str
    cards: list[int]
    links: list[int]
    cells: dict[str, str]  # the text that changes; a gradient that is not complete ends in + …


class Animation:
    """A page that needs no network. It shows inline in a notebook."""

    def __init__(self, page: str, frames: list[Frame], height: int) -> None:
        self.html, self.frames, self._height = page, frames, height

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a .html file."""
        require_format(path, ("html", "htm"))
        Path(path).write_bytes(self.html.encode())
        return Path(path)

    def _repr_html_(self) -> str:
        # A frame of its own keeps the page's styles, ids and keys apart from the notebook's.
        style = f"width: 100%; height: {self._height}px; border: 0; resize: vertical"
        attributes = f'title="Backpropagation" sandbox="allow-scripts" style="{style}"'
        return f'<iframe {attributes} srcdoc="{html.escape(self.html)}"></iframe>'


def animate(root: Value, *, direction: str = "LR", model: Any = None) -> Animation:
    """Step through the graph under `root` in the engine's order, forward and back. It leaves .grad alone."""
    require_value("root", root)
    advice = "use fewer samples, or draw(), which folds"
    if (size := len(topological_order(root))) > MOST_VALUES:
        raise ValueError(f"animate shows up to {MOST_VALUES} values, but this graph has {size:,}: {advice}")
    graph = Graph(root, None, MOST_VALUES, True, model)
    spell_out_small_neuron(graph, BUDGET)
    scene = Scene(View(graph.vertices), Names(graph.vertices, graph.vertices))
    if not scene.fits(MOST_BUDGET):
        raise ValueError(f"the {len(scene.links):,} edges of this graph are too tangled to animate: {advice}")
    frames = [*_forward_frames(scene), *_backward_frames(scene)]

    picture = to_dot(scene, direction, number_width=98)  # room for a sum that is still growing
    picture.edge_attr["arrowtail"] = "none"  # the page draws the arrowheads, which turn round halfway
    svg = render(picture, "svg").decode()
    script = json.dumps(frames, ensure_ascii=False).replace("<", "\\u003c")  # so that no label ends it
    template = Template(files(__package__).joinpath("animation.html").read_text(encoding="utf-8"))
    page = template.substitute(svg=svg[svg.index("<svg") :], frames=script, legend=legend(scene))
    height = int(ElementTree.fromstring(svg).attrib["height"].removesuffix("pt"))
    return Animation(page, frames, min(height, _TALLEST_INLINE) + _HEIGHT_OF_CONTROLS)


def _forward_frames(scene: Scene) -> Iterator[Frame]:
    cards, names = scene.cards, scene.names
    given = [index for index, card in enumerate(cards) if not (card.vertex and card.vertex.rule)]
    cells = {f"value{i}": number(vertex.value).text for i in given if (vertex := cards[i].vertex)}
    sentence = "The parameters and the data are given. Every other value is computed from them."
    yield Frame(phase="forward", sentence=sentence, cards=given, links=[], cells=cells)
    for index, card in enumerate(cards):
        if (vertex := card.vertex) and vertex.rule:
            value, arithmetic = number(vertex.value), write(vertex.rule, list(map(number, vertex.inputs)))
            sentence = " = ".join(dict.fromkeys([names.title(vertex), arithmetic.text, value.text]))
            links = [i for i, link in enumerate(scene.links) if link.target is card]
            cells = {f"value{index}": value.text}
            yield Frame(phase="forward", sentence=sentence, cards=[index], links=links, cells=cells)


def _backward_frames(scene: Scene) -> Iterator[Frame]:
    names = {card: scene.names.of(card.vertex) for card in scene.cards if card.vertex}
    result, index_of = list(names)[-1], scene.cards.index
    symbols = {card: partial(names[result], name).text for card, name in names.items()}
    sentence = f"The backward pass starts at the result: {symbols[result]} = 1."
    seed = index_of(result)
    yield Frame(phase="backward", sentence=sentence, cards=[seed], links=[], cells={f"grad{seed}": "1"})

    edges = Edges({card.vertex: [] for card in scene.cards if card.vertex})
    for edge in (flows := [link.edge for link in scene.links if link.edge]):
        edges[edge.target].append(edge)
    numbers, grads = edges.numbers(flows), defaultdict[Card, float](float, {result: 1.0})
    expected, arrived = Counter(link.source for link in scene.links), Counter[Card]()
    for index, link in sorted(enumerate(scene.links), key=lambda item: -index_of(item[1].target)):
        if link.edge is None:
            continue
        source, target, slope, before = link.source, link.target, link.edge.slope, grads[link.source]
        grads[source] += share(grads[target], slope)
        arrived[source] += 1
        waiting, after = expected[source] - arrived[source], number(grads[source]).text
        local = partial(names[target], names[source], numbers[link.edge]).text
        forms = dict.fromkeys([local, slope_formula(scene.names, link.edge).text, number(slope).text])
        sentence = f"Local slope: {' = '.join(forms)}\n{symbols[source]} "
        product = " × ".join(number(x).held(Binding.PRODUCT).text for x in (grads[target], slope))
        if expected[source] == 1:
            sentence += f"= {symbols[target]} · {local} = {product} = {after}"
        else:
            sentence += f"gains {symbols[target]} · {local}: {number(before).text} + {product} = {after}. "
            sentence += _progress(names[source].text, expected[source], waiting, source.kind == "parameter")
        cells = {f"grad{index_of(source)}": after + " + …" * bool(waiting)}
        yield Frame(phase="backward", sentence=sentence, cards=[index_of(source)], links=[index], cells=cells)


def _progress(name: str, uses: int, waiting: int, is_leaf: bool) -> str:
    if not waiting:
        return f"That was the last of {uses} shares, so the gradient of {name} is complete."
    order = "" if is_leaf else ", so it must wait before it passes anything on"
    return f"{name} is used {uses} times and has {counted(waiting, 'share')} to come{order}."
