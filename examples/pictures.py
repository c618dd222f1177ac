"""Make every picture of the docs, in ./output or in the folder given.

python examples/pictures.py [folder]
"""

import random
import sys
from pathlib import Path

import tinygrad_perceptron as tp

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
folder.mkdir(parents=True, exist_ok=True)


def save(picture, name):
    print(picture.save(folder / name))


model = tp.Perceptron(2, weights=[0.5, -0.3], bias=0.1)
w1 = model.weights[0]

loss = tp.mse(model([2, 1]), 1)
save(tp.draw(loss), "forward.svg")
loss.backward()
save(tp.draw(loss, highlight=w1), "neuron.svg")

model.zero_grad()
X, y = [[2, 1], [-1, 3], [0.5, -2], [3, 4]], [1, 0, 1, 0]
cost = tp.mse([model(x) for x in X], y)
cost.backward()
save(tp.draw(cost, highlight=w1), "four_samples.svg")
save(tp.animate(cost), "backpropagation.html")

model.zero_grad()
source = random.Random(0)
many = [[source.gauss(0, 1), source.gauss(0, 1)] for _ in range(500)]
cost = tp.mse([model(x) for x in many], [x[0] > x[1] for x in many])
cost.backward()
save(tp.draw(cost, highlight=w1), "many_samples.svg")

network = tp.MLP([2, 4, 4, 1], activation="tanh", seed=0)
cost = tp.mse([network(x) for x in X], y)
cost.backward()
save(tp.draw(cost), "network.svg")


class Memory(tp.Module):
    def __init__(self):
        self.keep, self.gain = tp.Value(0.9), tp.Value(0.5)

    def __call__(self, xs):
        h = 0
        for x in xs:
            h = tp.tanh(self.keep * h + self.gain * x).named("h")
        return h


memory = Memory()
loss = tp.mse(memory([1, -1] * 25), 1)
loss.backward()
save(tp.draw(loss, model=memory), "recurrence.svg")
