"""The examples, the notebook and the code in the manual all run, and print what the manual says."""

import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# A python block, and the text block right after it, if there is one: that is its output.
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
END_OF_BLOCK = "<end of block>"

EXAMPLES_PRINT = {
    "perceptron.py": ["Gradient check: pass", "accuracy on held-out flowers: 96%", "perceptron.svg"],
    "tutorial.py": ["w = 4.3148, b = 1.0600", "stays above 6", "w = 2.0000, b = 1.0000"],
    "transformer.py": ["Gradient check: pass", "held-out words: 3.29 to 2.0", "invented: "],
    "volatility.py": ["memory  0.8"],
    "ode_fit.py": ["stiffness    9.81"],
}


def run(script, folder):
    result = subprocess.run(
        [sys.executable, "-X", "utf8", script], cwd=folder, capture_output=True, encoding="utf-8"
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, tmp_path):
    printed = run(example, tmp_path)
    assert printed
    for expected in EXAMPLES_PRINT.get(example.name, []):
        assert expected in printed


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_code_in_page(page, tmp_path):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    script = tmp_path / "page.py"
    script.write_text("".join(f"{code}\nprint({END_OF_BLOCK!r})\n" for code, _ in blocks), "utf-8")
    for (_, expected), printed in zip(blocks, run(script, tmp_path).split(END_OF_BLOCK)):
        if expected:
            assert printed.split() == expected.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    links = re.findall(
        r"\]\((?!https?:)([^)#\s]+)", re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    )
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tutorial_notebook(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = {
        kind for cell in notebook.cells for out in cell.get("outputs", []) for kind in out.get("data", {})
    }
    assert {"image/svg+xml", "text/html", "text/latex", "image/png"} <= shown
