"""Models as a terminal and a notebook show them."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from bigsvd.execution.resources import format_bytes
from bigsvd.matrix.description import columns_used
from bigsvd.models.diagnostics import Diagnostics, GapDiagnostics

if TYPE_CHECKING:
    from bigsvd.models.decomposition import Decomposition
    from bigsvd.models.imputer import Imputation, Imputer

SHOWN = 8
SMALL = (30, 12)
"""A result of at most this shape is shown whole."""


def decomposition_text(model: Decomposition) -> str:
    heading, rows, notes = _decomposition(model)
    return "\n".join([heading, *aligned_lines(rows), *notes])


def decomposition_html(model: Decomposition) -> str:
    heading, (header, *rows), notes = _decomposition(model)
    cells = ["".join(f"<th>{escape(cell)}</th>" for cell in header)]
    cells += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
    table = "".join(f"<tr>{row}</tr>" for row in cells)
    footer = "<br>".join(map(escape, notes))
    return f"<p><b>{escape(heading)}</b></p><table>{table}</table><p>{footer}</p>"


def aligned_lines(rows: list[list[str]], gap: str = "  ") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [gap.join(map(str.rjust, row, widths)) for row in rows]


def effort(diagnostics: Diagnostics) -> list[str]:
    passes = f"{diagnostics.passes} pass{'es' if diagnostics.passes != 1 else ''}"
    lines = [
        f"{diagnostics.method}: {passes}, {diagnostics.seconds:.2f} s, "
        f"{format_bytes(diagnostics.peak_memory)}"
        + ("" if diagnostics.converged else "; NOT converged")
    ]
    if diagnostics.empty_rows or diagnostics.empty_columns:
        lines.append(
            f"left out as empty: {diagnostics.empty_rows:,} rows, "
            f"{diagnostics.empty_columns:,} columns"
        )
    return lines


def _decomposition(model: Decomposition) -> tuple[str, list[list[str]], list[str]]:
    shares, diagnostics = model.explained_variance_ratio, model.diagnostics
    what = "variance" if model.centered else "sum of squares"
    heading = (
        f"{'PCA' if model.centered else 'SVD'} of {model.n_rows:,} x {model.columns.size:,}: "
        f"rank {model.rank} keeps {shares.sum():.2%} of the {what}"
    )
    rows = [["", "singular value", "share", "cumulative", "relative error"]]
    figures = zip(model.singular_values, shares, shares.cumsum(), model.relative_error, strict=True)
    for i, (value, share, cumulative, error) in enumerate(figures, 1):
        if i < SHOWN or i == model.rank:
            rows.append(
                [str(i), f"{value:.7g}", f"{share:.2%}", f"{cumulative:.2%}", f"{error:.4g}"]
            )
        elif i == SHOWN:
            rows.append(["...", "", "", "", ""])
    notes = [diagnostics.rank_reason] if diagnostics.rank_reason else []
    notes.append(f"singular values are within {diagnostics.error:.1e}, relative (estimated)")
    return (
        heading,
        rows,
        notes + effort(diagnostics) + columns_used(model.columns, diagnostics.labels),
    )


def imputer_lines(imputer: Imputer, diagnostics: GapDiagnostics | None = None) -> list[str]:
    found = diagnostics or imputer.diagnostics
    model = "gaussian" if found.method == "gaussian" else f"{found.method} at rank {found.rank}"
    lines = [f"imputer of {imputer.columns.size:,} columns: {model}"]
    if found.rank_reason:
        lines[0] += f", since {found.rank_reason}"
    if found.hidden_cells:
        lines.append(
            f"error on {found.hidden_cells:,} hidden cells: {found.error:.3g} column deviations "
            f"(column means: {found.baseline_error:.3g})"
        )
    else:
        lines.append("too few observed cells to hide any and measure an error")
    lines += effort(found)
    if found.empty_columns and imputer.columns.grid is None:
        more = ", ..." if found.empty_columns > SHOWN else ""
        lines.append(f"columns left out: {', '.join(imputer.left_out(SHOWN))}{more}")
    return lines + columns_used(imputer.columns, found.labels)


def imputation_text(result: Imputation) -> str:
    (m, n), found = result.filled.shape, result.diagnostics
    lines = [f"filled {found.gaps:,} gaps ({found.gap_share:.1%}) in {m:,} x {n:,}"]
    if m <= SMALL[0] and n <= SMALL[1]:
        values, mask = result.filled.to_numpy(), result.mask.to_numpy()
        cells = [
            [f"[{_number(x)}]" if filled else _number(x) for x, filled in zip(*row, strict=True)]
            for row in zip(values.tolist(), mask, strict=True)
        ]
        names = result.filled.columns
        header = [[repr(str(name))[1:-1] for name in names]] if names else []
        lines += aligned_lines([*header, *cells], " ")
    return "\n".join([*lines, *imputer_lines(result.model, found)])


def _number(value: float) -> str:
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e7 else f"{value:.3g}"
