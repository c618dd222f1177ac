"""How often the checker is right, on hard functions whose gradients come from mpmath."""

from collections import Counter

import pytest
from cases.gradcheck_cases import CASES
from check.random_expressions import ON_FLOATS, ON_VALUES, expressions

import tinygrad_perceptron as tp


def check(f, functions, point, claim):
    return tp.gradcheck(lambda xs: f(functions, *xs), point, claim)


@pytest.mark.parametrize("functions", [ON_VALUES, ON_FLOATS], ids=["values", "floats"])
def test_hard_cases(functions):
    undecided = []
    for case in CASES:
        verdict = check(case.f, functions, case.point, case.claimed).verdict
        assert verdict != ("fail" if case.right else "pass"), case.name
        if verdict not in ("pass", "fail"):
            undecided.append(case.name)
    assert len(undecided) <= 3, undecided


def test_random_expressions():
    right, wrong, covered = Counter(), Counter(), Counter()
    for f, point, gradient, planted in expressions(seed=1000, count=500):
        report = check(f, ON_VALUES, point, gradient)
        right[report.verdict] += 1
        wrong[check(f, ON_VALUES, point, planted).verdict] += 1
        for row, slope in zip(report.rows, gradient):
            if row.verdict == "pass":
                covered[abs(row.numeric - slope) <= row.error] += 1
    assert right["fail"] <= 1
    assert wrong["pass"] <= 1
    assert right["pass"] >= 0.92 * 500
    assert covered[False] <= 0.02 * covered.total()
