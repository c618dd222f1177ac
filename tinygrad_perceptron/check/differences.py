"""The slope of a function of one number, with an error bar, from its values alone.

A small step drowns in rounding error and a large one feels the curve. So climb a ladder of doubling
steps, cancel the curve by Richardson extrapolation, and stop where the steps begin to disagree by more
than rounding explains.
"""

import functools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

MOST_ORDERS = 6  # further rounds of extrapolation gain less than the rounding error that they add
PATIENCE = 4  # a ladder ends after this many rungs that are rough or bring no gain
MARGIN = 3.0  # two numbers differ for certain when they are this many error bars apart


class Sample(NamedTuple):
    value: float
    noise: float  # how far rounding may have moved the value


Curve: TypeAlias = Callable[[float], Sample]


class Estimate(NamedTuple):
    slope: float = math.nan
    error: float = math.inf
    step: float = 0.0  # the largest step that went into the slope
    trouble: Literal["kink", "undefined"] | None = None


class Ladder:
    """Richardson's table for one kind of difference quotient, fed with doubling steps."""

    def __init__(self, power: int) -> None:
        self.power = power  # the quotient's error is a series in step ** power
        self.quotients: list[Sample] = []
        self.row: list[Sample] = []  # the latest quotient, extrapolated 0, 1, 2, … times
        self.best = Estimate()
        self.converged = False
        self.patience = PATIENCE

    @property
    def ended(self) -> bool:
        return self.patience <= 0

    def climb(self, step: float, quotient: Sample) -> None:
        if self.ended or not math.isfinite(quotient.value):
            self.patience = 0
            return
        self.quotients.append(quotient)
        below, self.row = self.row, [quotient]
        for order, fine in enumerate(below[:MOST_ORDERS], start=1):
            coarse, weight = self.row[-1], 1 / (2 ** (self.power * order) - 1)
            value = fine.value + weight * (fine.value - coarse.value)
            self.row.append(Sample(value, fine.noise + weight * (fine.noise + coarse.noise)))

        if below:
            self._keep_the_best(step, below)

    def _keep_the_best(self, step: float, below: list[Sample]) -> None:
        """An entry's error bar is its rounding error plus its distance from the same entry one rung up."""
        fine, coarse = min(zip(below, self.row), key=lambda p: abs(p[0].value - p[1].value) + p[0].noise)
        mismatch = abs(fine.value - coarse.value)
        found = Estimate(fine.value, mismatch + fine.noise, step)
        if abs(found.slope - self.best.slope) > found.error + self.best.error:
            self.patience = 0  # a long step can jump over what the short ones saw, so they win
            return
        smooth, better = mismatch <= MARGIN * (fine.noise + coarse.noise), found.error < self.best.error
        if better:
            self.best, self.converged = found, smooth or mismatch <= 1e-3 * abs(fine.value)
        self.patience -= not (smooth and better)

    def blows_up(self) -> bool:
        """Whether the quotients grow as the step shrinks, as they do at a jump."""
        if len(self.quotients) < 3:
            return False
        first, second, third = (quotient.value for quotient in self.quotients[:3])
        visible = abs(third) > 10 * MARGIN * self.quotients[2].noise
        return visible and second != 0 and 1.3 < first / second < 2.1 and 1.3 < second / third < 2.1


def differentiate(curve: Curve, x: float, step: float, rungs: int, goal: float = 0.0) -> Estimate:
    """Climb from `step` for at most `rungs` rungs, or until the error bar is below `goal`."""
    # The one-sided ladders tell a kink from a slope, and one can go on after the other has met a kink.
    left, right, central = ladders = Ladder(power=1), Ladder(power=1), Ladder(power=2)
    for rung in range(rungs):
        left.climb(step, _quotient(curve, x - step, x))
        right.climb(step, _quotient(curve, x, x + step))
        central.climb(step, _quotient(curve, x - step, x + step))
        if not (left.quotients and right.quotients):
            return Estimate(trouble="undefined")
        winner = min(ladders, key=lambda ladder: ladder.best.error)
        if all(ladder.ended for ladder in ladders) or (rung >= 2 and winner.best.error < goal):
            break
        step *= 2

    sides_differ = abs(left.best.slope - right.best.slope) > MARGIN * (left.best.error + right.best.error)
    if (sides_differ and left.converged and right.converged) or left.blows_up() or right.blows_up():
        return Estimate(trouble="kink")
    return winner.best if winner.converged and not sides_differ else Estimate()


def smallest_useful_step(curve: Curve, x: float) -> float:
    """A few ulp of x, or more if the curve cannot be seen to move that close to x."""
    step, stride, limit = 4 * math.ulp(x or 2.0**-50), 2.0**8, 2.0**40 * max(abs(x), 1.0)
    here = curve(x)
    while step < limit and all(
        abs(there.value - here.value) <= max(here.noise, there.noise)
        for there in (curve(x - stride * step), curve(x + stride * step))
    ):
        step *= stride
    # A short flat stretch may be a guard around a 0/0, and says nothing of the slope beyond it.
    while step < limit / 2**50 and curve(x - step).value == here.value == curve(x + step).value:
        step *= 2
    return step


def _quotient(curve: Curve, start: float, end: float) -> Sample:
    a, b = curve(start), curve(end)
    return Sample((b.value - a.value) / (end - start), (a.noise + b.noise) / (end - start))


def find_grain(curve: Curve, x: float, radius: float) -> Sample | None:
    """A value near x and its true noise, if hidden rounding makes the curve a staircase.

    One jump may be meant, so it takes a second one to make a staircase.
    """
    curve, gap = functools.cache(curve), max(radius / 2**20, 64 * math.ulp(x))
    if first := _find_jump(curve, x - radius, x + radius):
        place = first[0]
        for start, end in ((place + gap, x + radius), (x - radius, place - gap)):
            if second := start < end and _find_jump(curve, start, end):
                return Sample(curve(second[0]).value, 2 * second[1])
    return None


@np.errstate(all="ignore")
def _find_jump(curve: Curve, start: float, end: float) -> tuple[float, float] | None:
    """Zoom in on the roughest half, again and again. A bend, a ripple or a corner fades; a jump stays."""
    xs, sizes = np.linspace(start, end, 9).tolist(), list[float]()
    finest = max(math.ulp(start), math.ulp(end))
    while not sizes or xs[8] - xs[0] >= 8 * finest:
        values, noises = np.transpose([curve(x) for x in xs])
        roughness = np.nan_to_num(abs(np.diff(values, 4)) / 3, posinf=0.0)  # a jump of 1 gives up to 1
        i = int(roughness.argmax())
        if not roughness[i] > 2 * noises[i : i + 5].max():
            return None
        sizes.append(float(roughness[i]))
        xs = [(xs[i + k // 2] + xs[i + (k + 1) // 2]) / 2 for k in range(9)]
    if sizes[-1] > 1000 * min(sizes):  # a pole
        return None
    # Many small jumps add up to more than one of them, so take the greatest size that was slow to fade.
    return xs[4], max(a for a, b in zip(sizes, sizes[3:] + sizes[-1:] * 3) if a < min(4 * b, 30 * sizes[-1]))


@np.errstate(over="ignore")
def narrow_type(numbers: list[float]) -> type[np.floating] | None:
    """float16 or float32, if that is where these numbers come from. Round numbers fit any type."""
    if any(float(f"{number:.7g}") != number for number in numbers):
        for kind in (np.float16, np.float32):
            if np.array(numbers, kind).tolist() == numbers:
                return kind
    return None
