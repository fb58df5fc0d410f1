"""Decides which of a run's days are judged and against what, and keeps the history up to date."""

from datetime import date

import numpy as np

from bigsvd.workflow.health.history import DAYS, STATES, Day, History, days_kept
from bigsvd.workflow.health.judge import Judge
from bigsvd.workflow.health.sampling import AT, sampled
from bigsvd.workflow.inputs.night import by_day
from bigsvd.workflow.records import Fault, Part
from bigsvd.workflow.run_plan import RunPlan
from bigsvd.workflow.spec.checks import Levels


class Watch:
    """One run's checks on the rows as they are read. ``history`` is for its new generation."""

    def __init__(self, plan: RunPlan, levels: Levels) -> None:
        assert plan.incremental is not None
        self.plan, self.input, self.levels = plan, plan.incremental, levels
        self.absorbed = by_day(x for x in self.input.ledger.parts if x.rows)
        self.history = History.published(plan.output)
        self.last: Day | None = None
        """The day that was judged last."""

    def judge(self) -> list[Fault]:
        """Return the faults of tonight's rows, and add those rows to the history."""
        night = self.plan.night
        parts = by_day(x for x in night.parts if x.rows)
        if night.fresh and night.new:
            faults = self._first_fit(parts)
        else:
            if not self.history.days:  # the checks are new to this output
                self.history = self._read(self.absorbed, sorted(self.absorbed)[-DAYS:])
                if self.history.days:
                    self._look_back(self.history)
            faults = self._night(*next(iter(parts.items()))) if night.new and parts else []
        kept = sorted(self.history.days)[-days_kept(len(self.history.names)) :]
        self.history = History({day: self.history.days[day] for day in kept})
        return faults

    def _night(self, when: date, parts: list[Part]) -> list[Fault]:
        day, days = self._sampled(when, parts), self.history.days
        grows = when in self.plan.days_that_grow()
        past = History({k: v for k, v in days.items() if k != when or grows})
        if days and when < min(days):  # an old day is judged by its own season
            nearest = sorted(self.absorbed.keys() - {when}, key=lambda x: abs(x - when))[:DAYS]
            past = max(self._read(self.absorbed, nearest), past, key=lambda x: len(x.days))
        if _by_position(day) and day.names != past.names:
            past = History()  # other columns are an error, which the stages put better
        if past.days and not grows and any(AT in x for x in day.names):
            day = _with_silent_stations(day, past.days[max(past.days)])
        judge = Judge(past, day.names, day.rows)
        faults = self._judged(judge, when, day, whole=when not in self.absorbed)
        if old := days.get(when):
            day.rows, day.short = old.rows, old.short
        if not (grows and old and len(old.cells) > len(day.cells)):
            days[when] = day
        return faults

    def _first_fit(self, parts: dict[date, list[Part]]) -> list[Fault]:
        """Learn from the days of a fit. Those that a refit brings in are judged like a night."""
        old, self.history = self.history, self._read(parts, sorted(parts)[-DAYS:])
        days = self.history.days
        known = History({k: v for k, v in days.items() if parts[k] == self.absorbed.get(k)})
        known.days |= {k: v for k, v in days.items() if self.input.reread and k in self.absorbed}
        if 2 * len(known.days) < len(days):
            return self._look_back(self.history)
        judge = Judge(known, self.history.names)
        self._look_back(known, judge)
        faults = []
        for when in sorted(days.keys() - known.days.keys()):
            days[when] = day = days[when].in_columns(judge.names)
            faults += self._judged(judge, when, day, when not in self.absorbed, old)
        return faults

    def _look_back(self, past: History, judge: Judge | None = None) -> list[Fault]:
        """Judge days against themselves. Return their grave faults, but only as warnings."""
        judge, faults = judge or Judge(past, past.names), []
        for when in sorted(past.days):
            past.days[when] = self.history.days[when] = past.days[when].in_columns(judge.names)
            faults += self._judged(judge, when, past.days[when], whole=True)
        return [x.model_copy(update={"stops": False}) for x in faults if x.stops]

    def _judged(
        self, judge: Judge, when: date, day: Day, whole: bool, stored: History | None = None
    ) -> list[Fault]:
        """Return a day's faults at the pipeline's levels. Only a ``whole`` day can be short."""
        days, self.last = self.history.days, day
        before = days.get(max((x for x in days if x < when), default=date.min))
        replaced = (stored or self.history).days.get(when)
        faults = judge.rows(when, day, before) if whole else []
        faults += judge.sensors(when, day, [x for x in (before, replaced) if x and x is not day])
        levels = self.levels
        return [
            x.model_copy(update={"stops": levels.stops(x.kind, x.stops)})
            for x in faults
            if x.kind not in levels.skip
        ]

    def _read(self, parts: dict[date, list[Part]], days: list[date]) -> History:
        """Sample those of ``days`` that the input or the output still has, the newest first."""
        history = History()
        for when in sorted(days, reverse=True):
            if self.plan.night.fresh or self.input.can_read(parts[when]):
                history.days[when] = day = self._sampled(when, parts[when], DAYS // len(days))
                if len(history.days) >= days_kept(len(day.names)):
                    break
        return history

    def _sampled(self, when: date, parts: list[Part], share: int = 1) -> Day:
        data = self.input.matrix(parts, self.input.stage).data
        return sampled(data, when, share, self.levels.skip)


def _with_silent_stations(day: Day, before: Day) -> Day:
    """Give the stations that have no rows today sensors with no readings, which count as dead."""
    stations = {x.rpartition(AT)[2] for x in day.names}
    # An outage that has only been noted so far must warn if it lasts.
    expected = np.compress((before.sensors["gaps"] < 1) | before.sensors["slight"], before.names)
    silent = [x for x in expected.tolist() if AT in x and x.rpartition(AT)[2] not in stations]
    whole = day.in_columns(day.names + silent)
    whole.sensors["state"][len(day.names) :] = STATES.index("unjudged")
    return whole


def _by_position(day: Day) -> bool:
    return day.names == list(map(str, range(len(day.names))))
