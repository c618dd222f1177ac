"""From DOT to SVG, PNG or PDF, by the Graphviz inside pygraphviz's wheel."""

import re
import subprocess
import sys
import warnings

from graphviz import Digraph

# Graphviz runs in a process of its own, because it is not thread-safe, it cannot be interrupted, and its
# font library writes complaints about the system's settings straight to stderr.
_PROGRAM = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""
_PNG_DPI = "144"
_IN_NO_FONT = "\u0378", "\U000a0000"  # unassigned; the box for a missing character is wider above U+FFFF


def render(graph: Digraph, file_format: str) -> bytes:
    if file_format in ("png", "pdf"):  # an SVG is set in its viewer's fonts
        _require_fonts(graph.source)
    if file_format == "png":
        graph = graph.copy()
        graph.graph_attr.setdefault("dpi", _PNG_DPI)
    picture = _run_graphviz(graph, file_format)
    if file_format == "pdf":  # the same graph gives the same bytes; spaces keep the file's offsets right
        picture = re.sub(rb"/CreationDate \(D:.*?\)", lambda date: b" " * len(date[0]), picture)
    return picture


def _run_graphviz(graph: Digraph, file_format: str) -> bytes:
    done: subprocess.CompletedProcess[bytes] = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM, file_format],
        input=graph.source.encode(),
        capture_output=True,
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
