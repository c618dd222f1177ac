"""Going through all the inputs of one function: measure, judge, explain."""

import functools
import math
import random

import numpy as np
from tqdm import tqdm

from ..autodiff.primitive import Primitive
from .culprit import explain_backprop, explain_claims
from .differences import MARGIN, Estimate, Sample, differentiate, find_grain, narrow_type
from .graph import samples
from .report import Culprit, Report, Row
from .subject import REACHES, Subject
from .verdict import COARSE, GOAL, TOLERANCE, Probe, Verdict, is_sharp, worst

LARGE = 2_000_000  # inputs × edges of the graph; above this, six values of f per input take too long
ENOUGH_FAILURES = 3  # a large check stops after this many
SIGNAL = 20 / TOLERANCE  # an input of a group moves f by this many times its noise, so that a millionth shows

REMARKS: dict[Verdict, str] = {
    "kink": "kink: f has a corner or a jump here, or within rounding of here. There it has no derivative,"
    " and backprop gives a convention. Check at a point nearby.",
    "undefined": "undefined: f is not finite right next to this point, or an op has no finite slope here.",
    "unsure": "unsure: rounding hides this slope, so a small error would not show. Is f saturated here, or"
    " the slope tiny beside f? Check at another point, or scale the inputs.",
}
LOW_RESOLUTION = "{}, so a small error would not show. Compute in float64, or give a tolerance, such as 1e-2."


class Survey:
    def __init__(self, subject: Subject, claims: list[float] | None, tolerance: float | None) -> None:
        self.subject, self.claims, self.tolerance = subject, claims, tolerance
        point, graph = subject.point, subject.graph
        # Where a gradient's terms cancel down to rounding error, as in x / x, it is 0.
        sizes = graph.backward({subject.root: 1.0}, graph.layers)[1]
        slopes = map(subject.adjoints.__getitem__, point.leaves)  # the leaves have the first slots
        self.backprop = [0.0 if abs(g) < 4 * math.ulp(1.0) * size else g for g, size in zip(slopes, sizes)]
        self.expected = claims if claims and not subject.has_graph else self.backprop
        self.claim_type = claims and (narrow_type(claims) or narrow_type(point.numbers))
        self.is_large = len(point.leaves) * graph.size > LARGE
        self.probes = self._probes()
        self.estimates: dict[int, Estimate] = {}
        self.passed_together: set[int] = set()

    def run(self, origin: Subject, *, thorough: bool) -> Report:
        """`origin` is f itself, where the subject is one of its first derivatives."""
        self._measure(self.is_large and not thorough and (self.tolerance or 1.0) >= TOLERANCE)
        culprits = self._explain(origin)
        return Report(tuple(map(self._row, range(len(self.probes)))), tuple(culprits), tuple(self._notes()))

    def _probes(self) -> list[Probe]:
        subject, graph = self.subject, self.subject.graph
        sizes = graph.contributions(subject.adjoints, samples(subject.root)).tolist()
        is_cut = not subject.reach and not self.is_large  # a large graph is too slow to search for jumps
        hides_steps = is_cut or any(isinstance(layer.op, Primitive) for layer in graph.layers)
        rounding = 0.0, 0.0
        if self.claims and self.claim_type:
            rounding = float(np.finfo(self.claim_type).eps), max(map(abs, self.claims))
        facts = (
            self.tolerance,
            subject.has_graph,
            hides_steps,
            self._grain() if hides_steps else None,
            rounding,
        )

        def probe(index: int, x: float) -> Probe:
            sharper = functools.partial(subject.change_by_terms, index)
            return Probe(lambda data: subject.sample({index: data}), x, *facts, sizes[index], sharper)

        return [probe(index, x) for index, x in enumerate(subject.point.numbers)]

    def _grain(self) -> Sample | None:
        """Coarse rounding anywhere in f. Short steps would see only the parts of f that have none."""
        point = self.subject.point

        def curve(direction: dict[int, float], position: float) -> Sample:
            changes = point.along(direction, position - 1)
            from_x = math.hypot(*(self.expected[i] * math.ulp(x) for i, x in changes.items()))
            sample = self.subject.sample(changes)
            return Sample(sample.value, COARSE * (sample.noise + from_x))

        # A tiny x may be added to something of ordinary size.
        for least_unit, radius in ((0.0, 2**-10), (1.0, 2**-10), (1.0, 2**-4)):
            if grain := find_grain(functools.partial(curve, point.direction(least_unit)), 1.0, radius):
                return grain
        return None

    def _measure(self, in_groups: bool) -> None:
        """Clear whole groups of inputs where that works, and split the groups where it does not."""
        source, failures = random.Random(0), 0
        stack = self._first_groups() if in_groups else [[index] for index in range(len(self.probes))]
        with tqdm(total=len(self.probes), desc="gradcheck", unit="input", delay=2, leave=False) as progress:
            while stack and not (in_groups and failures >= ENOUGH_FAILURES):
                group = stack.pop()
                if len(group) == 1:
                    index = group[0]
                    self.estimates[index] = self.probes[index].measure(self.expected[index])
                    if self.claims and self._verdict(index) == "unsure" and is_sharp(self.estimates[index]):
                        self.estimates[index] = self.probes[index].measure(self.claims[index])  # look harder
                    failures += self._verdict(index) == "fail"
                    progress.update()
                elif all(self._agree(group, source) for _ in range(2)):  # errors may cancel in one direction
                    self.passed_together.update(group)
                    progress.update(len(group))
                else:
                    stack += self._split(group)

    def _first_groups(self) -> list[list[int]]:
        """A group tests backprop, so a claim joins one only if the two agree. The worst claim comes last."""
        gaps, together = {}, []
        for index, (slope, claim) in enumerate(zip(self.expected, self.claims or self.expected)):
            allowed = max(GOAL * self.probes[index].scale(slope), (self.tolerance or 0.0) / 2 * abs(slope))
            if abs(claim - slope) <= (allowed if slope else 0.0):
                together.append(index)
            else:
                gaps[index] = abs(claim - slope)
        return [*filter(None, [together]), *([index] for index in sorted(gaps, key=gaps.__getitem__))]

    def _agree(self, group: list[int], source: random.Random) -> bool:
        """Whether backprop passes for all these inputs, moved together along a random direction."""
        subject, steps, smallest_share = self.subject, {}, math.inf
        for index in group:
            probe = self.probes[index]
            scale = probe.scale(self.backprop[index])
            if probe.grain or not 0 < scale < math.inf:
                return False
            step = source.choice((-1, 1)) * source.uniform(0.5, 1) * SIGNAL * subject.here.noise / scale
            if not self.backprop[index]:  # a cut may hide here, and only a longer step shows a faint one
                step *= 100
            steps[index] = (probe.x + step) - probe.x  # the step that the float really takes
            smallest_share = min(smallest_share, scale * abs(steps[index]))
        if subject.point.distance(subject.point.along(steps, 4.0)) > REACHES[0]:
            return False

        curve = functools.cache(lambda distance: subject.sample(subject.point.along(steps, distance)))
        estimate = differentiate(curve, 0.0, step=1.0, rungs=3)
        gap = abs(sum(self.backprop[index] * step for index, step in steps.items()) - estimate.slope)
        return gap <= MARGIN * estimate.error and gap + estimate.error <= TOLERANCE * smallest_share

    def _split(self, group: list[int]) -> list[list[int]]:
        """Faint slopes need long steps, which run into kinks. So part the faint from the strong."""
        scales, order = zip(*sorted((self.probes[i].scale(self.backprop[i]), i) for i in group))
        cut = sum(scale < math.sqrt(scales[0] * scales[-1]) for scale in scales[:-1]) or len(group) // 2
        return [list(order[:cut]), list(order[cut:])]

    def _verdict(self, index: int) -> Verdict:
        if index not in self.estimates:
            return "pass" if index in self.passed_together else "unsure"
        gradients = self.expected, self.claims or self.expected
        return worst([self.probes[index].judge(slopes[index], self.estimates[index]) for slopes in gradients])

    def _failures(self, slopes: list[float]) -> dict[int, Estimate]:
        measured = sorted(self.estimates.items())
        return {i: e for i, e in measured if self.probes[i].judge(slopes[i], e) == "fail"}

    def _explain(self, origin: Subject) -> list[Culprit]:
        culprits: list[Culprit] = []
        if self.subject.has_graph and (failures := self._failures(self.backprop)):
            culprits = explain_backprop(self.subject, origin, failures)
            # With right ops and a whole graph, only rounding or a missing slope is left. Accuse nobody.
            for index, estimate in failures.items():
                gap = abs(self.backprop[index] - estimate.slope)
                undefined = Estimate(trouble="undefined")
                self.estimates[index] = estimate._replace(error=gap) if math.isfinite(gap) else undefined
        if self.claims and (failures := self._failures(self.claims)):
            culprits += explain_claims(self.subject, self.claims, failures, self.tolerance or 1e-12)
        return culprits

    def _row(self, index: int) -> Row:
        subject, estimate = self.subject, self.estimates.get(index, Estimate())
        backprop = subject.adjoints[subject.point.leaves[index]] if subject.has_graph else None
        claimed = self.claims[index] if self.claims else None
        measured = () if math.isinf(estimate.error) else (estimate.slope, estimate.error)
        return Row(subject.point.names[index], self._verdict(index), backprop, claimed, *measured)

    def _notes(self) -> list[str]:
        verdicts, remarks = set(map(self._verdict, self.estimates)), dict(REMARKS)
        remarks["undefined"] += self.subject.last_error
        if grain := next((probe.grain for probe in self.probes if probe.grain), None):
            kind = narrow_type([grain.value, self.subject.here.value])
            whose = f"{kind.__name__}'s" if kind else "a low"
            cause = f"f has {whose} resolution: it moves in jumps of about {grain.noise / 2:.0e}"
            remarks["unsure"] = remarks["fail"] = LOW_RESOLUTION.format(cause)
        elif self.claim_type:
            remarks["unsure"] = LOW_RESOLUTION.format(
                f"The claim has {self.claim_type.__name__}'s resolution"
            )
        notes = [remark for verdict, remark in remarks.items() if verdict in verdicts]
        if self.passed_together:
            notes.append(f"{len(self.passed_together)} inputs passed together, along random directions.")
        if skipped := len(self.probes) - len(self.estimates) - len(self.passed_together):
            notes.append(f"The check stopped early and left {skipped} inputs unsure; thorough=True goes on.")
        return notes
