"""Samples, recognised as the terms of a sum that each put the same parameters through steps of their own."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .neurons import weighted_terms
from .steps import SUMS, Graph, Step, nearest_first

_STEPS_SEARCHED = 30  # a cost has its sum near the result
_SUMS_TRIED = 3  # each try may walk the whole graph
_MOST_OUTPUTS = 100


class Sample(NamedTuple):
    """The one that stands for all `count_of_all`."""

    number: int
    count_of_all: int
    own: set[Step]  # the steps that belong to it alone
    visible: set[Step]  # the graph without the other samples


def find_sample(graph: Graph, preferred: Collection[Step | None]) -> Sample | None:
    """One sample of the sum that leaves the least to draw: the first, or one with a `preferred` term."""
    near = itertools.islice(nearest_first(graph.root), _STEPS_SEARCHED)
    sums = [step for step in near if step.rule in SUMS and weighted_terms(step) is None]
    samples = filter(None, [_sample_of(total, graph.root, preferred) for total in sums[:_SUMS_TRIED]])
    return min(samples, key=lambda sample: len(sample.visible), default=None)


def _sample_of(total: Step, root: Step, preferred: Collection[Step | None]) -> Sample | None:
    terms = _alike_terms(total)
    if len(terms) < 2 or not (outputs := _terms_per_sample(terms)):
        return None
    index = next((i for i, term in enumerate(terms) if term in preferred), 0) // outputs
    kept, other = terms[index * outputs : (index + 1) * outputs], terms[0 if index else -1]
    visible = _below([root], without=set(terms).difference(kept))
    return Sample(index + 1, math.ceil(len(terms) / outputs), _below(kept) - _below([other]), visible)


def _alike_terms(total: Step) -> list[Step]:
    """Terms made by the same op from the same ops: those of the kind that comes with the most work."""
    kinds = defaultdict(list)
    for term in dict.fromkeys(total.sources):
        if term.rule is not None:
            kinds[term.rule, any(x.rule for x in term.sources)].append(term)
    ranked = [((len(terms) > 1, is_deep, len(terms)), terms) for (_, is_deep), terms in kinds.items()]
    return max(ranked, key=lambda entry: entry[0])[1] if ranked else []


def _terms_per_sample(terms: list[Step]) -> int:
    """A model with several outputs gives each sample several terms. 0 if the terms are not samples."""
    first, last = _below(terms[:1]), _below(terms[-1:])
    own = {step for step in first - last if step.rule}
    if _leaves_used_by(own).isdisjoint(_leaves_used_by(last - first)):
        return 0
    siblings = itertools.takewhile(lambda term: not own.isdisjoint(_below([term])), terms[1:_MOST_OUTPUTS])
    return 1 + len(list(siblings))


def _leaves_used_by(steps: Iterable[Step]) -> set[Step]:
    return {source for step in steps for source in step.sources if source.rule is None}


def _below(tops: list[Step], without: Collection[Step] = ()) -> set[Step]:
    found, stack = set(tops), list(tops)
    while stack:
        for source in stack.pop().sources:
            if source not in found and source not in without:
                found.add(source)
                stack.append(source)
    return found
