"""A baseline in the design of microgpt's Value: slots, a node for each op, stored slopes, no checks."""

import math


class Value:
    __slots__ = ("data", "grad", "operands", "slopes")

    def __init__(self, data, operands=(), slopes=()):
        self.data, self.grad, self.operands, self.slopes = data, 0.0, operands, slopes

    def __add__(self, other):
        other = other if isinstance(other, Value) else Value(other)
        return Value(self.data + other.data, (self, other), (1.0, 1.0))

    def __mul__(self, other):
        other = other if isinstance(other, Value) else Value(other)
        return Value(self.data * other.data, (self, other), (other.data, self.data))

    def __pow__(self, exponent):
        return Value(self.data**exponent, (self,), (exponent * self.data ** (exponent - 1),))

    def relu(self):
        return Value(max(self.data, 0.0), (self,), (float(self.data > 0),))

    def exp(self):
        return Value(result := math.exp(self.data), (self,), (result,))

    def log(self):
        return Value(math.log(self.data), (self,), (1 / self.data,))

    def tanh(self):
        return Value(result := math.tanh(self.data), (self,), (1 - result * result,))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self):
        return Value(-self.data, (self,), (-1.0,))

    def __sub__(self, other):
        other = other if isinstance(other, Value) else Value(other)
        return Value(self.data - other.data, (self, other), (1.0, -1.0))

    def __rsub__(self, other):
        return Value(other - self.data, (self,), (-1.0,))

    def __truediv__(self, other):
        other = other if isinstance(other, Value) else Value(other)
        result = self.data / other.data
        return Value(result, (self, other), (1 / other.data, -result / other.data))

    def __rtruediv__(self, other):
        return Value(result := other / self.data, (self,), (-result / self.data,))

    def backward(self):
        order, seen = [], set()

        def visit(node):
            if node not in seen:
                seen.add(node)
                for operand in node.operands:
                    visit(operand)
                order.append(node)

        visit(self)
        self.grad = 1.0
        for node in reversed(order):
            for operand, slope in zip(node.operands, node.slopes):
                operand.grad += slope * node.grad


def take(table, index):
    return table[index]


def softmax(xs):
    shift = -max(x.data for x in xs)
    weights = [(x + shift).exp() for x in xs]
    scale = sum(weights) ** -1
    return [weight * scale for weight in weights]


def adam(parameters, lr):
    """A function that takes one step and clears the gradients."""
    means, squares, steps = [0.0] * len(parameters), [0.0] * len(parameters), 0

    def step():
        nonlocal steps
        steps += 1
        rate, seen = lr / (1 - 0.9**steps), 1 - 0.999**steps
        for i, p in enumerate(parameters):
            means[i] = 0.9 * means[i] + 0.1 * p.grad
            squares[i] = 0.999 * squares[i] + 0.001 * p.grad * p.grad
            p.data -= rate * means[i] / ((squares[i] / seen) ** 0.5 + 1e-8)
            p.grad = 0.0

    return step
