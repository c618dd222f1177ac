"""Checking one slope: which steps to take, and what counts as agreement."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .differences import MARGIN, Curve, Estimate, Sample, differentiate, find_grain, smallest_useful_step

Verdict: TypeAlias = Literal["pass", "fail", "kink", "undefined", "unsure"]
WORST_FIRST: tuple[Verdict, ...] = ("fail", "undefined", "kink", "unsure", "pass")

# As parts of the gradient. A tolerance that the user gives replaces the first two.
TOLERANCE = 0.9e-6  # a pass rules out an error of one in a million, with a little to spare
FORGIVEN = 1e-7  # no fail below this, so that a claim may be rounded to eight digits
GOAL = 1e-9  # the error bar to aim for

UNDERFLOW = 1e-310  # a slope below this is 0
COARSE = 1000  # a function whose grain is this many times its known noise has lost digits somewhere


def worst(verdicts: list[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index)


@dataclass
class Probe:
    """A function along one of its inputs."""

    curve: Curve
    x: float
    tolerance: float | None = None
    has_graph: bool = False  # then the noise is a bound, and the graph will confirm a fail
    hides_steps: bool = True  # plain floats, primitives and cuts round where no graph sees it
    grain: Sample | None = None  # what that rounding comes to, if it is coarse
    claim_rounding: tuple[float, float] = (0.0, 0.0)  # a float32 claim's epsilon, and its largest slope
    contributions: float = 0.0  # the size of the samples' shares in the slope, before they cancel
    sharper_curve: Callable[[], Curve | None] = lambda: None  # costs more to make, and holds only close to x

    def __post_init__(self) -> None:
        self.curve, self.unit = functools.cache(self.curve), max(abs(self.x), 1.0)

    def scale(self, claim: float) -> float:
        """What the millionth is a millionth of. For a claim of 0, that is f's size per unit of x."""
        own = abs(claim) if claim else abs(self.curve(self.x).value) / self.unit
        return max(own, self.contributions)

    def measure(self, claim: float) -> Estimate:
        """The slope. The claim decides how hard to look, and never what is seen."""
        # A claim of 0 may come from a cut graph, so look much harder for a faint slope.
        goal = min(GOAL, (self.tolerance or 1.0) / 100) * (1.0 if claim else 1e-4)
        goal = goal * self.scale(claim) if math.isfinite(claim) else 0.0
        for estimate in () if self.grain else self._short_ladders(goal):
            if self._settles(claim, estimate):
                return estimate
        curve = self._with_hidden_noise(claim) if self.hides_steps else self.curve
        step, rungs = smallest_useful_step(curve, self.x), 70
        if self.grain:  # coarse values would let the ladder climb past a bend without noticing it
            step = min(step, self.unit / 64)
            rungs = int(math.log2(self.unit / 2 / step))
        return differentiate(curve, self.x, step, rungs, goal)

    def judge(self, claim: float, estimate: Estimate) -> Verdict:
        if estimate.trouble or math.isinf(estimate.error):
            return estimate.trouble or "unsure"
        here, gap = self.curve(self.x), abs(claim - estimate.slope)
        blur = 0.0
        if self.grain or self.claim_rounding[0]:
            blur = self._rounding_in_a_claim(estimate)
        elif not self.has_graph and not is_sharp(estimate) and math.isfinite(claim):
            # No clear slope was seen. The claimed one may lie under the rounding, or between two floats.
            on_a_stair = self.hides_steps and not estimate.slope
            hidden = 1e-3 * max(abs(here.value), 1.0) if on_a_stair else 1000 * here.noise
            blur = hidden / self.unit + 1000 * abs(claim) * math.ulp(self.x)
        forgiven = (self.tolerance or FORGIVEN) * abs(estimate.slope) + FORGIVEN * GOAL * self.contributions
        if not gap <= MARGIN * max(estimate.error, blur) + forgiven:  # a NaN claim fails too
            return "unsure" if self._may_be_a_kink_nearby(claim, estimate) else "fail"

        if self.grain and not (claim or self.tolerance):  # on a stair, every slope looks like 0
            return "unsure"
        doubt, tolerance = gap + estimate.error - UNDERFLOW, self.tolerance or TOLERANCE
        if doubt <= tolerance * self.scale(claim):
            return "pass"
        nearby = self._slope_around_an_extremum(claim, estimate.step)
        return "pass" if doubt <= min(tolerance, TOLERANCE) * nearby else "unsure"

    def _may_be_a_kink_nearby(self, claim: float, estimate: Estimate) -> bool:
        """Coarse values can hide a kink within a long step. The least steps to show the gap may not."""
        if not (self.grain and math.isfinite(gap := estimate.slope - claim)):
            return False
        step = max(min(3 * self.grain.noise / abs(gap), estimate.step), math.ulp(self.x))
        steps = -step, step, -3 * step, 3 * step
        slopes = [(self.curve(self.x + h).value - self.curve(self.x).value) / h for h in steps]
        return any((slope - claim) / gap < 0.7 for slope in slopes)

    def _rounding_in_a_claim(self, estimate: Estimate) -> float:
        """A formula rounds x, and terms that may be far larger than the slope that they add up to."""
        left, here, right = (self.curve(self.x + side * estimate.step).value for side in (-1, 0, 1))
        bend = abs(left - 2 * here + right) / estimate.step / estimate.step
        bend = bend if math.isfinite(bend) else 0.0  # the step may have left the domain on one side
        terms = abs(here) / self.unit + math.sqrt(abs(here) * bend) + self.contributions
        precision, largest = self.claim_rounding
        terms += largest + abs(estimate.slope) + bend * abs(self.x)
        return 4 * max(precision, _precision(self.grain)) * terms

    def _slope_around_an_extremum(self, claim: float, step: float) -> float:
        """Where the slope is 0 but for rounding, the slopes nearby give the scale."""
        here, left, right = (self.curve(self.x + side * step) for side in (0, -1, 1))
        rise = self._rise(step) if claim else min(abs(side.value - here.value) for side in (left, right))
        # Around a perfect fit the noise grows with the residuals, so that no step resolves the slope.
        if abs(here.value) <= TOLERANCE * rise and 4 * here.noise <= min(left.noise, right.noise):
            return rise / step
        # The slope of sin at π/2 is 6e-17 only because x is rounded: it changes sign within an ulp or two.
        if step := min(step, abs(self.x) / 4):
            nearby = self._rise(step) / step
            if abs(claim) <= 4 * nearby * math.ulp(self.x) / step:
                return nearby
        return 0.0

    def _rise(self, step: float) -> float:
        """How far the curve bends away on both sides of x; 0 if it goes up on one and down on the other."""
        left, right = (self.curve(self.x + side * step).value - self.curve(self.x).value for side in (-1, 1))
        return min(abs(left), abs(right)) if (left > 0) == (right > 0) else 0.0

    def _settles(self, claim: float, estimate: Estimate) -> bool:
        verdict = self.judge(claim, estimate)
        if verdict == "pass":
            return not self.hides_steps or abs(estimate.slope) > estimate.error  # or else it may be a stair
        return verdict == "fail" and self.has_graph and not self.hides_steps and is_sharp(estimate)

    def _short_ladders(self, goal: float) -> Iterator[Estimate]:
        """Tries of six calls each. Most slopes need only the first."""
        if not goal or self.curve(self.x).noise <= goal * self.unit:  # or else the step would be far too long
            yield from self._three_rungs(self.curve, goal)
        if sharper := self.sharper_curve():
            yield from self._three_rungs(sharper, goal)

    def _three_rungs(self, curve: Curve, goal: float) -> Iterator[Estimate]:
        """At the least step that can reach the goal, then at a shorter one that may stay clear of a kink."""
        near = 1e-3 * self.unit  # values are cheaper this close, and often good enough
        step = curve(self.x).noise / goal if goal else near
        for wanted in dict.fromkeys([min(step, near), step, step / 100]):
            _, exponent = math.frexp(min(max(wanted, 4 * math.ulp(self.x)), 1e300))
            yield differentiate(curve, self.x, 2.0**exponent, rungs=3)  # a power of 2 adds to x exactly

    def _with_hidden_noise(self, claim: float) -> Curve:
        """The curve with the noise that the nearest jumps in it show."""
        grain, radius = self.grain, 2**8 * smallest_useful_step(self.curve, self.x)
        here, beside = self.curve(self.x), [self.curve(self.x + side * radius / 2**8) for side in (-1, 1)]
        is_flat = any(sample.value == here.value for sample in beside)  # then the next stair may be far off
        limit = max(2**8 * radius, 64 * self.unit if is_flat else 1e-3 * abs(self.x or 1.0))
        while not grain and radius <= min(limit, 1e300):
            grain, radius = find_grain(self.curve, self.x, radius), 16 * radius
        # Most code rounds x in its first step.
        noise = abs(claim) * math.ulp(self.x) / 2 if math.isfinite(claim) and not self.has_graph else 0.0
        if grain and grain.noise > COARSE * (here.noise + noise + math.ulp(grain.value)):
            self.grain = grain
        if grain and (self.grain or claim or not is_flat):  # fine rounding far off does not blur a dead unit
            noise = max(noise, grain.noise)

        def noisy(x: float) -> Sample:
            sample = self.curve(x)
            return Sample(sample.value, sample.noise + max(noise, _precision(self.grain) * abs(sample.value)))

        return noisy


def _precision(grain: Sample | None) -> float:
    """The noise as a part of the value, up to float16's: close to a value of 0 the ratio means little."""
    return grain.noise / max(abs(grain.value), 500 * grain.noise) if grain else 0.0


def is_sharp(estimate: Estimate) -> bool:
    """Whether the slope is known to a millionth of itself."""
    return estimate.error <= TOLERANCE * abs(estimate.slope)
