"""Compare backprop, and a claimed gradient, with finite differences."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..autodiff.errors import DomainError
from ..autodiff.forms import flatten, rebuild
from ..autodiff.functions import without_gradient
from ..autodiff.transforms import grad
from .report import Report, Row, listed
from .subject import Point, Subject, as_lists
from .survey import Survey

RANDOM = "unsure: f is random, or not deterministic for another reason. Seed its generator inside f."


def gradcheck(
    f: Callable[[Any], Any],
    x: Any = None,
    analytic: Any = None,
    *,
    points: Any = None,
    order: int = 1,
    tolerance: float | None = None,
    thorough: bool = False,
) -> Report:
    """Check the gradient of f at x, which is a number or a sequence, array or dict of numbers or leaves.

    `analytic` is a gradient to check as well, in the form of x, or a function of x that gives it. With
    it, f may work on plain floats only. `points` lists several x for one report. `order=2` adds the second
    derivatives, and `analytic` is then the Hessian. `tolerance` is the relative error to accept.
    `thorough=True` measures each input on its own even when that is slow.

    >>> gradcheck(lambda x: x * x, 3.0, analytic=6.0).verdict
    'pass'
    """
    if not callable(f):
        raise TypeError(f"f must be a function that computes its result from x, got {type(f).__name__}")
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2; got {order!r}")
    if tolerance is not None and not 0 < tolerance < 1:
        raise ValueError(f"tolerance is a relative error between 0 and 1, such as 1e-3; got {tolerance!r}")
    if (x is None) == (points is None):
        raise TypeError("give either x or points=, which lists several x; with points, write analytic= too")

    cases = [(Point(x), analytic)] if points is None else _cases(list(points), analytic)
    reports = [r for point, claim in cases for r in _check(f, point, claim, order, tolerance, thorough)]
    return Report(
        tuple(row for report in reports for row in report.rows),
        tuple(dict.fromkeys(culprit for report in reports for culprit in report.culprits)),
        tuple(dict.fromkeys(note for report in reports for note in report.notes)),
    )


def assert_gradients(f: Callable[[Any], Any], x: Any = None, analytic: Any = None, **options: Any) -> None:
    """gradcheck for tests: anything but a pass raises an AssertionError that holds the report."""
    __tracebackhide__ = True  # pytest then points at the caller
    if not (report := gradcheck(f, x, analytic, **options)):
        raise AssertionError(str(report))


def _cases(points: list[Any], analytic: Any) -> list[tuple[Point, Any]]:
    claims = [analytic] * len(points) if analytic is None or callable(analytic) else as_lists(analytic)
    if not points or not isinstance(claims, list) or len(claims) != len(points):
        raise ValueError(f"points has {len(points)} entries: it needs some, and analytic one for each")
    return [(Point(x, f" at points[{i}]"), claim) for i, (x, claim) in enumerate(zip(points, claims))]


def _check(
    f: Callable[[Any], Any], point: Point, analytic: Any, order: int, tolerance: float | None, thorough: bool
) -> Iterator[Report]:
    claims, size = None if analytic is None else _claims(analytic, point, order), len(point.names)

    def survey(subject: Subject, claims: list[float] | None) -> Report:
        if not subject.is_random():
            if subject is origin and subject.ignores_x():
                raise ValueError("f ignores all of x, and 0 against 0 is no check: compute the result from x")
            report = Survey(subject, claims, tolerance).run(origin, thorough=thorough)
            if report or not subject.is_random():  # a late change in f may be the cause
                return report
        return Report(tuple(Row(name, "unsure") for name in point.names), notes=(RANDOM,))

    try:
        origin = Subject(f, point, floats_allowed=claims is not None and order == 1)
        # Second derivatives are checked as the gradients of the first, so those must be right too.
        yield survey(origin, claims if order == 1 else None)
        for index, name in enumerate(point.names if order == 2 else ()):
            slope = Subject(partial(_slope, f, index), point, floats_allowed=False)
            report = survey(slope, claims and claims[index * size : (index + 1) * size])
            rows = (
                replace(row, name=f"{name.removesuffix(point.suffix)}, {row.name}") for row in report.rows
            )
            yield replace(report, rows=tuple(rows))
    except DomainError as error:
        yield Report(tuple(Row(name, "undefined") for name in point.names), notes=(f"undefined: {error}.",))


def _slope(f: Callable[[Any], Any], index: int, x: Any) -> Any:
    return flatten(grad(f)(x))[index]


def _claims(analytic: Any, point: Point, order: int) -> list[float]:
    if callable(analytic):
        with point.moved({}):
            analytic = analytic(rebuild(point.form, point.given))
    form = point.form if order == 1 else rebuild(point.form, [point.form] * len(point.names))
    return list(map(without_gradient, _in_order(as_lists(analytic), as_lists(form), "analytic")))


def _in_order(claim: Any, form: Any, name: str) -> list[Any]:
    """The claim's numbers in the order of the form's. A list may stand for a dict, and a column for a row."""
    if isinstance(claim, Mapping):
        keys = [*form] if isinstance(form, Mapping) else []
        if claim.keys() != set(keys):
            raise ValueError(f"{name} has entries for {listed([*claim])}, but x has {listed(keys) or 'none'}")
        return [n for key in form for n in _in_order(claim[key], form[key], f"{name}[{key!r}]")]
    numbers, form = flatten(claim, name), [*form.values()] if isinstance(form, Mapping) else form
    given, wanted = (np.array(part, dtype=object).shape for part in (claim, form))
    if math.prod(wanted) != len(flatten(form)):  # its parts differ in shape
        if given[:1] == wanted[:1]:
            return [n for i, part in enumerate(form) for n in _in_order(claim[i], part, f"{name}[{i}]")]
        wanted = (len(flatten(form)),)
    if len(numbers) != math.prod(wanted) or [n for n in given if n != 1] != [n for n in wanted if n != 1]:
        raise ValueError(f"{name} has shape {given}, but x calls for shape {wanted}")
    return numbers
