"""Matplotlib pictures of training. Each draws on `ax`, or on a new figure, and returns the axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .autodiff.transforms import value_and_grad
from .compiler import Descent, Floats, Point, Rule
from .nn.activations import ACTIVATIONS, Activation, canonical, traits
from .nn.data import inputs_for, predict, samples_for
from .nn.fit import History
from .nn.module import count
from .nn.objective import Loss, compile_objective, loss_for, require_targets
from .nn.optimizers import SGD, setting
from .nn.perceptron import Network, Perceptron

try:
    from matplotlib import pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("the plots need Matplotlib: pip install matplotlib") from error

__all__ = ["activations", "cost_curve", "cost_surface", "decision_boundary"]

_MARKERS = "o^sDvP*X<"  # so that colour is not all that tells two classes apart


def cost_curve(history: History, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The cost after each epoch. To compare runs, give each a `label` and the same `ax`."""
    if not isinstance(history, History):
        raise TypeError(f"cost_curve needs the history that fit returned, got {history!r:.60}")
    ax = ax or _new_axes()
    ax.plot(
        history.costs,
        label=label or ("training" if history.validation_costs else None),
        marker="." if len(history.costs) <= 30 else "",
    )
    if history.validation_costs:
        name = f"{label}, validation" if label else "validation"
        ax.plot(history.validation_costs, "--", color=ax.lines[-1].get_color(), label=name)
    costs = np.concatenate([np.asarray(line.get_ydata()) for line in ax.lines])  # earlier runs count too
    scale = "log" if 0 < costs.min() < costs.max() / 100 else "linear"
    ax.set(xlabel="epoch", ylabel="cost", yscale=scale)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if label or history.validation_costs:
        ax.legend()
    return ax


def decision_boundary(
    model: Any, X: Any, y: Any, *, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """The samples, over the regions that a model of two inputs gives to each class.

    y holds labels, whose sorted order is the order of the classes, or one-hot rows. One output is cut at
    `threshold`: by default the middle of the activation's range or, if that is unbounded, of the targets.
    """
    if not (callable(model) and hasattr(model, "parameters")):
        raise TypeError(
            f"decision_boundary needs a Perceptron, an MLP, a Module or a .model_, got {model!r:.60}"
        )
    n_inputs = model.n_inputs if isinstance(model, Network) else inputs_for(model, X)[0].shape[1]
    if n_inputs != 2:
        raise ValueError(f"a decision boundary needs a model of 2 inputs, but this one has {n_inputs}")
    points, form = inputs_for(model, X)
    size = 1.3 * np.ptp(points, axis=0)
    xs, ys, outputs = _on_grid(lambda grid: predict(model, grid, form), points, size, steps=300)
    labels, classes = _labels_and_classes(y, len(points), max(outputs[0, 0].size, 2))
    if outputs.ndim == 2:
        above = outputs - (_middle(model, classes) if threshold is None else threshold)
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
        ax.scatter(x1, x2, size, color=f"C{k}", marker=marker, ec="white", lw=0.5, zorder=3, label=str(name))
    x_name, y_name = getattr(X, "columns", ("x₁", "x₂"))
    ax.set(xlabel=x_name, ylabel=y_name)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handletextpad=0, borderaxespad=0)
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
        panel.set(title=getattr(activation, "__name__", activation), xlabel="z", xticks=[-4, -2, 0, 2, 4])
        panel.grid(color="0.9")
    panels[0].legend(fontsize="small")
    return panels


def cost_surface(
    model: Perceptron,
    X: Any,
    y: Any,
    *,
    weight: int = 0,
    epochs: int = 100,
    lr: float = 0.1,
    loss: Loss = "mse",
    ax: Axes | None = None,
) -> Axes:
    """The cost's contours over model.weights[weight] and the bias, and the path of gradient descent on them.

    The path starts at the model's present numbers. The other weights stay fixed, and the model is unchanged.
    """
    if not isinstance(model, Perceptron):
        raise TypeError(f"cost_surface needs a Perceptron, got {model!r:.60}")
    if count("weight", weight, at_least=0) >= model.n_inputs:
        raise ValueError(f"weight must be an index from 0 to {model.n_inputs - 1}; got {weight}")
    epochs, lr = count("epochs", epochs, at_least=0), setting("lr", lr)
    samples, loss = samples_for(model, X, y), loss_for(model, loss)
    model.require_values()
    optimizer = SGD([model.weights[weight], model.bias])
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
    ax.set(xlabel=model.weights[weight].label, ylabel=model.bias.label)
    ax.legend()
    return ax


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
    labels = np.atleast_1d(y)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)}")
    if (missing := np.argwhere((labels != labels) | (labels == None))).size:  # noqa: E711
        raise ValueError(f"y at row {missing[0, 0]} is missing")
    labels = labels.argmax(axis=1) if labels.size > n_rows else labels.ravel()
    classes = np.unique(labels)
    if len(classes) == n_classes:
        return labels, classes
    if set(classes) < set(range(n_classes)):  # class numbers, of which these rows lack some
        return labels, np.arange(n_classes)
    raise ValueError(f"the model tells {n_classes} classes apart, but y holds {len(classes)} labels")


def _middle(model: Any, classes: Any) -> float:
    """The output at which a model with one output changes its mind."""
    output = model.output if isinstance(model, Network) else "identity"
    activation = traits(output)
    if math.isfinite(activation.high):
        return (activation.low + activation.high) / 2
    if classes.dtype.kind not in "biuf":
        raise ValueError(f"the labels are not numbers and {output} has no middle: give threshold=")
    return float(classes.mean())
