"""Clearing many inputs at once, by moving them together along a random direction."""

import functools
import math
import random

from .differences import MARGIN, Sample, differentiate
from .subject import Subject
from .verdict import TOLERANCE

# Each input moves f by up to this many times its noise, so a millionth of any one share still shows.
SIGNAL = 20 / TOLERANCE


def agree_together(subject: Subject, indices: list[int], source: random.Random) -> bool:
    """Whether backprop passes for all these inputs. Errors could cancel along one direction, so try two."""
    return all(_agree_along_a_direction(subject, indices, source) for _ in range(2))


def _agree_along_a_direction(subject: Subject, indices: list[int], source: random.Random) -> bool:
    steps, smallest_share = {}, math.inf
    for index in indices:
        probe = subject.probes[index]
        scale = probe.scale(subject.backprop[index])
        if not 0 < scale < math.inf:
            return False
        step = source.choice((-1, 1)) * source.uniform(0.5, 1) * SIGNAL * subject.here.noise / scale
        if not subject.backprop[index]:  # a cut may hide here, and only a longer step shows a faint one
            step *= 100
        steps[index] = (probe.x + step) - probe.x  # the step that the float really takes
        smallest_share = min(smallest_share, scale * abs(steps[index]))

    @functools.cache
    def along(distance: float) -> Sample:
        return subject.sample({i: subject.point.numbers[i] + distance * step for i, step in steps.items()})

    estimate = differentiate(along, 0.0, step=1.0, rungs=3)
    gap = abs(sum(subject.backprop[index] * step for index, step in steps.items()) - estimate.slope)
    return gap <= MARGIN * estimate.error and gap + estimate.error <= TOLERANCE * smallest_share
