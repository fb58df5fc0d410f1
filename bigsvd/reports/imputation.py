"""The sections of a report on filled gaps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bigsvd.matrix import Matrix
from bigsvd.reports.charts import filling
from bigsvd.reports.charts.canvas import embedded
from bigsvd.reports.charts.loadings import column_names, heaviest
from bigsvd.reports.gaps import Gaps, survey_gaps
from bigsvd.reports.page import Card, Fact, Findings, Section
from bigsvd.reports.wording import count, number, percent

if TYPE_CHECKING:
    from bigsvd.models.imputer import Imputer


def imputation_findings(imputer: Imputer, x: Matrix | None) -> Findings:
    diagnostics = imputer.diagnostics
    sentences, facts, cards = [], [], []
    if x is not None:
        gaps = survey_gaps(x.data)
        share = percent(gaps.total / (x.shape[0] * x.shape[1]))
        sentences.append(f"The input has {count(gaps.total, 'gap')}, {share} of its cells.")
        facts.append(Fact("Gaps", share, count(gaps.total, "cell")))
        cards.append(Card("Where the gaps are", _emptiest(gaps), embedded(filling.gaps(gaps))))
    if len(imputer.trial.truth):
        error, baseline = number(diagnostics.error), number(diagnostics.baseline_error)
        sentences.append(
            f"On known cells that were hidden as a test, the {diagnostics.method} model's fills "
            f"were off by {error} column deviations, and plain column means by {baseline}."
        )
        note = f"RMSE in deviations; means give {baseline}"
        worse = diagnostics.error > diagnostics.baseline_error
        facts.append(Fact("Fill error", error, note, alarming=worse))
        note = f"{count(len(imputer.trial.truth), 'hidden cell')}; a perfect fill is on the line."
        cards.append(Card("True against filled", note, embedded(filling.trial(imputer))))
    else:
        sentences.append("There were too few cells to hide any, so the fills are untested.")
    if not diagnostics.converged:
        sentences.append("The imputer stopped before its fills had settled.")
    return Findings(sentences, facts, [Section("The gaps", "", cards)] if cards else [])


def _emptiest(gaps: Gaps) -> str:
    top = heaviest(gaps.by_column, 3)
    top = top[gaps.by_column[top] > 0]
    names, shares = column_names(gaps.data.columns, top), gaps.by_column[top] / gaps.data.rows.size
    listed = ", ".join(f"{name} ({percent(x)})" for name, x in zip(names, shares, strict=True))
    return f"Emptiest columns: {listed}." if listed else "There are none."
