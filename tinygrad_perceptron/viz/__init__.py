"""Pictures of a graph and of its chain rule.

Start with one of diagram.py (draw), explanation.py (explain) and animation.py (animate). They share:

    graph.py      the graph as a reader sees it, with w·x + b as one vertex
    notation.py   numbers and formulas, as text and as LaTeX
    names.py      what each vertex is called
    paths.py      the largest paths from the result to a leaf
    slopes.py     the formula of an edge's slope, from the op's own rule
    folding.py    what to leave out of a large graph, found by repeats.py and neurons.py
    scene.py      the cards and links of a picture
    dot.py        how they look in Graphviz's language; layout.py places them, render.py makes the file
"""
