"""The versions that code comes in, from fast to careful, and choosing between them."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..autodiff.limits import ROUNDING, SCALES, closes, is_midway
from .table import Floats

# The numbers; whether all was finite that had to be; and whether each 0 · ∞ is settled. If one is not, only
# the eager engine can say whether it was 0.
Outcome: TypeAlias = tuple[Floats, bool, bool]


class Care(enum.IntEnum):
    """The versions of some code. Each is compiled when the one before it has raised its alarm."""

    FAST = 0  # fuses multiplications with additions, and does not test the chain rule's factors for zero
    MASKING = 1  # lets the 0 of a branch that was not taken win over inf and NaN
    FULL = 2  # computes as the eager engine does, and lets any 0 win


class Retry:
    """Chooses between the versions. Where they could differ, a number is not finite and raises the alarm."""

    first = Care.FAST

    def run(
        self, attempt: Callable[..., tuple[Floats, bool]], has_derivatives: bool, *arguments: Any
    ) -> Outcome:
        """attempt(care, nudge, *arguments) gives a version's numbers, and whether all was fine."""
        numbers, fine = attempt(self.first, 0.0, *arguments)
        if not fine and has_derivatives and self.first is Care.FAST:
            numbers, fine = attempt(Care.MASKING, 0.0, *arguments)
            self.first = Care.MASKING if fine else Care.FAST
        if fine:
            return numbers, True, True
        numbers, fine = attempt(Care.FULL, 0.0, *arguments)
        is_in_doubt = has_derivatives and not np.isnan(numbers).any()
        return numbers, fine, not is_in_doubt or _settles(numbers, attempt, arguments)


def _settles(numbers: Floats, attempt: Callable[..., tuple[Floats, bool]], arguments: Sequence[Any]) -> bool:
    """As in limits.py, a 0 that won is right if nudged inputs give much the same. Here at every scale."""

    def gap_at(nudge: float) -> Floats:
        there, fine = attempt(Care.FULL, nudge, *arguments)
        if not fine and not np.isinf(there).any():  # outside the domain, where relu may hide a NaN
            return np.full_like(there, np.nan)
        gap = np.where(abs(there - numbers) <= ROUNDING * abs(numbers), 0.0, there - numbers)
        return np.where(np.isinf(numbers), np.where(there * numbers > 0, 1 / there, np.nan), gap)

    def closes_from(side: int) -> Any:
        pairs = [(gap_at(side * near), side * far) for near, far in SCALES]
        return np.all([closes(gap, gap_at(far)) if gap.any() else gap == 0 for gap, far in pairs], axis=0)

    with np.errstate(all="ignore"):
        if (from_right := closes_from(1)).all():
            return True
        from_left, near = closes_from(-1), SCALES[1][0]
        return bool((from_right | from_left | is_midway(gap_at(near), gap_at(-near))).all())
