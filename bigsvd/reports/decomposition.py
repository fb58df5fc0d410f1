"""What a report says about an SVD or a PCA: its opening sentences, its figures and its sections."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bigsvd.decompose.model import Decomposition
from bigsvd.execution.budget import Budget
from bigsvd.matrix import Matrix
from bigsvd.reports import eofs
from bigsvd.reports.charts import loadings, pictures, ranks, scores
from bigsvd.reports.charts.canvas import WIDTH, embedded
from bigsvd.reports.page import Card, Fact, Report, Section
from bigsvd.reports.rows import Outliers, RowSample, coloring, is_date, labels_at, survey_rows
from bigsvd.reports.wording import count, label, left_out, number, percent, variance_word

COMPONENTS, DATED_COMPONENTS = 6, 4
"""The most components that are drawn, without and with a time series beside each."""
RANKS_LISTED = 8


def add_decomposition(
    report: Report, model: Decomposition, x: Matrix | None, color: Any, budget: Budget
) -> None:
    """Describe ``model`` and, in one pass, the rows of ``x`` or the picture that it is."""
    mapped = eofs.has_maps(model)
    if x is None and mapped:
        sections = [eofs.patterns(model, None), eofs.sampling_errors(model), _ranks(model)]
    elif x is None:
        sections = [_ranks(model), _components(model, None)]
    elif pictures.is_picture(x.data):
        sections = [_picture(model, x, budget), _ranks(model)]
    else:
        rows = survey_rows(model, x, list(range(min(model.rank, COMPONENTS))), budget)
        views = [_scores(model, rows, coloring(rows, color))]
        if mapped:
            views = [eofs.patterns(model, rows), eofs.sampling_errors(model), *views]
        else:
            views.append(_components(model, rows))
        sections = [*views, _ranks(model), _outliers(model, rows)]
    report.sentences += _sentences(model)
    report.facts += _facts(model, x)
    report.sections += sections


def _sentences(model: Decomposition) -> list[str]:
    shares, diagnostics = model.explained_variance_ratio, model.diagnostics
    keep, first = "keeps", ""
    if model.rank > 1:
        keep, first = "keep", f", and the first alone {percent(shares[0])}"
    found = [
        f"{count(model.rank, 'component')} {keep} {percent(shares.sum())} of the "
        f"{variance_word(model.centered)} in {count(model.n_rows, 'row')} and "
        f"{count(_used_columns(model), 'column')}{first}."
    ]
    if model.options.rank == "auto":
        found.append(_rank_reason(model))
    found += left_out(diagnostics)
    if not diagnostics.converged:
        found.append("The fit stopped before it reached the accuracy that was asked for.")
    return found


def _rank_reason(model: Decomposition) -> str:
    """Return a sentence on why the rank is what it is, or nothing unless the data decided."""
    text = model.diagnostics.rank_reason
    return text and f"{text[0].upper()}{text[1:].rstrip('.')}."


def _facts(model: Decomposition, x: Matrix | None) -> list[Fact]:
    diagnostics, most = model.diagnostics, min(model.n_rows, _used_columns(model))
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
    """Compare the size of the scores, components, means and scales with that of the matrix."""
    m, n = model.n_rows, _used_columns(model)
    kept = (m + n) * model.rank + n * sum((model.centered, bool(model.options.scale)))
    whole = m * n
    if x is not None and len(x) == m + model.diagnostics.empty_rows:  # it is the fitted matrix
        whole = x.data.source.layout.nnz or whole
    saved = percent(1 - kept / whole) if kept < whole else "none"
    return Fact("Storage saved", saved, f"{kept:,} numbers in place of {whole:,}")


def _used_columns(model: Decomposition) -> int:
    return model.columns.size - model.diagnostics.empty_columns


def _picture(model: Decomposition, x: Matrix, budget: Budget) -> Section:
    original, rebuilt = map(pictures.photograph, pictures.original_and_rebuilt(model, x, budget))
    cards = [
        Card("Original", "As it was read.", original),
        Card(f"Rank {model.rank}", f"Relative error {model.relative_error[-1]:.7f}.", rebuilt),
    ]
    return Section("The picture", "", cards)


def _scores(model: Decomposition, rows: RowSample, color: pd.Series[Any] | None) -> Section:
    note = "Each point is a row; rows that lie close together are alike."
    if len(rows.positions) > scores.POINTS:
        note = "Deeper colour means more rows; rows that lie close together are alike."
    if len(rows.positions) < rows.axis.size:
        note += f" Drawn from {len(rows.positions):,} rows, spread over all {rows.axis.size:,}."
    by = f"Coloured by {label(color.name)}." if color is not None and color.name else ""
    cards = [
        Card(f"Components 1 and {j + 1}", by, embedded(scores.scatter(model, rows, (0, j), color)))
        for j in range(1, min(model.rank, 3))
    ]
    return Section("The rows", note, cards)


def _ranks(model: Decomposition) -> Section:
    shares, what = model.explained_variance_ratio, variance_word(model.centered)
    listed = sorted({*range(min(model.rank, RANKS_LISTED - 1)), model.rank - 1})
    figures = np.column_stack([shares, shares.cumsum(), model.relative_error])
    values = model.singular_values
    lines = [[str(i + 1), f"{values[i]:,.7g}", *map(percent, figures[i])] for i in listed]
    table = [["Rank", "Value", "Share", "Total", "Error"], *lines]
    charts = ranks.spectrum(model), ranks.variance(model), ranks.error(model)
    spectrum, variance, error = map(embedded, charts)
    cards = [
        Card("Spectrum", "Where it levels off, the rest is mostly noise.", spectrum),
        Card(f"{what.capitalize()} kept", "By the components up to each rank.", variance),
        Card("Error", "Of the matrix rebuilt at each rank.", error),
        Card("In figures", f"Singular values, and their shares of the {what}.", table=table),
    ]
    return Section("The rank", _rank_reason(model) or "What each further component adds.", cards)


def _components(model: Decomposition, rows: RowSample | None) -> Section:
    """Draw each component's loadings and, if the rows have dates, its scores over time."""
    labels = [x for _, x in rows.labels.items()] if rows else []
    dates = next((x for x in labels if is_date(x) and x.nunique() > 2), None)
    cards, kind = [], loadings.chart_kind(model.columns)
    shown = min(model.rank, COMPONENTS if dates is None else DATED_COMPONENTS)
    across = 3 if dates is None and shown in (3, 5, 6) else 2
    for i in range(shown):
        title = scores.heading(model, i)
        chart = embedded(loadings.loadings(model, i, WIDTH if across == 2 else 0.76 * WIDTH))
        drivers = _drivers(model, i)
        cards.append(Card(title, "" if kind == "bars" else drivers, chart, alt=drivers))
        if rows is not None and dates is not None:
            cards.append(Card(f"{title} over time", "", embedded(scores.series(rows, i, dates))))
    note = "The columns that drive each one. A row scores high where its positive columns are high."
    return Section("The components", note, cards, across)


def _drivers(model: Decomposition, component: int) -> str:
    """Name the columns with the most positive and the most negative loadings."""
    phrases = []
    for side, sign in (("positive", 1), ("negative", -1)):
        top = loadings.largest((sign * model.components[component]).clip(0), 3)
        if names := loadings.column_names(model.columns, top):
            phrases.append(f"Most {side}: {', '.join(names)}.")
    return " ".join(phrases)


def _outliers(model: Decomposition, rows: RowSample) -> Section:
    note = f"Hotelling's T²; about {np.count_nonzero(model.singular_values)} is typical."
    cards = [_listed("Furthest along the components", note, "T²", rows.by_t2, rows)]
    if model.relative_error[-1] > 1e-4:  # else residuals are rounding
        typical = number(np.sqrt(model.remainder / model.moments.weight))
        note = f"Distance from the rebuilt row; about {typical} is typical."
        cards.append(_listed("Worst explained", note, "Residual", rows.by_residual, rows))
    return Section("The oddest rows", f"Among all {rows.axis.size:,}; rows count from 0.", cards)


def _listed(title: str, note: str, measure: str, outliers: Outliers, rows: RowSample) -> Card:
    """List outlying rows by position, with the first two labels that vary."""
    names = [name for name, x in rows.labels.items() if x.nunique() > 1][:2]
    labels = labels_at(rows.axis, outliers.index.to_numpy())[names]
    cells = [
        [str(position), *(label(x.iloc[i]) for _, x in labels.items()), number(value)]
        for i, (position, value) in enumerate(outliers.items())
    ]
    header = ["Row", *map(label, names), measure]
    return Card(title, note, table=[header, *cells], text_columns=1 + len(names))
