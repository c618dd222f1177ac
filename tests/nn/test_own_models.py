import copy
import dataclasses
import gc
import math
import pickle
import types
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_perceptron as tp
from tinygrad_perceptron import Value
from tinygrad_perceptron.compiler import native
from tinygrad_perceptron.nn.diagnosis import TrainingWarning

XS, LINE = [-2, -1, 0, 1, 2], [-3, -1, 1, 3, 5]


def numbers(model):
    return [p.data for p in model.parameters()]


def matrix(random, *shape):
    return np.vectorize(Value, otypes=[object])(random.normal(0, 0.5, shape)).tolist()


class Line(tp.Module):
    def __init__(self):
        self.slope, self.intercept = Value(0), Value(0)

    def __call__(self, x):
        return self.slope * x + self.intercept


class Bigram(tp.Module):
    def __init__(self):
        self.table = [[Value(0) for _ in range(3)] for _ in range(3)]

    def logits(self, x):
        return tp.take(self.table, x[0])

    def __call__(self, x):
        return tp.softmax(self.logits(x))


def test_parameters_are_found_once_and_in_order():
    @dataclasses.dataclass(slots=True)
    class Pair:
        first: Value

    v, model = [Value(i) for i in range(10)], tp.Module()
    model.a, model.b, model.c = v[0], [(v[1], 2.0), {"k": v[2]}], np.array([[v[3], v[0]]])
    model.inner, model.result, model.text, model.data = tp.Module(), v[9] * 2, "abc", np.zeros(3)
    model.inner.w, model.inner.parent, model.tied = [v[4], v[5]], model, model.b
    model.others = Pair(v[6]), types.SimpleNamespace(w=v[7]), np.array(v[8])
    assert numbers(model) == list(range(9))
    v[2].grad = 1.0
    model.zero_grad()
    assert v[2].grad == 0
    model.bag = {v[9]}
    with pytest.raises(TypeError, match="bag is a set"):
        model.parameters()


@pytest.mark.parametrize("form", [list, np.array, lambda X: [x[0] for x in X]])
def test_a_bigram_learns_the_frequencies(form):
    X, y, model = form([[0], [0], [0], [0], [1], [1], [1]]), [0, 1, 1, 2, 0, 1, 2], Bigram()
    tp.fit(model, X, y, 300, lr=3, loss="cross_entropy")
    np.testing.assert_allclose(model.predict(X)[[0, -1]], [[1 / 4, 1 / 2, 1 / 4], [1 / 3] * 3], atol=1e-9)
    assert [w.data for w in model.table[2]] == [0, 0, 0]


class Random(tp.Module):
    """Lookups, a matrix that is used several times, and nested outputs."""

    def __init__(self, seed, width, steps):
        random = np.random.default_rng(seed)
        self.table, self.mix, self.gain = matrix(random, 5, width), matrix(random, width, width), Value(0.7)
        self.table[1][0] = self.table[4][-1] = self.mix[0][0] if seed % 2 else self.table[1][0]
        self.steps = steps

    def logits(self, x):
        rows, h = [], [0.1] * len(self.mix)
        for token, number in zip(x[:2], x[2:]):
            for step in self.steps:
                h = STEPS[step](self, h, token, number)
            rows.append([tp.dot(row, h) for row in self.table])
        return rows

    def __call__(self, x):
        return [tp.softmax(row) for row in self.logits(x)]


STEPS = {
    "look up": lambda m, h, i, x: [a + b for a, b in zip(h, tp.take(m.table, i))],
    "computed table": lambda m, h, i, x: [
        a + tp.take([tp.sin(r[0]) * m.gain for r in m.table], i) for a in h
    ],
    "table of the row": lambda m, h, i, x: [a * tp.take([x, h[0], 1.0, m.gain, x * x], i) for a in h],
    "constant table": lambda m, h, i, x: [a + tp.take([0.1, 0.2, 0.3, 0.4, 0.5], 4 - i) for a in h],
    "layer": lambda m, h, i, x: [tp.tanh(sum(w * a for w, a in zip(row, h)) + x) for row in m.mix],
    "transposed": lambda m, h, i, x: list(np.array(h) @ np.array(m.mix)),
    "scaled weights": lambda m, h, i, x: [tp.dot([w * m.gain for w in row], h) for row in m.mix],
    "softmax": lambda m, h, i, x: tp.softmax([a * x for a in h]),
    "mask": lambda m, h, i, x: [tp.where(x > 0, tp.sqrt(x * (a * a + 1)), a) for a in h],
}


def penalised(model):
    def loss(prediction, target):
        chosen = [tp.take(row, k) for row, k in zip(prediction, target)]
        return tp.total([(1 - p) ** 2 for p in chosen]) + 0.01 * tp.total([w * w for w in model.parameters()])

    return loss


@settings(max_examples=60)
@given(
    st.integers(0, 99),
    st.sampled_from([1, 3, 12]),
    st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4),
    st.sampled_from([1, 4, 19]),
    st.sampled_from([tp.SGD, lambda p: tp.SGD(p, 0.05, 0.5, 0.01), lambda p: tp.Adam(p, 0.01, eps=1e-3)]),
    st.booleans(),
    st.sampled_from([slice(None), slice(None, None, 2), slice(3, None)]),
)
def test_random_models_train_alike_compiled_and_eagerly(seed, width, steps, size, make, has_penalty, trained):
    random = np.random.default_rng(seed)
    X = np.hstack([random.integers(0, 5, (19, 2)), random.normal(size=(19, 2))]).tolist()
    y = random.integers(0, 5, (19, 2)).tolist()

    def by_hand(compiled):
        model = Random(seed, width, steps)
        optimizer, loss = make(model.parameters()[trained]), penalised(model)
        cost = compiled(
            (lambda x, y: loss(model(x), y))
            if has_penalty
            else lambda x, y: tp.cross_entropy(y, logits=model.logits(x))
        )
        for start in range(0, 19, size):
            model.zero_grad()
            tp.mean(map(cost, X[start : start + size], y[start : start + size])).backward()
            optimizer.step()
        return model

    expected, model = by_hand(lambda f: f), Random(seed, width, steps)
    loss, optimizer = penalised(model) if has_penalty else "cross_entropy", make(model.parameters()[trained])
    tp.fit(model, X, y, 1, batch_size=size, shuffle=False, loss=loss, optimizer=optimizer)
    np.testing.assert_allclose(numbers(model), numbers(expected), 1e-9, 1e-11)
    np.testing.assert_allclose(numbers(by_hand(tp.jit)), numbers(expected), 1e-9, 1e-11)
    outputs = [[[p.data for p in row] for row in model(x)] for x in X]
    np.testing.assert_allclose(model.predict(X), outputs, 1e-9, 1e-11)


@pytest.mark.parametrize("size", [1, 8])
def test_a_model_too_large_to_write_out_matches_the_eager_engine(size):
    class Attention(tp.Module):
        def __init__(self):
            random = np.random.default_rng(0)
            self.letters, self.query = matrix(random, 7, 12), matrix(random, 12, 12)

        def logits(self, tokens):
            seen, rows = [], []
            for token in tokens:
                seen.append(np.array(tp.take(self.letters, token)))
                shares = tp.softmax(np.array(seen) @ (np.array(self.query) @ seen[-1]))
                rows.append(np.array(self.letters) @ np.tanh(np.array(shares) @ np.array(seen)))
            return rows

        __call__ = logits

    text, model, expected = np.random.default_rng(1).integers(0, 7, (size + 1, 15)), Attention(), Attention()
    tp.fit(model, text[:, :-1], text[:, 1:], 1, batch_size=size, shuffle=False, loss="cross_entropy")
    for batch in text[:-1], text[-1:]:
        expected.zero_grad()
        tp.cross_entropy(batch[:, 1:], logits=[expected.logits(row[:-1]) for row in batch]).backward()
        tp.SGD(expected.parameters()).step()
    np.testing.assert_allclose(numbers(model), numbers(expected), 1e-10, 1e-12)


def test_any_callable_with_parameters():
    w = [Value(0), Value(0)]

    def line(x):
        return w[0] * x + w[1]

    line.parameters = lambda: iter(w + w)
    tp.fit(line, XS, LINE, 200)
    assert [p.data for p in w] == pytest.approx([2, 1])


def test_rows_arrive_in_the_form_of_x_and_outputs_keep_their_nesting():
    class Image(tp.Module):
        def __init__(self):
            self.W = np.array([[Value(1), Value(2)], [Value(3), Value(4)]])

        def __call__(self, x):
            return self.W @ x.T

    X, model = np.arange(12.0).reshape(3, 2, 2), Image()
    assert model.predict(X).tolist() == ([[1, 2], [3, 4]] @ X.transpose(0, 2, 1)).tolist()
    assert tp.fit(model, X, model.predict(X), 0).costs == [0]


def test_a_second_run_neither_traces_nor_compiles(monkeypatch):
    traces = []

    class Counted(Line):
        def __call__(self, x):
            traces.append(1)
            return super().__call__(x)

    def use(model):
        tp.fit(model, XS, LINE, 3, batch_size=2, optimizer="adam", validation=(XS, LINE))
        return model.predict([1])[0]

    use(model := Counted())
    monkeypatch.delattr(native.MachineCode, "__init__")
    traces.clear()
    assert use(model) == sum(numbers(model))
    assert not traces
    assert use(Counted()) > 0  # another model of the same shape is traced, and shares the code


def test_a_model_that_has_compiled_copies_pickles_and_is_freed():
    model = Line()
    tp.fit(model, XS, LINE)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        twin.slope.data = twin.intercept.data = 4
        assert twin.predict([1]) == [8]
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


class Scaled(tp.MLP):
    def __call__(self, x):
        return super().__call__([xi / 100 for xi in x])


class Stale(Line):
    def __init__(self):
        super().__init__()
        self.square = self.slope * self.slope

    def __call__(self, x):
        return self.square * x


BAD_INPUT = {
    "in row 1, take needs a whole index from 0 to 2, but got 3": (Bigram, [[0], [3]], [0, 1], {}),
    "in validation row 1, .*got 7": (Bigram, [[0]], [0], {"validation": ([[0], [7]], [0, 0])}),
    "class numbers 0 to 2, but validation y at row 0 is 5": (
        Bigram,
        [[0]],
        [0],
        {"validation": ([[0]], [5])},
    ),
    "validation X has 2 numbers": (Bigram, [[0]], [0], {"validation": ([[0, 1]], [0])}),
    "validation must be a pair": (Line, XS, LINE, {"validation": 0.2}),
    "ragged: row 1 has 2 numbers.*Pad": (Bigram, [[0], [1, 2]], [0, 1], {}),
    "3 outputs, but a row of y has 2": (Bigram, [[0]], [[0, 1]], {"loss": "cross_entropy"}),
    "Line has none": (Line, XS, [0, 0, 0, 1, 1], {"loss": "hinge"}),
    "Scaled changes __call__ and not logits": (lambda: Scaled([1, 1]), [1], [1], {"loss": "hinge"}),
    "computed from the weights before this call": (Stale, XS, LINE, {}),
    r"lr\(2\) must be a finite number at least 0": (Line, XS, LINE, {"lr": lambda epoch: 0.1 - 0.06 * epoch}),
    "patience must be a whole number": (Line, XS, LINE, {"patience": 0}),
    "callback must be a function": (Line, XS, LINE, {"callback": []}),
}


@pytest.mark.parametrize("cause", BAD_INPUT)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(cause):
    build, X, y, options = BAD_INPUT[cause]
    before = numbers(model := build())
    with pytest.raises((ValueError, TypeError, IndexError), match=cause):
        tp.fit(model, X, y, **options)
    assert numbers(model) == before


def test_a_model_with_no_parameters():
    model = Line()
    model.slope = model.intercept = 1.0
    with pytest.raises(ValueError, match="Line has no parameters"):
        tp.fit(model, XS, LINE)
    assert model.predict([2]) == [3]


def test_a_flat_x_is_not_taken_for_a_column_when_the_model_wants_a_row():
    class Sum(Line):
        def __call__(self, x):
            return sum(w * xi for w, xi in zip(self.parameters(), x))

    with pytest.raises(ValueError, match=r"pass \[X\] for one row"):
        Sum().predict([1, 2])


def test_a_subclass_trains_what_it_predicts():
    model = Scaled([1, 1], output="identity", seed=0)
    tp.fit(model, np.multiply(XS, 100), LINE, 200)
    assert model.predict([300]) == pytest.approx([7])


# With the intercept frozen at 0, a step at the rate 0.1 takes the slope 40% of the way to 2.
SLOPES = [2 * (1 - 0.6**epoch) for epoch in range(20)]


@pytest.mark.parametrize("callback", [None, lambda history: None])
@pytest.mark.parametrize("batch_size", [None, 5])
def test_patience_keeps_the_best_epoch(batch_size, callback):
    model = Line()
    options = {
        "batch_size": batch_size,
        "shuffle": False,
        "optimizer": tp.SGD([model.slope]),
        "callback": callback,
    }
    history = tp.fit(model, XS * 2, LINE * 2, validation=([1], [1.3]), patience=3, **options)
    slopes = SLOPES[:: 2 if batch_size else 1]
    best = 1 if batch_size else 2
    assert (history.stop_reason, history.best_epoch, len(history.costs)) == ("patience", best, best + 4)
    assert history.validation_costs == pytest.approx([(s - 1.3) ** 2 for s in slopes[: best + 4]])
    assert history.costs == pytest.approx([2 * (s - 2) ** 2 + 1 for s in slopes[: best + 4]])
    assert numbers(model) == pytest.approx([1.28, 0])


def test_a_callback_sees_the_weights_and_can_stop():
    model, seen = Line(), []

    def callback(history):
        seen.append((len(history.costs), model.slope.data, model.predict([1])[0]))
        return len(seen) == 3

    assert (
        tp.fit(model, XS, LINE, optimizer=tp.SGD([model.slope]), callback=callback).stop_reason == "callback"
    )
    np.testing.assert_allclose(seen, [(k + 1, SLOPES[k], SLOPES[k]) for k in (1, 2, 3)])


@pytest.mark.parametrize("batch_size", [None, 5])
def test_what_a_callback_changes_takes_effect(batch_size):
    model, settings = Line(), {"shift": 0.0}
    optimizer = tp.SGD([model.slope], lr=0.25)  # reaches the minimum in one step

    def loss(prediction, y):
        return (prediction - y) ** 2 + settings["shift"] * model.slope

    def callback(history):
        if len(history.costs) == 2:
            model.slope.data, settings["shift"], optimizer.lr = 3, 4.0, 0.125

    options = {"loss": loss, "optimizer": optimizer, "callback": callback, "shuffle": False}
    tp.fit(model, XS * 2, LINE * 2, 2, batch_size=batch_size, **options)
    assert model.slope.data == pytest.approx(1.5 if batch_size else 2)


def test_a_schedule_is_a_function_of_the_epoch_from_0():
    model = Line()
    tp.fit(model, XS, LINE, 3, lr=[0.1, 0.0, 0.125].__getitem__)
    assert model.slope.data == pytest.approx(2 - 2 * 0.6 * 0.5)


def test_an_own_model_that_diverges_is_told_so():
    model = Line()
    with pytest.warns(TrainingWarning, match="lr=5"):
        assert tp.fit(model, XS, LINE, lr=5, batch_size=2).stop_reason == "diverged"
    assert all(map(math.isfinite, numbers(model)))
