"""What every model offers, given its parameters and its forward pass."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

from ..autodiff.floats import is_number
from ..autodiff.op import Node, Number
from ..autodiff.value import Value
from .activations import Activation

if TYPE_CHECKING:
    from ..compiler.table import Floats


class Model(ABC):
    n_inputs: int
    n_outputs: int

    @abstractmethod
    def __call__(self, x: Any) -> Any:
        """The output for one row of inputs, as a graph."""

    @abstractmethod
    def logits(self, x: Any) -> Any:
        """The output before the last activation."""

    @abstractmethod
    def parameters(self) -> list[Value]:
        """Each neuron's weights and then its bias, from the first neuron to the last."""

    @property
    @abstractmethod
    def output(self) -> Activation:
        """The last activation."""

    @abstractmethod
    def architecture(self) -> Hashable | None:
        """Equal for models that can share compiled code; None if the user's own code is part of the model."""

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = 0.0

    def predict(self, X: Any) -> "Floats":
        """The outputs for many rows, from compiled code: shape (rows,) or, with several, (rows, outputs)."""
        from .kernels import predict  # loads NumPy and LLVM

        return predict(self, X)

    def with_parameters(self, numbers: Iterable[Number]) -> Self:
        """A copy that computes with `numbers` in place of parameters(). This is how a model is traced."""
        return copy.deepcopy(
            self, {id(old): new for old, new in zip(self.parameters(), numbers, strict=True)}
        )

    def _row(self, x: Any) -> tuple[Number, ...]:
        if type(x) not in (list, tuple):
            x = x.tolist() if hasattr(x, "tolist") else x  # NumPy's own scalars are slow
            x = (x,) if isinstance(x, Node) or is_number(x) else x
        if isinstance(x, dict | set):
            raise TypeError(f"a row of inputs must be a sequence, in the order of the weights; got {x!r:.60}")
        row = tuple(x)
        if len(row) != self.n_inputs:
            raise ValueError(f"the model takes {self.n_inputs} inputs, but got {len(row)}")
        return row


def count(name: str, number: Any, at_least: int = 1) -> int:
    """Check an argument that counts something."""
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < at_least:
        raise ValueError(f"{name} must be a whole number, at least {at_least}; got {number!r}")
    return int(number)
