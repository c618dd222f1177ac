import math

import pytest

import tinygrad_perceptron as tp
from tinygrad_perceptron.autodiff import ops
from tinygrad_perceptron.autodiff.op import Op, UnaryOp

OPS = {name: op for name, op in vars(ops).items() if isinstance(op, Op)}
del OPS["FMOD"], OPS["QUOTIENT"]  # parts of %, with no slope of their own
OPERANDS = {
    "where": lambda a, b: (1.0, a, b),
    "clip": lambda a, b: (a, b, 2.0),
    "CONSTANT_POW": lambda a, b: (a, 3.0),
    "SQUARE": lambda a, b: (a, 2.0),
    "DOT": lambda a, b: (a, b, 2.0, -3.0),
    "CHAIN": lambda a, b: (a, b, 2.0, -3.0),
}


@pytest.mark.parametrize("error", [1e-1, 1e-6])
@pytest.mark.parametrize("name", OPS)
def test_a_wrong_rule_in_any_op_is_named(name, error, monkeypatch):
    op, right = OPS[name], OPS[name].slopes
    is_unary = isinstance(op, UnaryOp)
    operands = OPERANDS.get(name, lambda a, b: (a,) if is_unary else (a, b))
    outer = tp.primitive("outer", math.sinh, math.cosh)

    def f(x):
        return outer(op(*operands(*x)).named("suspect"))

    def wrong(*xs):
        if is_unary:
            return right(*xs) * (1 + error) or error  # no factor spoils the slope of a step
        return tuple(slope * (1 + error) for slope in right(*xs))

    assert tp.gradcheck(f, [0.7, 0.4])
    monkeypatch.setattr(op, "slopes", wrong)
    report = tp.gradcheck(f, [0.7, 0.4])
    assert report.verdict == "fail"
    assert (report.culprit.kind, report.culprit.op, report.culprit.label) == ("op", op.name, "suspect")
    assert report.culprit.operands == operands(0.7, 0.4)


def test_a_rule_that_is_wrong_for_some_operands_only():
    magnitude = tp.primitive("magnitude", abs, lambda x: 1.0)
    report = tp.gradcheck(lambda w: tp.total(magnitude(w * x) for x in [*range(1, 50), -2]), 1.5)
    assert (report.culprit.op, report.culprit.operands) == ("magnitude", (-3.0,))


def test_the_wrong_operand_is_named():
    hypot = tp.primitive("hypot", math.hypot, lambda a, b: (a / math.hypot(a, b), b))
    report = tp.gradcheck(lambda p: hypot(p["a"], p["b"]), {"a": 3.0, "b": 4.0})
    assert report.culprit.inputs == ("b",)
    assert "hypot(a = 3.0, b = 4.0) it gives the slope 4 by operand 2" in str(report.culprit)
    assert "give 0.8" in str(report.culprit)


@pytest.mark.parametrize("slope", [0.0, math.nan, math.inf])
def test_a_rule_that_gives_no_slope(slope):
    broken = tp.primitive("broken", lambda x: x * x, lambda x: slope)
    assert tp.gradcheck(lambda x: broken(tp.sin(x)) + 1, 1.0).culprit.op == "broken"


@pytest.mark.parametrize(
    "f",
    [
        lambda p: p["a"] * p["a"] + 1e-6 * p["b"].detach(),
        lambda p: p["a"] + 1e-15 * p["b"].detach(),
        lambda p: p["a"] + p["b"] * p["b"].data,
        lambda p: math.log(p["b"].data),
    ],
)
def test_a_cut_graph(f):
    report = tp.gradcheck(f, {"a": 1.0, "b": 3e5})
    assert [row.verdict for row in report.rows] == ["pass", "fail"]
    assert (report.culprit.kind, report.culprit.inputs) == ("cut", ("b",))


def test_a_wrong_rule_and_a_cut_are_both_found():
    square = tp.primitive("square", lambda x: x * x, lambda x: x)
    report = tp.gradcheck(lambda x: square(x[0]) + x[1].detach(), [1.0, 2.0])
    assert [(c.kind, c.inputs) for c in report.culprits] == [("op", ("x[0]",)), ("cut", ("x[1]",))]


def test_a_deep_graph():
    def f(x):
        for _ in range(3000):
            x = x + 1.0
        return x * x.data

    assert tp.gradcheck(f, 0.5).culprit.kind == "cut"


XS, YS = [-2.0, -1.0, 0.5, 1.0, 3.0], [0.0, 0.0, 1.0, 0.0, 1.0]
W = 0.7


def cost(p):
    return tp.mse([tp.sigmoid((p["w"] * x).named("z")).named("ŷ") for x in XS], YS)


def by_hand(term):
    outputs = [1 / (1 + math.exp(-W * x)) for x in XS]
    return {"w": sum(2 / 5 * (out - y) * term(x, out * (1 - out)) for x, out, y in zip(XS, outputs, YS))}


@pytest.mark.parametrize(
    ("term", "mistake"),
    [
        (lambda x, slope: -x * slope, "has the wrong sign"),
        (lambda x, slope: x * slope / 2, "lacks a factor of 2"),
        (lambda x, slope: -x * slope / 2, "lacks a factor of 2, and has the wrong sign"),
        (lambda x, slope: x * slope * 5, "has an extra factor of n = 5, the number of terms"),
        (lambda x, slope: x * slope * W, "has an extra factor of w = 0.7"),
        (lambda x, slope: x, "leaves out the slope of sigmoid, ∂ŷ/∂z"),
        (lambda x, slope: slope, "leaves out the slope of mul, ∂z/∂w"),
    ],
)
def test_a_recognisable_mistake_in_a_formula(term, mistake):
    report = tp.gradcheck(cost, {"w": W}, by_hand(term))
    assert str(report.culprit) == f"The claimed gradient for w {mistake}."


@pytest.mark.parametrize("factor", [2.0001, -1.00001, 1.37, 0.0])
def test_no_mistake_is_named_unless_the_numbers_bear_it_out(factor):
    report = tp.gradcheck(cost, {"w": W}, by_hand(lambda x, slope: x * slope * factor))
    assert report.verdict == "fail"
    assert report.culprit is None


@pytest.mark.parametrize(
    ("square", "op"), [(lambda x: x * x, "mul"), (lambda x: x**2, "pow"), (lambda x: tp.dot([x], [x]), "dot")]
)
def test_parallel_edges_are_one_link(square, op):
    report = tp.gradcheck(lambda x: tp.sin(square(x)), 1.3, analytic=lambda x: math.cos(x * x))
    assert f"leaves out the slope of {op}" in str(report.culprit)


@pytest.mark.parametrize(
    ("factor", "mistake"), [(5, "n = 5, the number of terms."), (2.5, "n/2, with n = 5 terms.")]
)
def test_the_terms_of_a_formula_are_not_called_samples(factor, mistake):
    def f(p):
        return p[0] ** 2 + p[1] ** 2 + p[0] * p[1] + tp.sin(p[0]) + tp.cos(p[1])

    claim = [factor * slope for slope in tp.grad(f)([0.3, 0.7])]
    assert str(tp.gradcheck(f, [0.3, 0.7], claim).culprit).endswith(f"has an extra factor of {mistake}")


def test_a_factor_in_a_function_of_floats():
    report = tp.gradcheck(
        lambda p: math.sin(p["a"] * p["b"]), {"a": 3, "b": 5}, [math.cos(15), 3 * math.cos(15)]
    )
    assert str(report.culprit) == "The claimed gradient for a lacks a factor of b = 5."


@pytest.mark.parametrize(
    ("f", "order", "slope", "op"),
    [
        (lambda z: tp.relu(z) + tp.log1p(tp.exp(-abs(z))), 1, 0.5, "relu"),
        (lambda z: tp.relu(z) - tp.relu(-z), 1, 1.0, "relu"),
        (lambda z: tp.maximum(z, 0) - tp.relu(-z), 1, 1.0, "maximum"),
        (lambda z: abs(z) ** 2, 2, 2.0, "abs"),
    ],
)
def test_a_convention_that_spoils_a_smooth_function(f, order, slope, op):
    report = tp.gradcheck(f, 0.0, order=order)
    assert (report.verdict, report.culprit.kind) == ("fail", "convention")
    assert f"{op}(" in str(report.culprit)
    assert report.rows[-1].numeric == pytest.approx(slope)


@pytest.mark.parametrize(
    ("f", "order", "slope", "op"),
    [
        (lambda x: tp.where(x == 0, 1, tp.sin(x) / x), 2, -1 / 3, "where"),
        (lambda x: tp.where(x == 0, 0, (1 - tp.cos(x)) / x), 1, 0.5, "where"),
        (lambda x: tp.where(x == 0, 0, (tp.sin(x) - x) / x**2), 1, -1 / 6, "where"),
        (lambda x: tp.where(abs(x) < 1e-8, 1, (tp.exp(x) - 1) / x), 1, 0.5, "where"),
        (lambda x: 1.0 if x == 0 else (tp.exp(x) - 1) / x, 1, 0.5, "if"),
    ],
)
def test_a_constant_branch(f, order, slope, op):
    report = tp.gradcheck(f, 0.0, order=order)
    assert (report.verdict, report.culprit.kind, report.culprit.op) == ("fail", "branch", op)
    assert report.rows[-1].numeric == pytest.approx(slope)


def test_branches_that_are_right_are_not_accused():
    assert tp.gradcheck(lambda x: tp.where(x == 0, 1 - x * x / 6, tp.sin(x) / x), 0.0, order=2)
    assert tp.gradcheck(lambda x: tp.where(x > 0, tp.sqrt(x), 0), -1.0)
    assert tp.gradcheck(lambda x: tp.where(abs(x) < 0.01, 0, x), 0.0).verdict != "fail"


def test_a_cut_is_not_put_down_to_a_harmless_corner():
    assert tp.gradcheck(lambda x: tp.relu(x) ** 2 + x.data, 0.0).culprit.kind == "cut"
