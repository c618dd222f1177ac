"""SciPy's minimisers on a function that is not defined everywhere."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .autodiff.errors import DomainError, wants_reasons


def inside_domain(method: str | None = None) -> Callable[..., Any]:
    """For minimize(cost, p0, jac=True, method=inside_domain("BFGS")): a step out of the domain is retried.

    Giving SciPy inf there is not enough: L-BFGS-B then stops where it is, and reports success.
    """
    return functools.partial(_minimize, method)


def _minimize(
    method: str | None, fun: Any, x0: Any, args: tuple[Any, ...], jac: Any, hess: Any, hessp: Any,
    bounds: Any, constraints: Any, callback: Any, tol: float | None = None, **options: Any,
) -> Any:  # fmt: skip
    from scipy.optimize import minimize

    if not callable(jac):
        raise TypeError("inside_domain needs the gradient: pass jac=True, or a function as jac")
    plateau = _Plateau(fun, jac, x0, args)
    found = minimize(
        plateau, x0, args, method, True, plateau.flat(hess, 2), plateau.flat(hessp, 1), bounds, constraints,
        tol, callback, options,
    )  # fmt: skip
    plateau(found.x, *args)
    if plateau.is_outside(found.x):  # nothing that was made up for the plateau may reach the caller
        message = "The search ended outside the function's domain. This is the best point inside it."
        return type(found)(**plateau.best, success=False, message=message, nfev=found.nfev)
    return found


class _Plateau:
    """The function, continued outside its domain as flat ground above every point seen inside."""

    def __init__(self, fun: Any, jac: Any, start: Any, args: tuple[Any, ...]) -> None:
        self._fun, self._jac = fun, jac
        self._outside: set[bytes] = set()
        self._highest = fun(start, *args)  # a start outside the domain raises, with its reason
        self.best = {"x": start, "fun": self._highest, "jac": jac(start, *args)}

    def is_outside(self, x: Any) -> bool:
        return x.tobytes() in self._outside

    def __call__(self, x: Any, *args: Any) -> tuple[float, Any]:
        token = wants_reasons.set(False)
        try:
            with contextlib.suppress(DomainError):
                if not self.is_outside(x) and math.isfinite(value := self._fun(x, *args)):
                    gradient, self._highest = self._jac(x, *args), max(self._highest, value)
                    if value < self.best["fun"]:
                        self.best = {"x": x.copy(), "fun": value, "jac": gradient}
                    return value, gradient
        finally:
            wants_reasons.reset(token)
        self._outside.add(x.tobytes())
        return self._highest + abs(self._highest) + 1, np.zeros(len(x))

    def flat(self, curvature: Any, ndim: int) -> Any:
        """A Hessian, or its product with a vector, that is 0 on the plateau."""

        def continued(x: Any, *rest: Any) -> Any:
            self(x, *rest[2 - ndim :])
            return np.zeros((len(x),) * ndim) if self.is_outside(x) else curvature(x, *rest)

        return continued if callable(curvature) else curvature
