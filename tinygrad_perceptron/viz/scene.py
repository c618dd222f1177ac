"""The cards and links of one view of a graph, with nothing yet about how they look."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

from .folding import Card, View
from .graph import DOTS, Edge, Vertex
from .names import Names
from .notation import number

_MOST_PARALLEL_LINKS = 3
_MOST_DATA_LINES = 4
_LINKS_PER_CARD = 2
_MOST_SPAN = 1200  # columns passed by all the links together; past this, Graphviz's time explodes


@dataclass(eq=False)
class Link:
    source: Card
    target: Card
    edge: Edge | None = None  # None from data, and where a group hides the edges
    marked: bool = False

    @property
    def is_passed(self) -> bool:
        """Whether the backward pass has come along it."""
        return all(card.members and card.members[-1].grad is not None for card in (self.source, self.target))


class Scene:
    """`marked` holds the vertices that lie on a path to the highlighted one."""

    def __init__(self, view: View, names: Names, marked: Collection[Vertex] = ()) -> None:
        self.view, self.names, self._marked = view, names, marked
        cards = {part: self._card(part) for part in view.parts}
        self._card_of = {vertex: cards[view.groups.get(vertex, vertex)] for vertex in view.vertices}
        self._number: dict[object, Card] = {}
        into = {card: [*self._data_links(card), *self._links(card)] for card in cards.values()}
        self.cards = [*cards.values(), *self._number.values()]

        order: dict[Card, None] = {}

        def visit(card: Card, above: set[Card]) -> None:
            """A group may both feed a card and use it. The link that would close the circle is left out."""
            into[card] = [link for link in into.get(card, []) if link.source not in above]
            for link in into[card]:
                if link.source not in order:
                    visit(link.source, above | {card})
            order[card] = None

        visit(self._card_of[view.vertices[-1]], set())
        self.links = [link for card in self.cards for link in into.get(card, [])]
        self.columns = dict.fromkeys(self.cards, 0)  # counted from the result
        for link in [link for card in reversed(order) for link in into[card]]:
            self.columns[link.source] = max(self.columns[link.source], self.columns[link.target] + 1)

    def fits(self, budget: int) -> bool:
        """Whether it has at most `budget` cards, and links that can be laid out and followed."""
        span = sum(self.columns[link.source] - self.columns[link.target] for link in self.links)
        return max(len(self.cards), len(self.links) / _LINKS_PER_CARD) <= budget and span <= _MOST_SPAN

    def _card(self, part: Vertex | Card) -> Card:
        if isinstance(part, Card):
            return replace(part, title=self.names.of(part.vertex).text if part.vertex else part.title)
        kind = "result" if part is self.view.vertices[-1] else "inner" if part.rule else "parameter"
        return Card(kind, self.names.title(part), self.view.details.get(part, []), [part], part, [part])

    def _data_links(self, card: Card) -> list[Link]:
        """All the data that a card uses goes on one small card, which groups may share."""
        data = [(x, position) for x in card.inlets for position in self.names.data_positions(x)]
        listed = data if len(data) <= _MOST_DATA_LINES else data[: _MOST_DATA_LINES - 1]
        lines = [f"{self.names.operand(x, i).text} = {number(x.inputs[i]).text}" for x, i in listed]
        lines += [f"and {len(data) - len(listed):,} more"] if listed is not data else []
        if not data or (card.kind != "group" and card.inlets[0].rule in DOTS):
            card.data = lines  # weights leave no room beside the card
            return []
        key = tuple(lines) if card.kind == "group" else card
        return [Link(self._number.setdefault(key, Card("data", "", [], [], data=lines)), card)]

    def _links(self, card: Card) -> list[Link]:
        operands, card_of, links = defaultdict(list), self._card_of, []
        for operand in [x for member in card.members if card_of[member] is card for x in member.sources]:
            source = card_of.get(operand, card)
            if source is not card and (operand.rule or not card.kind == source.kind == "group"):
                operands[source].append(operand)
        edges = defaultdict(list)
        for edge in card.members[0].edges if card.kind != "group" else ():
            edges[edge.source].append(edge)
        for source, used in operands.items():
            parallel = edges[used[0]] if set(used) == {source.vertex} else []
            if len(parallel) > _MOST_PARALLEL_LINKS:
                slope, routes = sum(x.slope for x in parallel), tuple(x.routes[0] for x in parallel)
                parallel = [parallel[0]._replace(slope=slope, routes=routes)]
            marked = any(operand in self._marked for operand in used)
            links += [Link(source, card, x, marked) for x in parallel] or [Link(source, card, None, marked)]
        return links
