"""scan: a loop that compiles as a loop, however long it is."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .arrays import apply_ufunc, array_of, holds_numbers, is_array
from .collector import cached_property
from .errors import AfterStep
from .floats import is_number
from .forms import flatten, is_sequence, rebuild
from .loop import Pick, Series
from .op import Node, Number, current_trace, where
from .value import Value


def scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, xs: Any) -> tuple[Any, Any]:
    """Run `state, y = step(state, x)` for each x, and return the last state and the list of ys.

    >>> scan(lambda total, x: (total + x, total), 0, [1, 2, 3])
    (6, [0, 1, 3])

    The state, each x and each y is a number or a nest of numbers, and keeps its shape. y may be None.
    xs is a sequence, an array or a range, or a dict of those, whose steps arrive as dicts.
    """
    flatten(state, "the state")
    xs = _as_steps(xs)
    length = _length(xs)
    if length and (trace := current_trace.get()):
        return _traced(trace, step, state, xs, length)
    ys: list[Any] = []
    steps = _each(xs)
    if length:
        flatten(steps[0], "xs[0]")  # refuses what is not made of numbers
    # The step gets copies, as in a trace, so it cannot change the caller's data. Int arrays would round.
    state = rebuild(state, flatten(state) if is_array(state) else _numbers_like(state, state, "", ""))
    for t, x in enumerate(steps):
        try:
            x = rebuild(steps[0], _numbers_like(steps[0], x, f"xs[{t}]", "xs[0]"))
            numbers, y = _run(step, state, x, t)
            if t == 0 and y is not None:
                flatten(y, "y")
            emitted = _numbers_like(ys[0] if ys else y, y, f"y of step {t}", "that of step 0")
        except Exception as error:
            error.add_note(f"in step {t} of scan")
            raise
        state = rebuild(state, [_marked(number, t) for number in numbers])
        ys.append(None if y is None else rebuild(ys[0] if ys else y, [_marked(x, t) for x in emitted]))
    return state, ys


def _run(step: Callable[[Any, Any], Any], state: Any, x: Any, t: int) -> tuple[list[Number], Any]:
    """The numbers of the next state, and y."""
    result = step(state, x)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(f"scan's step must return (state, y), where y may be None; got {result!r:.60}")
    return _numbers_like(state, result[0], f"the state after step {t}", "the state before it"), result[1]


def _marked(number: Number, t: int) -> Number:
    return AfterStep(t)(number) if type(number) is Value and not math.isfinite(number._number) else number


def _as_steps(xs: Any) -> Any:
    if isinstance(xs, Mapping):
        return {key: _as_steps(part) for key, part in xs.items()}
    if holds_numbers(type(xs)) and not isinstance(xs, Steps):
        if hasattr(xs, "mask") and is_array(xs) and xs.mask.any():
            raise ValueError("xs has masked numbers: fill them in, and pass the mask as a second sequence")
        return xs if is_array(xs) else xs.__array__()
    if is_sequence(xs) or isinstance(xs, Iterator):
        return xs if is_sequence(xs) else list(xs)
    raise TypeError(f"scan needs a sequence, an array or a range as its xs, got {xs!r:.60}")


def _length(xs: Any) -> int:
    if not isinstance(xs, dict):
        return len(xs)
    lengths = {key: _length(part) for key, part in xs.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"scan needs sequences of one length, but their numbers of steps are {lengths}")
    return max(lengths.values())


def _each(xs: Any) -> Sequence[Any]:
    if isinstance(xs, dict):
        return [dict(zip(xs, x)) for x in zip(*map(_each, xs.values()))]
    steps: Sequence[Any] = xs.tolist() if is_array(xs) and xs.ndim == 1 else xs  # NumPy's scalars are slow
    return steps


def _numbers_like(form: Any, x: Any, name: str, other: str) -> list[Number]:
    """The numbers of x, in the order of those in `form`, whose shape it must have."""
    if _is_scalar(form) and _is_scalar(x):
        return [x.item() if is_array(x) else x]
    parts: Iterable[tuple[Any, Any]]
    if form is None and x is None:
        parts = ()
    elif isinstance(form, Mapping) and isinstance(x, Mapping) and form.keys() == x.keys():
        parts = [(form[key], x[key]) for key in form]
    elif _is_row(form) and _is_row(x) and len(form) == len(x):
        parts = zip(_each(form), _each(x))
    else:
        raise ValueError(f"in scan, {name} has {_told(x)} where {other} has {_told(form)}")
    return [number for part_form, part in parts for number in _numbers_like(part_form, part, name, other)]


def _is_scalar(x: Any) -> bool:
    return isinstance(x, Node) or is_number(x) or (is_array(x) and x.ndim == 0)


def _is_row(x: Any) -> bool:
    return is_sequence(x) or (is_array(x) and x.ndim > 0)


def _told(x: Any) -> str:
    if isinstance(x, Mapping):
        return f"the keys {list(x)}"
    return "a number" if _is_scalar(x) else f"{len(x)} items" if _is_row(x) else f"{x!r:.40}"


# In a trace, the step runs once, and the loop is one node.


def _traced(trace: Any, step: Callable[[Any, Any], Any], state: Any, xs: Any, length: int) -> tuple[Any, Any]:
    x_form, series = _series_of(xs)
    flatten(x_form, "xs[0]")
    y_form = None

    def flat_step(numbers: list[Number], x: list[Number]) -> tuple[list[Number], list[Number]]:
        nonlocal y_form
        next_state, y_form = _run(step, rebuild(state, numbers), rebuild(x_form, x), 0)
        return next_state, [] if y_form is None else flatten(y_form, "y")

    with trace.without_side_effects(step):
        loop = trace.loop(flat_step, numbers := flatten(state), series, length)
    last = rebuild(state, [Pick(k)(loop) for k in range(len(numbers))])
    return last, [None] * length if y_form is None else Steps(loop, len(numbers), y_form)


def _series_of(xs: Any) -> tuple[Any, list[Series]]:
    """The form of one x, and a series for each of its numbers."""
    if isinstance(xs, dict):
        parts = {key: _series_of(part) for key, part in xs.items()}
        forms = {key: form for key, (form, _) in parts.items()}
        return forms, [series for _, some in parts.values() for series in some]
    if isinstance(xs, Steps) and xs.steps == range(xs.loop.rule.length):
        return xs.form, [Pick(output)(xs.loop) for output in xs.outputs]
    if is_array(xs):
        return xs[0], list(xs.reshape(len(xs), -1).T)
    if isinstance(xs, range) or all(issubclass(kind, Node | float | int) for kind in set(map(type, xs))):
        return xs[0], [xs]
    return xs[0], list(zip(*[_numbers_like(xs[0], x, f"xs[{t}]", "xs[0]") for t, x in enumerate(xs)]))


class Steps(Sequence[Any]):
    """The ys of a traced scan. They act as a list, but become nodes only when they are read one by one."""

    def __init__(self, loop: Any, first_output: int, form: Any, steps: range | None = None) -> None:
        self.loop, self.form = loop, form
        self.outputs = range(first_output, first_output + len(flatten(form)))
        self.steps = range(loop.rule.length) if steps is None else steps

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(chosen := self.steps[index], range):
            return Steps(self.loop, self.outputs.start, self.form, chosen)
        return rebuild(self.form, [Pick(output, chosen)(self.loop) for output in self.outputs])

    def sum(self, axis: int | None = None, dtype: object = None, out: object = None) -> Number:
        """As one more loop. np.sum calls this."""
        if not (_is_scalar(self.form) and self.steps):
            return self.__array__().sum(axis)
        low, high = sorted((self.steps[0], self.steps[-1]))
        every, whole = abs(self.steps.step), Steps(self.loop, self.outputs.start, self.form)

        def add(total: Number, x: dict[str, Number]) -> tuple[Number, None]:
            is_in = (x["t"] >= low) & (x["t"] <= high) & ((x["t"] - low) % every == 0 if every > 1 else True)
            return total + (x["y"] if len(self) == len(whole) else where(is_in, x["y"], 0.0)), None

        return scan(add, 0.0, {"t": range(len(whole)), "y": whole})[0]

    def mean(self, axis: int | None = None, dtype: object = None, out: object = None) -> Number:
        return self.sum() / len(self) if _is_scalar(self.form) else self.__array__().mean(axis)

    @cached_property
    def _all(self) -> list[Any]:
        return [self[i] for i in range(len(self))]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._all)

    def __add__(self, other: list[Any]) -> list[Any]:
        return self._all + list(other) if isinstance(other, list | Steps) else NotImplemented

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + self._all if isinstance(other, list) else NotImplemented

    __array_ufunc__ = apply_ufunc

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        return array_of(self._all)
