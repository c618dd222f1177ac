"""The engine, on the standard library alone.

Read it in this order:

    ops.py         every op: a formula and its slopes
    value.py       a number that remembers the op that made it
    backward.py    the chain rule, in one loop
    functions.py   sums and softmax
    primitive.py   ops of your own
    sweep.py       the chain rule as more graph, for higher derivatives and the compiler
    transforms.py  grad, jacobian, hessian

The rest supports those: op.py and arithmetic.py say what an op and a node are, floats.py makes
Python's floats follow IEEE 754, forms.py takes arguments apart, errors.py explains a NaN,
labels.py writes indices, and collector.py spares large jobs the garbage collector.
"""
