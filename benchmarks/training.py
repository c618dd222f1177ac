"""fit and predict from end to end, beside scikit-learn.

The libraries shuffle and start differently, so the check is that both reach the same accuracy.
"""

import warnings

import numpy as np
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.neural_network import MLPClassifier
from timing import SETTLE_SECONDS, duration, print_header, print_row, race, seconds

import tinygrad_perceptron as tp
from tinygrad_perceptron.compiler.rows import _recent_code

warnings.simplefilter("ignore", ConvergenceWarning)
random = np.random.default_rng(0)


def compare(name, X, y, make_model, options, peer, predict=True):
    models = []

    def ours():
        models.append(make_model())
        tp.fit(models[-1], X, y, epochs=20, loss="binary_cross_entropy", seed=0, **options)

    _recent_code.clear()  # or the last run's code would be found again
    first_call = seconds(ours)
    times = race({"ours": ours, "peer": lambda: peer.fit(X, y)}, rounds=5, settle=SETTLE_SECONDS)
    assert abs(np.mean((models[-1].predict(X) > 0.5) == y) - peer.score(X, y)) < 0.01
    first = f"{duration(first_call)} ({times['peer'] / first_call:.1f}×)"
    print_row(name, duration(times["ours"]), f"{times['peer'] / times['ours']:.1f}", first)

    for rows in (1, 1_000_000) if predict else ():
        new = random.normal(size=(rows, X.shape[1]))
        calls = {"ours": lambda X=new: models[-1].predict(X), "peer": lambda X=new: peer.predict_proba(X)}
        times = race(calls, rounds=5, settle=SETTLE_SECONDS)
        print_row(
            f"… predict, {rows:,} × {X.shape[1]}",
            duration(times["ours"]),
            f"{times['peer'] / times['ours']:.1f}",
            "",
        )


tp.jit, tp.fit  # noqa: B018  (loads the compiler: the table leaves out every library's import)
print_header("fit and predict", "Work", "Ours", "× scikit-learn", "First call, with compiling")
X = random.normal(size=(100_000, 30))
y = (X @ random.normal(size=30) + random.normal(size=len(X)) > 0).astype(int)
for shuffle, name in (True, "30 inputs, 100,000 rows, single samples, 20 epochs"), (False, "… not shuffled"):
    options = {"penalty": None, "learning_rate": "constant", "eta0": 0.01, "max_iter": 20, "tol": None}
    peer = SGDClassifier("log_loss", shuffle=shuffle, **options)
    ours = {"batch_size": 1, "lr": 0.01, "shuffle": shuffle}
    compare(name, X, y, lambda: tp.Perceptron(30, seed=0), ours, peer, predict=not shuffle)
compare(
    "2-16-16-1, 20,000 rows, Adam, batches of 32, 20 epochs",
    *make_moons(20_000, noise=0.2, random_state=0),
    lambda: tp.MLP([2, 16, 16, 1], seed=0),
    {"batch_size": 32, "optimizer": "adam"},
    MLPClassifier((16, 16), alpha=0, batch_size=32, max_iter=20, n_iter_no_change=20, random_state=0),
)
