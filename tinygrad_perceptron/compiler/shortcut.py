"""A call like the last one, written out as Python with no loop and no helper.

A small function runs in less time than it takes to split its arguments and put its results together.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..autodiff.op import current_trace
from .arguments import Form, Forms, assembler
from .native import Workspaces
from .watch import Unwatched

# shortcut(x, args) gives the result, or None to leave the call to the general code.
Shortcut = Callable[[Any, tuple[Any, ...]], Any]

_TEMPLATE = """
def shortcut(x0, args):
    try:
        [{later_names}] = args
        if not ({tests} and holds()) or tracing():
            return None
        address, cells, {views} = place = idle.pop() if idle else new_place()
    except ValueError:
        return None
    try:
        {copies}
        return {result} if function(address, {more_arguments}) == 0.0 else None
    except ValueError:  # a memoryview takes only an array of its own type and length
        return None
    finally:
        idle.append(place)
"""


def no_shortcut(x: Any, args: tuple[Any, ...]) -> None:
    return None


class Latest(Unwatched):
    def __init__(self) -> None:
        self.shortcut: Shortcut = no_shortcut


def shortcut_for(
    forms: Forms,
    results: Sequence[tuple[Form, int]],
    holds: Callable[[], bool],
    function: Callable[..., float],
    workspaces: Workspaces,
    *more_arguments: int,
) -> Shortcut:
    """For arguments that are floats, flat lists or flat arrays. `results` has each one's form and start."""
    tests, copies, start = [], [], 0
    views: list[Callable[[Any], Any]] = []  # each makes one from a workspace

    def view(make: Callable[[Any], Any]) -> str:
        views.append(make)
        return f"view{len(views) - 1}"

    for i, (kind, size, shape) in enumerate(forms):
        span, start = slice(start, start + size), start + size
        if kind == "number":
            tests.append(f"type(x{i}) is float")
            copies.append(f"cells[{span.start}] = x{i}")
        elif kind == "array" and len(shape) == 1:
            tests.append(f"type(x{i}) is ndarray")
            copies.append(f"{view(lambda w, span=span: memoryview(w.arguments[span]))}[:] = x{i}")  # type: ignore[misc]
        elif kind == "floats":
            tests.append(f"type(x{i}) is list and list(map(type, x{i})) == [float] * {size}")
            copies.append(f"pack_into('{size}d', cells, {8 * span.start}, *x{i})")
        else:
            return no_shortcut

    def written(form: Form, start: int) -> str:
        kind, size, details = form
        if kind == "number":
            return f"{view(lambda w: memoryview(w.results))}[{start}]"
        if kind == "floats":
            return f"{view(lambda w: memoryview(w.results[start : start + size]))}.tolist()"
        if kind == "array":
            return f"{view(lambda w: w.results[start : start + size].reshape(details))}.copy()"
        if kind == "sequence" and details[1] is tuple and len(details[0]) == 2:  # a value and its gradient
            first, second = details[0]
            return f"({written(first, start)}, {written(second, start + first[1])})"
        assemble = assembler(form, start)
        return f"{view(lambda w: assemble)}({view(lambda w: w.results)}.copy())"

    def new_place() -> tuple[Any, ...]:
        workspace = workspaces.take([])
        return workspace.address, workspace.cells.data, *[make(workspace) for make in views]

    source = _TEMPLATE.format(
        later_names=", ".join(f"x{i}" for i in range(1, len(forms))),
        more_arguments=", ".join(map(str, more_arguments)),
        tests=" and ".join(tests),
        copies="; ".join(copies),
        result=f"({', '.join(written(*result) for result in results)})",
        views="".join(f"view{i}, " for i in range(len(views))),
    )
    names = {"ndarray": np.ndarray, "pack_into": struct.pack_into, "tracing": current_trace.get, "idle": []}
    names |= {"holds": holds, "function": function, "new_place": new_place}
    exec(source, names)
    return names.pop("shortcut")  # type: ignore[return-value]
