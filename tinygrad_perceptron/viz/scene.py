"""The cards and links of one view of a graph, with nothing yet about how they look."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from .folding import Group, View
from .names import Names
from .notation import number
from .steps import DOTS, Graph, Step

_MOST_PARALLEL_LINKS = 3
_MOST_DATA_LINES = 4
_LINKS_PER_CARD = 2
_MOST_SPAN = 1200  # columns passed by all the links together; past this, Graphviz's time explodes


@dataclass(eq=False)
class Card:
    kind: str  # "parameter", "step", "result", "data" or "group"
    title: str
    step: Step | None = None  # whose value and gradient it shows
    details: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    frame: str = ""  # the title of the box around it


@dataclass(eq=False)
class Link:
    source: Card
    target: Card
    slope: float | None = None  # None from data, and where a group hides the edges
    marked: bool = False


class Scene:
    """`marked` holds the steps that lie on a path to the highlighted one."""

    def __init__(self, graph: Graph, view: View, names: Names, marked: Collection[Step] = ()) -> None:
        self.view, self.names, self._root, self._marked = view, names, graph.root, marked
        cards = {part: self._card(part) for part in view.parts}
        self._card_of = {step: cards[view.groups.get(step, step)] for step in view.steps}
        self._data: dict[tuple[str, ...], Card] = {}
        self._data_uses = Counter(  # by id(), because two Constants can be equal
            id(part.operands[i])
            for part in cards
            if isinstance(part, Step)
            for i in names.data_positions(part)
        )
        self.links: list[Link] = []
        for part, card in cards.items():
            if isinstance(part, Step):
                self._link_data([part], card)
                self._link_operands(part, card)
            else:
                self._link_data(part.inlets, card)
                self._link_group(part, card)
        self.cards = [*cards.values(), *self._data.values()]

    def fits(self, budget: int) -> bool:
        """Whether it has at most `budget` cards, and links that can be laid out and followed."""
        columns: defaultdict[Card, int] = defaultdict(int)
        for link in reversed(self.links):
            columns[link.source] = max(columns[link.source], columns[link.target] + 1)
        span = sum(abs(columns[link.source] - columns[link.target]) for link in self.links)
        return (
            len(self.cards) <= budget and len(self.links) <= _LINKS_PER_CARD * budget and span <= _MOST_SPAN
        )

    def _card(self, part: Step | Group) -> Card:
        frame = (
            self.view.sample_title
            if (part if isinstance(part, Step) else part.steps[-1]) in self.view.sample
            else ""
        )
        if isinstance(part, Step):
            kind = "result" if part is self._root else "step" if part.rule else "parameter"
            return Card(kind, self.names.title(part), part, frame=frame)
        title = self.names.of(part.output).text if part.output else part.title
        return Card("group", title, part.output, part.details, frame=part.frame or frame)

    def _link_data(self, steps: list[Step], card: Card) -> None:
        """All the data that a card uses goes on one small card, which others may share."""
        data = [(step, position) for step in steps for position in self.names.data_positions(step)]
        if not data:
            return
        listed = data if len(data) <= _MOST_DATA_LINES else data[: _MOST_DATA_LINES - 1]
        lines = [f"{self.names.operand(step, i).text} = {number(step.inputs[i]).text}" for step, i in listed]
        lines += [f"and {len(data) - len(listed):,} more"] if listed is not data else []
        # Weights leave no room beside a card, and links to shared data would wind through the whole picture.
        if card.kind != "group" and (
            steps[0].rule in DOTS or any(self._data_uses[id(step.operands[i])] > 1 for step, i in data)
        ):
            card.data = lines
            return
        frame = card.frame if card.frame == self.view.sample_title else ""
        source = self._data.setdefault(tuple(lines), Card("data", "", data=lines, frame=frame))
        self.links.append(Link(source, card))

    def _link_operands(self, step: Step, card: Card) -> None:
        edges = defaultdict(list)
        for operand, slope in zip(step.operands, step.slopes):
            if source := self._card_of.get(operand):
                edges[source].append((operand, slope))
        for source, parallel in edges.items():
            marked = any(operand in self._marked for operand, _ in parallel)
            slopes = [slope for _, slope in parallel]
            if any(operand is not source.step for operand, _ in parallel):
                self.links.append(Link(source, card, None, marked))
            else:
                apart = slopes if len(slopes) <= _MOST_PARALLEL_LINKS else [sum(slopes)]
                self.links += [Link(source, card, slope, marked) for slope in apart]

    def _link_group(self, group: Group, card: Card) -> None:
        card_of, marked = self._card_of, defaultdict[Card, bool](bool)
        for step in group.steps:
            if card_of[step] is card:
                for operand in step.operands:
                    if (source := card_of.get(operand, card)) is not card:
                        marked[source] |= operand in self._marked
        self.links += [Link(source, card, None, is_marked) for source, is_marked in marked.items()]
