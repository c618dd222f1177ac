"""Time tinygrad_perceptron beside its peers: python benchmarks/run.py [suite ...]

Each suite runs in a process of its own, so that one peer's threads and objects do not slow another.
"""

import subprocess
import sys
from pathlib import Path

SUITES = [
    "eager",
    "functions",
    "costs",
    "training",
    "own_models",
    "likelihoods",
    "scaling",
    "checkers",
    "drawing",
]

for suite in sys.argv[1:] or SUITES:
    if suite not in SUITES:
        sys.exit(f"unknown suite {suite!r}: choose from {', '.join(SUITES)}")
    subprocess.run([sys.executable, Path(__file__).with_name(f"{suite}.py")], check=True)
