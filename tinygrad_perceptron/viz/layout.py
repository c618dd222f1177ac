"""Hints that make Graphviz's layout read like a textbook's: straight rows, and room to fan out."""

from collections import Counter, defaultdict

from .scene import Card, Link, Scene

_CROWD = 3  # links from one card
_CORNERS = {"LR": ("n", "s"), "TB": ("w", "e")}
_SIDES = {"LR": {"tailport": "e", "headport": "w"}, "TB": {"tailport": "s", "headport": "n"}}


class Layout:
    """Where cards with many links feed a tidy column, those links form a web of straight lines."""

    def __init__(self, scene: Scene, direction: str) -> None:
        self._sides, self._corners = _SIDES[direction], _CORNERS[direction]
        flows = [link for link in scene.links if link.source.kind != "data"]
        self._fan_out = Counter(link.source for link in scene.links)
        self._into = defaultdict(list)
        for link in flows:
            self._into[link.target].append(link)
        self._web = _web(flows, [link for link in flows if self._is_crowded(link)])
        self._backbone = _backbone(list(self._web))

    def _is_crowded(self, link: Link) -> bool:
        between_groups = link.source.kind == link.target.kind == "group"
        return self._fan_out[link.source] >= _CROWD or (between_groups and len(self._into[link.target]) > 1)

    def _is_main(self, link: Link) -> bool:
        """Whether it should run straight: it is the only way into its card, or the only marked one."""
        rivals = [x for x in self._into[link.target] if x not in self._web and x.marked >= link.marked]
        return len(rivals) == 1

    def of_graph(self) -> dict[str, str]:
        return {"splines": "line" if self._web else "spline", "nslimit": "20"}

    def segments(self, link: Link) -> list[dict[str, str]]:
        """A link is one edge. In a web it is several, so that its label stands clear of the crossings."""
        if link in self._web:
            across = {"constraint": str(link in self._backbone), **self._sides}
            if link.slope is not None:
                return [{"minlen": "5", **across}, *self._approach(link)]
            return [{"minlen": "3", **across}]
        if self._fan_out[link.source] >= _CROWD:
            return [{"minlen": "2", **(self._sides if self._web else {})}]
        if link.source.kind == "data":
            return [{}]
        return [{"weight": "400" if self._is_main(link) else "10"}]

    def _approach(self, link: Link) -> list[dict[str, str]]:
        if self._web[link] == 1:
            return [{"weight": "8"}]
        before, after = self._corners  # past a card, a line to the middle would cut across it
        return [{"weight": "400"}, {"headport": before if link is self._into[link.target][0] else after}]


def _web(flows: list[Link], crowd: list[Link]) -> dict[Link, int]:
    """How many columns each link of the crowd must pass. Empty if a straight line could hit a card."""
    shared = {link for link in crowd if link.source.kind == "parameter"}
    columns: dict[Card, int] = {}
    for link in reversed(flows):
        column = columns.setdefault(link.target, 0) + 1
        if link not in shared and columns.setdefault(link.source, column) != column:
            return {}
    last = max(columns.values(), default=0)
    reach = {link: last + 1 - columns[link.target] if link in shared else 1 for link in crowd}
    has_parallel = len({(link.source, link.target) for link in flows}) < len(flows)
    is_tidy = all(link in shared or link.slope is None for link in crowd) and not has_parallel
    return reach if is_tidy and max(reach.values(), default=0) <= 2 else {}


def _backbone(web: list[Link]) -> set[Link]:
    """Links down the diagonal of a web, which do not cross.

    Only these place the cards. Given the others, Graphviz would shuffle the cards to save crossings.
    """
    sources: defaultdict[str, list[Card]] = defaultdict(list)  # a layer's neurons, or the parameters
    targets = defaultdict(list)
    for link in web:
        if link.source not in sources[link.source.frame]:
            sources[link.source.frame].append(link.source)
        targets[link.source].append(link.target)

    def is_on_diagonal(link: Link) -> bool:
        column = sources[link.source.frame]
        i, n = column.index(link.source), len(column)
        j, m = targets[link.source].index(link.target), len(targets[link.source])
        return i * m < (j + 1) * n and j * n < (i + 1) * m

    return set(filter(is_on_diagonal, web))
