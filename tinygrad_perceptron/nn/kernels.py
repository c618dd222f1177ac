"""A model's predictions, cost and gradient as machine code, shared by all models of one architecture."""

from operator import attrgetter
from typing import Any, Literal

import numpy as np

from ..autodiff.collector import collector_paused
from ..autodiff.forms import flatten
from ..autodiff.value import Value
from ..compiler.cache import Cache
from ..compiler.rows import RowKernel, RowTrace
from ..compiler.table import Floats
from .data import inputs_for
from .model import Model
from .objective import Loss, sample_loss

Purpose = Literal["predict", "cost", "gradient", "gradient and cost"]

_kernels: Cache[RowKernel] = Cache(32)


def predict(model: Model, X: Any) -> Floats:
    inputs, weights = inputs_for(model, X), weights_of(model)
    outputs = kernel_for(model, "predict").run([weights], inputs)
    return outputs[:, 0] if model.n_outputs == 1 else outputs


def weights_of(model: Model) -> Floats:
    parameters = model.parameters()
    if set(map(type, parameters)) != {Value}:
        raise TypeError("a model's weights and biases must be Values: to set one, assign to its .data")
    if len(set(parameters)) < len(parameters):
        raise ValueError(
            "the model uses one Value as two weights, which only model(x) and backward() support"
        )
    return np.fromiter(map(attrgetter("data"), parameters), np.float64, len(parameters))


def kernel_for(
    model: Model, purpose: Purpose, loss: Loss = "", y_width: int = 0, **options: Any
) -> RowKernel:
    """The options are RowKernel's."""
    architecture, traced = model.architecture(), None
    if architecture is None or callable(loss):
        # The user's code may read anything, so only its trace can say that it is unchanged.
        trace, outputs = traced = _trace(model, purpose, loss, y_width)
        architecture, loss = (trace.program.fingerprint(), tuple(outputs), model.n_inputs), ""
    key = architecture, purpose, loss, y_width, *options.items()
    if (kernel := _kernels.get(key)) is None:
        trace, outputs = traced or _trace(model, purpose, loss, y_width)
        summed = purpose != "predict"
        kernel = _kernels.keep(
            key, RowKernel(trace.program, outputs, model.n_inputs, summed=summed, **options)
        )
    return kernel


@collector_paused()
def _trace(model: Model, purpose: Purpose, loss: Loss, y_width: int) -> tuple[RowTrace, list[int]]:
    trace = RowTrace(len(model.parameters()), model.n_inputs, y_width)
    model = model.with_parameters(trace.parameters)
    if purpose == "predict":
        return trace, [trace.index_of(output) for output in flatten(model(trace.x))]
    cost, objective = sample_loss(model, loss, trace.x, trace.y)
    gradient = trace.share_of_gradient(objective) if "gradient" in purpose else []
    return trace, [*gradient, trace.share_of_mean(cost)] if "cost" in purpose else gradient
