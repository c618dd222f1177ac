import gc
import itertools
import math
import os
import subprocess
import sys

import pygraphviz
import pytest
from hypothesis import given, settings
from viz.pictured import (
    SVG,
    Picture,
    X,
    Y,
    graphs,
    neuron_loss,
    perceptron,
    texts,
    tutorial_cost,
    two_outputs,
)

import tinygrad_perceptron as tp
from tinygrad_perceptron.viz import dot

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
    assert sorted(text for edge in thick for text in texts(edge)) == [
        "×(−1)",
        "×0.2139",
        "×0.6201",
        "×1",
        "×2",
    ]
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
    cards = [node for node in graph.nodes() if node.startswith("card")]
    outlines = {(n.attr["fillcolor"], (n.attr["style"], n.attr["peripheries"])) for n in cards}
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
    assert picture.cards["x"][3] == "40"
    assert "The .grad of x holds 40" in picture.text
    computed = Picture(tp.draw(y, backward=True))
    assert computed.cards["x"][3] == "20"
    assert "The .grad of x holds 40" in computed.text


def shown_grads(root):
    picture = Picture(tp.draw(root))
    return {title[0]: card[3] for title, card in picture.cards.items() if "grad" in card}, picture.slopes


def test_a_lesson_sets_the_gradients_one_at_a_time():
    a, b, c = tp.Value(2, "a"), tp.Value(-3, "b"), tp.Value(10, "c")
    e = (a * b).named("e")
    loss = (e * c).named("L")
    loss.grad = 1
    assert shown_grads(loss) == ({"L": "1"}, [])
    e.grad = 10
    assert shown_grads(loss) == ({"L": "1", "e": "10"}, ["×10"])
    a.grad = 7  # a wrong answer shows as it is, and the right one is not given away
    assert shown_grads(loss) == ({"L": "1", "e": "10", "a": "7"}, ["×(−3)", "×10"])
    assert "−30" not in tp.draw(loss).svg()


def test_a_zero_shows_only_once_the_backward_pass_has_brought_it():
    x = tp.Value(-2, "x")
    y = (3 * tp.relu(x).named("h")).named("y")
    y.grad = 1
    assert shown_grads(y)[0] == {"y": "1"}
    y.backward()
    assert shown_grads(y)[0] == {"y": "1", "h": "3", "x": "0"}


def test_gradients_from_another_graph_are_not_passed_off_as_this_ones():
    loss, model = neuron_loss()
    loss.backward()
    assert shown_grads(tp.mse(model([1, 1]), 0)) == ({}, [])
    residual = Picture(tp.draw(loss.operands[0]))
    assert residual.cards["r = y − ŷ"][3] == "0.6201"
    assert "∂r/" not in residual.text


@pytest.mark.parametrize("direction", ["LR", "TB"])
@pytest.mark.parametrize("backward", [False, True])
def test_no_link_runs_along_a_card(direction, backward):
    for root in (two_outputs(), two_outputs(rows=2), tutorial_cost()[0], neuron_loss()[0]):
        assert Picture(tp.draw(root, direction=direction, backward=backward, budget=60)).longest_scrape() < 40


@settings(max_examples=10)
@given(graphs(most=14))
def test_nor_in_any_other_graph(graph):
    assert Picture(tp.draw(graph[0], backward=True)).longest_scrape() < 40


def test_layers_outputs_and_samples_each_have_their_own_index():
    cards = Picture(tp.draw(two_outputs())).cards
    assert {"w[2]₁,₁", "z[2]₁ = w[2]₁·a[1] + b[2]₁", "y₂ = 0.99", "r₂ = y₂ − ŷ₂", "L₂ = r₂²"} <= set(cards)
    assert not any("⁽" in title for title in cards)
    assert "r₂⁽¹⁾ = y₂⁽¹⁾ − ŷ₂⁽¹⁾" in Picture(tp.draw(two_outputs(rows=2), budget=60)).cards


@pytest.mark.parametrize("label", ["w²₁,₁", "w[2]₁,₁"])
def test_a_layer_is_written_the_same_whichever_way_the_label_has_it(label):
    w = tp.Value(1, label)
    assert "w[2]₁,₁" in Picture(tp.draw(w)).cards
    assert "w^{[2]}_{1,1}" in tp.explain(3 * w, w).latex()


def test_unlabelled_outputs_are_not_samples_either():
    h = tp.tanh(tp.Value(1))
    assert "L₂ = r₂²" in Picture(tp.draw(tp.mse([h * tp.Value(2), h * tp.Value(3)], [0, 1]))).cards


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
        if (sys.platform, name) != ("darwin", "a.pdf"):  # Quartz dates its files
            assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="hides the fonts from Fontconfig")
def test_without_fonts_an_svg_works_and_a_png_is_refused(tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig></fontconfig>")
    done = run(tmp_path, "1", "a.svg", "a.png", FONTCONFIG_FILE=str(tmp_path / "fonts.conf"))
    assert "no fonts" in done.stderr
    assert (tmp_path / "a.svg").exists()
    assert not (tmp_path / "a.png").exists()


@pytest.mark.skipif(sys.platform == "darwin", reason="Quartz has no such boxes")
def test_a_character_that_no_font_has_is_named(tmp_path):
    private = "\U0010fffd"
    with pytest.warns(UserWarning, match=f"no installed font has {private},"):
        tp.draw(tp.Value(1, f"w₁{private}")).save(tmp_path / "a.png")


def test_pygraphviz_is_found_wherever_the_program_found_it(tmp_path):
    stand_in = "class AGraph:\n    def __init__(self, string): pass\n    def draw(self, **_): return b'mine'"
    (tmp_path / "vendor" / "pygraphviz").mkdir(parents=True)
    (tmp_path / "vendor" / "pygraphviz" / "__init__.py").write_text(stand_in)
    program = "import sys; sys.path.insert(0, 'vendor')" + SAVE_A_NEURON
    subprocess.run([sys.executable, "-c", program, "1", "a.svg"], cwd=tmp_path, check=True)
    assert (tmp_path / "a.svg").read_text() == "mine"


def test_without_pygraphviz_the_error_says_what_is_missing(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    x = tp.Value(1)
    for make in (tp.draw(x).svg, lambda: tp.draw(x).save(tmp_path / "a.png"), lambda: tp.animate(x)):
        with pytest.raises(ModuleNotFoundError, match=r"pip install pygraphviz.*Windows on ARM"):
            make()
    assert list(tmp_path.iterdir()) == []
    assert tp.draw(x).save(tmp_path / "a.dot").read_text(encoding="utf-8").startswith("digraph")


def test_a_macs_bold_font_is_an_ordinary_one_in_an_svg(monkeypatch):
    monkeypatch.setattr(dot, "_BOLD_FACE", ' face="Arial Bold"')
    families = {text.get("font-family") for text in Picture(tp.draw(tp.Value(1))).root.iter(f"{SVG}text")}
    assert families == {"Arial,Liberation Sans,sans-serif"}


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
        ({"model": [tp.Value(1)]}, TypeError, "model= needs a model with parameters"),
        ({"budget": 301}, ValueError, "budget .* 8 to 300"),
        ({"budget": 20.5}, ValueError, "budget must be a whole number"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        tp.draw(**{"root": tp.Value(1) + 1} | arguments)
