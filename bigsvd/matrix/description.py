"""Describes a matrix, as text, HTML or a dict, for ``info`` and for the repr of a Matrix."""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from html import escape
from math import prod
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import stored_values
from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array, Block, Edges
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.resources import format_bytes
from bigsvd.execution.sweep import sweep
from bigsvd.matrix import suspects


@dataclass(frozen=True, repr=False)
class Info:
    """The result of ``bigsvd.info``. Its field names are the keys of ``info --json``."""

    name: str
    shape: tuple[int, int]
    dtype: str
    chunks: tuple[int | None, int | None]
    """The largest chunk's rows and columns; None along an axis that can be cut anywhere."""
    bytes: int
    """The size in memory."""
    stored_entries: int | None
    """None unless the matrix is sparse."""
    absent: str | None
    """What a cell that a sparse matrix leaves out means: "zero" or "missing"."""
    labels: list[str]
    columns: list[str] | None
    row_grid: dict[str, int] | None
    column_grid: dict[str, int] | None
    gaps: int | None = None
    """None until counted."""
    infinities: int | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    suspected_markers: dict[float, int] = field(default_factory=dict)
    """Values that look like gap markers but are read as data, each with its number of cells."""
    variables: dict[str, dict[str, int]] = field(default_factory=dict)
    """The grid of each variable, if several lie side by side."""

    def summary(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        lines = [
            f"  {_printable(key):<12} {_printable(value)}" for key, value in self._facts().items()
        ]
        return "\n".join([_printable(self._title()), *lines])

    def _repr_html_(self) -> str:
        cells = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
        rows = "".join(
            cells.format(escape(key), escape(value)) for key, value in self._facts().items()
        )
        return f"<div><b>{escape(self._title())}</b><table>{rows}</table></div>"

    def _title(self) -> str:
        kind = "Matrix" if self.stored_entries is None else "Sparse matrix"
        return f"{kind} of {self.shape[0]:,} x {self.shape[1]:,} {self.dtype}, from {self.name}"

    def _facts(self) -> dict[str, str]:
        """Return the lines under the title, as headings and their text."""
        facts = {"size": format_bytes(self.bytes)}
        if self.stored_entries is not None:
            facts["entries"] = f"{self.stored_entries:,}; absent cells are {self.absent}"
        elif any(self.chunks):
            facts["chunks"] = " x ".join(f"{x:,}" if x else "any" for x in self.chunks)
        grids = {f"grid of {name}": grid for name, grid in self.variables.items()}
        for key, grid in {
            "row grid": self.row_grid,
            "column grid": self.column_grid,
            **grids,
        }.items():
            if grid:
                facts[key] = " x ".join(f"{dim} ({n:,})" for dim, n in grid.items())
        facts["labels"] = _abridged(self.labels) or "none"
        if self.columns:
            facts["columns"] = _abridged(self.columns)
        if self.gaps is not None:
            share = self.gaps / max(self.shape[0] * self.shape[1], 1)
            facts["gaps"] = f"{self.gaps:,} ({share:.2%})" if self.gaps else "none"
        if self.infinities:
            facts["infinities"] = f"{self.infinities:,}"
        if self.suspected_markers:
            found = {str(x).removesuffix(".0"): n for x, n in self.suspected_markers.items()}
            cells = (f"{x} ({n:,} {'cells' if n > 1 else 'cell'})" for x, n in found.items())
            facts["suspect"] = (
                f"{', '.join(cells)}: far from the other values, as a gap marker is; "
                f"if it is one, pass missing={next(iter(found))}"
            )
        for key, value in self.attrs.items():
            facts[key] = _abridged(
                [f"{x:.6g}" if isinstance(x, float) else str(x) for x in np.ravel(value)]
            )
        return facts


def describe(data: Labelled) -> Info:
    """Return what the layout and the labels say about ``data``. It reads no cells."""
    source, layout, names = data.source, data.source.layout, data.columns.names
    return Info(
        data.name,
        source.shape,
        str(layout.dtype),
        (_largest(layout.row_edges), _largest(layout.column_edges)),
        int(source.total_bytes),
        layout.nnz,
        ("missing" if layout.absent_missing else "zero") if layout.sparse else None,
        data.rows.titles,
        None if names is None else [str(x) for x in names],
        _sizes(data.rows),
        _sizes(data.columns),
        variables={x.name: _sizes(x.columns) or {} for x in data.columns.fields},
    )


def surveyed(data: Labelled, budget: Budget, markers: bool = True) -> Info:
    """Return ``describe(data)`` with the gaps counted, in one pass.

    With ``markers``, the same pass looks for values that seem to be undeclared gap markers.
    """
    layout, cells = data.source.layout, prod(data.source.shape)
    stored = gaps = infinities = 0
    likely: dict[float, int] = {}
    if cells:
        orientation, title = orient(data.source, budget, "prefer rows"), "counting gaps"
        pooled = orientation.by_columns or layout.sparse or layout.shape[1] > suspects.MOST_COLUMNS
        source, kernel = orientation.direct, partial(_survey, markers, pooled)
        cost = Cost(copies=0.25, task=suspects.TASK_BYTES if markers else 0)
        schedule = plan_sweep(source, cost, budget.local() if layout.resident else budget, title)
        counts, ends = sweep(source, schedule, kernel, _merged, title=title)
        stored, gaps, infinities = counts.tolist()
        likely = suspects.suspects(ends, layout.dtype)
    return replace(
        describe(data),
        stored_entries=stored if layout.sparse else None,
        gaps=gaps + cells - stored if layout.absent_missing else gaps,
        infinities=infinities,
        suspected_markers=likely,
    )


def _survey(markers: bool, pooled: bool, block: Block, first_row: int) -> tuple[Array, Array]:
    """Return the counts of a block's stored cells, gaps and infinities, and its extreme values."""
    values = stored_values(block)
    counts = [values.size, np.count_nonzero(np.isnan(values)), np.count_nonzero(np.isinf(values))]
    return np.array(counts), suspects.extremes(values if markers else values[:0], pooled)


def _merged(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return first[0] + second[0], suspects.merged(first[1], second[1])


def _largest(edges: Edges) -> int | None:
    return None if edges is None else int(np.diff(edges).max(initial=0))


def _sizes(axis: Axis) -> dict[str, int] | None:
    return dict(zip(axis.grid.dims, axis.grid.shape, strict=True)) if axis.grid else None


def columns_used(columns: Axis, labels: list[str]) -> list[str]:
    """Return the lines that tell which columns of a table were data, and which were labels."""
    names = [] if columns.names is None else columns.headings()
    facts = {f"columns used ({len(names):,})": names, "labels": labels}
    return [f"{key}: {_printable(_abridged(x))}" for key, x in facts.items() if x]


def _abridged(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:5], "...", *names[-3:]])


def _printable(text: str) -> str:
    """Escape control characters, which must not reach a terminal from a column's name."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)
