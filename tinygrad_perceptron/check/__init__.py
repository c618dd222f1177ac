"""Gradient checks. Read them in this order:

    analytic.py     the perceptron's gradient in closed form
    differences.py  a slope and its error bar, from a function's values alone
    noise.py        how much of a value is rounding error
    verdict.py      which steps to take, and what counts as agreement
    survey.py       the check itself, input by input
    culprit.py      why backprop is wrong; factors.py says why a formula is

gradcheck.py and perceptron.py are the ways in. The rest supports those: subject.py calls the user's
function, graph.py and sums.py read its graph, directions.py clears many inputs at once, and report.py
prints the result.
"""
