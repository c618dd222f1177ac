"""Turns scalar graphs into machine code. It holds no calculus: derivatives arrive as more graph.

trace.py, program.py   run a function on stand-in numbers and list its instructions
schedule.py, emit.py   put them in order, and give their numbers homes in memory
part.py, ir.py         write them as LLVM IR, with vector_math.py for exp and log
jit.py                 one call, in scalars
rows.py, cost.py       many rows, in SIMD lanes: packing.py lays them out, stages.py plans the work,
                       matrix.py turns wide layers into loops, row_loops.py drives it all
descent.py             the training loop
native.py, threads.py  compile and run; cache.py keeps recent code
arguments.py, table.py users' arguments and data
"""
