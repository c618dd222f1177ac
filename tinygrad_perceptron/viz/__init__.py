"""Pictures of a graph and of its chain rule.

Start with one of diagram.py (draw), explanation.py (explain) and animation.py (animate). They share:

    steps.py      the graph as a reader sees it, with w·x + b as one step
    notation.py   numbers and formulas, as text and as LaTeX
    names.py      what each step is called
    slopes.py     the formula of a slope, from the op's own rule
    paths.py      the largest paths from the result to a leaf
    folding.py    what to leave out of a large graph, found by samples.py and neurons.py
    scene.py      the cards and links of a picture
    dot.py        how they look, in Graphviz's language, placed with the help of layout.py
    render.py     from that language to a file
    escape.py     labels as text, in each language
"""
