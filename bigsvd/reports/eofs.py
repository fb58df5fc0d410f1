"""What a report says about the components of maps: their patterns, series and sampling errors."""

from __future__ import annotations

import numpy as np

from bigsvd.blocks.fields import separate
from bigsvd.blocks.labels import Axis, Held, Labelled, Quantity
from bigsvd.blocks.source import Array
from bigsvd.decompose.model import Decomposition
from bigsvd.prepare.dates import DATES, date_title, row_times
from bigsvd.reports.charts import loadings, ranks, scores
from bigsvd.reports.charts.canvas import embedded
from bigsvd.reports.page import Card, Section
from bigsvd.reports.rows import RowSample
from bigsvd.reports.wording import label, number, percent

SHOWN, LISTED = 6, 10
"""The most components that are drawn, and that are listed with their errors."""


def has_maps(model: Decomposition) -> bool:
    axes = [x.columns for x in model.columns.fields] or [model.columns]
    return any(loadings.chart_kind(axis) == "map" for axis in axes)


def patterns(model: Decomposition, rows: RowSample | None) -> Section:
    """Draw each component as a map for each variable and, given dated rows, over time."""
    whole = model.patterns.data
    parts = separate(whole) or {"": whole}
    times = _times(rows) if rows else None
    cards, dated = [], times is not None and len(np.unique(times)) > 2
    for i in range(min(model.rank, SHOWN)):
        title = scores.heading(model, i)
        cards += [_map(f"{title}: {label(k)}" if k else title, x, i) for k, x in parts.items()]
        if rows and times is not None and dated:
            deviation = 1 if model.options.whiten else model.explained_variance[i] ** 0.5 or 1
            chart = scores.index(times, rows.scores[i] / deviation)
            cards.append(Card(f"{title} over time", "", embedded(chart)))
    note = "What each cell gains when a component's score rises by one standard deviation."
    across = 3 if (len(parts) + dated) % 3 == 0 else 2
    return Section("The patterns", f"{note} {_steps(model)}", cards, across)


def sampling_errors(model: Decomposition) -> Section:
    """Show North's errors, and name the neighbours that they do not tell apart."""
    plain, total = model.unrotated, model.explained_variance_ratio.sum()
    shares, scale = plain.explained_variance_ratio, total / (model.explained_variance.sum() or 1)
    errors = plain.variance_errors * scale
    mixed = np.append(-np.diff(shares) < errors[:-1], False)
    table = [["Component", "Variance", "Share", "Apart from the next"]]
    for i in range(min(model.rank, LISTED)):
        variance = f"{number(plain.explained_variance[i])} ± {number(plain.variance_errors[i])}"
        apart = "" if i == model.rank - 1 else "no" if mixed[i] else "yes"
        table.append([str(i + 1), variance, percent(shares[i]), apart])
    note = (
        f"By North's rule{', before the rotation' * bool(model.rotation)}. A component that is "
        "within its error of the next may be a chance mixture of both. The rule takes the rows as "
        "independent, so the errors of persistent ones are larger."
    )
    chart = embedded(ranks.with_errors(shares[: 2 * LISTED], errors[: 2 * LISTED]))
    return Section(
        "The sampling errors", note, [Card("Shares", "", chart), Card("In figures", table=table)]
    )


def _times(rows: RowSample) -> Array | None:
    """Return the rows' dates: as years if they span several, or are in a model's calendar."""
    axis = Axis(len(rows.labels), table=Held(rows.labels))
    if (years := row_times(axis, DATES)) is None:
        return None
    dates = rows.labels.rename(columns=str)[date_title(axis)].values
    return np.asarray(dates) if dates.dtype.kind == "M" and np.ptp(years) < 3 else 1970 + years


def _map(title: str, patterns: Labelled, component: int) -> Card:
    source, units = patterns.source, (patterns.quantity or Quantity()).units
    values = np.asarray(source.read(slice(component, component + 1), source.all_columns))[0]
    if np.isnan(values).all():
        return Card(title, "It has no weight, or no observed cell.")
    peak = np.nanargmax(np.abs(values))
    where = loadings.column_names(patterns.columns, np.array([peak]))[0]
    note = f"Strongest: {number(values[peak])} {label(units)}".rstrip() + f", at {where}."
    return Card(title, note, embedded(loadings.chart(values, patterns.columns, units=units)), note)


def _steps(model: Decomposition) -> str:
    """Return a sentence on how the maps were prepared."""
    options = model.options
    normals = f" from {label(options.base)}" if options.base else ""
    steps = {
        f"gaps filled by {options.gaps}": options.gaps,
        "normalised": options.normalize,
        "as log(1 + x)": options.log1p,
        f"anomalies by {options.anomaly}{normals}".replace("dayofyear", "day"): options.anomaly,
        "detrended": options.detrend,
        "scaled": options.scale,
        "clipped": options.clip,
        "weighted": model.weights is not None,
        f"rotated by {options.rotate}": model.rotation,
    }
    done = ", ".join(words for words, asked in steps.items() if asked)
    return done and f"{done[0].upper()}{done[1:]}."
