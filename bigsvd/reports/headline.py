"""What a decomposition found, in plain words and in a few figures."""

from __future__ import annotations

from bigsvd.decompose.model import Decomposition
from bigsvd.matrix import Matrix
from bigsvd.models.diagnostics import Diagnostics
from bigsvd.reports.page import Fact
from bigsvd.reports.wording import count, percent


def variance_word(model: Decomposition) -> str:
    return "variance" if model.centered else "sum of squares"


def reason(model: Decomposition) -> str:
    """Why the rank is what it is, if the data decided."""
    text = model.diagnostics.rank_reason
    return text and f"{text[0].upper()}{text[1:].rstrip('.')}."


def sentences(model: Decomposition) -> list[str]:
    shares, diagnostics = model.explained_variance_ratio, model.diagnostics
    keep, first = "keeps", ""
    if model.rank > 1:
        keep, first = "keep", f", and the first alone {percent(shares[0])}"
    found = [
        f"{count(model.rank, 'component')} {keep} {percent(shares.sum())} of the "
        f"{variance_word(model)} in {count(model.n_rows, 'row')} and "
        f"{count(_live_columns(model), 'column')}{first}."
    ]
    if model.options.rank == "auto":
        found.append(reason(model))
    found += left_out(diagnostics)
    if not diagnostics.converged:
        found.append("The fit stopped before it reached the accuracy that was asked for.")
    return found


def left_out(diagnostics: Diagnostics) -> list[str]:
    empty = {"row": diagnostics.empty_rows, "column": diagnostics.empty_columns}
    counts = [count(n, noun) for noun, n in empty.items() if n]
    return [f"Left out as empty: {' and '.join(counts)}."] if counts else []


def facts(model: Decomposition, x: Matrix | None) -> list[Fact]:
    diagnostics, most = model.diagnostics, min(model.n_rows, _live_columns(model))
    return [
        Fact("Rank", f"{model.rank:,}", f"of at most {most:,}"),
        Fact(
            "Variance kept" if model.centered else "Squares kept",
            percent(model.explained_variance_ratio.sum()),
            "about the column means" if model.centered else "of the sum of squares",
        ),
        Fact("Error", percent(model.relative_error[-1]), "of the matrix rebuilt at this rank"),
        _storage(model, x),
        Fact(
            "Accuracy",
            f"{diagnostics.error:.1e}".replace("e-0", "e-") if diagnostics.error else "exact",
            "relative error of the singular values",
            alarming=not diagnostics.converged,
        ),
    ]


def _storage(model: Decomposition, x: Matrix | None) -> Fact:
    """Scores, components, and any means and scales, against the cells that were stored."""
    m, n = model.n_rows, _live_columns(model)
    kept = (m + n) * model.rank + n * (model.centered + model.options.scale)
    fitted = x is not None and x.shape[0] == m + model.diagnostics.empty_rows
    whole = (x and fitted and x.data.source.layout.nnz) or m * n
    saved = percent(1 - kept / whole) if kept < whole else "none"
    return Fact("Storage saved", saved, f"{kept:,} numbers in place of {whole:,}")


def _live_columns(model: Decomposition) -> int:
    return model.columns.size - model.diagnostics.empty_columns
