"""The sections of a report on an SVD or a PCA."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bigsvd.decompose.model import Decomposition
from bigsvd.matrix import Matrix
from bigsvd.reports import headline
from bigsvd.reports.charts import loadings, pictures, ranks, scores
from bigsvd.reports.charts.canvas import WIDTH, embedded
from bigsvd.reports.coloring import coloring
from bigsvd.reports.page import Card, Findings, Section, Table
from bigsvd.reports.rows import Oddest, Rows, labels_at, survey_rows
from bigsvd.reports.wording import label, number, percent

COMPONENTS = 6
"""The most components that are drawn."""
TIMED_COMPONENTS = 4
LISTED = 8
DRIVERS = 3


def decomposition_findings(model: Decomposition, x: Matrix | None, color: Any) -> Findings:
    if x is None:
        sections = [_ranks(model), _components(model, None)]
    elif pictures.is_picture(x.data):
        sections = [_picture(model, x), _ranks(model)]
    else:
        rows = survey_rows(model, x, list(range(min(model.rank, COMPONENTS))))
        views = [_scores(model, rows, coloring(rows, color)), _components(model, rows)]
        if loadings.form(model.columns) == "map":
            views.reverse()
        sections = [*views, _ranks(model), _oddest(model, rows)]
    return Findings(headline.sentences(model), headline.facts(model, x), sections)


def _picture(model: Decomposition, x: Matrix) -> Section:
    original, rebuilt = map(pictures.photograph, pictures.versions(model, x))
    cards = [
        Card("Original", "As it was read.", original),
        Card(f"Rank {model.rank}", f"Relative error {model.relative_error[-1]:.7f}.", rebuilt),
    ]
    return Section("The picture", "", cards)


def _scores(model: Decomposition, rows: Rows, color: pd.Series[Any] | None) -> Section:
    note = "Each point is a row; rows that lie close together are alike."
    if len(rows.positions) > scores.POINTS:
        note = "Deeper colour means more rows; rows that lie close together are alike."
    if len(rows.positions) < rows.axis.size:
        note += f" Drawn from {len(rows.positions):,} rows, spread over all {rows.axis.size:,}."
    by = f"Coloured by {label(color.name)}." if color is not None and color.name else ""
    cards = [
        Card(
            f"Components {i + 1} and {j + 1}",
            by,
            embedded(scores.scatter(model, rows, (i, j), color)),
        )
        for i, j in [(0, 1), (0, 2)][: model.rank - 1]
    ]
    return Section("The rows", note, cards)


def _ranks(model: Decomposition) -> Section:
    shares, what = model.explained_variance_ratio, headline.variance_word(model)
    listed = sorted({*range(min(model.rank, LISTED - 1)), model.rank - 1})
    figures = np.column_stack([shares, shares.cumsum(), model.relative_error])
    table = Table(
        ["Rank", "Value", "Share", "Total", "Error"],
        [
            [str(i + 1), f"{model.singular_values[i]:,.7g}", *map(percent, figures[i])]
            for i in listed
        ],
    )
    cards = [
        Card(
            "Spectrum",
            "Where it levels off, the rest is mostly noise.",
            embedded(ranks.spectrum(model)),
        ),
        Card(
            f"{what.capitalize()} kept",
            "By the components up to each rank.",
            embedded(ranks.variance(model)),
        ),
        Card("Error", "Of the matrix rebuilt at each rank.", embedded(ranks.error(model))),
        Card("In figures", f"Singular values, and their shares of the {what}.", table=table),
    ]
    return Section("The rank", headline.reason(model) or "What each further component adds.", cards)


def _components(model: Decomposition, rows: Rows | None) -> Section:
    labels = [x for _, x in rows.labels.items()] if rows else []
    dates = next((x for x in labels if x.dtype.kind == "M" and x.nunique() > 2), None)
    cards, form = [], loadings.form(model.columns)
    shown = min(model.rank, COMPONENTS if dates is None else TIMED_COMPONENTS)
    across = 3 if dates is None and form != "map" and shown in (3, 5, 6) else 2
    for i in range(shown):
        title = scores.heading(model, i)
        chart = embedded(loadings.loadings(model, i, WIDTH if across == 2 else 0.76 * WIDTH))
        drivers = _drivers(model, i, 1 if form == "map" else DRIVERS)
        cards.append(Card(title, "" if form == "bars" else drivers, chart, alt=drivers))
        if rows is not None and dates is not None:
            cards.append(Card(f"{title} over time", "", embedded(scores.series(rows, i, dates))))
    note = "The columns that drive each one. A row scores high where its positive columns are high."
    return Section("The components", note, cards, across)


def _drivers(model: Decomposition, component: int, count: int) -> str:
    phrases = []
    for side, sign in (("positive", 1), ("negative", -1)):
        top = loadings.heaviest((sign * model.components[component]).clip(0), count)
        if names := loadings.column_names(model.columns, top):
            phrases.append(f"Most {side}: {', '.join(names)}.")
    return " ".join(phrases)


def _oddest(model: Decomposition, rows: Rows) -> Section:
    note = f"Hotelling's T²; about {np.count_nonzero(model.singular_values)} is typical."
    cards = [Card("Furthest along the components", note, table=_odd(rows, rows.by_t2, "T²"))]
    if model.relative_error[-1] > 1e-4:  # else residuals are rounding
        typical = number(np.sqrt(model.remainder / model.moments.weight))
        note = f"Distance from the rebuilt row; about {typical} is typical."
        cards.append(Card("Worst explained", note, table=_odd(rows, rows.by_residual, "Residual")))
    return Section("The oddest rows", f"Among all {rows.axis.size:,}; rows count from 0.", cards)


def _odd(rows: Rows, oddest: Oddest, measure: str) -> Table:
    telling = [name for name, x in rows.labels.items() if x.nunique() > 1][:2]
    labels = labels_at(rows.axis, oddest.index.to_numpy())[telling]
    cells = [
        [str(position), *(label(x.iloc[i]) for _, x in labels.items()), number(value)]
        for i, (position, value) in enumerate(oddest.items())
    ]
    return Table(["Row", *map(label, telling), measure], cells, 1 + len(telling))
