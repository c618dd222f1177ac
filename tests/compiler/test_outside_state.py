"""Compiled code gives what the function would give now, or refuses."""

import collections
import dataclasses
import enum
import functools
import itertools
import logging
import math
import os
import random
import sys
import time
import types

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value

lam = 0.0


def helper(x):
    return 2 * x


def test_a_global(monkeypatch):
    g = tp.jit(tp.grad(lambda w: (w - 2) ** 2 + lam * w * w))
    assert g(1.0) == -2
    monkeypatch.setitem(globals(), "lam", 3)
    assert g(1.0) == 4


def test_an_array():
    a = np.array([1.0, 2.0])
    f = tp.jit(lambda x: tp.total(x * a))
    assert f(1.0) == 3
    a[0] = 10
    assert f(1.0) == 12


def test_a_redefined_helper(monkeypatch):
    f, cost = tp.jit(lambda x: helper(x)), tp.compile_cost(lambda p, x, _: helper(p * x), [1, 3])
    assert (f(1.0), cost(1.0)) == (2, (4, 4))
    monkeypatch.setitem(globals(), "helper", lambda x: 5 * x)
    assert (f(1.0), cost(1.0)) == (5, (10, 10))


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float


class World:
    """The number 1, kept in many ways. Each entry of WAYS reads one, and changes it."""

    def __init__(self):
        class Settings:
            k = 1.0

            @property
            def doubled(self):
                return 2 * self.k

            @classmethod
            def of_class(cls):
                return cls.k

            def __getitem__(self, key):
                return self.k

        def with_default(k=1.0, *, j=1.0):
            return k * j

        def read_cell():
            return cell

        def set_cell(k):
            nonlocal cell
            cell = k

        cell = 1.0
        self.k, self.Settings, self.settings = 1.0, Settings, Settings()
        self.with_default, self.read_cell, self.set_cell = with_default, read_cell, set_cell
        self.nested, self.entries, self.members = {"a": [(0, [1.0])]}, {}, {1.0}
        self.array, self.objects = np.ones((2, 2)), np.array([[1.0], None], object)
        self.view, self.slotted, self.queue = self.array[:, 1], Slotted(1.0), collections.deque([1.0])
        self.module, self.partial = types.ModuleType("settings"), functools.partial(max, [1.0])
        self.module.k, self.frame, self.value = 1.0, pd.DataFrame({"k": [1.0]}), Value(1)
        self.distribution, self.buffer = scipy.stats.norm(1.0), bytearray([1])


def put(where, key, k):
    where[key] = k


WAYS = {
    "attribute": (lambda w: w.k, lambda w, k: setattr(w, "k", k)),
    "getattr": (lambda w: getattr(w, chr(107)), lambda w, k: setattr(w, "k", k)),
    "class attribute": (lambda w: w.settings.k, lambda w, k: setattr(w.Settings, "k", k)),
    "shadowing": (lambda w: w.settings.k, lambda w, k: setattr(w.settings, "k", k)),
    "property": (lambda w: w.settings.doubled, lambda w, k: setattr(w.settings, "k", k)),
    "classmethod": (lambda w: w.settings.of_class(), lambda w, k: setattr(w.Settings, "k", k)),
    "special method": (lambda w: w.settings[0], lambda w, k: setattr(w.settings, "k", k)),
    "new attribute": (lambda w: getattr(w.settings, "j", 1.0), lambda w, k: setattr(w.settings, "j", k)),
    "default": (lambda w: w.with_default(), lambda w, k: setattr(w.with_default, "__defaults__", (k,))),
    "keyword default": (lambda w: w.with_default(), lambda w, k: put(w.with_default.__kwdefaults__, "j", k)),
    "closure": (lambda w: w.read_cell(), lambda w, k: w.set_cell(k)),
    "nested": (lambda w: w.nested["a"][0][1][0], lambda w, k: put(w.nested["a"][0][1], 0, k)),
    "new entry": (lambda w: w.entries.get("k", 1.0), lambda w, k: put(w.entries, "k", k)),
    "set": (lambda w: sum(w.members), lambda w, k: w.members.add(k)),
    "deque": (lambda w: w.queue[-1], lambda w, k: w.queue.append(k)),
    "array": (lambda w: w.array.sum(), lambda w, k: put(w.array, (1, 0), k)),
    "view": (lambda w: w.view[0], lambda w, k: put(w.array, (0, 1), k)),
    "object array": (lambda w: w.objects[0][0], lambda w, k: put(w.objects[0], 0, k)),
    "slots": (lambda w: w.slotted.k, lambda w, k: setattr(w.slotted, "k", k)),
    "module": (lambda w: w.module.k, lambda w, k: setattr(w.module, "k", k)),
    "partial": (lambda w: w.partial(), lambda w, k: put(w.partial.args[0], 0, k)),
    "data frame": (lambda w: w.frame["k"].sum(), lambda w, k: put(w.frame.loc, (0, "k"), k)),
    "bytes": (lambda w: w.buffer[0], lambda w, k: put(w.buffer, 0, int(k))),
    "library object": (lambda w: w.distribution.mean(), lambda w, k: setattr(w.distribution, "args", (k,))),
    "data": (lambda w: w.value.data, lambda w, k: setattr(w.value, "data", k)),
    "grad": (lambda w: w.value.grad, lambda w, k: setattr(w.value, "grad", k)),
    "another Value": (lambda w: w.value.data, lambda w, k: setattr(w, "value", Value(k))),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_noticed_and_nothing_else_traces_again(way):
    (read, change), world, traces = WAYS[way], World(), []

    @tp.jit
    def f(x):
        traces.append(1)
        return x * read(world)

    before = read(world)
    assert f(3.0) == 3 * before
    count = len(traces)
    assert (f(2.0), len(traces)) == (2 * before, count)
    change(world, 5.0)
    assert f(3.0) == 3 * read(world) != 3 * before


@pytest.mark.filterwarnings("ignore:this function is compiled again")
@given(
    st.lists(st.sampled_from(sorted(WAYS.keys() - {"library object"})), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4)), max_size=4),
)
def test_random_changes_never_give_a_stale_result(ways, changes):
    world, readers = World(), [WAYS[way][0] for way in ways]

    def product(x):
        return math.prod([read(world) for read in readers], start=x)

    class Model(tp.Module):
        def __call__(self, x):
            return product(x)

    slope, cost, model = tp.jit(tp.grad(product)), tp.compile_cost(lambda p, x, _: product(p), [0]), Model()
    for position, k in [(0, 1), *changes]:
        WAYS[ways[position % len(ways)]][1](world, float(k))
        assert slope(2.0) == cost(1.0)[0] == model.predict([1])[0] == product(1.0)


GENERATOR, LEGACY, TWISTER = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: random.gauss(0, 1),
        lambda: np.random.normal(),
        lambda: GENERATOR.normal(),
        lambda: LEGACY.rand(),
        lambda: TWISTER.random(),
        GENERATOR.random,
        lambda: np.random.default_rng().random(),
        lambda: random.Random().random(),
        lambda: random.SystemRandom().random(),
        lambda: os.urandom(1)[0],
        lambda: scipy.stats.norm.rvs(),
        lambda: tp.Perceptron(1).bias.data,
    ],
)
def test_randomness_is_refused(draw):
    with pytest.raises(tp.TraceError, match="random"):
        tp.jit(lambda x: x * draw())(1.0)


def test_a_random_activation_is_refused_and_the_model_is_unchanged():
    model = tp.Perceptron(1, lambda z: tp.relu(z) * (random.random() > 0.5), weights=[1], bias=0)
    with pytest.raises(tp.TraceError, match=r"random numbers.*pass them in"):
        tp.fit(model, [1, 2], [3, 4])
    assert [p.data for p in model.parameters()] == [1, 0]


def test_a_generator_that_is_seeded_inside_is_a_constant():
    for draw in lambda: np.random.default_rng(1).random(), lambda: random.Random(1).random():
        assert tp.jit(lambda x, draw=draw: x * draw())(1.0) == draw()


COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: x * time.time(), r"calls time\(\)"),
        (lambda x: x * next(COUNTER), "COUNTER, which is an iterator"),
        (lambda x: x * globals()["lam"], r"globals\(\)"),
        (lambda x: x * len(np.fromfile(__file__, "u1")), "calls fromfile"),
    ],
)
def test_what_cannot_be_watched_is_refused(f, cause):
    with pytest.raises(tp.TraceError, match=cause):
        tp.jit(f)(1.0)


@pytest.mark.parametrize("get", [os.getenv, os.environ.get])
def test_the_environment(monkeypatch, get):
    f = tp.jit(lambda x: x * float(get("SCALE_FOR_A_TEST", 1)))
    assert f(1.0) == 1
    monkeypatch.setenv("SCALE_FOR_A_TEST", "4")
    assert f(1.0) == 4


def test_state_that_the_function_carries_is_refused_and_left_as_it_was():
    state = {"total": 0.0}

    def running_total(x):
        state["total"] = state["total"] + x
        return state["total"]

    with pytest.raises(tp.TraceError, match="Pass the state in"):
        tp.jit(running_total)(1.0)
    assert state == {"total": 0.0}
    assert type(state["total"]) is float


def test_a_counter_that_the_result_depends_on_is_refused():
    calls = 0

    def f(x):
        nonlocal calls
        calls += 1
        return x * calls

    with pytest.raises(tp.TraceError, match="changes calls and also reads it"):
        tp.jit(f)(1.0)
    assert calls == 0


class Mode(enum.Enum):
    ON = 2


def test_harmless_side_effects_and_libraries_are_allowed(capsys):
    cache, scratch, log = {}, [0.0], logging.getLogger("test")

    @functools.cache
    def three():
        return 3

    def f(x):
        log.debug("tracing")
        print("traced", file=sys.stderr)
        scratch[0] = x * cache.setdefault("k", scipy.special.gamma(3))
        return scratch[0] * three() * Mode.ON.value

    compiled = tp.jit(f)
    assert compiled(1.0) == 12
    capsys.readouterr()
    assert (compiled(2.0), capsys.readouterr().err) == (24, "")


def test_state_that_keeps_changing_warns_once_with_its_name():
    settings = types.SimpleNamespace(rate=0.0)
    f = tp.jit(lambda x: x * settings.rate)

    def results():
        for settings.rate in range(30):
            yield f(1.0)

    with pytest.warns(RuntimeWarning, match=r"settings\.rate keeps changing.*argument") as warned:
        assert list(results()) == list(range(30))
    assert len(warned) == 1


def test_a_traced_number_as_a_key():
    f = tp.jit(lambda x, k: x * {1.0: 5.0}.get(k, 0.0))
    assert (f(2.0, 1), f(2.0, 2)) == (10, 0)
    with pytest.raises(tp.TraceError, match="dict key"):
        f(2.0, 1.0)


def test_a_caught_refusal_is_not_lost():
    def f(x):
        try:
            return math.exp(x)
        except TypeError:
            return 0.0

    with pytest.raises(tp.TraceError, match="math"):
        tp.jit(f)(1.0)


def test_series_are_refused():
    u, v = pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"b": 10.0, "a": 1.0})
    with pytest.raises(tp.TraceError, match=r"\.to_numpy\(\)"):
        tp.jit(lambda x, u, v: x * (u * v).sum())(1.0, u, v)


@pytest.mark.parametrize("product", [tp.dot, lambda a, b: sum(p * q for p, q in zip(a, b))])
def test_a_nan_is_not_hidden_by_a_fused_sum(product):
    def f(v):
        return tp.maximum(product(v[:3], v[3:]), 0)

    point = [1e200, 1e200, 0, 1e200, -1e200, 0]
    for g in tp.value_and_grad(f), tp.jit(tp.value_and_grad(f)):
        with pytest.raises(tp.DomainError):
            g(point)
    assert math.isnan(tp.jit(f)(point))


def test_new_ints_do_not_trace_again():
    traces = []

    @tp.jit
    def f(x, n, counts, steps):
        traces.append(1)
        return sum(x * n + counts.sum() for _ in range(steps))

    assert f(1.0, 2, np.array([1, 2]), 2) == 10
    traces.clear()
    assert [f(1.0, n, np.array([n, n]), 2) for n in range(4)] == [0, 6, 12, 18]
    assert not traces
    assert f(1.0, 1, np.array([0, 0]), 3) == 3


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x * (n // 2),
        lambda x, n: x * (n % 2),
        lambda x, n: x * (n & 6),
        lambda x, n: x if isinstance(n, int) else -x,
        lambda x, n: x * len(str(n)),
        lambda x, n: (x, n + 1),
        lambda x, n: (-x) ** n,
    ],
)
def test_ints_behave_as_ints(f):
    for n in 3, 12:
        assert repr(tp.jit(f)(2.0, n)) == repr(f(2.0, n))
