"""Keeps a decomposition equal to one fit on the days that count.

New days, late days, corrections and a moving window are one operation: the days that no longer
count as they were leave the model's sums, and tonight's rows are added. Where sums cannot do that,
the model is fitted again on the rows that count.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import numpy as np

from bigsvd.blocks.widen import in_columns
from bigsvd.decompose import sums
from bigsvd.decompose.model import Decomposition
from bigsvd.decompose.update import emptied, keep_signs, scatter_fits
from bigsvd.errors import InputError, UnseenPeriodError, remedied
from bigsvd.execution.context import budget_for
from bigsvd.matrix import Matrix
from bigsvd.prepare.anomaly import BasePeriod
from bigsvd.statistics.moments import Moments
from bigsvd.workflow.inputs.files import folder_keys, keys_of_day, midnight, row_range, rows_at
from bigsvd.workflow.inputs.hashing import times_of
from bigsvd.workflow.inputs.night import by_day, spans_of
from bigsvd.workflow.output.kept import sums_folder
from bigsvd.workflow.records import Part
from bigsvd.workflow.run_plan import RunPlan
from bigsvd.workflow.spec.days import Spans, as_ranges, spans_for
from bigsvd.workflow.spec.stage import Stage

_LIGHTEST = 1e-30
"""The least weight that rows get, which keeps their sums from underflowing."""
History = Callable[[list[Part]], Matrix | None]
"""Gives the rows of some parts as a stage takes them, or None if they cannot be had."""


class NoSums(Exception):
    """A day's sums are not kept, or do not suit the model."""


class Absorber:
    """One night of a ``pca`` or ``svd`` stage. ``fit(rows, **changes)`` calls its verb."""

    def __init__(self, plan: RunPlan, stage: Stage, fit: Callable[..., Decomposition]) -> None:
        assert plan.incremental is not None
        self.plan, self.stage, self.fit, self.input = plan, stage, fit, plan.incremental
        self.forget = stage.settings.forget or 1.0
        parts = sorted(
            (x for x in self.input.parts_with(plan.night) if x.rows), key=lambda x: x.day
        )
        self.newest, window = parts[-1].day, stage.settings.window
        self.first = self.newest - timedelta(window - 1) if window else date.min
        self.parts = [x for x in parts if x.day >= self.first]
        """The parts that count once tonight's rows are in, in the order of their days."""
        begins = min((x.times[0] for x in self.parts if x.times), default=np.inf)
        self.start = max(begins, midnight(self.parts[0].day))
        ahead = {
            x.day for x in parts if x.day < self.first and x.times and x.times[1] >= self.start
        }
        self.early = by_day(x for x in parts if x.day in ahead)
        """The days before the window that delivered rows from its ``start`` on."""
        self.new_sums: Iterator[tuple[date, bytes]] = iter(())
        """The sums to keep, each computed as it is asked for."""
        self.notes: list[str] = []

    def counting(self) -> dict[str, Any]:
        """Return how the model counts days, which the next night takes from its summary."""
        return {"from": str(self.first), "forget": self.forget, "early": bool(self.early)}

    def with_early_rows(self, model: Decomposition, history: History) -> Decomposition:
        """Add the rows of the window that came with a day before it. No day's sums hold them."""
        for day, parts in self.early.items():
            if (rows := history(parts)) is not None:
                times = times_of(rows.data.rows, keys_of_day(folder_keys(parts[0])), midnight(day))
                early = rows_at(rows, np.flatnonzero(times >= self.start))
                model = absorb(model, early, (self.newest - day).days, self.forget)
        return model

    def first_fit(self, rows: Matrix, spans: Spans, **changes: Any) -> Decomposition:
        """Fit a model to those days of ``rows`` that count."""
        if (own := spans_for(spans, len(rows))) is None:
            if self.first <= min(spans) and self.forget == 1:
                return self.fit(rows, **changes)
            raise InputError(
                f"{self.stage.name} gets {len(rows):,} rows for {max(spans.values())[1]:,} of "
                "several days, so it cannot tell their ages; fit one day first, with --date"
            )
        counted = {day: span for day, span in own.items() if day >= self.first}
        start = min(counted.values())[0]
        model = self.fit(row_range(rows, start, len(rows)), **changes)
        if self.forget < 1 and len(counted) > 1:
            # It is redone at the same rank, as if each day had come on its own night.
            model, last = emptied(model), min(counted)
            for day, span in counted.items():
                model = absorb(model, row_range(rows, *span), (last - day).days, self.forget)
                last = day
        elif not model.moments.whole and (
            self.first < min(counted) or scatter_fits(model.columns.size, budget_for())
        ):
            # A fit keeps little of wide rows, to be quick. An update keeps all that it can, which
            # is of no use if a day leaves the window tomorrow, and has the model fitted again.
            model = emptied(model).update(row_range(rows, start, len(rows)))
        self.new_sums = self._sums(model, rows, spans)
        return model

    def update(self, before: Decomposition, rows: Matrix, history: History) -> Decomposition:
        """Return the model that follows ``before``, given tonight's ``rows`` in its columns."""
        plan, day = self.plan, self.plan.days[-1]
        counting = plan.published[self.stage.name].summary.get("counting", {})
        was_first = date.fromisoformat(counting.get("from", str(date.min)))
        were = [x for x in self.input.ledger.days if x >= was_first]
        stay = [x for x in self.input.ledger.days if x >= self.first]
        stay = [x for x in stay if x != day or not plan.night.replaced]
        same_weights = counting.get("forget", self.forget) == self.forget
        had_early = counting.get("early", False)
        if expired := as_ranges(x for x in were if x < self.first):
            self.notes.append(f"{', '.join(expired)} has left the window of {self.stage.name}")
        if day < self.first:
            self.notes.append(f"{day} is kept, but is before the window of {self.stage.name}")
        bases = [x for x in before.preparation.steps if isinstance(x, BasePeriod)]
        try:
            if any(x.inside(rows.data) for x in bases):  # they change the normals of every row
                raise NoSums
            if were != stay or had_early or (not same_weights and sums.adds_up(before)):
                if day < self.first:
                    raise NoSums
                before = self._of_days(before, were, stay, same_weights and not had_early)
            age = (self.input.ledger.days[-1] - day).days
            model = absorb(before, rows, age, self.forget) if day >= self.first else before
        except (NoSums, UnseenPeriodError):  # only the last step can learn a new month
            if (whole := history(self.parts)) is None:
                fault = f"must be fitted again for {day}, but not all of its rows are kept"
                error = InputError(f"{self.stage.name} {fault}; use --refit")
                raise remedied(error, "--refit") from None
            return self.refit(before, whole)
        self.new_sums = self._sums(model, rows, plan.night.spans)
        return model

    def refit(self, before: Decomposition, rows: Matrix) -> Decomposition:
        """Fit the model again, at the same rank, on ``rows``, which are all that count."""
        fixed = {"rank": before.rank, "variance": None, "error": None}
        changes = {} if before.options.keeps_all else fixed
        model = self.first_fit(rows, spans_of(self.parts), **changes)
        components = in_columns(before.loadings.data, model.columns).source
        keep_signs(model, components.read(components.all_rows, components.all_columns))
        return model

    def _of_days(
        self, model: Decomposition, were: list[date], stay: list[date], may_subtract: bool
    ) -> Decomposition:
        """Return ``model`` with the state of the days that ``stay``, for those that ``were``."""
        if not sums.adds_up(model):
            raise NoSums
        leaving = sorted(set(were) - set(stay))
        few_leave = len(were) - len(leaving) == len(stay) > len(leaving)
        if may_subtract and few_leave and not sums.seasonal_step(model):
            moments: Moments | None = model.moments
            with suppress(NoSums):
                for batch in self._kept_sums(model, leaving):
                    moments = moments and sums.without(moments, batch.moments)
                if moments:
                    return replace(model, moments=moments)
        return sums.total_of(model, self._kept_sums(model, stay))

    def _kept_sums(self, model: Decomposition, days: list[date]) -> Iterator[sums.Sums]:
        """Yield the sums of these days, with the weights that they have in the published model."""
        absorbed = self.input.ledger
        newest, spans = absorbed.days[-1], spans_of(sorted(absorbed.parts, key=lambda x: x.day))
        for day in days:
            files = self.plan.kept.contents(sums_folder(self.stage), day, ".npz")
            batches = list(filter(None, (sums.decoded(x, model) for x in files)))
            if sum(covered for _, covered in batches) != spans[day][1] - spans[day][0]:
                raise NoSums
            weight = max(self.forget ** (newest - day).days, _LIGHTEST)
            yield from (batch.faded(weight) for batch, _ in batches)

    def _sums(
        self, model: Decomposition, rows: Matrix, spans: Spans
    ) -> Iterator[tuple[date, bytes]]:
        if not sums.adds_up(model):
            return
        for day, span in (spans_for(spans, len(rows)) or {}).items():
            with model.reading(row_range(rows, *span), prepare=False) as data:
                found = sums.sums_of(model, data, budget_for())
            yield day, sums.encoded(found, model, spans[day][1] - spans[day][0])


def absorb(model: Decomposition, rows: Matrix, age: int, forget: float) -> Decomposition:
    """Add rows that are ``age`` days older than the model's newest, which is usually -1.

    Whichever of the two is older has its weight multiplied by ``forget`` for each day.
    """
    weight = max(forget ** abs(age), _LIGHTEST)
    if age <= 0:
        return model.update(rows, weight)
    return _reweighted(_reweighted(model, 1 / weight).update(rows), weight)


def _reweighted(model: Decomposition, weight: float) -> Decomposition:
    """Return the model of the same rows, with the weight of each multiplied by ``weight``."""
    return replace(
        model,
        singular_values=model.singular_values * weight**0.5,
        remainder=model.remainder * weight,
        moments=model.moments.faded(weight),
    )
