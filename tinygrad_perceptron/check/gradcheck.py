"""Compare backprop, and a claimed gradient, with finite differences."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ..autodiff.forms import flatten, rebuild
from ..autodiff.functions import without_gradient
from ..autodiff.transforms import grad
from .report import Report
from .subject import Point, Subject, places
from .survey import Survey


def gradcheck(
    f: Callable[[Any], Any], x: Any, analytic: Any = None, *, order: int = 1, thorough: bool = False
) -> Report:
    """Check the gradient of f at x, which is a number or a sequence, array or dict of numbers or leaves.

    `analytic` is a gradient to check as well, in the form of x, or a function of x that gives it. With
    it, f may work on plain floats only. `order=2` adds the second derivatives, and `analytic` is then the
    Hessian. `thorough=True` measures each input on its own even when that is slow.

    >>> gradcheck(lambda x: x * x, 3.0, analytic=6.0).verdict
    'pass'
    """
    if not callable(f):
        raise TypeError(f"f must be a function that computes its result from x, got {type(f).__name__}")
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2; got {order!r}")
    point = Point(x)
    claims = None if analytic is None else _claims(analytic, point, order)
    if order == 1:
        return _check_gradient(f, point, claims, thorough)

    # Second derivatives are checked as the gradients of the first, so those must be right too.
    reports = [_check_gradient(f, point, None, thorough)]
    reports += [_check_hessian_row(f, point, index, claims, thorough) for index in range(len(point.names))]
    return Report(
        tuple(row for report in reports for row in report.rows),
        tuple(dict.fromkeys(culprit for report in reports for culprit in report.culprits)),
        tuple(dict.fromkeys(note for report in reports for note in report.notes)),
    )


def assert_gradients(
    f: Callable[[Any], Any], x: Any, analytic: Any = None, *, order: int = 1, thorough: bool = False
) -> None:
    """gradcheck for tests: anything but a pass raises an AssertionError that holds the report."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = gradcheck(f, x, analytic, order=order, thorough=thorough)
    if not report:
        raise AssertionError(str(report))


def _claims(analytic: Any, point: Point, order: int) -> list[float]:
    """The claimed derivatives in the order of x's numbers, whatever the order of a dict's keys."""
    if callable(analytic):
        with point.moved({}):
            analytic = analytic(rebuild(point.form, point.given))
    numbers = [without_gradient(number) for number in flatten(analytic, "analytic")]
    form = point.form if order == 1 else rebuild(point.form, [point.form] * len(point.names))
    wanted, given = list(places(form)), list(places(analytic))
    if len(given) != len(wanted):
        raise ValueError(f"analytic has {len(given)} numbers, but x calls for {len(wanted)}")
    if sorted(given) == sorted(wanted) and len(by_place := dict(zip(given, numbers))) == len(numbers):
        return [by_place[place] for place in wanted]
    if isinstance(analytic, Mapping):
        raise ValueError(f"analytic has entries for {', '.join(given)}, but x has {', '.join(wanted)}")
    return numbers


def _check_gradient(
    f: Callable[[Any], Any], point: Point, claims: list[float] | None, thorough: bool
) -> Report:
    subject = Subject(f, point, floats_allowed=claims is not None)
    if math.isfinite(subject.here.value) and subject.ignores_x():
        raise ValueError("f ignores all of x, and 0 against 0 is no check: compute the result from x")
    return Survey(subject, claims, thorough=thorough).run()


def _check_hessian_row(
    f: Callable[[Any], Any], point: Point, index: int, claims: list[float] | None, thorough: bool
) -> Report:
    size = len(point.names)
    subject = Subject(lambda x: flatten(grad(f)(x))[index], point, floats_allowed=False)
    report = Survey(subject, claims and claims[index * size : (index + 1) * size], thorough=thorough).run()
    rows = tuple(replace(row, name=f"{point.names[index]}, {row.name}") for row in report.rows)
    return replace(report, rows=rows)
