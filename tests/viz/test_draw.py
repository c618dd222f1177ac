import gc
import itertools
import math
import os
import subprocess
import sys

import pygraphviz
import pytest
from viz.pictured import SVG, Picture, X, Y, neuron_loss, perceptron, texts, tutorial_cost

import tinygrad_perceptron as tp

SAVE_A_NEURON = """
import sys, tinygrad_perceptron as tp
model = tp.Perceptron(2, seed=0)
cost = tp.mse([model([i, 1]) for i in range(int(sys.argv[1]))], [1] * int(sys.argv[1]))
for name in sys.argv[2:]:
    tp.draw(cost, model.bias).save(name)
"""


def run(folder, *arguments, **environment):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-c", SAVE_A_NEURON, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_a_neuron_shows_formulas_values_gradients_slopes_and_its_chain_rule():
    loss, model = neuron_loss()
    loss.backward()
    picture = Picture(tp.draw(loss, highlight=model.weights[0]))
    assert picture.cards == {
        "x₁ = 2": [],
        "x₂ = 1": [],
        "y = 1": [],
        "w₁": ["value", "0.5", "grad", "−0.2653"],
        "w₂": ["value", "−0.3", "grad", "−0.1326"],
        "b": ["value", "0.1", "grad", "−0.1326"],
        "w₁·x₁": ["value", "1", "grad", "−0.1326"],
        "w₂·x₂": ["value", "−0.3", "grad", "−0.1326"],
        "z = w₁·x₁ + w₂·x₂ + b": ["value", "0.8", "grad", "−0.1326"],
        "ŷ = σ(z)": ["value", "0.69", "grad", "−0.6201"],
        "r = y − ŷ": ["value", "0.31", "grad", "0.6201"],
        "L = r²": ["value", "0.09612", "grad", "1"],
    }
    thick = [edge for edge in picture.edges if next(edge.iter(f"{SVG}path")).get("stroke-width") == "2.6"]
    assert [texts(edge)[0] for edge in thick] == ["×2", "×1", "×0.2139", "×(−1)", "×0.6201"]
    assert "= 2r · (−1) · ŷ(1 − ŷ) · 1 · x₁ = 0.6201 · (−1) · 0.2139 · 1 · 2 = −0.2653" in picture.text


def test_before_backward_there_are_no_gradients():
    picture = Picture(tp.draw(neuron_loss()[0]))
    assert picture.cards["L = r²"] == ["value", "0.09612"]
    assert "grad" not in picture.text
    assert picture.slopes == []


def test_the_view_can_be_chosen():
    loss, _ = neuron_loss()
    assert "−0.2653" in tp.draw(loss, backward=True).graph.source
    loss.backward()
    assert "−0.2653" not in tp.draw(loss, backward=False).graph.source


def test_kinds_of_card_differ_in_outline():
    graph = pygraphviz.AGraph(string=tp.draw(neuron_loss()[0]).graph.source)
    outlines = {(n.attr["fillcolor"], (n.attr["style"], n.attr["peripheries"])) for n in graph.nodes()}
    assert len(outlines) == len({outline for _, outline in outlines}) == 4


def test_a_square_shows_both_edges_and_constants_fold_in():
    x = tp.Value(3, "x")
    picture = Picture(tp.draw(x * x - 5, backward=True))
    assert list(picture.cards) == ["x", "x·x", "f = x·x − 5"]
    assert picture.slopes == ["×1", "×3", "×3"]


def test_unlabelled_values_get_names_that_are_not_taken():
    a, b = tp.Value(1), tp.Value(2, "v₁")
    assert set(Picture(tp.draw(a / (b + 1))).cards) == {"v₂", "v₁", "v₁ + 1", "f = v₂/(v₁ + 1)"}


def test_samples_are_told_apart_and_drawn_in_order():
    model = perceptron()
    picture = Picture(tp.draw(tp.mse([model(x) for x in X], Y), backward=True))
    titles = [f"z⁽{i}⁾ = w·x⁽{i}⁾ + b" for i in "¹²³⁴"]
    heights = [picture.position(title)[1] for title in titles]
    assert heights == sorted(heights)
    assert picture.cards[titles[1]][:2] == ["value", "−1.3"]
    assert picture.cards[titles[1]][-2:] == ["x₁⁽²⁾ = −1", "x₂⁽²⁾ = 3"]
    assert picture.slopes.count("×0.25") == 4
    assert "Folded" not in picture.text


def test_the_tutorials_cost():
    cost, w = tutorial_cost()
    cards = Picture(tp.draw(cost, highlight=w)).cards
    assert cards["C = mean(L)"][1] == "7.288"
    assert (cards["w"][3], cards["b"][3]) == ("−1.462", "0.004046")


@pytest.mark.parametrize(("direction", "axis"), [("LR", 0), ("TB", 1)])
def test_directions(direction, axis):
    picture = Picture(tp.draw(neuron_loss()[0], direction=direction))
    places = [picture.position(title)[axis] for title in ("w₁", "w₁·x₁", "ŷ = σ(z)", "L = r²")]
    assert all(later - earlier > 50 for earlier, later in itertools.pairwise(places))


def test_a_notebook_gets_an_svg_on_opaque_white():
    diagram = tp.draw(neuron_loss()[0])
    assert diagram._repr_svg_() == diagram.svg()
    assert next(Picture(diagram).root.iter(f"{SVG}polygon")).get("fill") == "white"


def test_the_graph_is_drawn_as_it_was_built():
    w = tp.Value(3, "w")
    y = w * w
    w.data = 10
    assert Picture(tp.draw(y, backward=True)).cards["w"] == ["value", "3", "grad", "6"]


def test_an_accumulated_grad_is_pointed_out():
    x = tp.Value(2, "x")
    y = x * x * 5
    y.backward()
    assert "holds" not in tp.draw(y).graph.source
    y.backward()
    picture = Picture(tp.draw(y))
    assert picture.cards["x"][3] == "20"
    assert "The .grad of x holds 40" in picture.text


def test_nan_draws_forward():
    x = tp.Value(-2, "x")
    assert Picture(tp.draw(tp.log(x), highlight=x)).cards["f = log(x)"] == ["value", "NaN"]
    with pytest.raises(tp.DomainError, match="log"):
        tp.draw(tp.log(x), backward=True)


def test_a_lone_leaf():
    x = tp.Value(math.inf, "x")
    assert Picture(tp.draw(x, highlight=x)).cards == {"x": ["value", "∞"]}


def test_nothing_changes():
    loss, model = neuron_loss()
    model.bias.grad = 7.0
    tp.draw(loss, highlight=model.bias)
    tp.explain(loss, model.bias)
    tp.animate(loss)
    assert [v.grad for v in (loss, *model.parameters())] == [0, 0, 0, 7]
    assert gc.isenabled()


def test_every_format_is_saved_silently_without_dot_and_with_the_same_bytes(tmp_path):
    starts = {"a.svg": b"<?xml", "a.PNG": b"\x89PNG", "a.pdf": b"%PDF", "a.dot": b"digraph"}
    for seed in "12":
        done = run(tmp_path / seed, "40", *starts, PATH="", PYTHONHASHSEED=seed)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    for name, start in starts.items():
        assert (tmp_path / "1" / name).read_bytes().startswith(start)
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="hides the fonts from Fontconfig")
def test_without_fonts_an_svg_works_and_a_png_is_refused(tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig></fontconfig>")
    done = run(tmp_path, "1", "a.svg", "a.png", FONTCONFIG_FILE=str(tmp_path / "fonts.conf"))
    assert "no fonts" in done.stderr
    assert (tmp_path / "a.svg").exists()
    assert not (tmp_path / "a.png").exists()


def test_a_character_that_no_font_has_is_named(tmp_path):
    private = "\U0010fffd"
    with pytest.warns(UserWarning, match=f"no installed font has {private},"):
        tp.draw(tp.Value(1, f"w₁{private}")).save(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["picture.jpg", "picture"])
def test_an_unknown_format_leaves_the_file_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=rf"{name}.*\.svg, \.png, \.pdf, \.dot"):
        tp.draw(tp.Value(1)).save(tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


def test_a_graphviz_failure_leaves_the_file_alone(tmp_path):
    diagram = tp.draw(tp.Value(1))
    diagram.graph.body.append("-> ->")
    (tmp_path / "a.svg").write_text("mine")
    with pytest.raises(RuntimeError, match="syntax error"):
        diagram.save(tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"root": 1.0}, TypeError, "root must be one Value, got float"),
        ({"root": [tp.Value(1)]}, TypeError, "pick one"),
        ({"highlight": "w"}, TypeError, "highlight must be one Value"),
        ({"highlight": tp.Value(2, "stranger")}, ValueError, "does not depend on .*stranger"),
        ({"direction": "up"}, ValueError, "'LR'.*'TB'.*'up'"),
        ({"budget": 301}, ValueError, "budget .* 8 to 300"),
        ({"budget": 20.5}, ValueError, "budget must be a whole number"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        tp.draw(**{"root": tp.Value(1) + 1} | arguments)
