"""Update rules. Each is one formula for one weight: step() runs it on arrays, and fit() compiles it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeAlias

from ..autodiff.floats import is_number
from ..autodiff.forms import as_floats
from ..autodiff.op import Number
from ..autodiff.packed import assign, data_of
from ..autodiff.value import Value

Numbers: TypeAlias = Sequence[Number]
# update(weight, grad, state, clock, settings) gives the next weight, state and clock.
Update: TypeAlias = Callable[[Number, Number, Numbers, Numbers, Numbers], tuple[Number, Numbers, Numbers]]


class Optimizer(ABC):
    """A rule remembers a `state` for each weight, and a `clock` for them all. Both start at 0."""

    state_size: ClassVar[int]
    clock_size: ClassVar[int] = 0

    def __init__(self, parameters: Iterable[Value], lr: float, weight_decay: float) -> None:
        given = list(parameters)
        if set(map(type, given)) != {Value} or [p for p in given if p.rule]:
            raise TypeError("an optimizer needs leaf Values to train, such as model.parameters()")
        self.parameters = list(dict.fromkeys(given))  # a weight that is listed twice steps once
        self.lr = setting("lr", lr)
        self.weight_decay = setting("weight_decay", weight_decay, zero_allowed=True)
        self.state: Numbers = [0.0] * self.state_size  # after a step, an array over the weights for each
        self.clock: Numbers = [0.0] * self.clock_size

    @abstractmethod
    def rule(self, lr: float) -> tuple[Update, list[float], float | None]:
        """The update, and its settings, which compiled code reads at run time.

        If the update only adds a multiple of the gradient, the last item is that multiple.
        """

    def step(self) -> None:
        """Move each parameter against its .grad."""
        import numpy as np

        update, settings, _ = self.rule(self.lr)
        weights, grads = as_floats(data_of(self.parameters)), as_floats([p.grad for p in self.parameters])
        with np.errstate(all="ignore"):  # like Values, these follow IEEE 754
            weights, state, clock = update(weights, grads, self.state, self.clock, settings)
        self.move_to(weights.tolist(), state, clock)

    def move_to(self, weights: Sequence[float], state: Numbers, clock: Numbers) -> None:
        """Set the weights and the state that belongs to them: both, even if Ctrl-C comes halfway."""
        try:
            assign(self.parameters, weights)
            self.state, self.clock = state, clock
        except KeyboardInterrupt:
            self.move_to(weights, state, clock)
            raise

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

    def rule(self, lr: float) -> tuple[Update, list[float], float | None]:
        if self.momentum or self.weight_decay:
            return _with_momentum, [lr, self.weight_decay, self.momentum], None
        return _descend, [lr], -lr


def _descend(weight: Number, grad: Number, state: Numbers, clock: Numbers, settings: Numbers) -> Any:
    return weight - settings[0] * grad, state, clock


def _with_momentum(weight: Number, grad: Number, state: Numbers, clock: Numbers, settings: Numbers) -> Any:
    lr, weight_decay, momentum = settings
    velocity = momentum * state[0] + weight_decay * weight + grad
    return weight - lr * velocity, [velocity], clock


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015), with weight decay added to the gradient as in torch.optim.Adam."""

    state_size = clock_size = 2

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

    def rule(self, lr: float) -> tuple[Update, list[float], float | None]:
        return _adam, [lr, self.weight_decay, *self.betas, self.eps], None


def _adam(weight: Number, grad: Number, state: Numbers, clock: Numbers, settings: Numbers) -> Any:
    lr, weight_decay, beta1, beta2, eps = settings
    grad = grad + weight_decay * weight
    mean = beta1 * state[0] + (1 - beta1) * grad
    square = beta2 * state[1] + (1 - beta2) * grad * grad
    # The same averages of the number 1 come to 1 − βᵗ, which corrects for having started at 0.
    seen1 = beta1 * clock[0] + (1 - beta1)
    seen2 = beta2 * clock[1] + (1 - beta2)
    return weight - lr / seen1 * mean / (square**0.5 * seen2**-0.5 + eps), [mean, square], [seen1, seen2]


def setting(name: str, number: Any, *, zero_allowed: bool = False, below: float = math.inf) -> float:
    """Check a rate or a similar argument."""
    if not is_number(number) or not (0 < number < below or (zero_allowed and number == 0)):
        limits = ("at least 0" if zero_allowed else "above 0") + (
            f" and below {below:g}" if below == 1 else ""
        )
        raise ValueError(f"{name} must be a finite number {limits}; got {number!r}")
    return float(number)
