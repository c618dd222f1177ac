"""The outside state that a function may read, and a quick test of whether it has changed.

Code names the globals and attributes that it reads, so the walk follows those names and no others. It stops
at the code of installed libraries, and takes their objects as wholes.
"""

import abc
import contextlib
import dis
import functools
import gc
import io
import itertools
import logging
import math
import operator
import os
import pickle
import random
import sys
import sysconfig
import threading
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..autodiff.arrays import node_array
from ..autodiff.collector import cached_property
from ..autodiff.errors import TraceError
from ..autodiff.forms import slots_of
from ..autodiff.op import Node, Op
from ..autodiff.primitive import Primitive
from ..autodiff.scan import Steps
from ..autodiff.value import Value

MAX_ITEMS = 10_000_000

_MISSING = object()
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_PACKAGE = __name__.partition(".")[0]
_PLAIN = {type(None), bool, int, float, complex, str, bytes, range, slice, type(...), object, types.CodeType}
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator
_NO_STATE = (np.number, np.bool_, np.dtype, logging.Logger, type(threading.Lock()), type(threading.RLock()))
_NO_STATE += (type(vars(abc.ABC)["_abc_impl"]), contextlib._GeneratorContextManager)  # type: ignore[assignment]
_COLLECTIONS = list, tuple, set, frozenset, deque, dict, types.MappingProxyType
# Their code is known to read nothing but its arguments.
_PURE = {_PACKAGE, "builtins", "math", "numpy", "collections", "itertools"}
_PURE |= {"operator", "_operator", "functools", "_functools"}
_READS_ALL_DATA = {"vars", "__dict__", "parameters", "asdict", "astuple", "format", "__match_args__"}
_READS_ANY_NAME = {"getattr", "hasattr", "attrgetter", "methodcaller", "__getattribute__"}
_ONLY_WRITES = {"append", "appendleft", "extend", "add"}
_ANNOTATIONS = {"__annotate__", "__annotate_func__"}  # functions since Python 3.14
_NOT_RUN_BY_A_CALL = {
    "__getstate__",
    "__getnewargs__",
    "__init__",
    "__post_init__",
    "__new__",
    "__repr__",
    "__del__",
    "__init_subclass__",
}


class Unwatched:
    """A base for the compiler's own caches, which never change a result."""


class _Place(NamedTuple):
    """Something that held `seen`. `put` puts that back."""

    name: str
    read: functools.partial[Any]
    seen: Any
    put: Callable[[Any], object] | None = None


class Watch(Unwatched):
    def __init__(self, f: Callable[..., Any]) -> None:
        walk = _Walk(f)
        self.names, self.generators, self.results = walk.names, walk.generators, walk.results
        self.calls_libraries = walk.calls_libraries
        self._slots, self._contents, self._copies = walk.slots, walk.contents, walk.copies
        self._alive = walk.seen  # so that no address is used again

    @cached_property
    def holds(self) -> Callable[[], bool]:
        """`not self.changes()`, written out with no loop, because every compiled call pays for it."""
        objects: dict[str, Any] = {}

        def name(x: Any) -> str:
            objects[f"x{id(x)}"] = x
            return f"x{id(x)}"

        def call(read: Any) -> str:
            return f"{name(read.func)}({', '.join(map(name, read.args))})"

        tests = [f"{call(place.read)} is {name(place.seen)}" for place in self._slots]
        tests += [f"{call(place.read)} == {name(place.seen)}" for place in self._copies]
        if collections := [place.read() for place in self._contents]:
            lengths, items = (
                [len(p.seen) for p in self._contents],
                [x for p in self._contents for x in p.seen],
            )
            tests.append(call(functools.partial(_hold_the_same, collections, lengths, items)))
        holds: Callable[[], bool] = eval(f"lambda: {' and '.join(tests) or True}", objects)
        return holds

    def changes(self) -> list[_Place]:
        changed = [place for place in self._slots if place.read() is not place.seen]
        changed += [
            place for place in self._contents if list(map(id, place.read())) != list(map(id, place.seen))
        ]
        return changed + [place for place in self._copies if place.read() != place.seen]

    def generator_states(self) -> dict[str, bytes]:
        return {name: state_of(generator) for name, generator in self.generators.items()}

    def restore(self) -> None:
        for place in self.changes():
            if place.put:
                place.put(place.seen)

    def summary(self) -> list[Any]:
        """The state, leaving out which objects hold it."""
        objects = [place.seen for place in self._slots] + [x for place in self._contents for x in place.seen]
        plain = [repr(x) for x in objects if type(x) in _PLAIN or isinstance(x, np.generic)]
        return [plain, [len(place.seen) for place in self._contents], [place.seen for place in self._copies]]


def state_of(generator: Any) -> bytes:
    return b"" if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)


def _hold_the_same(collections: list[Any], lengths: list[int], items: list[Any]) -> bool:
    present = itertools.chain.from_iterable(collections)
    return list(map(len, collections)) == lengths and all(map(operator.is_, present, items))


class _Names(NamedTuple):
    globals: set[str]
    attributes: set[str]
    imports: set[str]
    cells: set[str]
    written: set[str]


@functools.lru_cache(maxsize=512)
def _names_in(code: types.CodeType) -> _Names:
    """What the code reads, with the functions inside it. `log.append(x)` and `calls += 1` only write."""
    names, steps = _Names(set(), set(), set(), set(), set()), list(dis.get_instructions(code))
    targets = {
        (step.positions.lineno, step.positions.col_offset)
        for step in steps
        if step.positions and step.positions.col_offset is not None
        if step.opname in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF")
    }
    for before, step, after in zip(steps, steps[1:], steps[2:]):
        kind = {
            "LOAD_GLOBAL": names.globals, "LOAD_NAME": names.globals, "LOAD_DEREF": names.cells,
            "LOAD_CLASSDEREF": names.cells, "LOAD_FROM_DICT_OR_DEREF": names.cells,
            "LOAD_ATTR": names.attributes, "LOAD_METHOD": names.attributes,
            "LOAD_SUPER_ATTR": names.attributes, "IMPORT_FROM": names.attributes,
            "IMPORT_NAME": names.imports, "STORE_ATTR": names.written,
        }.get(step.opname)  # fmt: skip
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        is_call_of_write = after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in _ONLY_WRITES
        if step.opname == "MATCH_CLASS":
            names.attributes.update(("__match_args__", "isinstance"))
        elif kind is None or (step.argval == "grad" and before.argval in ("tp", _PACKAGE)):
            continue
        elif step.opname.startswith("LOAD") and (
            start in targets or (is_call_of_write and _dropped(steps, after))
        ):
            names.written.add(step.argval)
        else:
            kind.add(step.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            for mine, inner in zip(names, _names_in(constant)):
                mine.update(inner)
    return names


def _dropped(steps: list[dis.Instruction], method: dis.Instruction) -> bool:
    """Whether a call of the method is a whole statement, unlike np.add(a, b) or np.append(a, b)."""
    start = method.positions and (method.positions.lineno, method.positions.col_offset)
    return any(
        step.opname == "POP_TOP"
        and step.positions
        and (step.positions.lineno, step.positions.col_offset) == start
        for step in steps
    )


@functools.lru_cache(maxsize=512)
def _is_library(module_name: str | None) -> bool:
    """An installed package that builds on this one counts as the user's code."""
    if (module := sys.modules.get(module_name or "")) is None or module_name == "__main__":
        return False
    root, file = module.__name__.partition(".")[0], vars(module).get("__file__") or ""
    if root == _PACKAGE or (root in sys.stdlib_module_names and not file):
        return True
    if "-packages" not in file:
        return file.startswith(sysconfig.get_path("stdlib"))
    return not any(_package_of(x) == _PACKAGE for x in list(vars(module).values()))


def _is_foreign(kind: type) -> bool:
    """A type written in C keeps its state out of sight, wherever it comes from."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or _is_library(kind.__module__)


def _package_of(x: Any) -> str:
    if issubclass(type(x), types.ModuleType):
        return str(vars(x).get("__name__")).partition(".")[0]
    owner = x if type(x) is types.FunctionType or issubclass(type(x), type) else type(x)
    return str(getattr(owner, "__module__", "")).partition(".")[0]


class _Walk:
    def __init__(self, f: Callable[..., Any]) -> None:
        self.slots: list[_Place] = []  # each holds one object
        self.contents: list[_Place] = []  # each holds a row of objects
        self.copies: list[_Place] = []  # each is compared by equality
        self.generators: dict[str, Any] = {}
        self.results: list[Value] = []  # Values that are not leaves
        self.names: set[str] = set()
        self.calls_libraries = False
        self.seen: dict[int, Any] = {}
        self._size = 0
        self._attributes: set[str] = set()
        self._written: set[str] = set()
        self._values: list[Value] = []
        self._guarded: set[tuple[object, object]] = set()
        # Attributes that no code has named yet: the level at which each opens anyway, and how to follow it.
        self._unread: defaultdict[str, list[tuple[int, Callable[[], None]]]] = defaultdict(list)
        self._waiting: list[tuple[Any, str]] = [(f, getattr(f, "__name__", "f"))]
        while self._waiting:
            while self._waiting:
                self._visit(*self._waiting.pop())
            self._open_named_attributes()
        for name in self._attributes & {"grad", "label"}:
            read = functools.partial(_each, operator.attrgetter(name), self._values)
            self.copies.append(_Place(f"a Value's .{name}", read, read()))

    def _open_named_attributes(self) -> None:
        level = 2 if self.names & _READS_ANY_NAME else 1 if self.names & _READS_ALL_DATA else 0
        for name in list(self._unread):
            reach = math.inf if name in self._attributes else -1 if name in self._written else level
            entries = self._unread.pop(name)
            self._unread[name] = [entry for entry in entries if entry[0] > reach]
            for opens_at, follow in entries:
                if opens_at <= reach:
                    follow()

    def _visit(self, x: Any, name: str) -> None:
        kind = type(x)
        if kind in _PLAIN or id(x) in self.seen or issubclass(kind, (Unwatched, Steps, *_NO_STATE)):
            return
        self.seen[id(x)] = x
        if kind is Value:
            self._note_values([x])
        elif issubclass(kind, types.ModuleType):
            self.calls_libraries |= _is_library(x.__name__) and x.__name__ not in _PURE
            self._namespace(vars(x), f"{x.__name__}.", None if _is_library(x.__name__) else 2)
        elif issubclass(kind, type):
            is_ours = _package_of(x) == _PACKAGE and x is not Value  # a new model may draw its weights
            self.calls_libraries |= is_ours or (_is_library(x.__module__) and _package_of(x) not in _PURE)
            self._class(x, is_called=True)
        elif issubclass(kind, _GENERATORS):
            self.generators[name] = x
        elif x is os.environ or x is os.getenv:
            self.copies.append(_Place("os.environ", functools.partial(os.environ.copy), os.environ.copy()))
        elif kind is np.ndarray or kind is node_array():
            self._array(x, name)
        elif kind is types.FunctionType:
            self._function(x, name)
        elif issubclass(kind, Node | Op) and kind is not Primitive:
            pass
        elif issubclass(kind, _COLLECTIONS):
            self._collection(x, name)
            if kind not in _COLLECTIONS:
                self._instance(x, name)
        elif (parts := _parts_of(x)) is not None:
            self.names.add(getattr(x, "__name__", kind.__name__))
            self._waiting += [(part, name) for part in parts]
        elif not _is_foreign(kind) or _package_of(x) == _PACKAGE or kind is types.SimpleNamespace:
            self._instance(x, name)
        elif isinstance(x, Iterator) and not (isinstance(x, io.IOBase) and not x.closed and x.writable()):
            _refuse(name, "an iterator or an open file")
        elif not isinstance(x, io.IOBase):
            self._whole(x, name)

    def _slot(
        self, name: str, read: functools.partial[Any], put: Callable[[Any], object] | None = None
    ) -> None:
        self.slots.append(_Place(name, read, seen := read(), put))
        self._waiting.append((seen, name))

    def _entry(self, space: Mapping[str, Any], key: str, name: str) -> None:
        if (id(space), key) not in self._guarded:
            self._guarded.add((id(space), key))
            self._slot(name, functools.partial(space.get, key, _MISSING), functools.partial(_put, space, key))

    def _function(self, f: types.FunctionType, name: str) -> None:
        names, package = _names_in(f.__code__), str(f.__globals__.get("__name__")).partition(".")[0]
        is_users = not _is_library(f.__globals__.get("__name__"))
        for variable, cell in zip(f.__code__.co_freevars, f.__closure__ or ()):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                if variable in names.cells and (
                    is_users or package == _PACKAGE or callable(cell.cell_contents)
                ):
                    read = functools.partial(getattr, cell, "cell_contents")
                    self._slot(variable, read, functools.partial(setattr, cell, "cell_contents"))
        self._namespace(vars(f), f"{name}.", 2, closed=True)
        if not is_users:
            self.names.add(f.__name__)
            self.calls_libraries |= package not in _PURE
            self._attributes |= names.attributes - {"grad", "label"} if package == _PACKAGE else set()
            return
        self.names |= names.globals | names.attributes
        self._attributes |= names.attributes
        self._written |= names.written
        if hidden := names.globals & {"globals", "eval", "exec"} - f.__globals__.keys():
            _refuse(f"{hidden.pop()}() in {f.__name__}", "code that names its variables only as it runs")
        for part in "__code__", "__defaults__", "__kwdefaults__":
            if getattr(f, part) is not None:
                self._slot(f"{f.__name__}.{part}", functools.partial(getattr, f, part))
        for variable in names.globals:
            self._entry(f.__globals__, variable, variable)
        for module in names.imports:
            for key in {module, module.partition(".")[0]}:
                self._entry(sys.modules, key, key)

    def _namespace(
        self, space: Mapping[str, Any], prefix: str, level: int | None, closed: bool = False
    ) -> None:
        """Follow the entries that code names. From `level` on, follow all."""
        for key in list(space):
            opens_at = 3 if level is None or str(key).startswith("__") else level
            self._unread[key].append((opens_at, functools.partial(self._entry, space, key, f"{prefix}{key}")))
        if level is not None and not closed:  # a new attribute may hide another, or be asked for
            read = functools.partial(len, space)
            self.copies.append(_Place(f"the attributes of {prefix[:-1]}", read, len(space)))

    def _class(self, kind: type, is_called: bool) -> None:
        if (kind, is_called) in self._guarded:
            return
        self._guarded.add((kind, is_called))
        has_foreign_code = _has_foreign_base(kind)
        for base in kind.__mro__:
            if _is_library(base.__module__) and _package_of(base) != _PACKAGE:
                continue
            if (key := ~id(base)) not in self.seen:
                self.seen[key] = space = vars(base)
                self._namespace(space, f"{base.__name__}.", 0 if has_foreign_code else 2)
            space = self.seen[key]
            for name in list(space):  # Python calls the special methods without naming them
                may_run = name not in _ANNOTATIONS and (is_called or name not in _NOT_RUN_BY_A_CALL)
                if name.startswith("__") and callable(space[name]) and may_run:
                    self._entry(space, name, f"{base.__name__}.{name}")

    def _instance(self, x: Any, name: str) -> None:
        kind = type(x)
        self._class(kind, is_called=False)
        self.slots.append(_Place(f"the class of {name}", functools.partial(type, x), kind))
        level = 0 if _has_foreign_base(kind) or kind is Primitive else 1
        if isinstance(x, threading.local | np.ndarray):
            _refuse(name, f"a {kind.__name__}")
        if hasattr(x, "__dict__"):
            self.slots.append(_Place(name, functools.partial(getattr, x, "__dict__"), vars(x)))
            self._namespace(vars(x), f"{name}.", level)
            if callable(wrapped := vars(x).get("__wrapped__")):
                self._waiting.append((wrapped, name))
        for key in slots_of(kind):
            read, put = functools.partial(getattr, x, key, _MISSING), functools.partial(setattr, x, key)
            self._unread[key].append((level, functools.partial(self._slot, f"{name}.{key}", read, put)))

    def _collection(self, x: Any, name: str) -> None:
        is_mapping = isinstance(x, Mapping)
        self._count(len(x), name)
        if not isinstance(x, tuple | frozenset):
            put = functools.partial(_refill, x, dict(x) if is_mapping else None)
            for view in (x.keys(), x.values()) if is_mapping else (x,):
                self.contents.append(_Place(name, functools.partial(_same, view), list(view), put))
        if is_mapping:
            self._items(x.keys(), itertools.repeat("key"), name)
        self._items(x.values() if is_mapping else x, x if is_mapping else itertools.count(), name)

    def _items(self, items: Collection[Any], keys: Iterable[Any], name: str) -> None:
        kinds = set(map(type, items))
        if kinds == {Value}:
            self._note_values(items)
        elif Value in kinds or not all(kind in _PLAIN or issubclass(kind, Node) for kind in kinds):
            self._waiting += [
                (x, f"{name}[{key!r:.20}]") for key, x in zip(keys, items) if type(x) not in _PLAIN
            ]

    def _note_values(self, values: Collection[Value]) -> None:
        self._values += values
        self.results += [value for value in values if value.rule]

    def _array(self, x: Any, name: str) -> None:
        self._count(x.size, name)
        read, put = functools.partial(_array_state, x), functools.partial(_restore_array, x, x.copy())
        self.copies.append(_Place(name, read, read(), put))
        if x.dtype.kind == "O":  # its bytes are addresses, which `put` keeps in use
            self._items(x.ravel().tolist(), itertools.count(), f"{name}.flat")

    def _whole(self, x: Any, name: str) -> None:
        """A library's object is the same while it pickles the same. Code and Values in it are followed."""
        self.calls_libraries |= _package_of(x) not in _PURE
        inside: list[Any] = []
        try:
            seen = _pickled(x, inside)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError):
            _refuse(name, f"a {type(x).__name__}")
        self.copies.append(_Place(name, functools.partial(_pickled, x, []), seen))
        self._waiting += [(part, name) for part in inside]

    def _count(self, items: int, name: str) -> None:
        self._size += items
        if self._size > MAX_ITEMS:
            raise TraceError(
                f"too much outside state to watch: with {name}, the function can reach over {MAX_ITEMS:,}"
                " items. Pass the part that it needs as an argument."
            )


def _has_foreign_base(kind: type) -> bool:
    """A library's methods may read any attribute."""
    plain = "builtins", "abc", "typing", "types", _PACKAGE
    return any(_is_library(base.__module__) and _package_of(base) not in plain for base in kind.__mro__)


def _parts_of(x: Any) -> list[Any] | None:
    """What a wrapper with no state of its own holds, or None for any other object."""
    if isinstance(x, functools.partial):
        return [x.func, x.args, x.keywords or None]
    if isinstance(x, property):
        return [x.fget]
    if isinstance(x, functools.cached_property | functools.partialmethod):
        return list(vars(x).values())
    if type(x) is weakref.ref:
        return [x()]
    if isinstance(x, operator.attrgetter | operator.methodcaller):
        return []
    is_routine = (callable(x) and hasattr(x, "__name__")) or hasattr(type(x), "__get__")
    if not (is_routine and _is_foreign(type(x))):
        return None
    parts = [getattr(x, name, None) for name in ("__self__", "__func__", "__wrapped__")]
    functions = [part for part in gc.get_referents(x) if type(part) is types.FunctionType]
    return [part for part in parts if not isinstance(part, types.ModuleType)] + functions


def _pickled(x: Any, inside: list[Any]) -> bytes:
    class Pickler(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            is_ours = _package_of(part) == _PACKAGE or not _is_foreign(type(part))
            is_code = type(part) is types.FunctionType and not _is_library(part.__module__)
            if part is not x and (is_ours or is_code or isinstance(part, _GENERATORS + _NO_STATE[3:])):
                inside.append(part)
                return int, (id(part),)
            return NotImplemented

    inside.clear()
    Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(x)
    return file.getvalue()


def _same(x: Any) -> Any:
    return x


def _each(read: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return list(map(read, items))


def _array_state(x: Any) -> tuple[Any, ...]:
    return x.shape, x.dtype, x.tobytes()


def _restore_array(x: Any, copy: Any, _: object) -> None:
    np.copyto(x, copy)


def _put(space: Any, key: str, seen: Any) -> None:
    if isinstance(space, dict) and seen is _MISSING:
        space.pop(key, None)
    elif isinstance(space, dict):
        space[key] = seen


def _refill(x: Any, entries: dict[Any, Any] | None, items: list[Any]) -> None:
    x.clear()
    (x.update if hasattr(x, "update") else x.extend)(items if entries is None else entries)


def _refuse(name: str, what: str) -> NoReturn:
    raise TraceError(
        f"the function reads {name}, which is {what}, and compiled code could not notice when that changes."
        " Read it outside the function, and pass the numbers in."
    )
