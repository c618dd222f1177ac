"""The function under test: calling it at other points, and leaving everything as it was."""

import functools
import gc
import inspect
import itertools
import math
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..autodiff.collector import collector_paused
from ..autodiff.errors import DomainError
from ..autodiff.floats import is_number
from ..autodiff.forms import flatten, is_array, is_sequence, rebuild
from ..autodiff.primitive import Primitive
from ..autodiff.value import Value
from .differences import Curve, Sample, find_grain
from .graph import Replay, Sum, adjoints_of, contribution_sizes, downstream, rounding_bound, without_residues
from .verdict import COARSE, Probe

REACHES = (1e-2, 1e-5, 1e-8)  # how far from x to try the graph against f, in units of max(|x|, 1)
LARGE = 2_000_000  # inputs × edges of the graph; above this, six values of f per input take too long


class Point:
    """The argument x as a list of named leaves: the user's own, and new ones for plain numbers."""

    def __init__(self, x: Any, suffix: str = "") -> None:
        self.form, self.given = x, flatten(x)
        if not self.given:
            raise ValueError("x holds no numbers, so there is nothing to check")
        self.places = [place + suffix for place in places(x)]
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


def as_lists(x: Any) -> Any:
    """Arrays and tensors as lists, at any depth."""
    if isinstance(x, Mapping):
        return {key: as_lists(part) for key, part in x.items()}
    x = x.tolist() if hasattr(x, "tolist") else x
    return [as_lists(part) for part in x] if is_sequence(x) else x


class Subject:
    """f at a point. `root` is its graph there, or None if f works on plain floats only."""

    def __init__(self, f: Callable[[Any], Any], point: Point, *, floats_allowed: bool) -> None:
        self.f, self.point = f, point
        self.takes_values, self.last_error = True, ""
        try:
            result = self._call({})
        except DomainError:  # f differentiates something itself
            result = Value(math.nan)
        except Exception as error:
            if not floats_allowed:
                if isinstance(error, TypeError) and "Value" in str(error):
                    error.add_note("A function of plain floats needs its gradient as analytic=, and order=1.")
                raise
            self.takes_values = False  # if the error has another cause, this call raises it again
            result = self._call({})

        self.root = result if self.takes_values else None
        self.adjoints = adjoints_of(result)
        self.here = _with_noise(result, self.adjoints)
        self.backprop = without_residues(self.adjoints, point.leaves)
        self.contributions = contribution_sizes(result, self.adjoints, point.leaves)
        self.replay = Replay(list(self.adjoints) or [Value(result.data)])
        self.offset = self.here.value - self.replay({})  # NumPy adds in another order
        self.is_large = len(point.leaves) * self.replay.size > LARGE

    def is_random(self) -> bool:
        """Whether f draws from a generator that it does not seed, or gives another number at x."""
        before, deadline = _generator_states(self.f), time.perf_counter() + 0.005
        for _ in range(100):  # for the sources of chance that cannot be seen
            again = self._call({})
            if again is self.root and again.rule is not None:
                raise ValueError("f returned a graph that was built earlier: it must compute its result anew")
            if again.data != self.here.value or time.perf_counter() > deadline:
                break
        return again.data != self.here.value or _generator_states(self.f) != before

    def ignores_x(self) -> bool:
        """Whether no input is in the graph, and f stays the same however far they move."""
        if any(leaf in self.adjoints for leaf in self.point.leaves):
            return False
        source, inputs = random.Random(0), list(enumerate(self.point.numbers))
        for reach in (sign * 10.0**power for power in range(-6, 13) for sign in (-1, 1)):
            changes = {i: x + reach * source.uniform(0.1, 1) * max(abs(x), 1.0) for i, x in inputs}
            if self.call_nearby(changes).data != self.here.value:
                return False
        return True

    @functools.cached_property
    def reach(self) -> float:
        """How far from x the graph is seen to compute what f computes. A cut or a branch ends that."""
        direction = self._direction(1.0)
        for reach in REACHES if self.root is not None else ():
            if all(self.graph_holds(self.along(direction, side * reach)) for side in (-1, 1)):
                return reach
        return 0.0

    def graph_holds(self, changes: Mapping[int, float]) -> bool:
        result = self.call_nearby(changes)
        gap = abs(self._replayed(changes) - result.data)
        return gap <= 4 * self.here.noise or gap <= 4 * _with_noise(result, adjoints_of(result)).noise

    def along(self, direction: Mapping[int, float], distance: float) -> dict[int, float]:
        return {index: self.point.numbers[index] + distance * step for index, step in direction.items()}

    def sample(self, changes: Mapping[int, float]) -> Sample:
        """f with some inputs changed. It is NaN outside f's domain."""
        numbers, here = self.point.numbers, self.here
        distance = max(abs(data - numbers[i]) / max(abs(numbers[i]), 1.0) for i, data in changes.items())
        if not distance:
            return here
        # A new bound on the noise costs a backward pass, and close to x the old one holds.
        within_reach, close = distance <= self.reach, 1e-3 * abs(here.value)
        is_wide = self.replay.size > 100 * len(self.replay.layers)  # then NumPy is faster than f
        if within_reach and is_wide and abs((value := self._replayed(changes)) - here.value) <= close:
            return Sample(value, here.noise)
        result = self.call_nearby(changes)
        if within_reach and abs(result.data - here.value) <= close:
            return Sample(result.data, here.noise)
        return _with_noise(result, adjoints_of(result))

    def probes(self, slopes: list[float], tolerance: float | None) -> list[Probe]:
        """f along each input. `slopes` say how much the rounding of x alone may move it."""
        has_graph, is_whole = self.root is not None, self.reach >= REACHES[-1 if self.is_large else 0]
        hides_steps = not is_whole or any(isinstance(op, Primitive) for op, _, _ in self.replay.layers)
        grain = self._grain(slopes) if hides_steps else None

        def probe(index: int, x: float, size: float) -> Probe:
            curve = lambda data: self.sample({index: data})  # noqa: E731
            sharper = functools.partial(self._change_by_terms, index)
            return Probe(curve, x, tolerance, size, has_graph, hides_steps, grain, sharper)

        return list(map(probe, itertools.count(), self.point.numbers, self.contributions))

    def _grain(self, slopes: list[float]) -> Sample | None:
        """Coarse rounding anywhere in f. Short steps would see only the parts of f that have none."""
        from_x = math.hypot(*(slope * math.ulp(x) for slope, x in zip(slopes, self.point.numbers)))

        def curve(direction: dict[int, float], position: float) -> Sample:
            sample = self.sample(self.along(direction, position - 1))
            return Sample(sample.value, COARSE * (sample.noise + from_x))

        # A tiny x may be added to something of ordinary size.
        for least_unit, radius in ((0.0, 2**-10), (1.0, 2**-10), (1.0, 2**-4)):
            if grain := find_grain(functools.partial(curve, self._direction(least_unit)), 1.0, radius):
                return grain
        return None

    def _direction(self, least_unit: float) -> dict[int, float]:
        source = random.Random(0)
        units = [max(abs(x), least_unit) or 1.0 for x in self.point.numbers]
        return {i: source.choice((-1, 1)) * source.uniform(0.5, 1) * unit for i, unit in enumerate(units)}

    def _replayed(self, changes: Mapping[int, float]) -> float:
        return self.replay({self.point.leaves[i]: data for i, data in changes.items()}) + self.offset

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
                total = math.fsum(Sum(self.call_nearby({index: data})).pieces() + before)
            except (OverflowError, ValueError):  # fsum refuses what is not finite
                total = math.nan
            return Sample(total, noise + math.ulp(total))

        return change if noise else None

    def call_nearby(self, changes: Mapping[int, float]) -> Value:
        try:
            with np.errstate(all="ignore"):
                return self._call(changes)
        except Exception as error:  # a step has left f's domain, and code says so in many ways
            self.last_error = f" Nearby, f raised {error!r}."
            return Value(math.nan)

    def _call(self, changes: Mapping[int, float]) -> Value:
        point = self.point
        with point.moved(changes), collector_paused():
            numbers = point.leaves if self.takes_values else [leaf.data for leaf in point.leaves]
            result = as_lists(self.f(rebuild(point.form, numbers)))
            results = flatten(math.nan if isinstance(result, complex) else result, "f's result")
            if len(results) != 1:
                raise TypeError(f"f must return one number, not {len(results)}: check each, or their sum")
            if not isinstance(results[0], Value):
                return Value(results[0])
            return results[0] if results[0].rule else results[0] * 1.0  # f may return a leaf that moves back


def _with_noise(result: Value, adjoints: dict[Value, float]) -> Sample:
    """Without a graph, all that is known is that the last digit is rounded."""
    return Sample(result.data, rounding_bound(adjoints) or math.ulp(result.data))


def _generator_states(f: object) -> list[object]:
    """The states of the global random generators, and of those among the objects closest to f."""
    states: list[object] = [random.getstate(), pickle.dumps(np.random.get_state())]
    if torch := sys.modules.get("torch"):
        states.append(torch.get_rng_state().numpy().tobytes())
    found = [f]
    for x in itertools.islice(found, 1000):
        if type(x) in (random.Random, np.random.Generator, np.random.RandomState):
            states.append(pickle.dumps(x))
        elif inspect.isfunction(x):
            found += [*map(x.__globals__.get, _names(x.__code__)), x.__closure__, x.__defaults__]
        elif not isinstance(x, type | Value) and not inspect.ismodule(x):
            found += filter(gc.is_tracked, gc.get_referents(x)[:50])
    return states


def _names(code: Any) -> list[str]:
    return [*code.co_names, *(name for c in code.co_consts if inspect.iscode(c) for name in _names(c))]
