"""The gradient of a mean over rows, arranged so that its cost grows with neither tables nor shared work.

The engine's own sweep gives every derivative. This only chooses where the sweep stops:

- at a number that take() chose, whose derivative is then added to that one cell of the table;
- at a number that is computed from the weights alone, such as a penalty. Its derivative is summed over the
  rows, and a second sweep takes that sum back to the weights, once.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

from ..autodiff.loop import is_series
from ..autodiff.op import Number
from ..autodiff.ops import CHAIN
from ..autodiff.sweep import derivatives
from ..autodiff.value import among, graph_order
from .emit import compact
from .matrix import Scatter
from .native import WIDEST_VECTOR, padded
from .program import Program
from .retry import Care
from .stages import Outputs
from .trace import Trace
from .traced import BY_CALL, BY_ROW, Table, Taken, Traced


def gradient_outputs(program: Program, objective: Number, value: Number | None, care: Care) -> Outputs:
    """Results for the gradient by each argument, and then for the mean of `value`."""
    trace, weight = program.trace, program.trace.columns[-1]
    n_results = trace.n_trained + 1
    trained = functools.cache(lambda: _trained(trace, objective))  # most models never ask
    taken = [
        n for n in trace.taken if (n.changes, n.table.changes) == (BY_ROW, BY_CALL) and id(n) in trained()
    ]
    tables = {id(node.table): node.table for node in taken}
    stops = set(map(id, taken))
    nodes: Sequence[Number] = graph_order([objective], among(stops))

    shared = [cell for table in tables.values() for cell in table.cells]
    if care is Care.FAST:  # an infinite slope must meet each row's own factor, as it does eagerly
        shared += [
            x for node in nodes if node.changes == BY_ROW and id(node) not in stops for x in node.operands
        ]
    computed = [x for x in shared if type(x) is not float and x.rule and x.changes == BY_CALL]
    computed = [x for x in computed if not is_series(x)]
    shared = list({id(x): x for x in computed if id(x) in trained()}.values())
    unused_cell = padded(n_results, WIDEST_VECTOR)  # for the cells of a table that are not trained
    cell_of = {id(node): position for position, node in enumerate(trace.arguments[: trace.n_trained])}
    cell_of |= {id(node): unused_cell + 1 + position for position, node in enumerate(shared)}

    inputs = [node for node in nodes if id(node) in cell_of]
    slopes = derivatives([objective], [*inputs, *taken], seed=weight)[0]
    sums = _by_cell(program, cell_of, inputs, slopes)
    if value is not None:
        sums[n_results - 1] = program.indices_of([CHAIN(weight, value)])[0]

    after = {}
    if shared:
        total = CHAIN(*[trace.source("sum", cell_of[id(node)]) for node in shared], *shared)
        weights = [node for node in graph_order(shared) if node.rule is None and id(node) in cell_of]
        after = _by_cell(program, cell_of, weights, derivatives([total], weights)[0])

    cells = {key: compact([cell_of.get(id(x), unused_cell) for x in t.cells]) for key, t in tables.items()}
    scatters = _scatters(program, cells, taken, slopes[len(inputs) :])
    finite = program.indices_of([objective] if care is Care.FULL else [])
    return Outputs((), n_results, len(shared) + 1, sums, scatters, after, finite)


def jacobian_outputs(program: Program, loss: Number) -> Outputs:
    trace = program.trace
    kept = program.indices_of(derivatives([loss], trace.arguments[: trace.n_trained])[0])
    return Outputs(kept, finite=[*kept, *program.indices_of([loss])])


def hessian_outputs(program: Program, loss: Number) -> Outputs:
    """Results for the upper triangle, row by row, and then for the mean."""
    trace = program.trace
    parameters, weight = trace.arguments[: trace.n_trained], trace.columns[-1]
    trace.require_size(len(parameters) ** 2)
    hessian = derivatives(derivatives([loss], parameters)[0], parameters)
    numbers = [*[x for i, row in enumerate(hessian) for x in row[i:]], loss]
    shares = {cell: CHAIN(weight, x) for cell, x in enumerate(numbers) if isinstance(x, Traced) or x != 0}
    return Outputs(n_results=len(numbers), sums=dict(zip(shares, program.indices_of(list(shares.values())))))


def _trained(trace: Trace, objective: Number) -> set[int]:
    """The nodes and tables that depend on an argument."""
    trained, tables = set(map(id, trace.arguments[: trace.n_trained])), set()
    for node in trace.order([objective]):
        if isinstance(node, Taken) and id(node.table) not in tables:
            tables.add(id(node.table))
            trained.update([id(node.table)] if not trained.isdisjoint(map(id, node.table.cells)) else [])
        sources: Sequence[Number | Table] = (node.table,) if isinstance(node, Taken) else node.operands
        if not trained.isdisjoint(map(id, sources)):
            trained.add(id(node))
    return trained


def _by_cell(
    program: Program, cell_of: dict[int, int], nodes: Sequence[Number], slopes: Sequence[Number]
) -> dict[int, int]:
    found = {cell_of[id(node)]: x for node, x in zip(nodes, slopes) if isinstance(x, Traced) or x != 0}
    cells = sorted(found)
    return dict(zip(cells, program.indices_of([found[cell] for cell in cells])))


def _scatters(
    program: Program, cells: dict[int, Sequence[int]], taken: Sequence[Taken], slopes: Sequence[Number]
) -> list[Scatter]:
    alike = defaultdict(list)
    for node, slope in zip(taken, slopes):
        if isinstance(slope, Traced):
            row, number = program.indices_of([program.row_of(node), slope])
            alike[id(node.table), node.table.width, row, program.kinds[number]].append((node.column, number))
    return [
        Scatter(cells[table], width, row, *zip(*terms)) for (table, width, row, _), terms in alike.items()
    ]
