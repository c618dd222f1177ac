"""How a scene looks, in Graphviz's DOT language. Each kind of card has its own outline as well as colour."""

import html
import re
import sys
from collections.abc import Sequence

from graphviz import Digraph

from .explanation import Line
from .folding import Card
from .layout import Layout
from .notation import Binding, number
from .scene import Link, Scene

INK, MUTED, GRADIENT, FORWARD = "#1f2937", "#5b6675", "#b4430b", "#1d4ed8"
_FONT = {"fontname": "Arial", "fontcolor": INK}  # one name, because Quartz takes no list
_BOLD_FACE = ' face="Arial Bold"' * (sys.platform == "darwin")  # and it ignores <b>
_PAGE = {"bgcolor": "white", "pad": "0.25", "margin": "0"}  # opaque, so it reads the same on a dark page
_ANY_CARD = {"shape": "box", "style": "rounded,filled", "margin": "0.11,0.05", "height": "0.36"}
_CARDS = {
    "parameter": {"fillcolor": "#dbeafe", "color": "#2563eb", "style": "filled"},
    "inner": {"fillcolor": "#ffffff", "color": "#7b8696"},
    "result": {"fillcolor": "#dcfce7", "color": "#15803d", "peripheries": "2"},
    "data": {"fillcolor": "#f3f4f6", "color": "#8b95a3", "style": "rounded,filled,dashed"},
    "group": {"fillcolor": "#f3efff", "color": "#7c5cd6", "style": "filled", "shape": "box3d"},
}
_FRAME = {"style": "rounded,filled", "color": "#d5dae1", "fillcolor": "#f8fafc", "margin": "12"}
_DATA_INSET = {"border": "1", "style": "dashed", "color": "#8b95a3", "bgcolor": "#f3f4f6"}
_LEGEND = {
    "parameter": "Square: parameter.",
    "data": "Dashed: data.",
    "group": "Block: folded.",
    "result": "Double outline: result.",
    "layer": "[1]: layer 1.",
}


def to_dot(scene: Scene, direction: str, number_width: int = 74) -> Digraph:
    """Card i has the id `card{i}`, with cells `value{i}` and `grad{i}`; link i has the class `link{i}`."""
    if direction not in ("LR", "TB"):
        raise ValueError(f"direction must be 'LR' (left to right) or 'TB' (top to bottom); got {direction!r}")
    graph = Digraph(
        graph_attr={"rankdir": direction, "splines": "line", "nslimit": "20", **_PAGE, **_FONT},
        node_attr={"penwidth": "1.2", "ordering": "in", **_ANY_CARD, **_FONT},
        edge_attr={"arrowsize": "0.7", "fontsize": "13", **_FONT},
    )
    layout, has_slopes = Layout(scene, direction), any(link.edge and link.is_passed for link in scene.links)
    graph.attr(nodesep="0.16" if direction == "LR" else "0.3", ranksep="0.25" if has_slopes else "0.5")

    ids = {card: f"card{index}" for index, card in enumerate(scene.cards)}
    for index, card in enumerate(scene.cards):
        attributes = _card_attributes(card, index, number_width)
        graph.node(ids[card], id=ids[card], width=f"{max(0.9, layout.width(card)):.2f}", **attributes)
    for index, title in enumerate(dict.fromkeys(card.frame for card in scene.cards if card.frame)):
        members = [f"{ids[card]}\n" for card in scene.cards if card.frame == title]
        style = {"label": f"<{_text(title, 13, MUTED)}>", "labelloc": "t", **_FRAME}
        graph.subgraph(Digraph(f"cluster{index}", graph_attr=style, body=members))

    highlighted = any(link.marked for link in scene.links)
    for index, link in enumerate(scene.links):
        pieces = [_link_attributes(link, highlighted) | piece for piece in layout.pieces(link)]
        if link.source.kind != "data":
            pieces[0 if link.is_passed else -1]["dir"] = "back" if link.is_passed else "forward"
        _add_link(graph, ids[link.source], ids[link.target], index, pieces)
    return graph


def legend(scene: Scene) -> str:
    kinds = {card.kind for card in scene.cards} | {"data" for card in scene.cards if card.data}
    kinds |= {"layer" for card in scene.cards if re.search(r"\][₀-₉]", card.title)}
    return "   ".join(text for kind, text in _LEGEND.items() if kind in kinds)


def _add_link(graph: Digraph, source: str, target: str, index: int, pieces: list[dict[str, str]]) -> None:
    """Its pieces meet at invisible elbows. The classes `start` and `end` say which touches which card."""
    elbows = [f"elbow{index}_{turn}" for turn in range(1, len(pieces))]
    for elbow in elbows:
        graph.node(elbow, shape="point", width="0", height="0", penwidth="0", style="invis")
    for tail, head, piece in zip([source, *elbows], [*elbows, target], pieces):
        piece["class"] = f"link{index}" + " start" * (tail == source) + " end" * (head == target)
        graph.edge(tail, head, **piece)


def _card_attributes(card: Card, index: int, number_width: int) -> dict[str, str]:
    style = _CARDS[card.kind]
    known = {"value": card.vertex.value, "grad": card.vertex.grad} if card.vertex else {}
    numbers = {field: amount for field, amount in known.items() if amount is not None}
    tooltip = ", ".join(f"{field} {amount!r}" for field, amount in numbers.items()) or card.kind

    rows = [_cell(_text(card.title, 16, bold=True), colspan=2)] if card.title else []
    rows += [_cell(_text(line, 12, MUTED), colspan=2) for line in card.details]
    for field, amount in numbers.items():
        heading = _text(field, 11, GRADIENT if field == "grad" else MUTED)
        digits = _text(number(amount).text, 14, GRADIENT if field == "grad" else INK)
        # The player needs the cell's id and outline, which Graphviz writes only with a tooltip and a colour.
        handle = {"id": f"{field}{index}", "tooltip": tooltip, "bgcolor": style["fillcolor"]}
        rows.append(_cell(heading, align="left") + _cell(digits, align="right", width=number_width, **handle))
    if card.data:
        lines = _table([_cell(_text(line, 14)) for line in card.data], padding=1)
        rows.append(_cell(lines, colspan=2, **({} if card.kind == "data" else _DATA_INSET)))
    return {"label": f"<{_table(rows, padding=2)}>", "tooltip": tooltip, **style}


def _link_attributes(link: Link, highlighted: bool) -> dict[str, str]:
    if link.source.kind == "data":
        return {"style": "dashed", "dir": "none", "color": "#9aa3b0"}
    faint = "#7b8696" if not link.is_passed else "#d9a183" if highlighted else "#c9794d"
    style = {"dir": "none", "color": faint, "penwidth": "1.2"}
    if link.marked:
        style |= {"color": GRADIENT if link.is_passed else FORWARD, "penwidth": "2.6", "arrowsize": "0.8"}
    if link.edge and link.is_passed:
        slope = _text("×" + number(link.edge.slope).held(Binding.PRODUCT).text, 13, GRADIENT, link.marked)
        style |= {"label": f"<{_table([_cell(slope)], padding=3)}>", "tooltip": f"slope {link.edge.slope!r}"}
    return style


def caption(chain_rule: Sequence[Line], notes: Sequence[str]) -> str:
    rows = [_cell("", height=8)]
    if chain_rule:
        rows.append(_cell(_table(list(map(_chain_rule_row, chain_rule)), padding=4), cellpadding=10))
    rows += [_cell(_text(note, 12, MUTED)) for note in notes]
    return f"<{_table(rows, padding=2)}>"


def _chain_rule_row(line: Line) -> str:
    color, bold = GRADIENT if line.kind in ("numbers", "total") else INK, line.kind == "total"
    return "".join(_cell(_text(cell.text, 16, color, bold), width=22) for cell in line.cells)


def _table(rows: Sequence[str], padding: int) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="{padding}">{body}</table>'


def _cell(content: str, **attributes: object) -> str:
    written = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<td{written}>{content}</td>"


def _text(text: str, size: int, color: str = INK, bold: bool = False) -> str:
    escaped = html.escape(text).replace("\\", "\\\\")  # Graphviz still expands \N and \G here
    escaped = f"<b>{escaped}</b>" if bold else escaped
    return f'<font point-size="{size}" color="{color}"{_BOLD_FACE * bold}>{escaped}</font>' if text else ""
