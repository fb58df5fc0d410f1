"""Models as a terminal and a notebook show them."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from bigsvd.execution.resources import format_bytes
from bigsvd.models.diagnostics import Diagnostics

if TYPE_CHECKING:
    from bigsvd.models.decomposition import Decomposition

SHOWN = 8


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


def aligned_lines(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]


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
    return heading, rows, notes + effort(diagnostics)
