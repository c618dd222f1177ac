"""The result of a check, as data, as text and as HTML."""

import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..autodiff.labels import for_stdout
from ..autodiff.value import Value
from .verdict import WORST_FIRST, Verdict, worst

MOST_ROWS_SHOWN, WORST_ROWS_SHOWN = 40, 10  # a longer table is summarised


@dataclass(frozen=True)
class Row:
    """One input. A number is None if it was not given or not measured."""

    name: str
    verdict: Verdict
    backprop: float | None = None
    claimed: float | None = None
    numeric: float | None = None
    error: float | None = None

    def _rank(self) -> tuple[int, float]:
        """The worst verdict first, and within it the widest gap between the row's slopes."""
        slopes = [slope for slope in (self.backprop, self.claimed, self.numeric) if slope is not None]
        gap = max(slopes) - min(slopes) if slopes else 0.0
        return WORST_FIRST.index(self.verdict), -math.inf if any(map(math.isnan, slopes)) else -gap


@dataclass(frozen=True)
class Culprit:
    """Where a mistake is: in an op's rule or convention, a branch, a cut, or a factor of the claim."""

    kind: Literal["op", "convention", "branch", "cut", "factor"]
    message: str
    inputs: tuple[str, ...] = ()  # the names of the rows that it accounts for
    op: str | None = None
    label: str | None = None
    operands: tuple[float, ...] = ()
    node: Value | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return for_stdout(self.message)


@dataclass(frozen=True, repr=False)
class Report:
    """True only if every row passes. Print it to see the table."""

    rows: tuple[Row, ...]
    culprits: tuple[Culprit, ...] = ()
    notes: tuple[str, ...] = ()
    claim_heading: str = "claimed"

    @property
    def verdict(self) -> Verdict:
        return worst([row.verdict for row in self.rows])

    @property
    def culprit(self) -> Culprit | None:
        return self.culprits[0] if self.culprits else None

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        table = [list(map(for_stdout, row)) for row in self._table()]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), verdict])
            for name, *numbers, verdict in table
        ]
        return for_stdout("\n".join([self._headline(), *lines, *self._remarks()]))

    def _repr_html_(self) -> str:
        headings, *rows = self._table()
        body = "".join(f"<tr>{_elements('td', row)}</tr>" for row in rows)
        table = f"<table><thead><tr>{_elements('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
        # The classes keep a notebook from reading dollar signs in a label as TeX.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{_elements("b", [self._headline()])}</p>'
            f"{table}{_elements('p', self._remarks())}</div>"
        )

    def _headline(self) -> str:
        is_mixed = any(row.verdict != self.verdict for row in self.rows)
        return f"Gradient check: {self.verdict}" + (f" ({_tally(self.rows)})" if is_mixed else "")

    def _table(self) -> list[list[str]]:
        rows = list(self.rows)
        if len(rows) > MOST_ROWS_SHOWN:
            rows = sorted(rows, key=Row._rank)[:WORST_ROWS_SHOWN]
        columns = [
            ["input", *(row.name for row in rows)],
            ["backprop", *(_shown(row.backprop, ".10g") for row in rows)],
            [self.claim_heading, *(_shown(row.claimed, ".10g") for row in rows)],
            ["numeric", *(_shown(row.numeric, ".10g") for row in rows)],
            ["error bar", *(_shown(row.error, ".0e") for row in rows)],
            ["verdict", *(row.verdict for row in rows)],
        ]
        return [list(cells) for cells in zip(*(column for column in columns if any(column[1:])))]

    def _remarks(self) -> list[str]:
        summary = []
        if len(self.rows) > MOST_ROWS_SHOWN:
            summary.append(f"These are the worst {WORST_ROWS_SHOWN} of the {len(self.rows)} in .rows.")
            arrays: dict[str, list[Row]] = {}
            for row in self.rows:
                arrays.setdefault(row.name.partition("[")[0], []).append(row)
            if 1 < len(arrays) <= MOST_ROWS_SHOWN:
                summary += [f"{name}: {_tally(rows)}" for name, rows in arrays.items()]
        return [*summary, *[culprit.message for culprit in self.culprits], *self.notes]


def _tally(rows: Sequence[Row]) -> str:
    counts = Counter(row.verdict for row in rows)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in WORST_FIRST if counts[verdict])


def listed(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:4])) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _shown(number: float | None, spec: str) -> str:
    return "" if number is None else format(number + 0.0, spec)  # + 0.0 makes -0.0 positive


def _elements(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
