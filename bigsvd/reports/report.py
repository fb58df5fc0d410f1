"""Puts the findings of an imputer, a decomposition and their nights on one page."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bigsvd.decompose.model import Decomposition
from bigsvd.execution.context import budget_for
from bigsvd.execution.resources import format_bytes
from bigsvd.imputation.imputer import Imputer
from bigsvd.matrix import Matrix
from bigsvd.recommendation.ranker import Ranker
from bigsvd.reports.charts.canvas import embedded
from bigsvd.reports.charts.drift import History, drift
from bigsvd.reports.decomposition import add_decomposition
from bigsvd.reports.gaps import survey_gaps
from bigsvd.reports.health import add_health
from bigsvd.reports.imputation import add_imputation
from bigsvd.reports.page import Card, Report, Section
from bigsvd.reports.ranking import add_ranking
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
    health: Mapping[str, Any] | None,
) -> Report:
    """Build the page. Given both models, ``model`` is of ``x`` as ``imputer`` fills it."""
    # The budget is made here, and not by the verb, so that it counts matplotlib and pandas.
    budget = budget_for(model.run_options) if model else budget_for()
    models = {"Imputation": imputer, "PCA" if model and model.centered else "SVD": model}
    steps = {name: step for name, step in models.items() if step is not None}
    subject = " and ".join(steps) + ("" if x is None else f" of {label(Path(x.data.name).name)}")
    report = _blank(title or subject)
    if health and health.get("days") != []:
        add_health(report, health)
    if history:
        report.sections.append(_nights(history))
    gaps = None
    if imputer is not None and x is not None and imputer.columns.size:
        gaps = survey_gaps(x.data, budget)
        x = imputer.fill(x) if model else x
    if color_file is not None and x is not None:
        x, last = with_labels(x, color_file)
        color = last if color is None else color
    if model is not None:
        add_decomposition(report, model, x, color, budget)
    ranker = imputer.ranking.if_affordable() if not model and imputer and imputer.ranking else None
    # Clicks have no fills to judge.
    if imputer is not None and not (ranker and ranker.feedback.kind == "clicks"):
        add_imputation(report, imputer, gaps, model is None, budget)
    if ranker is not None:
        add_ranking(report, ranker)
    report.sections.append(_run(steps))
    return report


def build_ranking_report(ranker: Ranker, title: str | None) -> Report:
    """Build the page of a ranker that has no imputer, as one of clicks has not."""
    report = _blank(title or "Recommendations")
    add_ranking(report, ranker)
    return report


def _blank(title: str) -> Report:
    return Report(label(title, 200), f"Made by bigsvd on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC")


def _nights(history: History) -> Section:
    chart = embedded(drift(history))
    figures = ("mean_shift", "variance_ratio", "residual_ratio")
    latest = reversed(history[-NIGHTS_LISTED:])
    lines = [[label(night["day"]), *(number(night[x]) for x in figures)] for night in latest]
    table = [["Day", "Shift", "Variance", "Residual"], *lines]
    cards = [
        Card("Drift", "A night like the earlier ones has ratios near 1.", chart),
        Card(
            "The latest nights", "The furthest shift of a column's mean, and ratios.", table=table
        ),
    ]
    return Section(
        "Night by night", "Each night's rows, against the model from before them.", cards
    )


def _run(steps: dict[str, Decomposition | Imputer]) -> Section:
    """List how each model was fitted, and what that took."""
    table = [["Step", "Method", "Passes", "Time", "Memory"]]
    for name, model in steps.items():
        fit = model.diagnostics
        time, memory = f"{fit.seconds:,.2f} s", format_bytes(fit.peak_memory)
        table.append([name, fit.method, str(fit.passes), time, memory])
    ids = " and ".join(model.id for model in steps.values())
    return Section("The run", f"Model {ids}.", [Card("", table=table, text_columns=2)])
