"""How a result was reached, and how far it can be trusted."""

from __future__ import annotations

from dataclasses import dataclass, field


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
