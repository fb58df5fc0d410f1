"""Fills each night's rows with an imputer that keeps learning, while sensors come and go.

The imputer is fitted again on the recent days whenever a good part of them is new to it. Their
number is bounded, so the cost is too, and it works for every kind of imputer.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
from pydantic import BaseModel

from bigsvd.blocks.arithmetic import observed_counts
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array, Block
from bigsvd.blocks.views import Transformed
from bigsvd.blocks.widen import Paired, all_columns, in_columns
from bigsvd.errors import InputError
from bigsvd.execution.context import budget_for
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.imputation.filling import Kind
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.result import Imputation
from bigsvd.matrix import Matrix
from bigsvd.models.stored import with_id
from bigsvd.workflow.inputs.files import joined, row_range
from bigsvd.workflow.inputs.night import by_day, spans_of
from bigsvd.workflow.run_plan import RunPlan
from bigsvd.workflow.spec.days import spans_for
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.updating.columns import (
    blanked,
    named,
    relabelled,
    with_columns,
    without_columns,
)

RECENT_DAYS, RECENT_ROWS = 90, 1000
"""It learns from at least this many of the newest days and rows, and as many rows as at first."""
RENEWAL = 1 / 6
"""It learns again once this share of the rows that it learnt from has arrived since."""
PROBATION = 14
"""A new column joins once it has had values on this many days."""
SILENT = 0.05
"""A column with a smaller share of observed cells is learnt from its earlier fills."""
SPARE = 1 / 16
"""Recent days that take under this share of the memory are held in it while they are learnt."""
_WAITS = f"will be kept, and modelled after {PROBATION} days with values"


class Learning(BaseModel):
    """What an imputer has learnt from. It is stored in the summary of its stage."""

    first_rows: int = 0
    rows: int = 0
    rows_since: int = 0
    waiting: dict[str, list[date]] = {}
    """The columns that are not yet modelled, each with the days on which it has had values."""


class NightFiller:
    """One night of an ``impute`` stage. ``impute(rows, model)`` fits if there is no model."""

    def __init__(
        self, plan: RunPlan, stage: Stage, impute: Callable[[Matrix, Imputer | None], Imputation]
    ) -> None:
        self.plan, self.stage, self.impute, self.kept = plan, stage, impute, plan.kept
        self.settled = plan.settled_days(stage)
        published = plan.published.get(stage.name)
        stored = published.summary.get("learning", {}) if published else {}
        self.learning, self.notes = Learning.model_validate(stored), list[str]()
        self.joined: list[str] = []
        """The columns that the imputer has taken in tonight."""

    def fill(self, rows: Matrix, imputer: Imputer | None) -> Imputation:
        """Return the filled ``rows``, with every column that they or the ``imputer`` have."""
        night = self.plan.night
        if rows.data.source.layout.absent_missing:  # ratings have their own rules for columns
            return self.impute(rows, imputer)
        if imputer is None:
            waiting = self._newcomers(rows.data)
            result = self.impute(without_columns(rows, list(waiting)), None)
            self.learning = Learning(first_rows=len(rows), rows=len(rows), waiting=waiting)
            self.notes += [f"the new {named(list(waiting))} {_WAITS}"] if waiting else []
        else:
            rows = relabelled(rows, imputer)
            imputer = self._learnt(imputer, rows) if night.new else imputer
            result = self._applied(with_columns(rows, imputer.columns), imputer)
            if night.new:
                self.learning.rows_since += 0 if night.replaced else len(rows)
                self._note_columns(rows.data, imputer)
        return replace(result, view=partial(self._view, result, rows.data))

    def _newcomers(self, rows: Labelled) -> dict[str, list[date]]:
        """Return the columns that a first fit or a refit leaves waiting, with their days."""
        plan, known, days = self.plan, self.learning.waiting, defaultdict(list)
        if plan.incremental and plan.kept.keeper is self.stage and rows.columns.names is not None:
            for day, parts in by_day(x for x in plan.night.parts if x.rows).items():
                for name in plan.incremental.matrix(parts, plan.incremental.stage).columns or ():
                    days[str(name)].append(day)
        late = {name: own for name, own in days.items() if own[0] > plan.days[0]}
        present = set(rows.columns.headings()) if late or known else set()
        most = min(PROBATION, len(plan.days) // 2)
        waiting = {k: v for k, v in late.items() if len(v) < most}
        waiting |= {k: v for k, v in known.items() if len(v) < PROBATION}
        return {name: own for name, own in waiting.items() if name in present}

    def _applied(self, rows: Matrix, imputer: Imputer) -> Imputation:
        """Fill ``rows``. A late or corrected day follows on from the kept day before it."""
        plan, day = self.plan, self.plan.days[-1]
        absorbed = plan.ledger.days
        previous = max((x for x in absorbed if x < day), default=day)
        in_turn = day > absorbed[-1] or plan.days_that_grow() or not plan.night.new
        if in_turn or imputer.past is None:
            return self.impute(rows, imputer)
        then = with_id(replace(imputer, past=imputer.past.taken(np.empty(0, int))), imputer.id)
        if previous < day and self.kept.has(self.stage, previous):
            earlier = with_columns(self.kept.unfilled(self.stage, previous), imputer.columns)
            then = self.impute(earlier, then).model
        result = self.impute(rows, then)
        return result if day == absorbed[-1] else replace(result, model=imputer)

    def _view(self, result: Imputation, rows: Labelled, kind: Kind, seed: int) -> Matrix:
        """Return one of the matrices of ``result``, with the columns that it left out put back.

        A day that is already published keeps its cells, and gains only those of newer columns.
        """
        data = result.view(kind, seed).data
        if self.learning.waiting:
            columns = all_columns([data.columns, rows.columns])
            others = ~np.isin(columns.headings(), list(self.learning.waiting))
            given = blanked(Matrix(in_columns(rows, columns)), others).data.source
            given = (
                given if kind in ("filled", "draw") else Transformed(given, partial(_zeros, kind))
            )
            data = in_columns(data, columns)
            data = replace(data, source=Paired(data.source, given, _first_or_second))
        days = spans_for(self.plan.night.spans, data.rows.size)
        if not (self.settled and days) or kind == "draw":
            return Matrix(data)
        pieces = []
        for day, span in days.items():
            piece = row_range(Matrix(data), *span).data
            if day in self.settled:
                old = self.kept.matrix(self.stage, day, kind.removeprefix("filled")).data
                source = Paired(
                    in_columns(old, data.columns).source, piece.source, _first_or_second
                )
                piece = replace(piece, source=source)
            pieces.append(Matrix(piece))
        return joined(pieces)

    def _note_columns(self, rows: Labelled, imputer: Imputer) -> None:
        """Report the columns that tonight's rows lack, and count a day for those that are new."""
        day, waiting = self.plan.days[-1], self.learning.waiting
        unknown = np.isnan(imputer.mean)
        if rows.columns.names is not None and imputer.columns.names is not None:
            has, known = rows.columns.headings(), np.array(imputer.columns.headings())[~unknown]
            if lacking := known[~np.isin(known, has)].tolist():
                self.notes.append(f"{day} lacks {named(lacking)}, filled like any other gap")
            unknown = ~np.isin(has, known)
        elif "land_mask" in {
            *self.stage.arguments,
            *self.stage.roles,
        }:  # what it left out was meant to be
            return
        elif unknown.any():
            rows = self._aligned(rows, imputer)
        if (
            not unknown.any()
            or not (new := np.flatnonzero(unknown & (observed_in_columns(rows) > 0))).size
        ):
            return
        names = np.array(rows.columns.headings())[new].tolist()
        waiting |= {name: sorted({*waiting.get(name, []), day})[-PROBATION:] for name in names}
        self.notes.append(f"{day} has the new {named(names)}, which {_WAITS}")

    def _aligned(self, rows: Labelled, imputer: Imputer) -> Labelled:
        with imputer.reading(Matrix(rows)) as (data, _):
            return data

    def _learnt(self, imputer: Imputer, tonight: Matrix) -> Imputer:
        """Return a new imputer if it is time for one, and enough days are kept."""
        learning = self.learning
        ready = [name for name, days in learning.waiting.items() if len(days) >= PROBATION]
        if not (ready or learning.rows_since >= RENEWAL * learning.rows):
            return imputer
        if not (days := self._recent_days()):
            return imputer
        rows = self._history(days, imputer, ready)
        if imputer.categories:
            from bigsvd.imputation.categories.keeping import as_table

            rows = Matrix(as_table(rows.data, [x.name for x in imputer.categories]))
        rows.opened_from = tonight.opened_from  # where a mask of the land is looked for
        learning.rows, learning.rows_since = len(rows), 0
        learning.waiting |= {name: [] for name in ready}  # if they do not join, they start again
        try:
            learnt = self.impute(rows, None).model
        except InputError as error:
            self.notes.append(f"{self.stage.name} could not learn from the recent days: {error}")
            return imputer
        before, after = _modelled(imputer), _modelled(learnt)
        if lost := sorted(before - after):
            self.notes.append(f"{self.stage.name} stays as it is, not to lose {named(lost)}")
            return imputer
        self.joined = sorted(after - before)
        learning.waiting = {k: v for k, v in learning.waiting.items() if k not in after}
        self.notes.append(f"{self.stage.name} has learnt from {days[0]}..{days[-1]}")
        return learnt

    def _recent_days(self) -> list[date]:
        """Return the kept days to learn from, oldest first; none if too few of them are kept."""
        night, learning = self.plan.night, self.learning
        redone = {x.day for x in night.replaced}
        parts = sorted((x for x in self.plan.ledger.parts if x.rows), key=lambda x: x.day)
        spans = {k: v for k, v in spans_of(parts).items() if k not in redone}
        days, rows = list[date](), 0
        for day in (x for x in reversed(spans) if self.kept.has(self.stage, x)):
            days.append(day)
            rows += spans[day][1] - spans[day][0]
            if len(days) >= RECENT_DAYS and rows >= max(RECENT_ROWS, learning.first_rows):
                break
        # 0.2.0 kept no days, and its imputer may know more than a few of them could teach.
        return days[::-1] if len(days) >= min(len(spans), RECENT_DAYS // 3) else []

    def _history(self, days: list[date], imputer: Imputer, ready: list[str]) -> Matrix:
        """Return the unfilled rows of ``days``, in the imputer's and the ``ready`` columns."""
        rows = joined([self.kept.unfilled(self.stage, day) for day in days])
        rows = without_columns(rows, [x for x in self.learning.waiting if x not in ready])
        data = in_columns(rows.data, all_columns([imputer.columns, rows.data.columns]))
        if data.source.total_bytes < budget_for().memory * SPARE:  # a fit takes many passes
            data = replace(data, source=DenseSource(Matrix(data).to_numpy()))
        silent = observed_in_columns(data) < SILENT * data.rows.size
        silent &= np.isin(data.columns.headings(), list(_modelled(imputer)))
        if not silent.any():
            return Matrix(data)
        # Random draws for a retired sensor pass on how it went with the others, and how loosely.
        drawn = self.impute(Matrix(in_columns(data, imputer.columns)), imputer).draw().data
        only = blanked(Matrix(in_columns(drawn, data.columns)), ~silent).data.source
        return Matrix(replace(data, source=Paired(data.source, only, _first_or_second)))


def _modelled(imputer: Imputer) -> set[str]:
    return set(np.array(imputer.columns.headings())[~np.isnan(imputer.mean)].tolist())


def observed_in_columns(data: Labelled) -> Array:
    """Return each column's number of observed cells."""
    budget, title = budget_for(), "counting the observed cells"
    source = by_rows(data.source, budget)
    schedule = plan_sweep(source, Cost(task=8 * data.columns.size), budget, title)
    return sweep(source, schedule, _observed, title=title)


def _observed(block: Block, start: int) -> Array:
    return observed_counts(block, 0)


def _first_or_second(first: Array, second: Array) -> Array:
    return np.where(np.isnan(first), second, first)


def _zeros(kind: Kind, block: Array, rows: slice, columns: slice) -> Array:
    """Return the mask or the std of cells that nothing has filled."""
    return np.where(np.isnan(block) & (kind == "std"), np.nan, 0)
