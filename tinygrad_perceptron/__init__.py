"""Scalar autodiff you can read: build a perceptron, check its gradients, draw its graph.

Importing this loads the standard library only. NumPy, LLVM and Graphviz load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .autodiff.errors import DomainError, TraceError
from .autodiff.floats import Constant
from .autodiff.functions import dot, log_softmax, logsumexp, mean, softmax, take, total
from .autodiff.ops import (
    acos,
    asin,
    atan,
    atan2,
    clip,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    relu,
    sigmoid,
    sin,
    sinh,
    softplus,
    sqrt,
    tan,
    tanh,
    where,
)
from .autodiff.primitive import primitive
from .autodiff.scan import scan
from .autodiff.special import lgamma, log_normal_cdf
from .autodiff.transforms import grad, hessian, jacobian, value_and_grad
from .autodiff.value import Value
from .nn.losses import binary_cross_entropy, cross_entropy, hinge, mse
from .nn.mlp import MLP
from .nn.module import Module
from .nn.optimizers import SGD, Adam
from .nn.perceptron import Perceptron

_LOADED_ON_FIRST_USE = {
    "analytic_gradients": "check.perceptron",
    "animate": "viz.animation",
    "assert_gradients": "check.gradcheck",
    "check_perceptron": "check.perceptron",
    "compile_cost": "compiler.cost",
    "draw": "viz.diagram",
    "explain": "viz.explanation",
    "fit": "nn.fit",
    "gradcheck": "check.gradcheck",
    "inside_domain": "optimize",
    "jit": "compiler.jit",
    "load": "nn.storage",
    "save": "nn.storage",
}

if TYPE_CHECKING:
    from .check.gradcheck import assert_gradients, gradcheck
    from .check.perceptron import analytic_gradients, check_perceptron
    from .compiler.cost import compile_cost
    from .compiler.jit import jit
    from .nn.fit import fit
    from .nn.storage import load, save
    from .optimize import inside_domain
    from .viz.animation import animate
    from .viz.diagram import draw
    from .viz.explanation import explain
else:

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f".{_LOADED_ON_FIRST_USE[name]}", __name__), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "MLP",
    "SGD",
    "Adam",
    "Constant",
    "DomainError",
    "Module",
    "Perceptron",
    "TraceError",
    "Value",
    "acos",
    "analytic_gradients",
    "animate",
    "asin",
    "assert_gradients",
    "atan",
    "atan2",
    "binary_cross_entropy",
    "check_perceptron",
    "clip",
    "compile_cost",
    "cos",
    "cosh",
    "cross_entropy",
    "dot",
    "draw",
    "erf",
    "erfc",
    "exp",
    "explain",
    "expm1",
    "fit",
    "grad",
    "gradcheck",
    "hessian",
    "hinge",
    "hypot",
    "inside_domain",
    "jacobian",
    "jit",
    "lgamma",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_normal_cdf",
    "log_softmax",
    "logsumexp",
    "maximum",
    "mean",
    "minimum",
    "mse",
    "primitive",
    "relu",
    "save",
    "scan",
    "sigmoid",
    "sin",
    "sinh",
    "softmax",
    "softplus",
    "sqrt",
    "take",
    "tan",
    "tanh",
    "total",
    "value_and_grad",
    "where",
]  # fmt: skip
