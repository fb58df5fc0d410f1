"""Shows an imputer and its result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bigsvd.matrix.description import columns_used
from bigsvd.models.diagnostics import GapDiagnostics
from bigsvd.models.display import SHOWN, aligned_lines, effort

if TYPE_CHECKING:
    from bigsvd.imputation.imputer import Imputation, Imputer

SMALL = (30, 12)
"""A result of at most this shape is shown whole."""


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
