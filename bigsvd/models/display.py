"""What the printed forms of all models share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bigsvd.execution.resources import format_bytes
from bigsvd.models.diagnostics import Diagnostics

if TYPE_CHECKING:
    pass

SHOWN = 8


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
