"""Going through all the inputs of one function: measure, judge, explain."""

import functools
import math
import random

import numpy as np
from tqdm import tqdm

from .culprit import explain_backprop, explain_claims
from .differences import MARGIN, Estimate, differentiate, narrow_type
from .report import Culprit, Report, Row
from .subject import Subject
from .verdict import GOAL, TOLERANCE, Verdict, worst

ENOUGH_FAILURES = 3  # a large check stops after this many
SIGNAL = 20 / TOLERANCE  # an input of a group moves f by this many times its noise, so that a millionth shows

REMARKS: dict[Verdict, str] = {
    "kink": "kink: f has a corner or a jump here, or within rounding of here. There it has no derivative,"
    " and backprop gives a convention. Check at a point nearby.",
    "undefined": "undefined: f is not finite right next to this point, or an op has no finite slope here.",
    "unsure": "unsure: rounding hides this slope, so a small error would not show. Is f saturated here, or"
    " the slope tiny beside f? Check at another point, or scale the inputs.",
}


class Survey:
    """`origin` is f itself, where the subject is one of its first derivatives."""

    def __init__(
        self, subject: Subject, origin: Subject, claims: list[float] | None, tolerance: float | None
    ) -> None:
        self.subject, self.origin, self.claims, self.tolerance = subject, origin, claims, tolerance
        self.expected = claims if claims and subject.root is None else subject.backprop
        self.probes = subject.probes(self.expected, tolerance)
        self.claim_type = claims and (narrow_type(claims) or narrow_type(subject.point.numbers))
        self.precision = float(np.finfo(self.claim_type).eps) if self.claim_type else 0.0
        self.estimates: dict[int, Estimate] = {}
        self.passed_together: set[int] = set()

    def run(self, *, thorough: bool) -> Report:
        self._measure(self.subject.is_large and not thorough and (self.tolerance or 1.0) >= TOLERANCE)
        culprits = self._explain()
        return Report(tuple(map(self._row, range(len(self.probes)))), tuple(culprits), tuple(self._notes()))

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
            scale = probe.scale(subject.backprop[index])
            if probe.grain or not 0 < scale < math.inf:
                return False
            step = source.choice((-1, 1)) * source.uniform(0.5, 1) * SIGNAL * subject.here.noise / scale
            if not subject.backprop[index]:  # a cut may hide here, and only a longer step shows a faint one
                step *= 100
            steps[index] = (probe.x + step) - probe.x  # the step that the float really takes
            smallest_share = min(smallest_share, scale * abs(steps[index]))

        curve = functools.cache(lambda distance: subject.sample(subject.along(steps, distance)))
        estimate = differentiate(curve, 0.0, step=1.0, rungs=3)
        gap = abs(sum(subject.backprop[index] * step for index, step in steps.items()) - estimate.slope)
        return gap <= MARGIN * estimate.error and gap + estimate.error <= TOLERANCE * smallest_share

    def _split(self, group: list[int]) -> list[list[int]]:
        """Faint slopes need long steps, which run into kinks. So part the faint from the strong."""
        scales = {i: self.probes[i].scale(self.subject.backprop[i]) for i in group}
        group = sorted(group, key=scales.__getitem__)
        faintest, strongest = scales[group[0]], scales[group[-1]]
        n_faint = sum(scale < math.sqrt(faintest * strongest) for scale in scales.values())
        cut = n_faint if strongest > 1000 * faintest and 0 < n_faint < len(group) else len(group) // 2
        return [group[:cut], group[cut:]]

    def _verdict(self, index: int) -> Verdict:
        if index not in self.estimates:
            return "pass" if index in self.passed_together else "unsure"
        probe, estimate = self.probes[index], self.estimates[index]
        verdicts = [] if self.subject.root is None else [probe.judge(self.subject.backprop[index], estimate)]
        return worst(
            [*verdicts, probe.judge(self.claims[index], estimate, self.precision)]
            if self.claims
            else verdicts
        )

    def _failures(self, slopes: list[float], precision: float = 0.0) -> dict[int, Estimate]:
        measured = sorted(self.estimates.items())
        return {i: e for i, e in measured if self.probes[i].judge(slopes[i], e, precision) == "fail"}

    def _explain(self) -> list[Culprit]:
        culprits: list[Culprit] = []
        if self.subject.root is not None and (failures := self._failures(self.subject.backprop)):
            culprits, unexplained = explain_backprop(self.subject, self.origin, failures)
            # With right ops and a whole graph, only rounding or a missing slope is left. Accuse nobody.
            for index in unexplained:
                gap = abs(self.subject.backprop[index] - failures[index].slope)
                widened = failures[index]._replace(error=gap)
                self.estimates[index] = widened if math.isfinite(gap) else Estimate(trouble="undefined")
        if self.claims and (failures := self._failures(self.claims, self.precision)):
            culprits += explain_claims(self.subject, self.claims, failures, self.tolerance or 1e-12)
        return culprits

    def _row(self, index: int) -> Row:
        subject, estimate = self.subject, self.estimates.get(index, Estimate())
        backprop = None if subject.root is None else subject.adjoints.get(subject.point.leaves[index], 0.0)
        claimed = self.claims[index] if self.claims else None
        measured = () if math.isinf(estimate.error) else (estimate.slope, estimate.error)
        return Row(subject.point.names[index], self._verdict(index), backprop, claimed, *measured)

    def _notes(self) -> list[str]:
        verdicts, remarks = set(map(self._verdict, self.estimates)), dict(REMARKS)
        remarks["undefined"] += self.subject.last_error
        way_out = "so a small error would not show. Compute in float64, or give a tolerance, such as 1e-2."
        if (grain := next((probe.grain for probe in self.probes if probe.grain), None)) and verdicts != {
            "pass"
        }:
            kind = narrow_type([grain.value, self.subject.here.value])
            whose = f"{kind.__name__}'s" if kind else "a coarse"
            remarks["unsure"] = (
                f"f has {whose} resolution: it moves in jumps of {grain.noise / 2:.0e}, {way_out}"
            )
            verdicts.add("unsure")
        elif self.claim_type:
            remarks["unsure"] = f"unsure: the claim has {self.claim_type.__name__}'s resolution, {way_out}"
        notes = [remark for verdict, remark in remarks.items() if verdict in verdicts]
        if self.passed_together:
            notes.append(f"{len(self.passed_together)} inputs passed together, along random directions.")
        if skipped := len(self.probes) - len(self.estimates) - len(self.passed_together):
            notes.append(f"The check stopped early and left {skipped} inputs unsure; thorough=True goes on.")
        return notes
