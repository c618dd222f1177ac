"""Ctrl-C at each line of fit, or of an optimizer's step, leaves weights and state that belong together."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tinygrad_perceptron as tp

X, Y = pd.DataFrame({"a": [0.0, 1, 2], "b": [1.0, 0, 1]}), [0, 1, 1]
WATCHED = {"fit.py", "optimizers.py", "objective.py", "mlp.py", "descent.py", "value.py"}


def is_interrupted(action, line):
    """Run the action with a KeyboardInterrupt before the given line, counted over all that it runs."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if Path(frame.f_code.co_filename).name in WATCHED else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def snapshot(optimizer):
    weights = [p.data for p in optimizer.parameters]
    state = [np.broadcast_to(part, len(weights)).tolist() for part in optimizer.state]
    return weights, state, list(optimizer.clock)


def each_interrupted_state(action, optimizer):
    start = snapshot(optimizer)
    for line in itertools.count():
        optimizer.move_to(start[0], np.array(start[1]), start[2])
        interrupted = is_interrupted(action, line)
        yield snapshot(optimizer)
        if not interrupted:
            return


@pytest.mark.parametrize("batch_size", [None, 2])
def test_fit(batch_size):
    def train(epochs=2, **options):
        tp.fit(model, X, Y, epochs, None, batch_size, False, "cross_entropy", optimizer, **options)

    model = tp.MLP([2, 2], seed=0)
    optimizer = tp.Adam(model.parameters())
    whole = [snapshot(optimizer)]
    train(callback=lambda _: whole.append(snapshot(optimizer)))
    optimizer.move_to(*whole[0])
    assert {whole.index(state) for state in each_interrupted_state(train, optimizer)} == {0, 1, 2}


def test_a_step():
    model = tp.Perceptron(2, seed=0)
    optimizer = tp.Adam(model.parameters())
    model([1, 2]).backward()
    before, states = snapshot(optimizer), list(each_interrupted_state(optimizer.step, optimizer))
    assert before != states[-1]
    assert all(state in (before, states[-1]) for state in states)
