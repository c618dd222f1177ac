"""Costs that are sums over samples: their terms, and the terms' shares in a gradient."""

import math
import random
from collections import defaultdict

from ..autodiff import ops
from ..autodiff.backward import topological_order
from ..autodiff.functions import dot
from ..autodiff.value import Value, gradients
from .graph import edges


class Sum:
    """A graph's result as Σ weight · term + Σ constants. Any other graph is one term."""

    def __init__(self, root: Value) -> None:
        self.terms: defaultdict[Value, float] = defaultdict(float, {root: 1.0})
        self.constants: list[float] = []
        self.additions: set[Value] = set()  # the nodes that put the terms together
        for node in reversed(topological_order(root)):
            if node in self.terms and (parts := _linear_parts(node)):
                self.additions.add(node)
                weight = self.terms.pop(node)
                for factor, part in parts:
                    if isinstance(part, Value):
                        self.terms[part] += weight * factor
                    else:
                        self.constants.append(weight * factor * part)

    def pieces(self) -> list[float]:
        return [*(weight * term.data for term, weight in self.terms.items()), *self.constants]


def _linear_parts(node: Value) -> list[tuple[float, Value | float]]:
    """Factors and parts that add up to the node. They do not come from its slopes, which are on trial."""
    # A leaf may have been moved back since this node saw it, so it is read from the node's inputs.
    parts = [x if isinstance(x, Value) and x.rule else seen for x, seen in zip(node.operands, node.inputs)]
    is_constant = [not isinstance(x, Value) for x in node.operands]
    if node.rule in (ops.ADD, ops.TOTAL):
        return [(1.0, part) for part in parts]
    if node.rule in (ops.SUB, ops.NEG):
        return [(1.0, part) for part in parts[:-1]] + [(-1.0, parts[-1])]
    if node.rule is ops.MUL and any(is_constant):
        constant = is_constant.index(True)
        return [(node.inputs[constant], parts[1 - constant])]
    if node.rule is ops.DIV and is_constant[1] and node.inputs[1]:
        return [(1 / node.inputs[1], parts[0])]
    return []


def samples(root: Value) -> list[Value]:
    """Each sample's term in a cost, or none if the graph is no such cost."""
    while len(operands := list(edges(root))) == 1:  # through the 1/n of a mean, or the root of an RMSE
        root = operands[0][1]
    cost = Sum(root)
    has_total = any(node.rule is ops.TOTAL for node in cost.additions)
    return list(cost.terms) if has_total or len(cost.terms) > 3 else []  # a + b − c is just a formula


def contribution_sizes(root: Value, adjoints: dict[Value, float], leaves: list[Value]) -> list[float]:
    """For each leaf, the size of the samples' shares in its gradient. It never exceeds Σ |share|.

    Shares with random weights no longer cancel, so a few backward passes do for any number of samples.
    """
    terms, source, sizes = samples(root), random.Random(0), [0.0] * len(leaves)
    for _ in range(4 if terms and adjoints else 0):
        mixed = dot([adjoints[term] * source.uniform(-1, 1) for term in terms], terms)
        found = gradients(mixed) if math.isfinite(mixed.data) else {}
        shares = [abs(found.get(leaf, 0.0)) for leaf in leaves]
        sizes = [max(size, share) if math.isfinite(share) else size for size, share in zip(sizes, shares)]
    return sizes
