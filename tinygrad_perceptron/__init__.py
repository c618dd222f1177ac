"""Scalar autodiff you can read: build a perceptron, check its gradients, draw its graph.

Importing this loads the standard library only. NumPy, LLVM and Graphviz load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .autodiff.errors import DomainError, TraceError
from .autodiff.floats import Constant
from .autodiff.functions import dot, logsumexp, mean, softmax, take, total
from .autodiff.ops import (
    atan,
    cos,
    erf,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    relu,
    sigmoid,
    sin,
    softplus,
    sqrt,
    tan,
    tanh,
    where,
)
from .autodiff.primitive import primitive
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
    "MLP", "SGD", "Adam", "Constant", "DomainError", "Module", "Perceptron", "TraceError", "Value",
    "analytic_gradients", "animate", "assert_gradients", "atan", "binary_cross_entropy", "check_perceptron",
    "compile_cost", "cos", "cross_entropy", "dot", "draw", "erf", "exp", "explain", "expm1", "fit", "grad",
    "gradcheck", "hessian", "hinge", "jacobian", "jit", "load", "log", "log1p", "logsumexp", "maximum",
    "mean", "minimum", "mse", "primitive", "relu", "save", "sigmoid", "sin", "softmax", "softplus", "sqrt",
    "take", "tan", "tanh", "total", "value_and_grad", "where",
]  # fmt: skip
