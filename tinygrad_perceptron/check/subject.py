"""The function under test: calling it at other points, and leaving everything as it was."""

import functools
import math
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ..autodiff.backward import topological_order
from ..autodiff.collector import collector_paused
from ..autodiff.errors import DomainError, TraceError
from ..autodiff.floats import is_number
from ..autodiff.forms import flatten, is_sequence, rebuild
from ..autodiff.value import Value, gradients
from ..compiler.watch import Watch
from .differences import Curve, Sample
from .graph import Graph, as_sum, rounding_shares

REACHES = (1e-2, 1e-6)  # how far from x to try the graph against f, in units of max(|x|, 1)


class Point:
    """The argument x as a list of named leaves: the user's own, and new ones for plain numbers."""

    def __init__(self, x: Any, suffix: str = "") -> None:
        self.form, self.given, self.suffix = x, flatten(x), suffix
        if not self.given:
            raise ValueError("x holds no numbers, so there is nothing to check")
        places = list(_places(as_lists(x)))
        self.leaves = [n if isinstance(n, Value) else Value(n, p) for n, p in zip(self.given, places)]
        self.names = [f"{leaf.label or place}{suffix}" for leaf, place in zip(self.leaves, places)]
        self.numbers = [leaf.data for leaf in self.leaves]

        seen: dict[Value, str] = {}
        for leaf, place in zip(self.leaves, (place + suffix for place in places)):
            if leaf.rule is not None:
                raise ValueError(f"{place} is the result of {leaf.op}: pass a leaf, such as its .detach()")
            if not math.isfinite(leaf.data):
                raise ValueError(f"{place} is {leaf.data}: a gradient can be checked at finite numbers only")
            if seen.setdefault(leaf, place) != place:
                raise ValueError(f"{seen[leaf]} and {place} are the same Value: list it once")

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

    def direction(self, least_unit: float) -> dict[int, float]:
        """A random step for each input, of about its own size."""
        source, units = random.Random(0), [max(abs(x), least_unit) or 1.0 for x in self.numbers]
        return {i: source.choice((-1, 1)) * source.uniform(0.5, 1) * unit for i, unit in enumerate(units)}

    def along(self, direction: Mapping[int, float], distance: float) -> dict[int, float]:
        return {index: self.numbers[index] + distance * step for index, step in direction.items()}

    def distance(self, changes: Mapping[int, float]) -> float:
        return max(abs(x - self.numbers[i]) / max(abs(self.numbers[i]), 1.0) for i, x in changes.items())


def _places(x: Any, name: str = "x") -> Iterator[str]:
    """A name for each number in x, in the order of flatten: x, x[0], x[0][1], or a dict's key."""
    if isinstance(x, Value) or is_number(x):
        yield name
        return
    for key, part in x.items() if isinstance(x, Mapping) else enumerate(x):
        yield from _places(part, key if name == "x" and isinstance(key, str) else f"{name}[{key!r}]")


def as_lists(x: Any) -> Any:
    """Arrays and tensors as lists, at any depth."""
    if isinstance(x, Mapping):
        return {key: as_lists(part) for key, part in x.items()}
    x = x.tolist() if hasattr(x, "tolist") else x
    return [as_lists(part) for part in x] if is_sequence(x) else x


class Subject:
    """f at a point. If it works on plain floats only, it has no graph, and its root is a leaf."""

    @collector_paused()
    def __init__(self, f: Callable[[Any], Any], point: Point, *, floats_allowed: bool) -> None:
        self.f, self.point, self.has_graph, self.last_error = f, point, True, ""
        try:
            self.root = self._call({})
            if floats_allowed and not self.root.rule:  # a constant branch may not have touched x yet
                self._call(point.along(point.direction(1.0), REACHES[0]))
        except Exception as error:
            if isinstance(error, DomainError) or not floats_allowed:
                if isinstance(error, TypeError) and "Value" in str(error):
                    error.add_note("A function of plain floats needs its gradient as analytic=, and order=1.")
                raise
            self.has_graph = False  # if the error has another cause, this call raises it again
            self.root = self._call({})

        if not (self.root.rule or math.isfinite(self.root.data)):
            raise DomainError(f"f is {self.root.data} here")
        self.adjoints = dict.fromkeys(point.leaves, 0.0) | gradients(self.root)
        self.graph, self.shares = Graph(list(self.adjoints)), np.array(rounding_shares(self.adjoints))
        self.here = Sample(self.root.data, math.hypot(*self.shares) or math.ulp(self.root.data))
        self.replayed = self.graph.replay({})  # NumPy rounds a little differently from f
        self.is_wide = self.graph.size > 100 * len(self.graph.layers)  # then a replay is faster than a call

    def is_random(self) -> bool:
        """Whether f draws from a generator that it does not seed, or gives another number at x."""
        generators: list[Any] = [random.random.__self__, np.random.rand.__self__]  # type: ignore[attr-defined]
        with suppress(TraceError):
            generators += [g for g in Watch(self.f).generators.values() if type(g) is not random.SystemRandom]
        torch, deadline = sys.modules.get("torch"), time.thread_time() + 0.01

        def state() -> bytes:
            return pickle.dumps((generators, torch and torch.get_rng_state().numpy()))

        before = state()
        for _ in range(100):  # for the sources of chance that cannot be seen
            again = self._call({})
            if again is self.root and again.rule is not None:
                raise ValueError("f returned a graph that was built earlier: it must compute its result anew")
            if again.data != self.here.value or time.thread_time() > deadline:
                break
        return again.data != self.here.value or state() != before

    def ignores_x(self) -> bool:
        """Whether no input is in the graph, and f stays the same however far they move."""
        if not set(self.point.leaves).isdisjoint(topological_order(self.root)):
            return False
        direction = self.point.direction(1.0)
        moves = (self.point.along(direction, side * 10.0**k) for k in range(-6, 13) for side in (-1, 1))
        return all(self.nearby(move).data == self.here.value for move in moves)

    @functools.cached_property
    def reach(self) -> float:
        """How far from x the graph is seen to compute what f computes. A cut or a branch ends that."""
        direction = self.point.direction(1.0)
        for reach in REACHES[: 1 + self.is_wide] if self.has_graph else ():
            if all(self.graph_holds(self.point.along(direction, side * reach)) for side in (-1, 1)):
                return reach
        return 0.0

    def graph_holds(self, changes: Mapping[int, float]) -> bool:
        result = self.nearby(changes)
        gap = abs(self._replayed(changes) - result.data)
        return gap <= 4 * self.here.noise or gap <= 4 * _with_noise(result).noise

    def sample(self, changes: Mapping[int, float]) -> Sample:
        """f with some inputs changed. It is NaN outside f's domain."""
        if not (distance := self.point.distance(changes)):
            return self.here
        # A new bound on the noise costs a backward pass, and close to x the old one holds.
        if distance <= self.reach:
            value = self._replayed(changes) if self.is_wide else self.nearby(changes).data
            if abs(value - self.here.value) <= 1e-3 * abs(self.here.value):
                return Sample(value, self.here.noise)
        return _with_noise(self.nearby(changes))

    def change_by_terms(self, index: int) -> Curve | None:
        """The change in a sum, taken term by term: terms that an input leaves alone then add no noise."""
        leaf, weights = self.point.leaves[index], self.weights
        moving = self.graph.downstream([leaf], through_zeros=False)
        additions = [node for node, weight in weights.items() if node.rule and not weight]
        moving[self.graph.slots_of(additions)] = False  # the terms are added exactly
        own = math.ulp(weights[leaf] * leaf.data) if leaf in weights else 0.0
        noise = 2 * math.hypot(*self.shares[moving], own)
        before = [-weight * term.data for term, weight in weights.items()]

        @collector_paused()
        def called(data: float) -> float:
            result = self.nearby({index: data})
            with self.point.moved({index: data}):
                pieces = [weight * term.data for term, weight in as_sum(result).items()] + before
            return math.fsum(pieces) if math.isfinite(sum(map(abs, pieces))) else math.nan

        # A cut may be too faint to show in the whole sum, so a call must confirm the replay here too.
        far = {index: leaf.data + self.reach * max(abs(leaf.data), 1.0)}
        trusted = self.is_wide and abs(called(far[index]) - self._replayed_change(weights, far)) <= 4 * noise

        @functools.cache
        def change(data: float) -> Sample:
            replays = trusted and abs(data - leaf.data) <= far[index] - leaf.data
            total = self._replayed_change(weights, {index: data}) if replays else called(data)
            return Sample(total, noise + math.ulp(total))

        return change if noise and len(weights) > 1 else None

    @functools.cached_property
    def weights(self) -> dict[Value, float]:
        return as_sum(self.root)

    def _replayed(self, changes: Mapping[int, float]) -> float:
        return self.here.value + self._replayed_change({self.root: 1.0}, changes)

    def _replayed_change(self, weights: dict[Value, float], changes: Mapping[int, float]) -> float:
        terms = [term for term, weight in weights.items() if weight and term in self.adjoints]
        numbers = self.graph.replay({self.point.leaves[index]: data for index, data in changes.items()})
        slots = self.graph.slots_of(terms)
        return sum(weights[t] * (float(numbers[s]) - float(self.replayed[s])) for t, s in zip(terms, slots))

    def nearby(self, changes: Mapping[int, float]) -> Value:
        try:
            with np.errstate(all="ignore"):
                return self._call(changes)
        except Exception as error:  # a step has left f's domain, and code says so in many ways
            self.last_error = f" Nearby, f raised {error!r}."
            return Value(math.nan)

    def _call(self, changes: Mapping[int, float]) -> Value:
        point = self.point
        with point.moved(changes), collector_paused():
            numbers = point.leaves if self.has_graph else [leaf.data for leaf in point.leaves]
            result = as_lists(self.f(rebuild(point.form, numbers)))
            results = flatten(math.nan if isinstance(result, complex) else result, "f's result")
            if len(results) != 1:
                raise TypeError(f"f must return one number, not {len(results)}: check each, or their sum")
            if not isinstance(results[0], Value):
                return Value(results[0])
            return results[0] if results[0].rule else results[0] * 1.0  # f may return a leaf that moves back


def _with_noise(result: Value) -> Sample:
    """Independent errors add in squares. Without a graph, all that is known is that the last digit rounds."""
    noise = 0.0
    with suppress(DomainError):
        noise = math.hypot(*rounding_shares(gradients(result))) if result.rule else 0.0
    return Sample(result.data, noise or math.ulp(result.data))
