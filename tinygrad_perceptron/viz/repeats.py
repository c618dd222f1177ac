"""Work that repeats, recognised by its shape: samples side by side, and a recurrence's steps in a row."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from .graph import DOTS, SUMS, Vertex, below, leaves_used_by
from .neurons import weighted_terms

_VERTICES_SEARCHED = 30  # a cost has its sum near the result
_SUMS_TRIED = 3  # each try may walk the whole graph
_MOST_OUTPUTS = _DEEPEST_STEP = 100


class Repeat(NamedTuple):
    """The one sample or step that stands for all `count_of_all`."""

    number: int
    count_of_all: int
    joints: list[Vertex]  # where it meets the others: a sample's terms, or the state before a step
    visible: set[Vertex]  # the graph without the others


def find_sample(root: Vertex, preferred: Collection[Vertex | None]) -> Repeat | None:
    """One sample of the sum that leaves the least to draw: the first, or one with a `preferred` term."""
    samples = []
    for terms in _terms_of_sums(root)[:_SUMS_TRIED]:
        if (outputs := _terms_per_sample(terms)) < len(terms):
            index = next((i for i, term in enumerate(terms) if term in preferred), 0) // outputs
            kept = terms[index * outputs : (index + 1) * outputs]
            visible = set(below([root], without=set(terms).difference(kept)))
            samples.append(Repeat(index + 1, math.ceil(len(terms) / outputs), kept, visible))
    return min(samples, key=lambda sample: len(sample.visible), default=None)


def output_numbers(root: Vertex) -> dict[Vertex, int]:
    """Where a sample has several terms in a sum: for what serves just one of them, which one, from 1."""
    numbers = {}
    for tried, terms in enumerate(_terms_of_sums(root)):
        if (tried < _SUMS_TRIED or terms[0].label) and (outputs := _terms_per_sample(terms)) > 1:
            waiting = [(term, index % outputs + 1) for index, term in enumerate(terms)]
            for vertex, number in waiting:
                numbers[vertex] = number
                waiting += [(x, number) for x in vertex.sources if x.rule and x.uses == 1]
    return numbers


def _terms_of_sums(root: Vertex) -> list[list[Vertex]]:
    """For each sum near the root, its terms that are alike: those of the kind with the most work."""
    found = []
    for vertex in itertools.islice((x for x in below([root]) if x.rule), _VERTICES_SEARCHED):
        kinds = defaultdict(list)
        for term in dict.fromkeys(vertex.sources if vertex.rule in (*SUMS, *DOTS) else ()):
            kinds[term.rule, any(x.rule for x in term.sources)].append(term)
        alike = [(is_deep, terms) for (rule, is_deep), terms in kinds.items() if rule and len(terms) > 1]
        if alike and weighted_terms(vertex) is None:
            found.append(max(alike, key=lambda kind: (kind[0], len(kind[1])))[1])
    return found


def _terms_per_sample(terms: list[Vertex]) -> int:
    """Samples each put the same parameters through work of their own. Otherwise all the terms are of one."""
    first, last = set(below(terms[:1])), set(below(terms[-1:]))
    own = {vertex for vertex in first - last if vertex.rule}
    in_first, in_last = leaves_used_by(own), leaves_used_by(last - first)
    carries_on = (in_last - in_first) & leaves_used_by(first & last)  # as the steps of a recurrence do
    if carries_on or in_first.isdisjoint(in_last):
        return len(terms)
    siblings = itertools.takewhile(lambda term: not own.isdisjoint(below([term])), terms[1:_MOST_OUTPUTS])
    return 1 + len(list(siblings))


def find_last_step(vertices: list[Vertex]) -> Repeat | None:
    """Of a recurrence: most of the graph's depth repeats the same ops, with the same parameters if any."""
    depths: dict[Vertex, int] = {}
    for vertex in vertices:
        depths[vertex] = max([depths.get(x, -1) + 1 for x in vertex.operands], default=0)
    by_depth = itertools.groupby(sorted(depths, key=depths.__getitem__), depths.get)
    levels = [list(level) for _, level in by_depth]
    rules, middle = [{x.rule for x in level} for level in levels], len(levels) // 2

    for period in range(1, min(_DEEPEST_STEP, len(levels) // 3) + 1):
        start, end = middle, middle + period
        while start > 1 and rules[start - 1] == rules[start - 1 + period]:
            start -= 1
        while end < len(levels) and rules[end] == rules[end - period]:
            end += 1
        one, two = (itertools.chain(*levels[i : i + period]) for i in (middle - period, middle))
        shared = (leaves := leaves_used_by(one)) & leaves_used_by(two)
        if end - start < max(3 * period, len(levels) / 2) or (leaves and not shared):
            continue

        # The last step begins where it uses a parameter for the last time.
        users = itertools.chain(*levels[:end]) if shared else ()
        uses = [(x, user) for user in users for x in user.sources if x in shared]
        last_users = dict(uses)
        later = set(last_users.values() if shared else levels[end - period - (end - start) % period])
        cut = min(depths[vertex] for vertex in later)
        start = min([depths[user] for x, user in uses if depths[last_users[x]] == cut], default=start)
        later.update(x for x in vertices if not later.isdisjoint(x.operands))
        earlier = {x for x in vertices if x not in later and depths[x] >= period}
        state = earlier & {x for user in later if depths[user] < cut + period for x in user.sources}
        count = round((cut - start) / period) + 1
        return Repeat(count, count, list(state), set(below(vertices[-1:], without=earlier)))
    return None
