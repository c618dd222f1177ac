"""Going through all the inputs of one function: measure, judge, explain."""

import math
import random
from dataclasses import replace

from tqdm import tqdm

from ..autodiff.errors import bad_result
from .culprit import explain_backprop
from .differences import Estimate
from .directions import agree_together
from .factors import explain_claims
from .report import Culprit, Report, Row
from .subject import Subject
from .verdict import GOAL, Verdict, worst

LARGE = 2_000_000  # inputs × edges of the graph; above this, six calls of f per input take too long
ENOUGH_FAILURES = 3  # a large check stops after this many

REMARKS: dict[Verdict, str] = {
    "kink": "kink: f has a corner or a jump here, or within rounding of here. There it has no derivative,"
    " and backprop gives a convention. Check at a point nearby.",
    "undefined": "undefined: f is not finite right next to this point, or an op has no finite slope here.",
    "unsure": "unsure: rounding hides this slope, so an error of one in a million would not show. Is f"
    " saturated here, or the slope tiny beside f? Check at another point, or scale the inputs.",
}


class Survey:
    def __init__(self, subject: Subject, claims: list[float] | None, *, thorough: bool) -> None:
        self.subject, self.claims = subject, claims
        self.count = len(subject.probes)
        self.is_large = not thorough and self.count * sum(len(n.inputs) for n in subject.adjoints) > LARGE
        self.estimates: dict[int, Estimate] = {}
        self.passed_together: set[int] = set()

    def run(self) -> Report:
        subject = self.subject
        if not math.isfinite(subject.here.value):
            root = subject.root
            cause = bad_result(root) if root is not None and root.op else f"f is {subject.here.value} here"
            return self._unchecked("undefined", f"undefined: {cause}.")
        if subject.repeats():
            self._measure()
            if subject.repeats():
                culprits = self._explain()
                rows = tuple(map(self._row, range(self.count)))
                return Report(rows, tuple(culprits), tuple(self._notes()))
        return self._unchecked(
            "unsure", "f is not deterministic: two calls at the same point gave different results."
        )

    def _unchecked(self, verdict: Verdict, reason: str) -> Report:
        return Report(tuple(Row(name, verdict) for name in self.subject.point.names), notes=(reason,))

    def _measure(self) -> None:
        """Clear whole groups of inputs where that works, and split the groups where it does not."""
        subject, source, failures = self.subject, random.Random(0), 0
        expected = self.claims if self.claims and subject.root is None else subject.backprop
        stack = self._first_groups()[::-1]
        with tqdm(total=self.count, desc="gradcheck", unit="input", delay=2, leave=False) as progress:
            while stack and not (self.is_large and failures >= ENOUGH_FAILURES):
                group = stack.pop()
                if len(group) == 1:
                    index = group[0]
                    self.estimates[index] = subject.probes[index].measure(expected[index])
                    failures += self._verdict(index) == "fail"
                    progress.update()
                elif agree_together(subject, group, source):
                    self.passed_together.update(group)
                    progress.update(len(group))
                else:
                    stack += self._split(group)

    def _first_groups(self) -> list[list[int]]:
        backprop, claims = self.subject.backprop, self.claims or self.subject.backprop
        alone, together = [], []
        for index, (slope, claim) in enumerate(zip(backprop, claims)):
            # A group tests backprop, so a claim may join one only if the two are all but equal.
            size = self.subject.probes[index].scale(slope) if slope else 0.0
            if self.is_large and abs(claim - slope) <= GOAL * size:
                together.append(index)
            else:
                alone.append([index])
        return [*alone, together] if together else alone

    def _split(self, group: list[int]) -> list[list[int]]:
        """Faint slopes need long steps, which run into kinks. So part the faint from the strong."""
        scales = {i: self.subject.probes[i].scale(self.subject.backprop[i]) for i in group}
        group = sorted(group, key=scales.__getitem__)
        faintest, strongest = scales[group[0]], scales[group[-1]]
        n_faint = sum(scale < math.sqrt(faintest * strongest) for scale in scales.values())
        cut = n_faint if strongest > 1000 * faintest and 0 < n_faint < len(group) else len(group) // 2
        return [group[:cut], group[cut:]]

    def _verdict(self, index: int) -> Verdict:
        if index not in self.estimates:
            return "pass" if index in self.passed_together else "unsure"
        slopes = [] if self.subject.root is None else [self.subject.backprop[index]]
        slopes += [self.claims[index]] if self.claims else []
        return worst([self.subject.probes[index].judge(slope, self.estimates[index]) for slope in slopes])

    def _failures(self, slopes: list[float]) -> dict[int, Estimate]:
        probes = self.subject.probes
        return {i: e for i, e in sorted(self.estimates.items()) if probes[i].judge(slopes[i], e) == "fail"}

    def _explain(self) -> list[Culprit]:
        culprits: list[Culprit] = []
        if self.subject.root is not None and (failures := self._failures(self.subject.backprop)):
            culprits, explained = explain_backprop(self.subject, failures)
            # With right ops and a whole graph, only rounding or a missing slope is left. Accuse nobody.
            for index in failures.keys() - explained:
                gap = abs(self.subject.backprop[index] - failures[index].slope)
                widened = failures[index]._replace(error=gap)
                self.estimates[index] = widened if math.isfinite(gap) else Estimate(trouble="undefined")
        if self.claims:
            culprits += explain_claims(self.subject, self.claims, self._failures(self.claims))
        return culprits

    def _row(self, index: int) -> Row:
        subject, estimate = self.subject, self.estimates.get(index, Estimate())
        backprop = None if subject.root is None else subject.adjoints.get(subject.point.leaves[index], 0.0)
        claimed = self.claims[index] if self.claims else None
        row = Row(subject.point.names[index], self._verdict(index), backprop, claimed)
        return (
            row if math.isinf(estimate.error) else replace(row, numeric=estimate.slope, error=estimate.error)
        )

    def _notes(self) -> list[str]:
        verdicts = set(map(self._verdict, self.estimates))
        notes = [remark for verdict, remark in REMARKS.items() if verdict in verdicts]
        if self.passed_together:
            notes.append(f"{len(self.passed_together)} inputs passed together, along random directions.")
        if skipped := self.count - len(self.estimates) - len(self.passed_together):
            notes.append(f"The check stopped early and left {skipped} inputs unsure; thorough=True goes on.")
        return notes
