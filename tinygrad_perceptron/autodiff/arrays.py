"""NumPy arrays of our numbers. NumPy is loaded only once somebody else has loaded it."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence, Sized
from typing import Any

# What stands in for each of NumPy's and SciPy's functions. Left alone, NumPy would decide comparisons and
# maxima with `if`, which cannot be traced. The ops add themselves.
UFUNCS: dict[str, Callable[..., Any]] = {
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "equal": lambda a, b: a == b, "not_equal": operator.ne,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_,
}  # fmt: skip
_ARITHMETIC = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
}  # fmt: skip


def is_array(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("numpy"), "ndarray", ()))


def holds_numbers(kind: type) -> bool:
    """Whether it is an array or a data frame, and not one of NumPy's single numbers."""
    return hasattr(kind, "__array__") and hasattr(kind, "__len__")


def elementwise(
    f: Callable[..., Any], operands: Sequence[Any], method: str = "__call__", **options: Any
) -> Any:
    """f on each number of the arrays, which are broadcast. With no node in it, the result holds floats."""
    import numpy as np

    ufunc = np.frompyfunc(f, len(operands) if method == "__call__" else 2, 1, identity=None)
    with np.errstate(all="ignore"):  # NumPy would warn of what IEEE 754 defines
        result = getattr(ufunc, method)(*map(_plain, operands), **options)
    if hasattr(result, "infer_objects"):  # pandas keeps its labels
        return result.infer_objects()
    if type(result) is np.ndarray and not options.get("out"):
        return array_of(result.ravel().tolist()).reshape(result.shape)
    return result


def array_of(items: list[Any]) -> Any:
    import numpy as np

    return _ours(np.array(items))


def apply_ufunc(self: object, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """The __array_ufunc__ of nodes, and of arrays that hold them."""
    import numpy as np

    name = ufunc.__name__
    if name in _ARITHMETIC and isinstance(inputs[0], np.number) and not (isinstance(self, Sized) or options):
        return _ARITHMETIC[name](float(inputs[0]), self)  # x[i] * w, which is far more common than the rest
    if "out" in options:
        options["out"] = tuple(map(_plain, options["out"]))
    # For an empty array, only NumPy knows the result's type.
    if name in UFUNCS and all(np.size(_plain(x)) for x in inputs):
        options.pop("dtype", None)
        return elementwise(UFUNCS[name], inputs, method, **options)
    result = getattr(ufunc, method)(*map(_plain, inputs), **options)
    # np.quantile asks for an array, and NumPy does not pass that wish on.
    if sys._getframe(1).f_code.co_name == "_lerp":
        return np.asarray(result)
    return _ours(result)


def _is_traced(tests: Any) -> bool:
    return is_array(tests) and tests.dtype == object and any(getattr(test, "rank", 0) for test in tests.flat)


def _plain(x: Any) -> Any:
    """A node or an array of ours as NumPy's own array, which does not call us again."""
    is_ours = getattr(type(x), "__array_ufunc__", None) is apply_ufunc
    return sys.modules["numpy"].asarray(x) if is_ours else x


def _ours(x: Any) -> Any:
    is_of_objects = type(x) is sys.modules["numpy"].ndarray and x.dtype == object
    return x.view(node_array()) if is_of_objects else x


@functools.cache
def node_array() -> Any:
    """The type of the object arrays that this library hands out."""
    import numpy as np

    class NodeArray(np.ndarray):
        __array_ufunc__ = apply_ufunc

        def __array_function__(self, f: Any, types: Any, arguments: Any, options: Any) -> Any:
            if f is np.where and len(arguments) == 3 and _is_traced(arguments[0]):
                return elementwise(UFUNCS["where"], arguments)
            result = super().__array_function__(f, types, arguments, options)
            return result.item() if type(result) is NodeArray and not result.shape else _ours(result)

        def __reduce__(self) -> Any:
            return np.asarray(self).__reduce__()

        def __repr__(self) -> str:
            return repr(np.asarray(self))

    return NodeArray
