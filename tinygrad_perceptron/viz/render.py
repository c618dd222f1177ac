"""From DOT to SVG, PNG or PDF, by the Graphviz in pygraphviz's wheel: with Quartz on macOS, else Cairo."""

import os
import re
import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

from graphviz import Digraph

# Graphviz runs in a process of its own, because it is not thread-safe, it cannot be interrupted, and its
# font library writes complaints about the system's settings straight to stderr.
_PROGRAM = """
import sys
sys.path.insert(0, sys.argv[2])
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""
_IN_NO_FONT = "\u0378", "\U000a0000"  # unassigned; the box for a missing character is wider above U+FFFF
_FIT_THE_WINDOW = b"<style>svg:root { max-width: 100vw; max-height: 100vh }</style>\n"


def render(graph: Digraph, file_format: str) -> bytes:
    if file_format == "svg":  # titles and comments hold only our ids; the viewer may lack Arial
        svg = re.sub(rb"(?s)<title>.*?</title>\s*|<!--.*?-->\s*", b"", _run_graphviz(graph, "svg"))
        svg = re.sub(rb'(<text [^>]*font-family="Arial)( Bold)?"', rb'\1,Liberation Sans,sans-serif"', svg)
        return svg.replace(b"</svg>", _FIT_THE_WINDOW + b"</svg>")
    if sys.platform != "darwin":  # a Mac always has fonts, and Quartz draws no boxes of Cairo's kind
        _require_fonts(graph.source)
    if file_format == "png":
        graph = graph.copy()
        graph.graph_attr.setdefault("dpi", "144")
        return _run_graphviz(graph, "png")
    # The Linux wheel's Cairo 1.15 ignores SOURCE_DATE_EPOCH. Spaces keep the file's offsets right.
    return re.sub(rb"/CreationDate \(D:.*?\)", lambda date: b" " * len(date[0]), _run_graphviz(graph, "pdf"))


def _run_graphviz(graph: Digraph, file_format: str) -> bytes:
    if not (found := find_spec("pygraphviz")) or not found.origin:
        raise ModuleNotFoundError(
            "pictures need pygraphviz, which is not installed: run `pip install pygraphviz`. Windows on ARM"
            " has no wheel of it: use an x64 Python there, or save as .dot, which any Graphviz can draw"
        )
    done: subprocess.CompletedProcess[bytes] = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM, file_format, Path(found.origin).parents[1]],
        input=graph.source.encode(),
        capture_output=True,
        env=os.environ | {"SOURCE_DATE_EPOCH": "0"},  # so that the same graph gives the same PDF
    )
    if done.returncode:
        raise RuntimeError(f"Graphviz could not draw the graph:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def _require_fonts(text: str) -> None:
    """Graphviz draws a box for a character that no font has. All such boxes are the same size."""
    characters = ["W", *sorted(c for c in set(text) if not c.isascii())]
    probe = Digraph(node_attr={"shape": "plain", "fontname": "sans-serif", "fontsize": "500"})
    for index, character in enumerate([*characters, *_IN_NO_FONT]):
        probe.node(str(index), character)
    lines = _run_graphviz(probe, "plain").splitlines()
    sizes = [line.split()[4:6] for line in lines if line.startswith(b"node")]
    missing = [c for c, size in zip(characters, sizes) if size in sizes[len(characters) :]]
    if "W" in missing:
        raise RuntimeError(
            "this machine has no fonts, so the text would come out as boxes:"
            " save as .svg, or install a font (on Debian and Ubuntu, the package fonts-dejavu-core)"
        )
    if missing:
        message = f"no installed font has {' '.join(missing)}, drawn as boxes: install one, or save as .svg"
        warnings.warn(message, stacklevel=4)
