"""What a report says about the health of a nightly job's sensors."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bigsvd.errors import ParameterError
from bigsvd.reports.charts.canvas import embedded
from bigsvd.reports.charts.health import NO_FAULT, health_map
from bigsvd.reports.page import Card, Report, Section
from bigsvd.reports.wording import count, label

DRAWN, LISTED, NAMED = 80, 12, 6
"""The most sensors in the chart, lines in the table, and names in a line."""


def add_health(report: Report, health: Mapping[str, Any]) -> None:
    """Show ``health``, which is as ``bigsvd.workflow.status.sensor_health`` gives it."""
    try:
        days = pd.to_datetime(health["days"])
        states = pd.DataFrame(health["states"], days, health["sensors"])
        scores = pd.DataFrame(health["scores"], days, health["sensors"], dtype=float)
        short = pd.Series(health["rows"], days)[health["short"]]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ParameterError(f"health should come from sensor_health: {error}", "health") from None
    faulty, cards = ~states.isin(NO_FAULT), []
    if len(states.columns):
        worst = states.columns.isin(faulty.sum().nlargest(DRAWN).index)
        note = "Deeper blue is further from what the other sensors predict."
        if not worst.all():
            note += f" These are the {DRAWN} with the most faults, of {len(worst):,}."
        chart = embedded(health_map(states.loc[:, worst], scores.loc[:, worst]))
        cards.append(Card("By night", note, chart, alt="The state of each sensor on each night"))
        now, ever = faulty.iloc[-1].sum(), faulty.any(axis=1).sum()
        report.sentences.append(
            f"On {label(days[-1])}, {now or 'none'} of {count(len(worst), 'sensor')} had a fault; "
            f"there was one on {ever} of the last {count(len(days), 'night')}."
        )
    if lines := _faults(states.where(faulty & (states != states.shift())), short):
        table = [["Began on", "Fault", "Where"], *lines[:LISTED]]
        cards.append(Card("The latest faults", table=table, text_columns=3))
    note = "The absorbed days, each judged by limits that were learnt from the others."
    report.sections.append(Section("The sensors' health", note, cards, across=1))


def _faults(states: pd.DataFrame, short: "pd.Series[int]") -> list[list[str]]:
    """Return a line for each kind of fault that began on each day, the newest first."""
    lines = [[label(day), "short", count(rows, "row")] for day, rows in short.items()]
    for day, sensors in states.iterrows():
        for kind in sensors.dropna().unique():
            names = [label(x, 30) for x in sensors.index[sensors == kind]]
            more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
            lines.append([label(day), label(kind), ", ".join(names[:NAMED]) + more])
    return sorted(lines, key=lambda line: line[0], reverse=True)
