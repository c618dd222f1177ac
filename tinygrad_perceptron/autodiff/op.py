"""What an op is, and what it needs from the numbers that record it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, overload

from .floats import to_float

# A float or a Node. Code written for a Number runs eagerly, builds a graph, or is compiled.
Number: TypeAlias = Any
Formula: TypeAlias = Callable[..., Number]
SomeNode = TypeVar("SomeNode", bound="Node")

# While the compiler runs a function on stand-in numbers, this holds its Trace.
current_trace: ContextVar[Any] = ContextVar("current_trace", default=None)

NATIVE = "native"  # the processor, or the C library, has an op of this name


class Node:
    """A number that records how it was made: a Value, or the compiler's stand-in for one."""

    __slots__ = ()

    rank: ClassVar[int] = 0  # where two kinds of node meet, the higher rank records the op
    rule: Op | None  # None in a leaf

    @property
    def operands(self) -> tuple[Number, ...]:
        """What the op was applied to: nodes, and plain floats for constants."""
        raise NotImplementedError

    @classmethod
    def record(cls, op: Op, operands: Sequence[Number]) -> Self:
        """Apply `op`, and return a node that remembers it."""
        raise NotImplementedError

    def apply(self, op: Op) -> Self:
        return self.record(op, (self,))


class Op:
    """A formula and its slopes.

    `forward(*operands)` is the result. `slopes(*operands)` is its derivative by each operand: a tuple, or
    one number for a UnaryOp. Slopes are written with this library's ops, so the one rule gives a number
    on floats, a higher derivative on Values, and machine code in the compiler.

    The compiler runs `forward` on its own numbers too, unless `compiled` is another formula, or NATIVE.
    """

    __slots__ = ("compiled", "forward", "name", "slopes")

    def __init__(self, name: str, forward: Formula, slopes: Formula, compiled: Formula | str = "") -> None:
        self.name, self.forward, self.slopes, self.compiled = name, forward, slopes, compiled or forward

    def __call__(self, /, *operands: Number) -> Number:
        recorder: type[Node] | None = None
        for kind in set(map(type, operands)):
            if issubclass(kind, Node) and (recorder is None or kind.rank > recorder.rank):
                recorder = kind
        return recorder.record(self, operands) if recorder else self.forward(*map(to_float, operands))

    def slopes_at(self, operands: Sequence[Number]) -> Sequence[Number]:
        """One slope for each operand, however many there are."""
        slopes: Sequence[Number] = self.slopes(*operands)
        return slopes

    def __reduce__(self) -> tuple[Any, ...]:
        from pkgutil import resolve_name

        home = f"{__package__}.ops"  # a built-in op pickles as its name there
        variable = next(name for name, op in vars(resolve_name(home)).items() if op is self)
        return resolve_name, (f"{home}:{variable}",)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # ops are told apart by identity

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class UnaryOp(Op):
    """An op of one operand, such as exp."""

    __slots__ = ()

    @overload
    def __call__(self, x: SomeNode, /) -> SomeNode: ...
    @overload
    def __call__(self, x: float, /) -> float: ...
    def __call__(self, x: Number, /) -> Number:
        if type(x) is float:
            return self.forward(x)
        return x.apply(self) if isinstance(x, Node) else self.forward(to_float(x))

    def slopes_at(self, operands: Sequence[Number]) -> Sequence[Number]:
        return (self.slopes(*operands),)
