"""What an op is, and what it needs from the numbers that record it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeAlias, TypeVar, cast, overload

from .arrays import UFUNCS, apply_ufunc, elementwise, holds_numbers
from .floats import to_float

# A float or a Node. Code written for a Number runs eagerly, builds a graph, or is compiled.
Number: TypeAlias = Any
Formula: TypeAlias = Callable[..., Number]
SomeNode = TypeVar("SomeNode", bound="Node")

# While the compiler runs a function on stand-in numbers, this holds its Trace.
current_trace: ContextVar[Any] = ContextVar("current_trace", default=None)

NATIVE = "native"  # the processor, or the C library, has an op of this name


class Operator(Protocol):
    """For type checkers: a method such as __add__, which gives a node of its own kind."""

    def __get__(self, node: SomeNode, kind: object, /) -> Callable[[Number], SomeNode]: ...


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

    def __pos__(self) -> Self:
        return self

    conjugate = __pos__  # np.std asks for it
    __array_ufunc__ = apply_ufunc

    if TYPE_CHECKING:  # ops.py and function(), below, add these

        def _unary(self) -> Self: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = cast("Operator", None)
        __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __mod__ = __rmod__ = cast("Operator", None)
        __neg__ = __abs__ = relu = sigmoid = softplus = tanh = sinh = cosh = _unary
        exp = expm1 = log = log1p = log2 = log10 = sqrt = _unary
        sin = cos = tan = asin = acos = atan = erf = erfc = lgamma = log_normal_cdf = _unary


class Op:
    """A formula and its slopes.

    `forward(*operands)` is the result. `slopes(*operands)` is its derivative by each operand: a tuple, or
    one number for a UnaryOp. Slopes are written with this library's ops, so the one rule gives a number
    on floats, a higher derivative on Values, and machine code in the compiler.

    The compiler runs `forward` on its own numbers too, unless `compiled` is another formula, or NATIVE.
    """

    __slots__ = ("compiled", "fixed_slopes", "forward", "is_gentle", "name", "slopes")

    is_sum = False
    chooses = False  # where its slope by an operand is 0, that operand has no say
    lets_zero_win = False  # over an infinite factor

    def __init__(self, name: str, forward: Formula, slopes: Formula, compiled: Formula | str = "") -> None:
        self.name, self.forward, self.slopes, self.compiled = name, forward, slopes, compiled or forward
        # Hints for backward.py: slopes that never change, and whether finite operands give finite slopes.
        self.fixed_slopes: tuple[float, float] | None = None
        self.is_gentle = False

    def __call__(self, /, *operands: Number) -> Number:
        recorder: type[Node] | None = None
        for kind in set(map(type, operands)):
            if issubclass(kind, Node):
                if recorder is None or kind.rank > recorder.rank:
                    recorder = kind
            elif kind is not float and not self.is_sum and holds_numbers(kind):
                return elementwise(self, operands)
        return recorder.record(self, operands) if recorder else self.forward(*map(to_float, operands))

    def slopes_at(self, operands: Sequence[Number]) -> Sequence[Number]:
        """One slope for each operand, however many there are."""
        slopes: Sequence[Number] = self.slopes(*operands)
        return slopes

    def __reduce__(self) -> tuple[Any, ...]:
        from pkgutil import resolve_name

        homes = f"{__package__}.ops", f"{__package__}.special"  # a built-in op pickles as its name there
        places = [
            (home, name) for home in homes for name, op in vars(resolve_name(home)).items() if op is self
        ]
        return resolve_name, (":".join(places[0]),)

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
    @overload
    def __call__(self, x: Any, /) -> Any: ...
    def __call__(self, x: Number, /) -> Number:
        if type(x) is float:
            return self.forward(x)
        if isinstance(x, Node):
            return x.apply(self)
        return elementwise(self, (x,)) if holds_numbers(type(x)) else self.forward(to_float(x))

    def slopes_at(self, operands: Sequence[Number]) -> Sequence[Number]:
        return (self.slopes(*operands),)


class Sum(Op):
    """An op of any number of operands that adds up terms made from them."""

    __slots__ = ()
    is_sum = True


class Choice(Op):
    __slots__ = ()
    chooses = True


class Chain(Sum):
    __slots__ = ()
    lets_zero_win = True


def function(
    name: str, forward: Formula, slope: Formula, compiled: Formula | str = "", also: str = ""
) -> UnaryOp:
    """A UnaryOp that is a method of every node too, and that NumPy knows by its name, or as `also`."""
    op = UnaryOp(name, forward, slope, compiled)
    for alias in {name, also or name}:
        setattr(Node, alias, lambda self: self.apply(op))
        UFUNCS[alias] = op
    return op


def select(test: Number, a: Number, b: Number) -> Number:
    """`a if test else b` for use inside rules, where a traced test has no truth value yet."""
    if type(test) is bool:
        return a if test else b
    return where(test, a, b)


def shares(first_wins: Number, tie: Number = False) -> tuple[Number, Number]:
    """The slopes of a choice between two operands."""
    share = select(tie, 0.5, select(first_wins, 1.0, 0.0))
    return share, 1 - share


# The branch that is not taken has slope 0, so it adds nothing to a gradient even if it is NaN.
where = Choice(
    "where", lambda test, a, b: a if test else b, lambda test, a, b: (0.0, *shares(test != 0)), NATIVE
)
