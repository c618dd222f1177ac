import ast
import graphlib
from pathlib import Path

from tinygrad_perceptron import nn


def test_imports_run_one_way_even_inside_functions():
    imports = {}
    for file in Path(nn.__file__).parent.glob("*.py"):
        nodes = ast.walk(ast.parse(file.read_text("utf-8")))
        imports[file.stem] = {
            node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level == 1
        }
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises if there is a circle
    assert order.index("module") < order.index("perceptron") < order.index("fit")
