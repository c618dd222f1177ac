"""The engine, on the standard library alone.

Start with value.py. It holds the whole idea: Value, the rules of + and × and the sigmoid, and the chain rule.

    ops.py, special.py    the other ops, each a formula and its slopes
    functions.py          sums and softmax
    primitive.py          ops of your own
    transforms.py         grad, jacobian, hessian
    sweep.py              the chain rule as more graph, for higher derivatives and the compiler
    scan.py, loop.py      long loops, and their derivatives

The rest is machinery. op.py says what an op and a node are, and floats.py and arrays.py what a number is.
packed.py and backward.py make Values fast. limits.py settles 0 · ∞, and errors.py explains a NaN.
forms.py takes arguments apart, labels.py writes indices, and collector.py spares large jobs the garbage
collector.
"""
