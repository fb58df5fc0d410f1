"""Records how a model was fitted and how far it can be trusted, and helps to print that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bigsvd.execution.resources import format_bytes

SHOWN = 8
"""The most items of a list that are printed."""


@dataclass(frozen=True)
class Diagnostics:
    method: str
    passes: int
    error: float
    """For a decomposition, the estimated largest relative error of a singular value. For an
    imputation, the RMSE on hidden cells, in column deviations."""
    converged: bool
    seconds: float
    peak_memory: int
    """The measured peak in bytes, counted as the ``memory`` option counts it."""
    predicted_memory: int = 0
    empty_rows: int = 0
    empty_columns: int = 0
    """These had no observed cell, were left out, and are NaN in results."""
    rank_reason: str = ""
    """Why the rank is what it is, if the data decided."""
    labels: list[str] = field(default_factory=list)
    """The columns of the input table that were taken for labels, and so not fitted."""


@dataclass(frozen=True)
class GapDiagnostics(Diagnostics):
    """The further figures of an imputation."""

    baseline_error: float = 0.0
    """The same RMSE, for filling with each column's mean."""
    hidden_cells: int = 0
    """How many cells the errors were measured on. With none to spare, they are NaN."""
    rank: int = 0
    iterations: int = 0
    gaps: int = 0
    """The number of gaps in the rows and columns that were not left out."""
    gap_share: float = 0.0
    wild_cells: int = 0
    wild_columns: list[str] = field(default_factory=list)
    """How many cells were too far out for the model to use, and the first columns that have any."""
    row_method: str = ""
    """Where the method is ``temporal``, the model that fills rows which are not in order."""
    period: int = 0
    """The rows in the cycle that it uses, or 0."""
    interpolation_error: float = float("nan")
    """The RMSE on the same hidden cells of linear interpolation in time, if order was used."""
    time_labels: list[str] = field(default_factory=list)
    series_labels: list[str] = field(default_factory=list)
    series: int = 0
    """If order was used: the labels that gave the rows' times and series, and how many series."""
    categories: dict[str, int] = field(default_factory=dict)
    """The categories of a table, booleans included, each with the number of its gaps filled."""
    hidden_categories: int = 0
    category_accuracy: float = float("nan")
    baseline_accuracy: float = float("nan")
    """The shares of those hidden cells that the model, and the commonest level, got right."""
    kept_gaps: int = 0
    """The gaps that were not filled: in labels, and in rows and columns that were left out."""
    kept_gaps_by_column: dict[str, int] = field(default_factory=dict)
    """For a table, those of each of the hundred columns that have most."""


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


def table_lines(found: Mapping[str, Any]) -> list[str]:
    """Return the lines on a table's categories and its kept gaps, from an imputer's figures."""
    lines = []
    if hidden := found.get("hidden_categories"):
        right = "{category_accuracy:.1%} (commonest level: {baseline_accuracy:.1%})".format(**found)
        lines.append(f"right on {hidden:,} hidden categories: {right}")
    if categories := found.get("categories"):
        lines.append(f"categories: {listed_counts(categories, ' filled')}")
    if kept := found.get("kept_gaps_by_column"):
        lines.append(f"kept {found['kept_gaps']:,} gaps: {listed_counts(kept)}")
    return lines


def listed_counts(counts: Mapping[str, int], unit: str = "") -> str:
    """Name the few columns of the highest counts, each with its count unless that is 0."""
    highest = sorted(counts, key=lambda name: -counts[name])[:SHOWN]
    shown = [repr(x)[1:-1] + (f" ({counts[x]:,}{unit})" if counts[x] else "") for x in highest]
    return ", ".join(shown + ["..."] * (len(counts) > SHOWN))
