"""Judges a day against the history, and puts what is wrong with it into words."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import date
from statistics import median_low

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.workflow.health.baseline import Baseline, caution
from bigsvd.workflow.health.diagnosis import Finding, diagnose
from bigsvd.workflow.health.history import STATES, Day, History, thinned
from bigsvd.workflow.records import Fault
from bigsvd.workflow.spec.checks import FAULTS

TOGETHER = 128
"""Wider rows are cut into groups of neighbouring columns, and each is predicted within its own."""
FEWEST_DAYS = 3
"""With fewer days, the usual number of rows is unknown: the first may be an archive."""
COMMON = 3
"""A kind of fault is ordinary in a feed once this many days of its history have had it."""
NAMED = 12
"""A message names this many sensors. The record has them all."""
_DETAILS = {
    "stuck": "at {:g}",
    "dead": "",
    "rescaled": "by {:.2g}",
    "shifted": "by {:+.3g}",
    "erratic": "off by {:.3g}",
    "spiking": "to {:g}",
}
_LASTING = [STATES.index(x) for x in ("rescaled", "shifted", "erratic")]
"""One lasting change may be given any of these names, from one night to the next."""


class Judge:
    """Learns the limits for the sensors ``names``, and for the number of rows, from a history.

    ``tonight`` is the number of rows of the day to judge, if that is not in the history.
    """

    def __init__(self, history: History, names: list[str], *tonight: int) -> None:
        self.names, self.counts = names, [x.rows for x in history.days.values()]
        self.groups: list[tuple[Array, Baseline]] = []
        states = (np.unique(x.sensors["state"]) for x in history.days.values())
        self.days_with = Counter(STATES[code] for codes in states for code in codes)
        """For each kind of fault, the number of days of the history that had it."""
        usual = median_low([*self.counts, *tonight])
        if names and history.days and (cells := history.cells(names, usual)).size:
            groups = np.array_split(np.arange(len(names)), -(-len(names) // TOGETHER))
            with np.errstate(all="ignore"):  # gaps and zeros give NaN, which breaks no limit
                self.groups = [(group, Baseline(cells[..., group])) for group in groups]

    def sensors(self, when: date, day: Day, earlier: list[Day]) -> list[Fault]:
        """Set the states and scores in ``day``, which has the judge's columns; return its faults.

        A grave fault that one of the ``earlier`` days had too has been let in once, and only warns.
        A sensor that was dead on one of them, with a warning, is not reported again.
        """
        found, sensors = defaultdict(list), day.sensors
        known = [x.in_columns(self.names).sensors for x in earlier]
        for finding in self._findings(day):
            j, state = finding.column, STATES.index(finding.kind)
            warned = any(x["state"][j] == state and not x["slight"][j] for x in known)
            if finding.kind == "dead" and warned:
                continue
            alike = _LASTING if state in _LASTING else [state]
            let_in = any(x["grave"][j] and x["state"][j] in alike for x in known)
            sensors["state"][j], sensors["grave"][j] = state, finding.grave or let_in
            found[finding.kind].append(replace(finding, grave=finding.grave and not let_in))
        faults = []
        for kind, findings in found.items():
            slight = self._are_slight(findings, known)
            sensors["slight"][[x.column for x in findings]] = slight
            faults.append(self._fault(when, kind, findings, slight))
        return faults

    def rows(self, when: date, day: Day, before: Day | None) -> list[Fault]:
        """Return a fault if ``day`` is short. It only warns if the day ``before`` was as short."""
        if len(self.counts) < FEWEST_DAYS:
            return []
        low, usual = np.quantile(self.counts, [0.1, 0.5], method="lower")
        limit, margin = low * np.sqrt(low / max(usual, 1)), caution(len(self.counts))
        day.short = bool(day.rows < 0.8 * limit / np.sqrt(margin))
        let_in = before and before.short and 2 * day.rows >= before.rows
        grave = day.rows < limit / 2 / margin and not let_in
        text = f"{when} is short: it has {day.rows:,} rows, where {usual:,} are usual"
        return [Fault(day=when, kind="short", stops=bool(grave), message=text)] * day.short

    def _findings(self, day: Day) -> list[Finding]:
        findings, sensors, cells = [], day.sensors, thinned(day.cells)
        for group, baseline in self.groups if len(day.cells) else []:
            with np.errstate(all="ignore"):
                found, scores = diagnose(baseline, cells[:, group], sensors["ends"][group].T)
            sensors["score"][group] = scores
            sensors["state"][group[~np.isnan(scores)]] = STATES.index("ok")
            present = sensors["state"][group] != STATES.index("absent")
            dead = present & baseline.known & (sensors["gaps"][group] == 1)
            news = np.flatnonzero(dead & ~baseline.often_absent).tolist()
            found += [Finding(j, "dead", 0) for j in news]
            # One that is often dead is so in the metrics too, but is no news.
            sensors["state"][group[dead]] = STATES.index("dead")
            for x in found:
                value = group[int(x.value)] if x.kind == "swapped" else x.value
                findings.append(replace(x, column=int(group[x.column]), value=value))
        return findings

    def _are_slight(self, findings: list[Finding], earlier: list[Array]) -> bool:
        """Say whether these findings of one kind are few, faint, new, and ordinary in this feed.

        Most such faults are gone the next night. To warn of them would hide those that are not.
        """
        lasts = any(STATES[y["state"][x.column]] in FAULTS for x in findings for y in earlier)
        few = len(findings) <= max(len(self.names) / 10, 2)
        ordinary = self.days_with[findings[0].kind] >= COMMON
        return few and ordinary and not (lasts or any(x.plain for x in findings))

    def _fault(self, when: date, kind: str, findings: list[Finding], slight: bool) -> Fault:
        """Return one fault for all the sensors that have this ``kind``, the grave ones first."""
        findings = sorted(findings, key=lambda x: not x.grave)
        sensors, items = [self.names[x.column] for x in findings], []
        for name, x in zip(sensors, findings, strict=True):
            if kind != "swapped":
                items.append(f"{name!r} {_DETAILS[kind].format(x.value)}".rstrip())
            elif x.column < x.value:
                items.append(f"{name!r} with {self.names[int(x.value)]!r}")
        more = f" and {len(items) - NAMED} more" if len(items) > NAMED else ""
        subject = f"{len(sensors)} sensors are" if len(sensors) > 1 else "1 sensor is"
        text = f"on {when}, {subject} {kind}: {', '.join(items[:NAMED])}{more}"
        grave = findings[0].grave
        return Fault(day=when, kind=kind, sensors=sensors, stops=grave, slight=slight, message=text)
