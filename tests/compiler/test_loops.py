"""Repeated instructions compile as loops. Each point is new: a repeated one would hide a stale read."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import SMOOTH_STEPS, agree

import tinygrad_perceptron as tp


def test_a_running_average_that_starts_inside_the_first_turn():
    def smooth(xs):
        average = None
        for x in xs:
            for _ in range(20):
                x = tp.sin(x) * 1.1
            average = 0.9 * (x if average is None else average) + 0.1 * x
        return average

    compiled = tp.jit(smooth)
    for xs in np.random.default_rng(0).normal(size=(3, 5)).tolist():
        assert compiled(xs) == pytest.approx(smooth(xs), rel=1e-13)


# An operand is a fixed early number, or one from some way back, which may lie in this turn or any before.
OPERAND = st.integers(-30, 5)
BODY = st.lists(st.tuples(st.sampled_from(SMOOTH_STEPS), OPERAND, OPERAND), min_size=1, max_size=9)


@settings(max_examples=20)
@given(BODY, st.integers(2, 30), st.integers(1, 20))
def test_repetitive_programs_match_the_eager_engine(body, turns, stride):
    def loss(params, x, y=None):
        numbers = [params[0], params[1] * x]
        for turn in range(turns):
            numbers.append(params[turn % 7] * x)
            for step, *back in body:
                operands = [numbers[max(-len(numbers), min(index, len(numbers) - 1))] for index in back]
                numbers.append(tp.tanh(step(tp, *operands) / 2))
        return tp.total(numbers[::-stride])

    eager = tp.value_and_grad(loss)
    compiled, cost = tp.jit(eager), tp.compile_cost(loss, [0.6])
    for params in np.random.default_rng(0).normal(size=(2, 7)):
        expected = np.append(*eager(params, 0.6))
        for got in compiled(params, 0.6), cost(params):
            assert agree(np.append(*got), expected, rel=1e-9, tiny=1e-11)
