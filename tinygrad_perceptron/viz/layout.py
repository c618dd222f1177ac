"""Where cards stand and links run. Graphviz's own curves hug the cards, so links are made of straight pieces.

A link from a card with several uses changes its height in a wide, empty gap, and passes other cards in a
level lane. One link from each card places it. Those links form a tree, so that no lane crosses a card.
"""

from collections import Counter, defaultdict

from .folding import Card
from .scene import Link, Scene

_SIDES = {"LR": {"tailport": "e", "headport": "w"}, "TB": {"tailport": "s", "headport": "n"}}
_LEVEL = {"weight": "1000"}
_INCHES_PER_LETTER = 0.105
_WIDEST = 8  # a gap, in ranks: Graphviz's time grows with those that the links pass
_MOST_BUNCHED = 4  # links into one card; with more, one's slope would lie across the next


class Layout:
    def __init__(self, scene: Scene, direction: str) -> None:
        self._sides, self._is_sideways = _SIDES[direction], direction == "LR"
        self._columns = columns = scene.columns
        uses, self._inputs = defaultdict(list), defaultdict[Card, list[Link]](list)
        for link in scene.links:
            uses[link.source].append(link)
            self._inputs[link.target] += [link] * (link.source.kind != "data")

        # Cards with the same targets, such as a layer's neurons, are spread evenly along them.
        peers = defaultdict(list)
        for links in uses.values():
            peers[tuple(link.target for link in links)].append(links)
        self._tree = {
            links[(2 * i + 1) * len(links) // (2 * len(group))]
            for group in peers.values()
            for i, links in enumerate(group)
        }

        self._with_slopes = {columns[link.source] for link in scene.links if link.edge}
        wide = set()  # the columns with a wide gap after them
        for link in scene.links:
            start, last, inputs = columns[link.source], columns[link.target] + 1, self._inputs[link.target]
            if len(uses[link.source]) > 1 or len(inputs) > (2 if last in self._with_slopes else 1):
                wide |= {start, last}
        traffic = Counter(columns[link.source] for link in scene.links)
        self._gaps = [min(4 + traffic[c] // 4, _WIDEST) if c in wide else 1 for c in range(len(columns))]

    def width(self, card: Card) -> float:
        """About the same throughout a column, so that a steep link clears the neighbours."""
        column = [x for x in self._columns if self._columns[x] == self._columns[card] and x is not card]
        return _INCHES_PER_LETTER * max([len(x.title) for x in column if self._is_sideways], default=0)

    def pieces(self, link: Link) -> list[dict[str, str]]:
        """The attributes of each straight piece, from the source on. All but one have an empty label."""
        start, last = self._columns[link.source], self._columns[link.target] + 1
        inputs = self._inputs[link.target]
        is_main = [x for x in inputs if x.marked >= link.marked] == [link]
        arrival = [{"weight": "400" if is_main else "1" if link.source.kind == "data" else "10"}]
        if self._gaps[start] == 1:
            return arrival
        across = {"constraint": str(link in self._tree), "weight": "5", **self._sides}
        if start == last and start not in self._with_slopes:
            return [{"minlen": str(self._gaps[start]), **across}]
        if len(inputs) > _MOST_BUNCHED:
            arrival = [_LEVEL, {"weight": "10", "label": ""}]
        # Across the first gap, then in a lane past the columns between, then into the card.
        length = sum(self._gaps[last : start + 1]) - len(arrival)
        first = min(self._gaps[start] - 1, length)
        lane = [{"minlen": str(length - first), "label": "", **_LEVEL}] * (start > last)
        return [{"minlen": str(first), "label": "", **across}, *lane, *arrival]
