"""The function under test: calling it at other points, and leaving everything as it was."""

import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..autodiff.arrays import is_array
from ..autodiff.collector import collector_paused
from ..autodiff.errors import DomainError
from ..autodiff.floats import is_number
from ..autodiff.forms import flatten, rebuild
from ..autodiff.primitive import Primitive
from ..autodiff.value import Value, gradients
from .differences import Curve, Sample
from .graph import downstream, without_residues
from .noise import rounding_bound
from .sums import Sum, contribution_sizes
from .verdict import Probe


class Point:
    """The argument x as a list of named leaves: the user's own, and new ones for plain numbers."""

    def __init__(self, x: Any) -> None:
        self.form, self.given = x, flatten(x)
        if not self.given:
            raise ValueError("x holds no numbers, so there is nothing to check")
        self.places = list(places(x))
        self.leaves = [n if isinstance(n, Value) else Value(n, p) for n, p in zip(self.given, self.places)]
        self.names = [str(leaf.label or place) for leaf, place in zip(self.leaves, self.places)]
        self.numbers = [leaf.data for leaf in self.leaves]

        seen: dict[Value, str] = {}
        for leaf, place in zip(self.leaves, self.places):
            if leaf.rule is not None:
                raise ValueError(f"{place} is the result of {leaf.op}: pass a leaf, such as its .detach()")
            if not math.isfinite(leaf.data):
                raise ValueError(f"{place} is {leaf.data}: a gradient can be checked at finite numbers only")
            if leaf in seen:
                raise ValueError(f"{seen[leaf]} and {place} are the same Value: list it once")
            seen[leaf] = place

    @contextmanager
    def moved(self, changes: Mapping[int, float]) -> Iterator[None]:
        """Change some leaves in place, then restore them all, whatever the user's code did meanwhile."""
        grads = [leaf.grad for leaf in self.leaves]
        try:
            for index, data in changes.items():
                self.leaves[index].data = data
            yield
        finally:
            for leaf, data, grad in zip(self.leaves, self.numbers, grads):
                leaf.data, leaf.grad = data, grad


def places(x: Any, name: str = "x") -> Iterator[str]:
    """A name for each number in x, in the order of flatten: x, x[0], x[0][1], or a dict's key."""
    if isinstance(x, Value) or is_number(x):
        yield name
    elif isinstance(x, Mapping):
        for key, part in x.items():
            yield from places(part, key if name == "x" and isinstance(key, str) else f"{name}[{key!r}]")
    elif is_array(x):
        yield from places(x.tolist(), name)
    else:
        for index, part in enumerate(x):
            yield from places(part, f"{name}[{index}]")


class Subject:
    """f at a point. `root` is its graph there, or None if f works on plain floats only."""

    def __init__(self, f: Callable[[Any], Any], point: Point, *, floats_allowed: bool) -> None:
        self.f, self.point = f, point
        self.takes_values = True
        try:
            result = self._call({})
        except Exception as error:
            if not floats_allowed:
                if isinstance(error, TypeError) and "Value" in str(error):
                    error.add_note("A function of plain floats needs its gradient as analytic=, and order=1.")
                raise
            self.takes_values = False  # if the error has another cause, this call raises it again
            result = self._call({})

        self.root = result if self.takes_values else None
        self.adjoints = gradients(result) if math.isfinite(result.data) else {}
        self.here = _with_noise(result, self.adjoints)
        self.backprop = without_residues(self.adjoints, point.leaves)

        sizes = contribution_sizes(result, self.adjoints, point.leaves)
        self.hides_steps = self.root is None or any(isinstance(n.rule, Primitive) for n in self.adjoints)
        self.probes = [self._probe(index, size) for index, size in enumerate(sizes)]

    def repeats(self) -> bool:
        """Whether another call at x gives the same number."""
        again = self._call({})
        if again is self.root and again.rule is not None:
            raise ValueError("f returned a graph that was built earlier: it must compute its result from x")
        return again.data == self.here.value

    def ignores_x(self) -> bool:
        """Whether no input is in the graph, and f stays the same however far they move."""
        if any(leaf in self.adjoints for leaf in self.point.leaves):
            return False
        source, inputs = random.Random(0), list(enumerate(self.point.numbers))
        for reach in (sign * 10.0**power for power in range(-6, 13) for sign in (-1, 1)):
            changes = {i: x + reach * source.uniform(0.1, 1) * max(abs(x), 1.0) for i, x in inputs}
            if self.sample(changes).value != self.here.value:
                return False
        return True

    def sample(self, changes: Mapping[int, float]) -> Sample:
        """f with some inputs changed. It is NaN outside f's domain."""
        numbers = self.point.numbers
        if all(data == numbers[index] for index, data in changes.items()):
            return self.here
        result = self._call_nearby(changes)

        # A new bound costs a backward pass, and close to x the old one holds.
        close = abs(result.data - self.here.value) <= 1e-3 * abs(self.here.value) and all(
            abs(data - numbers[index]) <= 1e-2 * max(abs(numbers[index]), 1.0)
            for index, data in changes.items()
        )
        if close or not math.isfinite(result.data):
            return Sample(result.data, self.here.noise)
        return _with_noise(result, gradients(result))

    def _probe(self, index: int, size: float) -> Probe:
        probe = Probe(lambda data: self.sample({index: data}), self.point.numbers[index], size)
        probe.has_graph, probe.hides_steps = self.root is not None, self.hides_steps
        probe.sharper_curve = functools.partial(self._change_by_terms, index)
        return probe

    def _change_by_terms(self, index: int) -> Curve | None:
        """The change in a sum, taken term by term: terms that an input leaves alone then add no noise."""
        if self.root is None or not (here := Sum(self.root)).additions:
            return None
        leaf = self.point.leaves[index]
        moving = downstream(self.adjoints, [leaf], through_zeros=False)
        # The pieces are summed exactly. But a weight times the leaf is a piece, and that product rounds.
        moving -= {node for node in here.additions if not any(x is leaf for x in node.operands)}
        noise = 2 * rounding_bound({node: a for node, a in self.adjoints.items() if node in moving})
        before = [-piece for piece in here.pieces()]

        @functools.cache
        def change(data: float) -> Sample:
            try:
                total = math.fsum(Sum(self._call_nearby({index: data})).pieces() + before)
            except (OverflowError, ValueError):  # fsum refuses what is not finite
                total = math.nan
            return Sample(total, noise + math.ulp(total))

        return change if noise else None

    def _call_nearby(self, changes: Mapping[int, float]) -> Value:
        try:
            with np.errstate(all="ignore"):
                return self._call(changes)
        except (ArithmeticError, ValueError):  # a step has left f's domain
            return Value(math.nan)

    def _call(self, changes: Mapping[int, float]) -> Value:
        point = self.point
        with point.moved(changes), collector_paused():
            numbers = point.leaves if self.takes_values else [leaf.data for leaf in point.leaves]
            try:
                result = self.f(rebuild(point.form, numbers))
            except DomainError:  # f differentiates something itself
                result = math.nan
            results = flatten(math.nan if isinstance(result, complex) else result, "f's result")
            if len(results) != 1:
                raise TypeError(f"f must return one number, not {len(results)}: check each, or their sum")
            if not isinstance(results[0], Value):
                return Value(results[0])
            return results[0] if results[0].rule else results[0] * 1.0  # f may return a leaf that moves back


def _with_noise(result: Value, adjoints: dict[Value, float]) -> Sample:
    """Without a graph, all that is known is that the last digit is rounded."""
    return Sample(result.data, rounding_bound(adjoints) or math.ulp(result.data))
