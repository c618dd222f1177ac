"""Matplotlib pictures of training. Each draws on `ax`, or on a new figure, and returns the axes."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .autodiff.transforms import value_and_grad
from .autodiff.value import Value
from .compiler import Descent, Floats, Point, Rule, as_array, require_same_index
from .nn.activations import ACTIVATIONS, Activation, canonical, traits
from .nn.columns import input_names
from .nn.data import inputs_for, predict, samples_for
from .nn.fit import History
from .nn.module import count, parameters_of, paths_of
from .nn.objective import Loss, compile_objective, loss_for, require_targets
from .nn.optimizers import SGD, setting
from .nn.perceptron import Network, Perceptron

try:
    from matplotlib import pyplot as plt
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("the plots need Matplotlib: pip install matplotlib") from error

__all__ = ["activations", "cost_curve", "cost_surface", "decision_boundary"]

_MARKERS = "o^sDvP*X<"  # so that colour is not all that tells two classes apart
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}  # or $…$ would be read as a formula
_drawn_here: weakref.WeakSet[Artist] = weakref.WeakSet()  # whose labels are plain text


def cost_curve(history: History, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The cost after each epoch. To compare runs, give each a `label` and the same `ax`."""
    if not isinstance(history, History):
        raise TypeError(f"cost_curve needs the history that fit returned, got {history!r:.60}")
    ax = ax or _new_axes()
    (line,) = ax.plot(history.costs, marker="." if len(history.costs) <= 30 else "")
    if label or history.validation_costs:
        _name(line, label or "training")
    if history.validation_costs:
        (dashes,) = ax.plot(history.validation_costs, "--", color=line.get_color())
        _name(dashes, f"{label}, validation" if label else "validation")
    costs = np.concatenate([np.asarray(line.get_ydata()) for line in ax.lines])  # earlier runs count too
    scale = "log" if 0 < costs.min() < costs.max() / 100 else "linear"
    ax.set(xlabel="epoch", ylabel="cost", yscale=scale)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if label or history.validation_costs:
        _legend(ax)
    return ax


def decision_boundary(
    model: Any, X: Any, y: Any, *, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """The samples, over the regions that a model of two inputs gives to each class.

    y holds labels, whose sorted order is the order of the classes, or one-hot rows. One output is cut at
    `threshold`: by default the middle of its range or, if that is unbounded, where its loss cuts it.
    """
    if not (callable(model) and hasattr(model, "parameters")):
        raise TypeError(
            f"decision_boundary needs a Perceptron, an MLP, a Module or a .model_, got {model!r:.60}"
        )
    n_inputs = model.n_inputs if isinstance(model, Network) else inputs_for(model, X)[0].shape[1]
    if n_inputs != 2:
        raise ValueError(f"a decision boundary needs a model of 2 inputs, but this one has {n_inputs}")
    points, form = inputs_for(model, X)
    require_same_index(X, y)
    size = 1.3 * np.ptp(points, axis=0)
    xs, ys, outputs = _on_grid(lambda grid: predict(model, grid, form), points, size, steps=300)
    labels, classes = _labels_and_classes(y, len(points), max(outputs[0, 0].size, 2))
    if outputs.ndim == 2:
        above = outputs - (_middle(model, outputs, classes) if threshold is None else threshold)
        outputs = np.dstack([-above, above])

    ax = ax or _new_axes()
    for k, name in enumerate(classes):
        lead = outputs[..., k] - np.delete(outputs, k, axis=-1).max(axis=-1)  # over the best other class
        if lead.max() > 0:
            ax.contourf(xs, ys, lead, levels=[0, np.inf], colors=f"C{k}", alpha=0.18)
        if lead.min() < 0 < lead.max():
            ax.contour(xs, ys, lead, levels=[0], colors="0.25", linewidths=1)
        x1, x2 = points[labels == name].T
        size, marker = 70 if len(points) < 30 else 24, _MARKERS[k % len(_MARKERS)]
        _name(ax.scatter(x1, x2, size, color=f"C{k}", marker=marker, ec="white", lw=0.5, zorder=3), name)
    _label_axes(ax, *input_names(model, X) or ("x₁", "x₂"))
    _legend(ax, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handletextpad=0, borderaxespad=0)
    return ax


def activations(*chosen: Activation, ax: Axes | Sequence[Axes] | None = None) -> list[Axes]:
    """A panel for each activation and its derivative: names or functions, by default all the built-in ones.

    `ax` holds one Axes for each.
    """
    chosen = tuple(map(canonical, chosen or ACTIVATIONS))
    if ax is None:
        rows, columns = math.ceil(len(chosen) / 5), min(len(chosen), 5)
        figure = plt.figure(figsize=(2.3 * columns, 2.2 * rows), layout="constrained")
        ax = [figure.add_subplot(rows, columns, index + 1) for index in range(len(chosen))]
    panels: list[Axes] = list(np.ravel(np.asarray(ax)))
    if len(panels) != len(chosen):
        raise ValueError(f"{len(chosen)} activations need as many axes, but ax holds {len(panels)}")

    zs = np.linspace(-4, 4, 400)  # an even count steps over the kinks at 0 and ±1
    for activation, panel in zip(chosen, panels):
        values, slopes = zip(*map(value_and_grad(traits(activation).function), zs.tolist()))
        panel.plot(zs, values, label="f(z)")
        panel.plot(zs, slopes, "--", label="f′(z)")
        panel.set_title(str(getattr(activation, "__name__", activation)), **_AS_TYPED)
        panel.set(xlabel="z", xticks=[-4, -2, 0, 2, 4])
        panel.grid(color="0.9")
    panels[0].legend(fontsize="small")
    return panels


def cost_surface(
    model: Any,
    X: Any,
    y: Any,
    *,
    weight: int | Value = 0,
    against: int | Value | None = None,
    epochs: int = 100,
    lr: float = 0.1,
    loss: Loss = "mse",
    ax: Axes | None = None,
) -> Axes:
    """The cost's contours over two parameters, and the path of gradient descent on them.

    Each is a Value of the model or its index in parameters(). `against` is by default the last one, a bias.
    The path starts at the model's present numbers. The other weights stay fixed, and the model is unchanged.
    """
    parameters = parameters_of(model, "cost_surface")
    if isinstance(model, Network):
        model.require_values()
    if against is None:
        against = model.bias if isinstance(model, Perceptron) else parameters[-1]
    chosen = _parameter(parameters, weight, "weight"), _parameter(parameters, against, "against")
    if chosen[0] is chosen[1]:
        raise ValueError("a surface needs two parameters, but weight and against are the same one")
    epochs, lr = count("epochs", epochs, at_least=0), setting("lr", lr)
    samples, loss = samples_for(model, X, y), loss_for(model, loss)
    optimizer = SGD(chosen)
    rows = compile_objective(model, loss, optimizer.parameters, samples)
    require_targets(loss, rows.extra, samples.y)

    def cost(weights: Floats) -> float:
        return rows.mean([weights], samples.X, samples.y)

    path = [np.array([p.data for p in optimizer.parameters])]
    if not math.isfinite(cost(path[0])):
        rows.explain(path, samples.X, samples.y)
    too_high = 30 * max(abs(cost(path[0])), 1.0)  # a path that flies off would shrink the valley to a dot
    descent, rule = Descent(samples.X, samples.y, len(samples.X)), Rule(*optimizer.rule(lr))
    while len(path) <= epochs and cost(path[-1]) < too_high:
        if not (point := descent.epoch(rows, Point(path[-1], np.zeros((1, 2)), []), rule)):
            break
        path.append(point.weights)
    size = 1.8 * np.ptp(path, axis=0).max()  # one range for both axes, so the valley keeps its shape
    ws, bs, heights = _on_grid(lambda grid: list(map(cost, grid)), path, size, steps=60)

    ax = ax or _new_axes()
    ax.figure.colorbar(ax.contourf(ws, bs, heights, levels=20, cmap="Blues"), ax=ax, label="cost")
    ax.plot(*np.transpose(path), ".-", color="C1", markersize=4, linewidth=1)
    ax.plot(*path[0], "o", color="white", markeredgecolor="black", label="start")
    ending = "after" if cost(path[-1]) < too_high else "diverging after"
    steps = "1 epoch" if len(path) == 2 else f"{len(path) - 1} epochs"
    ax.plot(*path[-1], "*", color="C1", markeredgecolor="black", markersize=12, label=f"{ending} {steps}")
    paths = paths_of(model)
    _label_axes(ax, *[p.label or paths.get(p, "") for p in chosen])
    ax.legend()
    return ax


def _parameter(parameters: list[Value], which: int | Value, name: str) -> Value:
    if isinstance(which, Value):
        if which not in set(parameters):
            raise ValueError(f"{name} must be one of the model's parameters(); got {which!r}")
        return which
    if count(name, which, at_least=0) >= len(parameters):
        raise ValueError(f"{name} must be an index from 0 to {len(parameters) - 1}; got {which}")
    return parameters[which]


def _name(artist: Artist, label: object) -> None:
    artist.set_label(str(label))
    _drawn_here.add(artist)


def _legend(ax: Axes, **style: Any) -> None:
    """Labels go in afterwards, because Matplotlib leaves out any that starts with an underscore."""
    handles = [artist for artist in ax.get_children() if artist in _drawn_here]
    handles += [artist for artist in ax.get_legend_handles_labels()[0] if artist not in _drawn_here]
    legend = ax.legend(handles, ["?"] * len(handles), **style)
    for artist, text in zip(handles, legend.get_texts()):
        text.set(text=artist.get_label(), **(_AS_TYPED if artist in _drawn_here else {}))


def _label_axes(ax: Axes, x_name: str, y_name: str) -> None:
    ax.set_xlabel(x_name, **_AS_TYPED)
    ax.set_ylabel(y_name, **_AS_TYPED)


def _new_axes() -> Axes:
    return plt.subplots(figsize=(5.5, 4), layout="constrained")[1]


def _on_grid(
    f: Callable[[Floats], Any], points: Any, size: Floats, steps: int
) -> tuple[Floats, Floats, Floats]:
    """A grid of the given size around the points, and f's results. f takes a row for each grid point."""
    centre = (np.min(points, axis=0) + np.max(points, axis=0)) / 2
    reach = np.where(size > 1e-9 * abs(centre), size / 2, np.maximum(abs(centre), 1.0))  # never of no width
    xs, ys = np.meshgrid(*np.linspace(centre - reach, centre + reach, steps).T)
    results = np.asarray(f(np.column_stack([xs.ravel(), ys.ravel()])))
    return xs, ys, results.reshape(steps, steps, *results.shape[1:])


def _labels_and_classes(y: Any, n_rows: int, n_classes: int) -> tuple[Any, Any]:
    """A label for each row, and the label that each of the model's classes stands for."""
    labels = np.atleast_1d(as_array(y, "y"))
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)}")
    if (missing := np.argwhere(np.vectorize(_is_missing)(labels))).size:
        raise ValueError(f"y at row {missing[0, 0]} is missing")
    labels = labels.argmax(axis=1) if labels.size > n_rows else labels.ravel()
    classes = np.unique(labels)
    if len(classes) == n_classes:
        return labels, classes
    if set(classes) < set(range(n_classes)):  # class numbers, of which these rows lack some
        return labels, np.arange(n_classes)
    raise ValueError(f"the model tells {n_classes} classes apart, but y holds {len(classes)} labels")


def _is_missing(label: Any) -> bool:
    """None, NaN, or pandas' NA, which compares as neither equal nor unequal to itself."""
    return label is None or str(label == label) != "True"


def _middle(model: Any, outputs: Floats, classes: Any) -> float:
    """The output at which a model with one output changes its mind."""
    if isinstance(model, Network):
        activation = traits(model.output)
        if math.isfinite(activation.high):
            return (activation.low + activation.high) / 2
        if model.predicts_logits:
            return 0.0
    elif outputs.min() >= 0 and outputs.max() <= 1:
        return 0.5
    elif hasattr(model, "logits"):
        return 0.0
    if classes.dtype.kind not in "biuf":
        raise ValueError("the labels are not numbers and the output has no middle: give threshold=")
    return float(classes.mean())
