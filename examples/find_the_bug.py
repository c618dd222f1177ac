"""Three gradients with a mistake in them, and what gradcheck says about each."""

import tinygrad_perceptron as tp

XS = [-2.0, -1.0, 0.0, 1.0, 2.0]
YS = [2 * x + 1 for x in XS]
START = {"w": 0.5, "b": 0.5}


def cost(p):
    outputs = [tp.sigmoid((p["w"] * x + p["b"]).named("z")).named("ŷ") for x in XS]
    return tp.mse(outputs, YS)


def by_hand(weight_term, bias_term):
    """A hand-derived gradient: the mean of 2(ŷ − y) times a term of x and ŷ."""

    def gradient(p):
        samples = [(x, tp.sigmoid(p["w"] * x + p["b"]), y) for x, y in zip(XS, YS)]
        return {
            "w": tp.mean(2 * (out - y) * weight_term(x, out) for x, out, y in samples),
            "b": tp.mean(2 * (out - y) * bias_term(out) for _, out, y in samples),
        }

    return gradient


def slope(out):
    return out * (1 - out)


print('1. The update in the forum tutorial "An introduction to Perceptrons".')
print("The weight's has the output for the sigmoid's slope and no x, and the bias's has no slope.\n")
print(tp.gradcheck(cost, START, by_hand(lambda x, out: out, lambda out: 1.0)))

print("\nWith that slope put back, the weight has one mistake left, and the check can name it.\n")
print(tp.gradcheck(cost, START, by_hand(lambda x, out: slope(out), slope)))

print("\nWith x put back too:\n")
print(tp.gradcheck(cost, START, by_hand(lambda x, out: slope(out) * x, slope)))

print("\n2. An op of our own, whose derivative forgets half of the product rule.\n")
swish = tp.primitive("swish", lambda z: z * tp.sigmoid(z), tp.sigmoid)
print(tp.gradcheck(lambda p: (swish((2 * p["w"] + p["b"]).named("z")).named("a") - 1) ** 2, START))

print("\n3. A penalty that reads .data, so that no gradient flows through it.\n")
print(tp.gradcheck(lambda p: cost(p) + 0.01 * p["w"].data ** 2, START))
