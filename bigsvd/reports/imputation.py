"""The sections of a report on filled gaps."""

from math import isnan

from bigsvd.execution.budget import Budget
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.printing import order_line
from bigsvd.models.diagnostics import GapDiagnostics, listed_counts
from bigsvd.reports.charts import filling
from bigsvd.reports.charts.canvas import embedded
from bigsvd.reports.charts.loadings import column_names, largest
from bigsvd.reports.excerpt import find_excerpt
from bigsvd.reports.gaps import GapMap
from bigsvd.reports.maps import map_cards
from bigsvd.reports.page import Card, Fact, Report, Section
from bigsvd.reports.wording import count, left_out, number, percent


def add_imputation(
    report: Report, imputer: Imputer, gaps: GapMap | None, alone: bool, budget: Budget
) -> None:
    """Describe ``imputer``, and its input's ``gaps``. ``alone`` on a page, it shows more facts."""
    diagnostics = imputer.diagnostics
    facts, cards = report.facts, []
    error, baseline = number(diagnostics.error), number(diagnostics.baseline_error)
    rank = f" of rank {imputer.rank}" if imputer.has_rank else ""
    filled_by = f"Gaps are filled by the {diagnostics.method} model{rank}."
    if imputer.filler.ordered:
        where = "space and time" if imputer.fills_maps else "time"
        filled_by = f"Gaps are filled from their neighbours in {where} ({order_line(diagnostics)})."
    if gaps is not None and imputer.fills_maps:
        cards += map_cards(imputer, gaps, budget)
    elif gaps is not None and (excerpt := find_excerpt(imputer, gaps, budget)):
        note = "Observed values in blue; fills in orange, with their 90% intervals."
        cards.append(Card("Fills in time", note, embedded(filling.series(excerpt))))
    if gaps is not None:
        facts.append(Fact("Gaps", percent(gaps.share), f"{count(gaps.total, 'cell')} of the input"))
        chart = embedded(filling.gaps(gaps))
        cards.append(Card("Where the gaps are", _extreme_columns(gaps), chart))
    if alone:
        note = f"of {count(imputer.columns.size, 'column')}"
        facts.append(Fact("Model", diagnostics.method, note))
    if diagnostics.hidden_cells:
        line = diagnostics.interpolation_error
        result = f"it was off by {error} column deviations, "
        result += "" if isnan(line) else f"linear interpolation by {number(line)}, "
        report.sentences.append(
            f"{filled_by} On hidden test cells {result}and column means by {baseline}."
        )
        worse = diagnostics.error > diagnostics.baseline_error or diagnostics.error > 1.1 * line
        facts.append(Fact("Fill error", error, "RMSE, in column deviations", alarming=worse))
        if imputer.fills_maps:
            size, _, unit = imputer.error_in_units.partition(" ")
            facts.append(Fact("In the data's units", size, unit or "the same RMSE"))
        if not isnan(line):
            facts.append(Fact("With interpolation", number(line), "on the same hidden cells"))
        if alone:
            facts.append(Fact("With column means", baseline, "on the same hidden cells"))
        note = f"{count(len(imputer.trial.truth), 'hidden cell')}; a perfect fill is on the line."
        chart = embedded(filling.true_against_filled(imputer))
        cards.append(Card("True against filled", note, chart))
    else:
        untested = (
            "" if diagnostics.hidden_categories else " There were too few cells to test it on."
        )
        report.sentences.append(filled_by + untested)
    _add_table(report, diagnostics)
    report.sentences += left_out(diagnostics) if alone else []
    if not diagnostics.converged:
        report.sentences.append("The imputer stopped before its fills had settled.")
    report.sections.append(Section("The gaps", "", cards))


def _add_table(report: Report, found: GapDiagnostics) -> None:
    """Say which categories were filled and how well, and which gaps were kept."""
    if filled := {name: gaps for name, gaps in found.categories.items() if gaps}:
        total = count(sum(filled.values()), "gap")
        report.sentences.append(f"In categories it filled {total}: {listed_counts(filled)}.")
    if found.hidden_categories:
        right, baseline = found.category_accuracy, found.baseline_accuracy
        note = f"of hidden cells; the commonest level, {percent(baseline)}"
        report.facts.append(
            Fact("Categories right", percent(right), note, alarming=right < baseline)
        )
    if kept := found.kept_gaps_by_column:
        sentence = f"It left {count(found.kept_gaps, 'gap')}: {listed_counts(kept)}"
        report.sentences.append(sentence if sentence.endswith("...") else f"{sentence}.")


def _extreme_columns(gaps: GapMap) -> str:
    shares = gaps.by_column / gaps.data.rows.size
    which, shares = ("Fullest", 1 - shares) if gaps.mostly_gaps else ("Emptiest", shares)
    top = largest(shares, 3)
    names = column_names(gaps.data.columns, top)
    listed = ", ".join(f"{x} ({percent(shares[i])})" for x, i in zip(names, top, strict=True))
    return f"{which} columns: {listed}." if listed else "There are none."
