"""What the printed forms of all models share."""

from __future__ import annotations

from bigsvd.execution.resources import format_bytes
from bigsvd.models.diagnostics import Diagnostics

SHOWN = 8
"""The most items of a list that are printed."""


def aligned_lines(rows: list[list[str]], gap: str = "  ") -> list[str]:
    """Return a line for each row of cells, with the columns aligned on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [gap.join(map(str.rjust, row, widths)) for row in rows]


def effort(diagnostics: Diagnostics) -> list[str]:
    """Return the lines that give a fit's passes, time and memory, and what it left out."""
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
