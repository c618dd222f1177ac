"""Turns scalar graphs into machine code. It holds no calculus: derivatives arrive as more graph.

traced.py, trace.py     run a function on stand-in numbers, with traced_loops.py for scan
program.py              list its instructions
watch.py, recording.py  notice when what it read has changed, and refuse what cannot be compiled
schedule.py, emit.py    put the instructions in order, and give their numbers homes in memory
part.py, ir.py          write them as LLVM IR, with vector_math.py for exp and log
loops.py, phases.py     scan as a loop in machine code
jit.py, calls.py        one call: in scalars, or as nodes of the eager graph; shortcut.py repeats it quickly
rows.py, cost.py        many rows, in SIMD lanes: packing.py lays them out, gradient.py and stages.py plan
                        the work, matrix.py and strips.py turn layers and tables into loops, and kernel.py
                        drives it all
retry.py                runs more careful code where a number is not finite
descent.py              the training loop
native.py, threads.py   compile and run
arguments.py, table.py  users' arguments and data

The names below are all that nn/ uses: compile_rows gives Rows, which map, take a mean, or descend.
"""

from .descent import Descent, Point, Rule
from .recording import Versions
from .rows import RowFunction, Rows, compile_rows
from .table import Floats, as_array, as_table, require_no_masks, require_same_index, require_same_rows

__all__ = [
    "Descent", "Floats", "Point", "RowFunction", "Rows", "Rule", "Versions", "as_array", "as_table",
    "compile_rows", "require_no_masks", "require_same_index", "require_same_rows",
]  # fmt: skip
