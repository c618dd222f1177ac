"""How a scene looks, in Graphviz's DOT language. Each kind of card has its own outline as well as colour."""

from collections.abc import Sequence

from graphviz import Digraph

from .escape import for_dot
from .explanation import Line
from .notation import Binding, number
from .scene import Card, Link, Scene

INK, MUTED, GRADIENT, FORWARD = "#1f2937", "#5b6675", "#b4430b", "#1d4ed8"
_FONT = {"fontname": "Arial,Liberation Sans,sans-serif", "fontcolor": INK}
_CARDS = {
    "parameter": {"fillcolor": "#dbeafe", "color": "#2563eb", "style": "filled"},
    "step": {"fillcolor": "#ffffff", "color": "#7b8696"},
    "result": {"fillcolor": "#dcfce7", "color": "#15803d", "peripheries": "2"},
    "data": {"fillcolor": "#f3f4f6", "color": "#8b95a3", "style": "rounded,filled,dashed", "width": "0.9"},
    "group": {"fillcolor": "#f3efff", "color": "#7c5cd6", "style": "filled", "shape": "box3d"},
}
_LEGEND = {
    "parameter": "Square: parameter.",
    "data": "Dashed: data.",
    "group": "Block: folded.",
    "result": "Double outline: result.",
}


def to_dot(
    scene: Scene, direction: str, backward: bool, notes: Sequence[str] = (), chain_rule: Sequence[Line] = ()
) -> Digraph:
    """Card i has the id `card{i}`, with cells `value{i}` and `grad{i}`; link i has the id `link{i}`."""
    if direction not in ("LR", "TB"):
        raise ValueError(f"direction must be 'LR' (left to right) or 'TB' (top to bottom); got {direction!r}")
    graph = Digraph(
        "graph",
        # The white background is opaque, so the picture reads the same on a dark page.
        graph_attr={"rankdir": direction, "bgcolor": "white", "pad": "0.25", "nslimit": "20", **_FONT},
        node_attr={
            "shape": "box",
            "style": "rounded,filled",
            "margin": "0.08,0.05",
            "height": "0.36",
            **_FONT,
        },
        edge_attr={"dir": "back" if backward else "forward", "arrowsize": "0.7", "fontsize": "13", **_FONT},
    )
    has_slopes = backward and any(link.slope is not None for link in scene.links)
    graph.attr(nodesep="0.16" if direction == "LR" else "0.3", ranksep="0.25" if has_slopes else "0.5")
    ids = {card: f"card{index}" for index, card in enumerate(scene.cards)}
    for index, card in enumerate(scene.cards):
        _framed(graph, card.frames, ids[card], _card_attributes(card, index, backward))
    highlighted = any(link.marked for link in scene.links)
    for index, link in enumerate(scene.links):
        style = _link_attributes(link, backward, highlighted)
        graph.edge(ids[link.source], ids[link.target], id=f"link{index}", **style)
    if notes:
        graph.attr(label=_caption(chain_rule, notes), labelloc="b")
    return graph


def legend(scene: Scene) -> str:
    kinds = {card.kind for card in scene.cards}
    return "   ".join(text for kind, text in _LEGEND.items() if kind in kinds)


def _framed(graph: Digraph, frames: tuple[str, ...], name: str, attributes: dict[str, str]) -> None:
    """Add a node inside its frames. Graphviz unites the subgraphs that have the same name."""
    inner = Digraph()
    inner.node(name, id=name, **attributes)
    for depth in range(len(frames), 0, -1):
        label = f"<{_text(frames[depth - 1], 13, MUTED)}>"
        style = {"style": "rounded,filled", "color": "#d5dae1", "fillcolor": "#f8fafc", "labelloc": "t"}
        outer = Digraph()
        outer.subgraph(
            Digraph(f"cluster {frames[:depth]}", graph_attr={"label": label, **style}, body=inner.body)
        )
        inner = outer
    graph.body += inner.body


def _card_attributes(card: Card, index: int, backward: bool) -> dict[str, str]:
    style = _CARDS[card.kind]
    rows = [_cell(_text(card.title, 16, bold=True), colspan=2)] if card.title else []
    size, color = (14, INK) if card.kind == "data" else (12, MUTED)
    rows += [_cell(_text(line, size, color), colspan=2) for line in card.details]
    numbers = {} if card.step is None else {"value": card.step.value, "grad": card.step.grad}
    exact = []
    for (field, amount), is_shown, color in zip(numbers.items(), (True, backward), (INK, GRADIENT)):
        if is_shown:
            exact.append(f"{field} {amount!r}")
            # Graphviz gives a cell its id only if it has a tooltip, and an outline only if it has a colour.
            handle = {"id": f"{field}{index}", "tooltip": exact[-1], "bgcolor": style["fillcolor"]}
            heading = _cell(_text(field, 11, MUTED if color == INK else color), align="left")
            rows.append(
                heading + _cell(_text(number(amount).text, 14, color), align="right", width=68, **handle)
            )
    return {
        "label": _table(rows, padding=2),
        "tooltip": ", ".join(exact) or card.kind,
        "penwidth": "1.2",
        **style,
    }


def _link_attributes(link: Link, backward: bool, highlighted: bool) -> dict[str, str]:
    if link.source.kind == "data":
        return {"style": "dashed", "dir": "none", "color": "#9aa3b0"}
    strong, faint = (GRADIENT, "#d9a183") if backward else (FORWARD, "#7b8696")
    style = {"color": "#c9794d" if backward and not highlighted else faint, "penwidth": "1.2"}
    if link.marked:
        style = {"color": strong, "penwidth": "2.6", "arrowsize": "0.8", "weight": "20"}
    if backward and link.slope is not None:
        slope = _text("×" + number(link.slope).held(Binding.PRODUCT).text, 13, GRADIENT, bold=link.marked)
        style |= {"label": _table([_cell(slope)], padding=3), "tooltip": f"slope {link.slope!r}"}
    return style


def _caption(chain_rule: Sequence[Line], notes: Sequence[str]) -> str:
    rows = []
    for kind, cells in chain_rule:
        color, bold = (GRADIENT, True) if kind == "numbers" else (INK, False)
        rows.append("".join(_cell(_text(cell.text, 16, color, bold)) for cell in cells))
    parts = [_cell(_table(rows, padding=4)[1:-1], cellpadding=10)] if rows else []
    return _table(
        [_cell("", height=8), *parts, *[_cell(_text(note, 12, MUTED)) for note in notes]], padding=2
    )


def _table(rows: Sequence[str], padding: int) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{body}</table>>'


def _cell(content: str, **attributes: object) -> str:
    written = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<td{written}>{content}</td>"


def _text(text: str, size: int, color: str = INK, bold: bool = False) -> str:
    escaped = f"<b>{for_dot(text)}</b>" if bold else for_dot(text)
    return f'<font point-size="{size}" color="{color}">{escaped}</font>' if text else ""
