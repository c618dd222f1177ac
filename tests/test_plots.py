import io
import math
import pickle
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet

import tinygrad_perceptron as tp
from tinygrad_perceptron import plots
from tinygrad_perceptron.nn.fit import History

matplotlib.use("agg")

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]
XS, YS = [-2, -1, 0, 1, 2], [-3, -1, 1, 3, 5]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def contours(ax, filled):
    return [c for c in ax.collections if isinstance(c, ContourSet) and c.filled == filled]


def boundary(ax):
    return np.concatenate([lines.get_paths()[0].vertices for lines in contours(ax, filled=False)])


def samples(ax):
    return {c.get_label(): c for c in ax.collections if isinstance(c, PathCollection)}


def test_cost_curves_share_an_axes():
    ax = plots.cost_curve(History([4.0, 1.0, 0.001], "completed"), label="fast")
    assert plots.cost_curve(History([4.0, 3.0], "completed"), label="slow", ax=ax) is ax
    assert ax.lines[0].get_xydata().tolist() == [[0, 4], [1, 1], [2, 0.001]]
    assert (legend(ax), ax.get_yscale()) == (["fast", "slow"], "log")


@pytest.mark.parametrize("costs", [[1.0, 0.5], [1.0, 1e-9, 0.0], [1.0, -3.0], [1.0]])
def test_the_cost_axis_is_linear_unless_a_logarithm_helps(costs):
    assert plots.cost_curve(History(costs, "completed")).get_yscale() == "linear"


@pytest.mark.parametrize(
    ("activation", "y", "threshold", "z"),
    [
        ("sigmoid", [0, 0, 0, 1], None, 0),
        ("step", ["no", "no", "no", "yes"], None, 0),
        ("tanh", [[-1], [-1], [-1], [1]], None, 0),
        ("identity", [False, False, False, True], None, 0.5),
        ("identity", [0, 0, 0, 1], 0, 0),
        ("sigmoid", [1, 1, 1, 1], 0.6, math.log(0.6 / 0.4)),
    ],
)
def test_a_neurons_boundary_is_its_line(activation, y, threshold, z):
    model = tp.Perceptron(2, activation, weights=[1, 2], bias=-2.2)
    ax = plots.decision_boundary(model, CORNERS, y, threshold=threshold)
    np.testing.assert_allclose(boundary(ax) @ [1, 2] - 2.2, z, atol=0.01)


@pytest.mark.parametrize("y", [[0, 1, 2], [1, 2, 3], ["a", "b", "c"], np.eye(3)])
def test_each_class_lies_in_a_region_of_its_own_colour(y):
    X = pd.DataFrame([[1, 0], [0, 1], [-1, -1]], columns=["width", "height"])
    model = tp.MLP([2, 3], output="softmax")
    for parameter, number in zip(model.parameters(), [1, 0, 0, 0, 1, 0, -1, -1, 0]):
        parameter.data = number
    ax = plots.decision_boundary(model, X, y)
    for point, dots in zip(X.to_numpy(), samples(ax).values(), strict=True):
        assert dots.get_offsets().tolist() == [point.tolist()]
        (region,) = [r for r in contours(ax, filled=True) if r.get_paths()[0].contains_point(point * 0.9)]
        assert to_rgb(region.get_facecolor()[0]) == to_rgb(dots.get_facecolor()[0])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")


def test_a_class_that_the_rows_lack_does_not_shift_the_others():
    ax = plots.decision_boundary(tp.MLP([2, 3], seed=0), CORNERS, [0, 0, 0, 2])
    assert {name: len(dots.get_offsets()) for name, dots in samples(ax).items()} == {"0": 3, "1": 0, "2": 1}


def test_a_constant_model_and_a_constant_column_still_draw():
    ax = plots.decision_boundary(tp.Perceptron(2, weights=[0, 0], bias=1), [[0, 5], [1, 5]], [0, 1])
    assert (len(contours(ax, filled=True)), len(contours(ax, filled=False))) == (1, 0)
    assert ax.get_ylim()[0] < 5 < ax.get_ylim()[1]


def test_activations_show_their_derivatives():
    sigmoid, cube = plots.activations("sigmoid", lambda z: z**3)
    z, values = sigmoid.lines[0].get_data()
    np.testing.assert_allclose(values, 1 / (1 + np.exp(-z)))
    np.testing.assert_allclose(sigmoid.lines[1].get_ydata(), np.exp(-z) / (1 + np.exp(-z)) ** 2)
    np.testing.assert_allclose(cube.lines[1].get_ydata(), 3 * z**2)


def test_by_default_every_built_in_activation_is_drawn():
    titles = " ".join(panel.get_title() for panel in plots.activations())
    assert titles == "identity step sign hard_tanh sigmoid tanh relu leaky_relu elu softplus"


def test_the_descent_ends_where_pytorchs_does():
    ax = plots.cost_surface(tp.Perceptron(1, weights=[0.5], bias=0.5), XS, YS, epochs=100, lr=0.1)
    path = ax.lines[0].get_xydata()
    assert (len(path), path[0].tolist()) == (101, [0.5, 0.5])
    assert path[-1] == pytest.approx([2.913021120249719, 0.591212433343367], rel=1e-12)


def test_the_surface_is_the_cost_with_the_other_weights_fixed():
    model = tp.Perceptron(2, "identity", weights=[3, -1], bias=0)
    ax = plots.cost_surface(model, [[1, x] for x in XS], YS, weight=1)
    (surface,) = contours(ax, filled=True)
    w, b = surface.get_paths()[0].vertices.T  # the outline of the lowest band
    inside = b > ax.get_ylim()[0]  # the rest of the outline is the picture's edge
    assert inside.sum() > 50
    np.testing.assert_allclose((2 * (w - 2) ** 2 + (3 + b - 1) ** 2)[inside], surface.levels[1], rtol=0.01)
    assert ax.lines[0].get_xydata()[-1] == pytest.approx([2, -2])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("w₂", "b")


def test_a_step_neuron_descends_by_rosenblatts_rule():
    ax = plots.cost_surface(tp.Perceptron(1, "step", weights=[-1], bias=-1), [1, 3], [0, 1], epochs=1, lr=1)
    assert ax.lines[0].get_xydata()[-1].tolist() == [-1 + 3 / 2, -1 + 1 / 2]


def test_a_diverging_descent_is_cut_short_and_says_so():
    ax = plots.cost_surface(tp.Perceptron(1, "identity", seed=0), [100, 200], [200, 400], lr=0.01)
    assert legend(ax) == ["start", "diverging after 1 epoch"]


def test_plots_use_the_given_axes_and_leave_the_model_alone():
    model = tp.Perceptron(2, seed=0)
    model([1, 2]).backward()
    before = pickle.dumps(model)
    figure, (first, second, third) = plt.subplots(3)
    assert plots.decision_boundary(model, CORNERS, [0, 0, 0, 1], ax=first) is first
    assert plots.cost_surface(model, CORNERS, [0, 0, 0, 1], epochs=0, ax=second) is second
    assert plots.activations(model.activation, ax=third) == [third]
    figure.canvas.draw()
    assert plt.get_fignums() == [figure.number]
    assert pickle.dumps(model) == before


def rendered(ax):
    """Each piece of text as it is drawn. A formula would come in pieces."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    return {element.text for element in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")}


def test_text_is_shown_as_typed():
    X = pd.DataFrame(CORNERS, columns=["price_$_per_$", r"$\alpha$ \$"])
    classes = ["$", "$$", "_other", "_nolegend_"]
    assert rendered(plots.decision_boundary(tp.MLP([2, 4], seed=0), X, classes)) >= {*X, *classes}

    model = tp.Perceptron(1, seed=0)
    model.bias.label = "$_$"
    assert "$_$" in rendered(plots.cost_surface(model, XS, YS, epochs=1))

    ax = plots.cost_curve(History([2.0, 1.0], "completed"), label="_first")
    ax.axhline(1, label="your own")
    plots.cost_curve(History([2.0, 1.0], "completed", validation_costs=[3.0, 2.0]), label="$1 or $2", ax=ax)
    assert rendered(ax) >= {"_first", "$1 or $2", "$1 or $2, validation", "your own"}


class Line(tp.Module):
    def __init__(self):
        self.slopes, self.intercept = [tp.Value(1), tp.Value(2)], tp.Value(-2.2)

    def logits(self, x):
        return tp.dot(self.slopes, x) + self.intercept

    def __call__(self, x):
        return tp.sigmoid(self.logits(x))


@pytest.mark.parametrize("y", [[0, 0, 0, 1], [-1, -1, -1, 1], list("aaab")])
def test_the_boundary_of_an_own_model(y):
    ax = plots.decision_boundary(Line(), CORNERS, y)
    np.testing.assert_allclose(boundary(ax) @ [1, 2], 2.2, atol=0.01)


def test_the_costs_of_an_own_model():
    model, y = Line(), [0, 0, 0, 1]
    ax = plots.cost_surface(model, CORNERS, y, weight=model.slopes[1], epochs=5)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("slopes[1]", "intercept")
    chosen = [model.slopes[1], model.intercept]
    history = tp.fit(model, CORNERS, y, 5, optimizer=tp.SGD(chosen), validation=([[1, 1]], [0]))
    assert ax.lines[0].get_xydata()[-1] == pytest.approx([p.data for p in chosen])
    ax = plots.cost_curve(history)
    assert legend(ax) == ["training", "validation"]
    assert ax.lines[1].get_ydata()[0] == pytest.approx(1 / (1 + math.exp(-0.8)) ** 2)


def test_axes_follow_the_names_and_logits_are_cut_at_zero(tmp_path):
    X, y = pd.DataFrame(CORNERS, columns=["a", "b"]), [0, 0, 0, 1]
    model = tp.Perceptron(2, "identity", weights=[1, 2], bias=-2.2)
    tp.fit(model, X, y, epochs=0, loss="binary_cross_entropy")
    tp.save(model, tmp_path / "model.json")
    ax = plots.decision_boundary(tp.load(tmp_path / "model.json"), X[["b", "a"]], y)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    np.testing.assert_allclose(boundary(ax) @ [1, 2], 2.2, atol=0.01)


MISTAKES = {
    "needs the history": lambda: plots.cost_curve(tp.Perceptron(1)),
    "2 inputs, but this one has 3": lambda: plots.decision_boundary(tp.Perceptron(3), CORNERS, [0, 0, 0, 1]),
    "4 rows, but y has 2": lambda: plots.decision_boundary(tp.Perceptron(2), CORNERS, [0, 1]),
    "2 classes apart, but y holds 3": lambda: plots.decision_boundary(
        tp.Perceptron(2), CORNERS, [0, 1, 2, 2]
    ),
    "row 2 is missing": lambda: plots.decision_boundary(tp.Perceptron(2), CORNERS, [0, 0, math.nan, 0]),
    "give threshold=": lambda: plots.decision_boundary(tp.Perceptron(2, "relu"), CORNERS, list("aabb")),
    "unknown activation": lambda: plots.activations("swish"),
    "ax holds 0": lambda: plots.activations("relu", ax=[]),
    "needs a model": lambda: plots.cost_surface(math.sin, XS, YS),
    "one of the model's": lambda: plots.cost_surface(tp.Perceptron(1), XS, YS, against=tp.Value(0)),
    "the same one": lambda: plots.cost_surface(tp.Perceptron(1), XS, YS, weight=1),
    "row 1 is missing .masked": lambda: plots.decision_boundary(
        tp.Perceptron(2), CORNERS, np.ma.masked_equal([0, 9, 0, 1], 9)
    ),
    "row 3 is missing": lambda: plots.decision_boundary(
        tp.Perceptron(2), CORNERS, pd.Series([*"aab", None], dtype="string")
    ),
    "another order": lambda: plots.decision_boundary(
        tp.Perceptron(2), pd.DataFrame(CORNERS), pd.Series([0, 0, 0, 1])[::-1]
    ),
    "index from 0 to 1": lambda: plots.cost_surface(tp.Perceptron(1), XS, YS, weight=2),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named_and_leaves_no_figure(cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        MISTAKES[cause]()
    assert plt.get_fignums() == []
