"""Gradient checks. Read them in this order:

    perceptron.py   the perceptron's gradient in closed form
    differences.py  a slope, its error bar and a function's resolution, from its values alone
    verdict.py      which steps to take, and what counts as agreement
    survey.py       the check itself, input by input
    culprit.py      why backprop or a formula is wrong

gradcheck.py is the way in, subject.py calls the user's function, graph.py reads its graph, and report.py
prints the result.
"""
