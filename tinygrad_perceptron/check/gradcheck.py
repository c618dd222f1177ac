"""Compare backprop, and a claimed gradient, with finite differences."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..autodiff.backward import gradients
from ..autodiff.errors import DomainError
from ..autodiff.forms import flatten, rebuild
from ..autodiff.functions import without_gradient
from ..autodiff.transforms import grad
from .report import Report, Row
from .subject import Point, Subject, as_lists
from .survey import Survey
from .verdict import Verdict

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
    origin = Subject(f, point, floats_allowed=claims is not None and order == 1)

    def survey(subject: Subject, claims: list[float] | None) -> Report:
        if cause := _why_undefined(subject):
            return _unchecked(point, "undefined", f"undefined: {cause}.")
        if not subject.is_random():
            if subject is origin and subject.ignores_x():
                raise ValueError("f ignores all of x, and 0 against 0 is no check: compute the result from x")
            report = Survey(subject, origin, claims, tolerance).run(thorough=thorough)
            if not subject.is_random():
                return report
        return _unchecked(point, "unsure", RANDOM)

    # Second derivatives are checked as the gradients of the first, so those must be right too.
    yield survey(origin, claims if order == 1 else None)
    for index, name in enumerate(point.names if order == 2 else ()):
        slope = Subject(lambda x, i=index: flatten(grad(f)(x))[i], point, floats_allowed=False)  # type: ignore[misc]
        report = survey(slope, claims and claims[index * size : (index + 1) * size])
        name = name.partition(" at points[")[0]
        yield replace(report, rows=tuple(replace(row, name=f"{name}, {row.name}") for row in report.rows))


def _why_undefined(subject: Subject) -> str | None:
    """The engine's own words, where it refuses the point."""
    point = subject.point
    if subject.root is not None and not subject.adjoints:
        try:
            with point.moved({}):
                subject.f(rebuild(point.form, point.leaves))
            gradients(subject.root)
        except DomainError as error:
            return str(error)
    return None if math.isfinite(subject.here.value) else f"f is {subject.here.value} here"


def _unchecked(point: Point, verdict: Verdict, reason: str) -> Report:
    return Report(tuple(Row(name, verdict) for name in point.names), notes=(reason,))


def _claims(analytic: Any, point: Point, order: int) -> list[float]:
    if callable(analytic):
        with point.moved({}):
            analytic = analytic(rebuild(point.form, point.given))
    form = point.form if order == 1 else rebuild(point.form, [point.form] * len(point.names))
    return list(map(without_gradient, _in_order(as_lists(analytic), as_lists(form), "analytic")))


def _in_order(claim: Any, form: Any, name: str) -> list[Any]:
    """The claim's numbers in the order of the form's, whatever the order of a dict's keys."""
    if isinstance(claim, Mapping) and isinstance(form, Mapping):
        if claim.keys() != form.keys():
            given, wanted = (", ".join(map(str, keys)) for keys in (claim, form))
            raise ValueError(f"{name} has entries for {given}, but x has {wanted}")
        return [n for key in form for n in _in_order(claim[key], form[key], f"{name}[{key!r}]")]
    numbers, given, wanted = flatten(claim, name), _shape(claim), _shape(form)
    if isinstance(form, Mapping):  # a list may stand for a dict, entry by entry or number by number
        return _in_order(claim, list(form.values()) if given[:1] == wanted else flatten(form), name)
    if given[:1] == wanted[:1] and len(wanted) == 1 and any(map(_shape, form)):  # its parts differ in shape
        return [n for i, part in enumerate(form) for n in _in_order(claim[i], part, f"{name}[{i}]")]
    same_axes = [size for size in given if size != 1] == [size for size in wanted if size != 1]
    if isinstance(claim, Mapping) or not same_axes or len(numbers) != len(flatten(form)):
        found = "is a dict" if isinstance(claim, Mapping) else f"has shape {given}"
        raise ValueError(f"{name} {found}, but x calls for shape {wanted}")
    return numbers


def _shape(x: Any) -> tuple[int, ...]:
    """The sizes of nested lists, as deep as their parts are alike."""
    if not isinstance(x, list | Mapping):
        return ()
    shapes = (
        {None if isinstance(part, Mapping) else _shape(part) for part in x} if isinstance(x, list) else ()
    )
    return (len(x), *((shapes.pop() or ()) if len(shapes) == 1 else ()))
