import copy
import math
import pickle
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value


@pytest.mark.parametrize("one", [1, True, Fraction(1), np.float32(1), np.float64(1), np.int8(1), np.True_])
def test_every_number_becomes_a_float64(one):
    assigned = Value(0)
    assigned.data = one
    for node in (
        Value(one),
        assigned,
        Value(1) * one,
        one * Value(1),
        Value(1) ** one,
        tp.maximum(Value(0), one),
    ):
        assert (type(node), type(node.data), node.data) == (Value, float, 1)


@pytest.mark.parametrize("other", ["1", None, 1j, Decimal(1), [1]])
def test_anything_else_is_a_type_error(other):
    v = Value(1)
    for attempt in (
        lambda: Value(other),
        lambda: setattr(v, "data", other),
        lambda: v + other,
        lambda: v**other,
        lambda: tp.exp(other),
        lambda: tp.where(other, v, v),
        lambda: tp.dot([v], [other]),
    ):
        with pytest.raises(TypeError):
            attempt()
    assert v.data == 1


def test_math_cannot_cut_the_graph():
    x = Value(1)
    with pytest.raises(TypeError):
        x * math.exp(x)


def test_numpy_functions_and_arrays():
    w = np.array([Value(1), Value(2)])
    result = (
        (np.exp(w) * w[0] + np.array([3.0, 4.0]) @ w).sum() + np.exp(w[1]) + np.arctan(w[0] * np.ones(1))[0]
    )
    result.backward()
    e = math.e
    assert [v.grad for v in w] == pytest.approx([2 * e + e * e + 6.5, 2 * e * e + 8])


def test_comparisons_see_the_data_and_the_hash_sees_identity():
    a, b = Value(1), Value(1)
    assert (a == b, a != b, a <= 1, a > 0, a < Value(2), a == "1") == (True, False, True, True, True, False)
    assert (len({a, b}), bool(a), bool(Value(0))) == (2, True, False)


def test_a_node_records_its_op_and_operands():
    a, b = Value(5, label="a"), Value(3)
    node = a - b
    assert node.named("d") is node
    assert (node.op, node.label, node.slopes, a.op, a.operands) == ("sub", "d", (1, -1), None, ())
    assert list(map(id, node.operands)) == [id(a), id(b)]
    assert (2 / a).operands == (2, a)
    assert (tp.Constant(2, "x") * a).operands[0].label == "x"
    assert (f"{node:.2f}", repr(node)) == ("2.00", "Value(2.0, grad=0.0, label='d', op='sub')")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_leaves_copy_and_inner_nodes_refuse(clone):
    w = Value(3, "w")
    (w * w).backward()
    twin = clone(w)
    assert (twin.data, twin.grad, twin.label, twin is w) == (3, 6, "w", False)
    with pytest.raises(TypeError, match="detach"):
        clone(w * w)
    assert clone((w * w).detach()).data == 9


def test_import_loads_only_the_standard_library():
    script = """
import sys
before = {*sys.modules, "_missing_stdlib_info"}  # a part of Python 3.15 that its own list omits
import tinygrad_perceptron as tp
tp.mse([tp.Perceptron(1)([1])], [1]).backward()
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "tinygrad_perceptron"
    ]


def test_every_public_name_exists():
    assert all(callable(getattr(tp, name)) for name in tp.__all__)


def test_a_search_never_picks_another_value_with_the_same_number():
    model = tp.Perceptron(2, weights=[0, 0], bias=0)
    parameters, (w1, w2), b = model.parameters(), model.weights, model.bias
    for search in parameters.remove, parameters.index, parameters.count, tuple(parameters).index:
        with pytest.raises(TypeError, match="by identity"):
            search(b)
    with pytest.raises(TypeError, match="by identity"):
        [w1 * 1, b].index(b)
    assert list(map(id, parameters)) == [id(w1), id(w2), id(b)]
    assert (b in parameters, b in model.weights, b not in model.weights) == (True, False, True)
    assert (b == 0, b == w1, b != w1, [w1] == [w2], tp.where(b == w1, 1, 2)) == (True, True, False, True, 1)
    assert [Value(1), Value(2), b].index(b) == 2


def test_ties_still_sort_and_compare_as_arrays():
    a, b = Value(0), Value(0)
    assert max(zip([a, b], "xy"))[1] == sorted([(a, "y"), (b, "x")])[1][1] == "y"
    np.testing.assert_array_equal(np.array([a]), np.array([b]))
