"""Python's operators and the function methods, for any kind of node."""

from collections.abc import Callable
from typing import Any

from . import ops
from .floats import is_number
from .op import Node, Number, Op, SomeNode, UnaryOp


def operator_for(op: Op, *, reflected: bool = False) -> Callable[[SomeNode, Number], SomeNode]:
    def method(self: SomeNode, other: Number) -> Any:
        if not (isinstance(other, Node) or is_number(other)):
            return NotImplemented  # an array gets its turn; anything else becomes Python's TypeError
        return op(other, self) if reflected else op(self, other)

    return method


def _method_for(op: UnaryOp) -> Callable[[SomeNode], SomeNode]:
    return lambda self: self.apply(op)


class Arithmetic(Node):
    __slots__ = ()

    __add__, __radd__ = operator_for(ops.ADD), operator_for(ops.ADD, reflected=True)
    __sub__, __rsub__ = operator_for(ops.SUB), operator_for(ops.SUB, reflected=True)
    __mul__, __rmul__ = operator_for(ops.MUL), operator_for(ops.MUL, reflected=True)
    __truediv__, __rtruediv__ = operator_for(ops.DIV), operator_for(ops.DIV, reflected=True)
    __rpow__ = operator_for(ops.POW, reflected=True)

    def __pow__(self: SomeNode, exponent: Number) -> SomeNode:
        return operator_for(ops.power_op(exponent))(self, exponent)

    def __pos__(self: SomeNode) -> SomeNode:
        return self

    __neg__ = _method_for(ops.NEG)
    __abs__ = _method_for(ops.ABS)

    # np.exp(v) calls v.exp(), so these also serve NumPy.
    exp = _method_for(ops.exp)
    expm1 = _method_for(ops.expm1)
    log = _method_for(ops.log)
    log1p = _method_for(ops.log1p)
    sqrt = _method_for(ops.sqrt)
    sin = _method_for(ops.sin)
    cos = _method_for(ops.cos)
    tan = _method_for(ops.tan)
    atan = arctan = _method_for(ops.atan)
    tanh = _method_for(ops.tanh)
    erf = _method_for(ops.erf)
    sigmoid = _method_for(ops.sigmoid)
    softplus = _method_for(ops.softplus)
    relu = _method_for(ops.relu)
