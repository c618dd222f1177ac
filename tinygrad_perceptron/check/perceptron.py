"""Three independent ways to a perceptron's gradient, side by side."""

from dataclasses import replace
from typing import Any

from ..autodiff.op import Number
from ..nn.losses import mse
from ..nn.perceptron import Perceptron
from .analytic import analytic_gradients, perceptron_samples
from .gradcheck import gradcheck
from .report import Report


def check_perceptron(model: Perceptron, X: Any, y: Any) -> Report:
    """Backprop, the closed form and a finite difference for each parameter, on the mean squared error."""
    rows, targets = perceptron_samples(model, X, y)

    def cost(_parameters: object) -> Number:  # gradcheck moves the model's own parameters
        return mse([model(row) for row in rows], targets)

    report = gradcheck(cost, model.parameters(), analytic_gradients(model, rows, targets), thorough=True)
    return replace(report, claim_heading="formula")
