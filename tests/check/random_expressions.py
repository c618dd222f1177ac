"""Random expressions with their true gradients from mpmath."""

import math
import operator
import random
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import mpmath

import tinygrad_perceptron as tp

UNARY = ("exp", "log", "sqrt", "sin", "cos", "tanh", "sigmoid", "relu", "abs")
BINARY = (operator.add, operator.sub, operator.mul, operator.truediv)


def namespace(module, **own):
    """The functions that an expression needs, from `module` unless given."""
    own = {"abs": abs, **own}
    return SimpleNamespace(**{name: own.get(name) or getattr(module, name) for name in UNARY})


ON_VALUES = namespace(tp)
ON_FLOATS = namespace(
    math,
    sigmoid=lambda x: math.exp(min(x, 0.0)) / (1 + math.exp(-abs(x))),
    relu=lambda x: max(float(x), 0.0),
    abs=math.fabs,
)
EXACT = namespace(mpmath, relu=lambda x: max(x, mpmath.mpf(0)))


class Expression(NamedTuple):
    f: Callable
    point: tuple
    gradient: tuple
    wrong: tuple  # the gradient with one component off by 1e-1 to 1e-6 of itself


def expressions(seed, count):
    """Trees up to four ops deep, of one to three inputs, each input of any size from 1e-9 to 1e9."""
    source, found = random.Random(seed), []
    while len(found) < count:
        size = source.randint(1, 3)
        f = _tree(source, size, depth=source.randint(2, 4))
        point = tuple(source.choice((-1, 1)) * 10 ** source.uniform(-9, 9) for _ in range(size))
        gradient = true_gradient(f, point)
        if gradient and any(gradient):
            wrong = list(gradient)
            index = source.choice([i for i, slope in enumerate(gradient) if slope])
            wrong[index] *= 1 + source.choice((-1, 1)) * 10.0 ** -source.randint(1, 6)
            found.append(Expression(f, point, gradient, tuple(wrong)))
    return found


def _tree(source, size, depth):
    if depth == 0:
        index, constant = source.randrange(size), source.uniform(0.1, 3)
        if source.random() < 0.3:
            return lambda m, *xs: constant * xs[index]
        return lambda m, *xs: xs[index]
    first = _tree(source, size, depth - 1)
    if source.random() < 0.5:
        name = source.choice(UNARY)
        return lambda m, *xs: getattr(m, name)(first(m, *xs))
    op, second = source.choice(BINARY), _tree(source, size, source.randrange(depth))
    return lambda m, *xs: op(first(m, *xs), second(m, *xs))


def true_gradient(f, point):
    """None where float64 cannot compute f: outside its domain, on overflow, or with no digit right."""
    try:
        value = f(ON_FLOATS, *point)
    except (ArithmeticError, ValueError):
        return None
    if not 1e-200 < abs(value) < 1e200:
        return None
    with mpmath.workdps(1200):
        xs = [mpmath.mpf(x) for x in point]
        try:
            exact = f(EXACT, *xs)
        except ZeroDivisionError:
            return None
        if not abs(exact - value) <= 1e-3 * abs(exact):
            return None
        step = mpmath.mpf(10) ** -600  # so small that the quotient's error underflows in float64
        moved = [f(EXACT, *xs[:i], x + step, *xs[i + 1 :]) for i, x in enumerate(xs)]
        if any(mpmath.im(y) for y in moved):
            return None
        return tuple(float((y - exact) / step) for y in moved)
