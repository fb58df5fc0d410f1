"""The sections of a report on filled gaps."""

from __future__ import annotations

from bigsvd.imputation.imputer import Imputer
from bigsvd.matrix import Matrix
from bigsvd.reports.charts import filling
from bigsvd.reports.charts.canvas import embedded
from bigsvd.reports.charts.loadings import column_names, heaviest
from bigsvd.reports.gaps import Gaps, survey_gaps
from bigsvd.reports.headline import left_out
from bigsvd.reports.page import Card, Fact, Findings, Section
from bigsvd.reports.wording import count, number, percent


def imputation_findings(imputer: Imputer, x: Matrix | None, alone: bool) -> Findings:
    """``alone`` on its page, it has room for more facts."""
    diagnostics, facts, cards = imputer.diagnostics, [], []
    error, baseline = number(diagnostics.error), number(diagnostics.baseline_error)
    rank = "" if diagnostics.method == "gaussian" else f" of rank {imputer.rank}"
    model = f"the {diagnostics.method} model{rank}"
    if x is not None:
        gaps = survey_gaps(x.data)
        share = percent(gaps.total / (x.shape[0] * x.shape[1]))
        facts.append(Fact("Gaps", share, f"{count(gaps.total, 'cell')} of the input"))
        cards.append(
            Card("Where the gaps are", _extreme_columns(gaps), embedded(filling.gaps(gaps)))
        )
    if alone:
        facts.append(
            Fact("Model", diagnostics.method, f"of {count(imputer.columns.size, 'column')}")
        )
    if diagnostics.hidden_cells:
        sentences = [
            f"Gaps are filled by {model}. On hidden test cells it was off by {error} column "
            f"deviations, and column means by {baseline}."
        ]
        worse = diagnostics.error > diagnostics.baseline_error
        facts.append(Fact("Fill error", error, "RMSE, in column deviations", alarming=worse))
        facts += [Fact("With column means", baseline, "on the same hidden cells")] * alone
        note = f"{count(len(imputer.trial.truth), 'hidden cell')}; a perfect fill is on the line."
        cards.append(Card("True against filled", note, embedded(filling.trial(imputer))))
    else:
        sentences = [f"Gaps are filled by {model}. There were too few cells to test it on."]
    sentences += left_out(diagnostics) * alone
    if not diagnostics.converged:
        sentences.append("The imputer stopped before its fills had settled.")
    return Findings(sentences, facts, [Section("The gaps", "", cards)])


def _extreme_columns(gaps: Gaps) -> str:
    shares = gaps.by_column / gaps.data.rows.size
    which, shares = ("Fullest", 1 - shares) if gaps.mostly else ("Emptiest", shares)
    top = heaviest(shares, 3)
    names = column_names(gaps.data.columns, top)
    listed = ", ".join(f"{x} ({percent(shares[i])})" for x, i in zip(names, top, strict=True))
    return f"{which} columns: {listed}." if listed else "There are none."
