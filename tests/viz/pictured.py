"""Graphs that several tests draw, and ways to read a picture back."""

import itertools
import math
import random
import re
from xml.etree import ElementTree

from hypothesis import strategies as st

import tinygrad_perceptron as tp

SVG = "{http://www.w3.org/2000/svg}"
X, Y = [[2, 1], [-1, 3], [0.5, -2], [3, 4]], [1, 0, 1, 0]
AWKWARD_LABELS = ["w\\", r"\nu", "<a> <b>", "a<b", "w{1", r"a\|b", '"q"', "&amp;", "</script>", "权重"]
AWKWARD_LABELS += [r"\N", r"\\G", "$svg", "<!--", "50%_#^~"]


def perceptron():
    return tp.Perceptron(2, weights=[0.5, -0.3], bias=0.1)


def neuron_loss():
    model = perceptron()
    return tp.mse(model([2, 1]), 1), model


def tutorial_cost():
    """PyTorch gives C = 7.2882192723554695 and ∂C/∂w = −1.4624632022697255."""
    w, b = tp.Value(0.5, "w"), tp.Value(0.5, "b")
    return tp.mse([tp.sigmoid(w * x + b) for x in range(-2, 3)], [-3, -1, 1, 3, 5]), w


def texts(element):
    return [text.text.replace("\N{NO-BREAK SPACE}", " ") for text in element.iter(f"{SVG}text")]


class Picture:
    """What a reader sees in a diagram's SVG."""

    def __init__(self, diagram):
        self.root = ElementTree.fromstring(diagram.svg())
        groups = list(self.root.iter(f"{SVG}g"))
        self.nodes = {texts(g)[0]: g for g in groups if g.get("id", "").startswith("card")}
        self.card_count = sum(g.get("id", "").startswith("card") for g in groups)
        self.cards = {title: texts(g)[1:] for title, g in self.nodes.items()}
        self.edges = [g for g in groups if g.get("class", "").startswith("edge")]
        self.slopes = sorted(text for edge in self.edges for text in texts(edge))
        self.text = " ".join(texts(self.root))

    def position(self, title):
        text = next(self.nodes[title].iter(f"{SVG}text"))
        return float(text.get("x")), float(text.get("y"))

    def longest_scrape(self):
        """The most that any piece of a link runs within 4 points of a card. Meeting one takes a little."""
        boxes = [
            [(min(axis) - 4, max(axis) + 4) for axis in zip(*_points(g))]
            for g in self.root.iter(f"{SVG}g")
            if g.get("id", "").startswith("card")
        ]
        lengths = [0]
        for edge in self.edges:
            length = 0
            for a, b in itertools.pairwise(_points(next(edge.iter(f"{SVG}path")))):
                for t in range(50):
                    x, y = (start + (end - start) * t / 50 for start, end in zip(a, b))
                    is_near = any(left < x < right and top < y < low for (left, right), (top, low) in boxes)
                    length += is_near * math.dist(a, b) / 50
            lengths.append(length)
        return max(lengths)


def _points(element):
    outlines = " ".join(part.get("d") or part.get("points") or "" for part in element.iter())
    numbers = list(map(float, re.findall(r"-?[\d.]+", outlines)))
    return list(zip(numbers[::2], numbers[1::2]))


def two_outputs(rows=1):
    model = tp.MLP([2, 2, 2], "sigmoid", seed=0)
    return tp.mse([model(x) for x in X[:rows]], [[0.01, 0.99]] * rows)


def squeezed(text):
    return [re.sub(" +", " ", line).strip() for line in str(text).splitlines()]


@st.composite
def graphs(draw, most):
    """A root and one of its leaves. Nodes are shared, and labels repeat."""
    source = random.Random(draw(st.integers(0, 10**6)))
    nodes = [tp.Value(source.uniform(-1, 1), source.choice([None, "w"])) for _ in range(3)]
    makers = [
        lambda a, b, c: a + b,
        lambda a, b, c: a * b,
        lambda a, b, c: tp.relu(a - b),
        lambda a, b, c: tp.mean([a, b, c]),
        lambda a, b, c: tp.dot([a, b], [0.5, tp.Constant(2, "k")]) + c,
    ]
    for _ in range(draw(st.integers(0, most))):
        node = source.choice(makers)(*source.choices(nodes[:2] + nodes[-4:], k=3))
        nodes.append(tp.tanh(node).named("h") if abs(node) > 2 else node)
    return nodes[-1] * nodes[0], nodes[0]
