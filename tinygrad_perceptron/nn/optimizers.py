"""Update rules. Each is one method on one weight: step() runs it on floats, and fit() compiles it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from ..autodiff.floats import is_number
from ..autodiff.op import Number
from ..autodiff.ops import sqrt
from ..autodiff.value import Value


class Optimizer(ABC):
    state_size: ClassVar[int]  # how many numbers the rule remembers for each weight; they start at 0

    def __init__(self, parameters: Iterable[Value], lr: float, weight_decay: float) -> None:
        self.parameters = list(dict.fromkeys(parameters))  # a weight that is listed twice steps once
        if not self.parameters or not all(isinstance(p, Value) and p.rule is None for p in self.parameters):
            raise TypeError("an optimizer needs leaf Values to train, such as model.parameters()")
        self.lr = setting("lr", lr)
        self.weight_decay = setting("weight_decay", weight_decay, zero_allowed=True)
        self.state: list[Sequence[float]] = [[0.0] * self.state_size for _ in self.parameters]

    @abstractmethod
    def settings(self) -> list[float]:
        """The numbers that update() needs. Compiled code reads them at run time, so they can change."""

    @staticmethod
    @abstractmethod
    def update(weight: Number, grad: Number, state: Sequence[Number], settings: Sequence[Number]) -> Any:
        """The next weight and the next state."""

    def step(self) -> None:
        """Move each parameter against its .grad."""
        settings = self.settings()
        for index, p in enumerate(self.parameters):
            p.data, self.state[index] = self.update(p.data, p.grad, self.state[index], settings)

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = 0.0


class SGD(Optimizer):
    """Gradient descent, w ← w − lr · ∂C/∂w, with momentum and weight decay as in torch.optim.SGD."""

    state_size = 1

    def __init__(
        self, parameters: Iterable[Value], lr: float = 0.1, momentum: float = 0.0, weight_decay: float = 0.0
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        self.momentum = setting("momentum", momentum, zero_allowed=True, below=1.0)

    def settings(self) -> list[float]:
        return [self.lr, self.weight_decay, self.momentum]

    @staticmethod
    def update(weight: Number, grad: Number, state: Sequence[Number], settings: Sequence[Number]) -> Any:
        lr, weight_decay, momentum = settings
        velocity = momentum * state[0] + weight_decay * weight + grad
        return weight - lr * velocity, [velocity]


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015), with weight decay added to the gradient as in torch.optim.Adam."""

    state_size = 4

    def __init__(
        self,
        parameters: Iterable[Value],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, weight_decay)
        beta1, beta2 = (setting("each of betas", beta, zero_allowed=True, below=1.0) for beta in betas)
        self.betas, self.eps = (beta1, beta2), setting("eps", eps)

    def settings(self) -> list[float]:
        return [self.lr, self.weight_decay, *self.betas, self.eps]

    @staticmethod
    def update(weight: Number, grad: Number, state: Sequence[Number], settings: Sequence[Number]) -> Any:
        lr, weight_decay, beta1, beta2, eps = settings
        mean, square, seen1, seen2 = state
        grad = grad + weight_decay * weight
        mean = beta1 * mean + (1 - beta1) * grad
        square = beta2 * square + (1 - beta2) * grad * grad
        # The same averages of the number 1 come to 1 − βᵗ, which corrects for having started at 0.
        seen1 = beta1 * seen1 + (1 - beta1)
        seen2 = beta2 * seen2 + (1 - beta2)
        return weight - lr * mean / (seen1 * (sqrt(square / seen2) + eps)), [mean, square, seen1, seen2]


def setting(name: str, number: Any, *, zero_allowed: bool = False, below: float = math.inf) -> float:
    """Check a rate or a similar argument."""
    if not is_number(number) or not (0 < number < below or (zero_allowed and number == 0)):
        limits = ("at least 0" if zero_allowed else "above 0") + (
            f" and below {below:g}" if below == 1 else ""
        )
        raise ValueError(f"{name} must be a finite number {limits}; got {number!r}")
    return float(number)
