"""Puts the findings of an imputer, a decomposition and their nights on one page."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bigsvd.decompose.model import Decomposition
from bigsvd.execution.context import budget_for
from bigsvd.execution.resources import format_bytes
from bigsvd.imputation.imputer import Imputer
from bigsvd.matrix import Matrix
from bigsvd.reports.charts.canvas import embedded
from bigsvd.reports.charts.drift import History, drift
from bigsvd.reports.decomposition import decomposition_findings
from bigsvd.reports.gaps import survey_gaps
from bigsvd.reports.imputation import imputation_findings
from bigsvd.reports.page import Card, Findings, Report, Section, Table
from bigsvd.reports.rows import with_labels
from bigsvd.reports.wording import label, number

NIGHTS_LISTED = 10


def build_report(
    model: Decomposition | None,
    imputer: Imputer | None,
    x: Matrix | None,
    color: Any,
    color_file: Path | None,
    title: str | None,
    history: History | None,
) -> Report:
    """Build the page. Given both models, ``model`` is of ``x`` as ``imputer`` fills it."""
    # The budget is made here, and not by the verb, so that it counts matplotlib and pandas.
    budget = budget_for(model.run_options) if model else budget_for()
    gaps = survey_gaps(x.data, budget) if imputer is not None and x is not None else None
    parts, steps = [], dict[str, Decomposition | Imputer]()
    if model is not None:
        filled = x if imputer is None or x is None else imputer.fill(x)
        if filled is not None and color_file is not None:
            filled, last = with_labels(filled, color_file)
            color = last if color is None else color
        parts.append(decomposition_findings(model, filled, color, budget))
    if imputer is not None:
        parts.append(imputation_findings(imputer, gaps, alone=model is None))
        steps["Imputation"] = imputer
    if model is not None:
        steps["PCA" if model.centered else "SVD"] = model
    sections = [_nights(history)] if history else []
    findings = Findings(
        [sentence for part in parts for sentence in part.sentences],
        [fact for part in parts for fact in part.facts],
        [*sections, *(section for part in parts for section in part.sections), _run(steps)],
    )
    subject = " and ".join(steps)
    if x is not None:
        subject += f" of {label(Path(x.data.name).name)}"
    made = f"Made by bigsvd on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC"
    return Report(label(title or subject, 200), made, findings)


def _nights(history: History) -> Section:
    chart = embedded(drift(history))
    figures = ("mean_shift", "variance_ratio", "residual_ratio")
    latest = reversed(history[-NIGHTS_LISTED:])
    lines = [[label(night["day"]), *(number(night[x]) for x in figures)] for night in latest]
    table = Table(["Day", "Shift", "Variance", "Residual"], lines)
    note = "The furthest shift of a column's mean, and ratios."
    cards = [
        Card("Drift", "A night like the earlier ones has ratios near 1.", chart),
        Card("The latest nights", note, table=table),
    ]
    note = "Each night's rows, against the model from before them."
    return Section("Night by night", note, cards)


def _run(steps: dict[str, Decomposition | Imputer]) -> Section:
    """List how each model was fitted, and what that took."""
    rows = [
        [name, x.method, str(x.passes), f"{x.seconds:,.2f} s", format_bytes(x.peak_memory)]
        for name, model in steps.items()
        for x in [model.diagnostics]
    ]
    table = Table(["Step", "Method", "Passes", "Time", "Memory"], rows, labels=2)
    ids = " and ".join(model.id for model in steps.values())
    return Section("The run", f"Model {ids}.", [Card("", table=table)])
