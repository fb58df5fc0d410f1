"""The lines of text that describe an imputer and its result."""

from bigsvd.matrix import Matrix
from bigsvd.models.diagnostics import SHOWN, GapDiagnostics, aligned_lines

PRINTED_ROWS, PRINTED_COLUMNS = 30, 12
"""A result no larger than this is printed whole."""


def error_line(found: GapDiagnostics) -> str:
    """Return the sentence that sets the error on hidden cells beside those of simple fills."""
    if not found.hidden_cells and found.hidden_categories:
        return ""  # Only categories have gaps.
    if not found.hidden_cells:
        return "too few observed cells to hide any and measure an error"
    error = f"error on {found.hidden_cells:,} hidden cells: {found.error:.3g} column deviations"
    others = {"interpolation": found.interpolation_error, "column means": found.baseline_error}
    return f"{error} ({', '.join(f'{name}: {x:.3g}' for name, x in others.items() if x == x)})"


def order_line(found: GapDiagnostics) -> str:
    """Return the sentence that says how the rows were put in order for the temporal model."""
    time, series = " and ".join(found.time_labels), " and ".join(found.series_labels)
    parts = [f"rows in order of {time}" if time else "rows in the order given"]
    parts += [f"{found.series:,} series" + (f" by {series}" if series else "")] * (found.series > 1)
    return "; ".join(parts + [f"a period of {found.period:,} steps"] * (found.period > 1))


def wild_lines(found: GapDiagnostics) -> list[str]:
    """Return the line that counts the wild cells and names their columns, if there are any."""
    if not found.wild_cells:
        return []
    names = ", ".join(found.wild_columns) + (", ..." if len(found.wild_columns) == SHOWN else "")
    return [f"wild cells, kept as they are but not used: {found.wild_cells:,}, in columns {names}"]


def small_table(filled: Matrix, mask: Matrix) -> list[str]:
    """Return the lines of a small matrix with its fills in brackets."""
    m, n = filled.shape
    # So few cells need no plan, which the tightest budget could refuse.
    values, marks = (x.data.source.read(slice(0, m), slice(0, n)).tolist() for x in (filled, mask))
    cells = [list(map(_printed_cell, *row)) for row in zip(values, marks, strict=True)]
    header = [[repr(str(name))[1:-1] for name in filled.columns]] if filled.columns else []
    return aligned_lines([*header, *cells], " ")


def _printed_cell(value: float, is_fill: bool) -> str:
    text = f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e7 else f"{value:.3g}"
    return f"[{text}]" if is_fill else text
