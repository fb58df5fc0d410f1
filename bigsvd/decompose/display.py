"""Shows a decomposition in a terminal and a notebook."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from bigsvd.matrix.description import columns_used
from bigsvd.models.display import SHOWN, aligned_lines, effort

if TYPE_CHECKING:
    from bigsvd.decompose.model import Decomposition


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
