"""Checking one slope: which steps to take, and what counts as agreement."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .differences import MARGIN, Curve, Estimate, Sample, differentiate, smallest_useful_step
from .noise import measured_noise

Verdict: TypeAlias = Literal["pass", "fail", "kink", "undefined", "unsure"]
WORST_FIRST: tuple[Verdict, ...] = ("fail", "undefined", "kink", "unsure", "pass")

# As parts of the gradient:
TOLERANCE = 0.9e-6  # a pass rules out an error of one in a million, with a little to spare
FORGIVEN = 1e-7  # no fail below this, so that a claim may be rounded to eight digits
GOAL = 1e-9  # the error bar to aim for

UNDERFLOW = 1e-310  # a slope below this is 0


def worst(verdicts: list[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index)


@dataclass
class Probe:
    """A function along one of its inputs."""

    curve: Curve
    x: float
    contributions: float = 0.0  # the size of the samples' shares in the slope, before they cancel
    has_graph: bool = False  # then the noise is a bound, and the graph will confirm a fail
    hides_steps: bool = True  # plain floats and primitives round where no graph sees it
    sharper_curve: Callable[[], Curve | None] = lambda: None  # costs more to make, and holds only close to x

    def __post_init__(self) -> None:
        self.curve = functools.cache(self.curve)

    def scale(self, claim: float) -> float:
        """What the millionth is a millionth of. For a claim of 0, that is f's size per unit of x."""
        own = abs(claim) if claim else abs(self.curve(self.x).value) / max(abs(self.x), 1.0)
        return max(own, self.contributions)

    def judge(self, claim: float, estimate: Estimate) -> Verdict:
        if estimate.trouble or math.isinf(estimate.error):
            return estimate.trouble or "unsure"
        here, gap = self.curve(self.x), abs(claim - estimate.slope)
        blur = 0.0
        if not self.has_graph and not is_sharp(estimate) and math.isfinite(claim):
            # No clear slope was seen. The claimed one may lie under the rounding, or between two floats.
            blur = 1000 * (here.noise / max(abs(self.x), 1.0) + abs(claim) * math.ulp(self.x))
        forgiven = FORGIVEN * (abs(estimate.slope) + GOAL * self.contributions)
        if not gap <= MARGIN * max(estimate.error, blur) + forgiven:  # a NaN claim fails too
            return "fail"

        doubt = gap + estimate.error - UNDERFLOW
        if doubt <= TOLERANCE * self.scale(claim):
            return "pass"
        nearby = self._slope_around_an_extremum(claim, estimate.step)
        return "pass" if doubt <= TOLERANCE * nearby else "unsure"

    def measure(self, claim: float) -> Estimate:
        """The slope. The claim decides how hard to look, and never what is seen."""
        # A claim of 0 may come from a cut graph, so look much harder for a faint slope.
        goal = GOAL * self.scale(claim) * (1.0 if claim else 1e-4) if math.isfinite(claim) else 0.0
        for estimate in self._short_ladders(goal):
            if self._settles(claim, estimate):
                return estimate
        estimate = self._whole_ladder(self.curve, goal)
        if self.hides_steps and estimate.trouble != "undefined" and not self._settles(claim, estimate):
            return self._allow_for_hidden_noise(claim, estimate, goal)
        return estimate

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
        return verdict == "pass" or (verdict == "fail" and self.has_graph and is_sharp(estimate))

    def _short_ladders(self, goal: float) -> Iterator[Estimate]:
        """Tries of six calls each. Most slopes need only the first."""
        step_stays_near = not goal or self.curve(self.x).noise <= goal * max(abs(self.x), 1.0)
        if step_stays_near:
            yield from self._three_rungs(self.curve, goal)
        if sharper := self.sharper_curve():
            yield from self._three_rungs(sharper, goal)

    def _three_rungs(self, curve: Curve, goal: float) -> Iterator[Estimate]:
        """At the least step that can reach the goal, then at a shorter one that may stay clear of a kink."""
        step = curve(self.x).noise / goal if goal else 1e-3 * max(abs(self.x), 1.0)
        for wanted in (step, step / 100):
            _, exponent = math.frexp(min(max(wanted, 4 * math.ulp(self.x)), 1e300))
            yield differentiate(curve, self.x, 2.0**exponent, rungs=3)  # a power of 2 adds to x exactly

    def _whole_ladder(self, curve: Curve, goal: float) -> Estimate:
        return differentiate(curve, self.x, smallest_useful_step(curve, self.x), rungs=70, goal=goal)

    def _allow_for_hidden_noise(self, claim: float, first: Estimate, goal: float) -> Estimate:
        """Look again with the noise as measured. A fine ripple looks like noise too, so both looks count."""
        before = self.judge(claim, first)
        noise = measured_noise(self.curve, self.x)
        if not self.has_graph and math.isfinite(claim):  # most code rounds x in its first step
            noise = max(noise, abs(claim) * math.ulp(self.x) / 2)
        if noise <= self.curve(self.x).noise:
            return first
        second = self._whole_ladder(lambda x: Sample(self.curve(x).value, self.curve(x).noise + noise), goal)
        after = self.judge(claim, second)
        # If rounding x and f explains the noise, then noise it is.
        is_rounding = noise <= 100 * (self.curve(self.x).noise + abs(claim) * math.ulp(self.x))
        looks_differ = (before == "fail") != (after == "fail") and math.isfinite(first.error)
        if looks_differ and not is_rounding and (after == "fail" or is_sharp(first)):
            # Neither look can be trusted over the other, so widen the error bar until it decides nothing.
            return first._replace(error=max(first.error, abs(first.slope - claim)))
        return second


def is_sharp(estimate: Estimate) -> bool:
    """Whether the slope is known to a millionth of itself."""
    return estimate.error <= TOLERANCE * abs(estimate.slope)
