import math

import pytest
from hypothesis import given
from viz.pictured import graphs, neuron_loss, squeezed, tutorial_cost

import tinygrad_perceptron as tp
from tinygrad_perceptron.viz.graph import Graph
from tinygrad_perceptron.viz.paths import Paths


def test_one_neuron_reads_as_in_the_textbook():
    loss, model = neuron_loss()
    explanation = tp.explain(loss, model.weights[0])
    assert squeezed(explanation) == [
        "∂L/∂w₁ = ∂L/∂r · ∂r/∂ŷ · ∂ŷ/∂z · ∂z/∂w₁",
        "= 2r · (−1) · ŷ(1 − ŷ) · x₁",
        "= 0.6201 · (−1) · 0.2139 · 2 = −0.2653",
    ]
    assert r"\frac{\partial \hat{y}}{\partial z}" in explanation._repr_latex_()
    assert r"\frac{\partial z}{\partial w_{1}}" in explanation.latex()


def test_each_sample_is_a_path_and_they_add_up():
    cost, w = tutorial_cost()
    explanation = tp.explain(cost, w)
    outputs = {x: 1 / (1 + math.exp(-0.5 * x - 0.5)) for x in range(-2, 3)}
    by_formula = [2 / 5 * (s - 2 * x - 1) * s * (1 - s) * x for x, s in outputs.items()]
    assert [path.product for path in explanation.paths] == pytest.approx(by_formula)
    assert explanation.gradient == pytest.approx(-1.4624632022697255, rel=1e-13)
    assert [path.factors[0].symbol.text for path in explanation.paths] == [f"∂C/∂L⁽{i}⁾" for i in "¹²³⁴⁵"]
    assert "= −1.462" in squeezed(explanation)
    assert "where v₁ = σ(w·(−2) + b)" in squeezed(explanation)
    assert str(tp.explain(cost, w, max_paths=1)).count("where") == 1


@pytest.mark.parametrize(
    ("f", "formula"),
    [
        (tp.exp, "f"),
        (tp.log, "1/x"),
        (tp.sqrt, "0.5/f"),
        (tp.cos, "−sin(x)"),
        (tp.tan, "1 + f²"),
        (tp.tanh, "1 − f²"),
        (tp.softplus, "σ(x)"),
        (tp.relu, "1"),
        (lambda x: x**3, "3x²"),
        (lambda x: x**-1, "(−1)·x⁻²"),
        (lambda x: x / 4, "1/4"),
        (lambda x: 2 / x, "−f/x"),
        (lambda x: x ** tp.Value(3, "n"), "n·x^(n − 1)"),
        (tp.primitive("cube", lambda x: x**3, lambda x: 3 * x * x), "3x·x"),
        (tp.primitive("ramp", abs, lambda x: x if x > 0 else -1), "x"),
        (tp.primitive("sinh", math.sinh, math.cosh), "sinh′(x)"),
        (lambda x: tp.primitive("h", math.hypot, lambda a, b: (0, b / math.hypot(a, b)))(3, x), "∂₂h(3, x)"),
    ],
)
def test_formulas_come_from_the_rules(f, formula):
    x = tp.Value(0.7, "x")
    assert tp.explain(f(x), x).paths[0].factors[0].formula.text == formula


def test_2_to_the_100_paths_are_not_listed():
    x = y = tp.Value(1, "x")
    for _ in range(100):
        y = y + y
    explanation = tp.explain(y, x)
    assert explanation.path_count == explanation.gradient == 2**100
    assert [path.product for path in explanation.paths] == [1] * 5
    assert "(about 1.268e30 more paths)" in str(explanation)
    assert "(92 factors)" in str(explanation)


def test_a_tiny_remainder_is_not_lost_to_rounding():
    x = tp.Value(1, "x")
    explanation = tp.explain(tp.total([x * 1e-30, x * -7, x * 2e-30, x * 5]), x, max_paths=2)
    assert [path.product for path in explanation.paths] == [-7, 5]
    assert explanation.remainder == pytest.approx(3e-30, rel=1e-14, abs=0)


def test_a_branch_not_taken_adds_nothing():
    x = tp.Value(-9, "x")
    explanation = tp.explain(tp.where(x > 0, tp.sqrt(x), 3 * x), x)
    assert [path.product for path in explanation.paths] == [0, 3]


def test_inner_values_and_the_root_itself():
    w = tp.Value(2, "w")
    inner = tp.dot([w], [3.0])
    root = (inner + 1) ** 2
    assert tp.explain(root, inner).gradient == 14
    assert squeezed(tp.explain(w, w))[-1] == "= 1 = 1"


def all_products(node, leaf):
    if node is leaf:
        return [1.0]
    edges = [(x, slope) for x, slope in zip(node.operands, node.slopes) if isinstance(x, tp.Value)]
    return [slope * product for x, slope in edges for product in all_products(x, leaf)]


@given(graphs(most=12))
def test_the_paths_listed_are_the_largest_of_all(graph):
    products = sorted(all_products(*graph), key=abs, reverse=True)
    explanation = tp.explain(*graph, max_paths=3)
    listed = [path.product for path in explanation.paths]
    assert explanation.path_count == len(products)
    assert sorted(map(abs, listed), reverse=True) == pytest.approx([abs(p) for p in products[:3]])
    assert sum(listed) + explanation.remainder == pytest.approx(sum(products))
    assert explanation.gradient == pytest.approx(sum(products))


def test_bad_arguments():
    x = tp.Value(-1, "x")
    with pytest.raises(TypeError, match="leaf must be one Value"):
        tp.explain(x, "x")
    with pytest.raises(ValueError, match="does not depend on"):
        tp.explain(tp.Value(1), x)
    with pytest.raises(ValueError, match="max_paths"):
        tp.explain(x, x, max_paths=0)
    with pytest.raises(tp.DomainError, match="log"):
        tp.explain(tp.log(x), x)


@pytest.mark.parametrize(
    ("f", "symbols"),
    [
        (lambda w: w * w, [["(∂y/∂w)₁"], ["(∂y/∂w)₂"]]),
        (lambda w: w * tp.Value(3, "b") + w, [["∂y/∂(w·b)", "∂(w·b)/∂w"], ["(∂y/∂w)₁"]]),
        (lambda w: (h := tp.sin(w).named("h")) * h, [["(∂y/∂h)₁", "∂h/∂w"], ["(∂y/∂h)₂", "∂h/∂w"]]),
        (
            lambda w: (h := tp.sin(w).named("h")) + tp.exp(h).named("e"),
            [["(∂y/∂h)₁", "∂h/∂w"], ["∂y/∂e", "∂e/∂h", "∂h/∂w"]],
        ),
    ],
)
def test_an_edge_that_is_one_of_several_routes_has_its_own_symbol(f, symbols):
    w = tp.Value(0.4, "w")
    explanation = tp.explain(f(w).named("y"), w)
    assert [[factor.symbol.text for factor in path.factors] for path in explanation.paths] == symbols
    assert r"}\right)_{1}" in explanation.latex()
    assert "A numbered slope is that of one edge" in str(explanation)


@given(graphs(most=8))
def test_a_slope_is_numbered_just_if_its_two_ends_have_another_route(graph):
    def routes(step, source):
        return 1 if step is source else sum(routes(x, source) for x in step.sources)

    paths = Paths(Graph(*graph, budget=35, backward=True, model=None), 20)
    for edge, number in paths.edges.numbers([edge for path in paths.largest for edge in path]).items():
        assert bool(number) == (routes(edge.target, edge.source) > 1)


def test_a_summary_of_a_sum_is_never_part_of_a_name():
    w = tp.Value(0.4, "w")
    explanation = tp.explain(2 * tp.tanh(tp.total([tp.sin(k * w) for k in range(2, 7)])), w)
    assert explanation.paths[0].factors[1].symbol.text == "∂tanh(v₁)/∂v₁"
    assert "where v₁ = sum(5 terms)" in squeezed(explanation)


def test_a_power_is_bracketed_so_that_it_does_not_read_as_a_second_derivative():
    x = tp.Value(2.0, "x")
    assert "∂y/∂(x²)" in str(tp.explain(tp.sin(x**2).named("y"), x))


def test_by_named_values_only():
    w, b = tp.Value(0.5, "w"), tp.Value(0.1, "b")
    a = tp.sigmoid((w * tp.Constant(2, "x") + b).named("z")).named("a")
    loss = ((tp.Constant(1, "y") - a) ** 2).named("L")
    assert squeezed(tp.explain(loss, w, named_only=True)) == [
        "∂L/∂w = ∂L/∂a · ∂a/∂z · ∂z/∂w",
        "= (−2·(y − a)) · a(1 − a) · x",
        "= (−0.4995) · 0.1874 · 2 = −0.1872",
    ]


def test_routes_between_two_named_values_are_one_factor():
    x = y = tp.Value(3, "x")
    assert squeezed(tp.explain(x * x + x, x, named_only=True))[1:3] == ["= (x + x + 1)", "= 7 = 7"]
    for _ in range(100):
        y = y + y
    explanation = tp.explain(y, x, named_only=True)
    assert (explanation.path_count, explanation.paths[0].product) == (1, 2**100)


@given(graphs(most=12))
def test_by_named_values_the_paths_still_add_up(graph):
    explanation = tp.explain(*graph, max_paths=2, named_only=True)
    listed = sum(path.product for path in explanation.paths)
    assert listed + explanation.remainder == pytest.approx(sum(all_products(*graph)))
